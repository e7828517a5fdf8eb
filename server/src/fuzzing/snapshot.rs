//! Snapshots: the bbolt file, and the rows in it.

use std::fs;
use std::hash::Hasher;

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::{RangeRequest, RangeResponse, ResponseHeader};
use quorate_proto::{Bucket, raftpb};

use crate::disk::{os, snapshot};
use crate::fuzz_input::take_field;
use crate::state::{Loader, LocalRules, Outcome, State, Unreadable, no_pause};

/// The input is the file, but for the checksum of its first meta page, which is put right.
/// What loads must load the same from the snapshot that quorate writes of it.
pub fn bbolt_file(input: &[u8]) {
    let mut bytes = input.to_vec();
    if let Some((fields, checksum)) = bytes.get_mut(16..80).and_then(<[u8]>::split_last_chunk_mut) {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(fields);
        *checksum = hasher.finish().to_le_bytes();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    if let Ok(status) = snapshot::status(file.path()) {
        assert!(status.total_size <= input.len() as u64);
    }
    let Ok(first) = snapshot::load(&os::volume(), file.path(), LocalRules::default()) else {
        return;
    };

    let mut copy = Vec::new();
    snapshot::write(first.state.view(), &mut copy).unwrap();
    // The first state still reads from its file.
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, copy).unwrap();
    let second = snapshot::load(&os::volume(), file.path(), LocalRules::default()).unwrap();
    assert_eq!(rows_of(&second.state), rows_of(&first.state));
}

type Row = (Bucket, Vec<u8>, Vec<u8>);

/// The input is rows, each the number of a bucket and two fields. The first byte that is no
/// bucket's number starts the log that follows the snapshot: entries, each a type and a field.
pub fn state_rows(mut input: &[u8]) {
    let mut rows = Vec::new();
    while let Some(&bucket) = input.split_off_first().and_then(|n| Bucket::ALL.get(*n as usize)) {
        rows.push((bucket, take_field(&mut input).to_vec(), take_field(&mut input).to_vec()));
    }
    // The file's reader refuses any other order.
    rows.sort();
    rows.dedup_by(|a, b| (a.0, &a.1) == (b.0, &b.1));
    let Some(mut state) = load(&rows) else { return };

    let mut index = 0;
    while let Some(&kind) = input.split_off_first() {
        index += 1;
        let data = Some(Bytes::copy_from_slice(take_field(&mut input)));
        let entry = raftpb::Entry { r#type: kind.into(), term: 1, index, data };
        match state.apply(&entry, |_| true) {
            Ok(Ok(outcome)) => _ = encoded(outcome),
            Ok(Err(_refusal)) => {}
            Err(_fatal) => break,
        }
    }
    let (keys, rows) = (all_keys(&state), rows_of(&state));
    while state.trim(3) {}
    assert_eq!(rows_of(&state), rows, "trimming changed the rows");
    let restarted = load(&rows).expect("a state's own rows load");
    assert_eq!(all_keys(&restarted), keys, "a restart changed the keys");
    assert_eq!(restarted.view().hash_kv(0, no_pause), state.view().hash_kv(0, no_pause));
}

fn load(rows: &[Row]) -> Option<State> {
    let mut loader = Loader::new(LocalRules::default());
    rows.iter().try_for_each(|(bucket, key, value)| loader.add(*bucket, key, value)).ok()?;
    Some(loader.finish())
}

fn rows_of(state: &State) -> Vec<Row> {
    let mut rows = Vec::new();
    for bucket in Bucket::ALL {
        state
            .view()
            .for_each_row::<Unreadable>(bucket, no_pause, |key, value| {
                rows.push((bucket, key.to_vec(), value.to_vec()));
                Ok(())
            })
            .unwrap();
    }
    rows
}

fn all_keys(state: &State) -> RangeResponse {
    let request = RangeRequest { key: "\0".into(), range_end: "\0".into(), ..Default::default() };
    let body = state.view().range(&request).unwrap();
    let reply = encoded(Outcome { revision: state.view().revision(), body });
    let reply = RangeResponse::decode(&reply[..]).unwrap();
    assert_eq!(reply.count, reply.kvs.len() as i64);
    reply
}

fn encoded(outcome: Outcome) -> Bytes {
    outcome.completed().unwrap().encode(ResponseHeader::default()).into_bytes()
}
