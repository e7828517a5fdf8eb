//! The log's reader: on records with good checksums, and on a damaged copy of a good log.

use std::sync::{Arc, LazyLock};

use prost::encoding::{bytes, uint32};
use quorate_wal::{Directory, Entry, MemoryDirectory, Metadata, Options, Recovered, Wal};

use crate::fuzz_input::take_field;

const OPTIONS: Options = Options {
    first_segment_bytes: 1024,
    segment_bytes: 1024,
    background: false,
    unsafe_no_fsync: false,
};

/// The kind of record that opens a segment.
const SEED: u8 = 4;

/// Names and contents.
type Segments = Vec<(String, Vec<u8>)>;

/// The input is records, each a kind and a field of data. They are framed as etcd frames them, with
/// the right checksums. A seed starts a segment, and its data is the segment's first index.
pub fn wal_records(mut input: &[u8]) {
    let (mut segments, mut crc) = (Segments::new(), 0);
    while let Some(&kind) = input.split_off_first() {
        let mut data = take_field(&mut input).to_vec();
        if kind == SEED {
            let first_index = data.drain(..).fold(0, |sum, byte| sum << 8 | u64::from(byte));
            segments.push((format!("{:016x}-{first_index:016x}.wal", segments.len()), Vec::new()));
        }
        let Some((_, segment)) = segments.last_mut() else { return };
        crc = crc32c::crc32c_append(crc, &data);
        let mut record = Vec::new();
        uint32::encode(1, &kind.into(), &mut record);
        uint32::encode(2, &crc, &mut record);
        bytes::encode(3, &data, &mut record);
        let padding = record.len().next_multiple_of(8) - record.len();
        let padding_mark = if padding == 0 { 0 } else { (0x80 | padding as u64) << 56 };
        segment.extend((record.len() as u64 | padding_mark).to_le_bytes());
        segment.extend(record);
        segment.resize(segment.len() + padding, 0);
    }
    recover_and_continue(&segments);
}

/// The input is edits of a log that the real writer made. Each is a byte that picks a segment and
/// an action, an offset, and a field. Whatever is recovered must be a prefix of what was written.
pub fn wal_damage(mut input: &[u8]) {
    static GOOD: LazyLock<(Segments, Vec<Entry>)> = LazyLock::new(good_log);
    let mut segments = GOOD.0.clone();
    while let Some(&[choice, high, low]) = input.split_off(..3) {
        let (field, count) = (take_field(&mut input), segments.len());
        let segment = &mut segments[usize::from(choice >> 2) % count].1;
        let at = usize::from(u16::from_be_bytes([high, low])) % (segment.len() + 1);
        let rest = segment[at..].iter_mut();
        match choice % 4 {
            0 => rest.zip(field).for_each(|(old, new)| *old = *new),
            1 => rest.take(512 - at % 512).for_each(|lost| *lost = 0),
            2 => segment.truncate(at),
            _ => _ = segment.splice(at..at, field.iter().copied()),
        }
    }
    match recover_and_continue(&segments) {
        Some(log) => assert!(GOOD.1.starts_with(&log.entries), "entries that were not written"),
        None => assert!(segments != GOOD.0, "an intact log was refused"),
    }
}

fn good_log() -> (Segments, Vec<Entry>) {
    let dir = MemoryDirectory::default();
    let owner = Metadata { member_id: 1, cluster_id: 2 };
    let mut wal = Wal::create(Arc::new(dir.clone()), OPTIONS, owner).unwrap();
    for index in 1..=18 {
        wal.append_entry(index, 1, 0, &vec![index as u8; index as usize * 7]);
        if index % 3 == 0 {
            wal.append_hard_state(1, 1, index - 1);
            wal.sync().unwrap();
        }
    }
    let names = dir.list().unwrap().into_iter().filter(|name| name.ends_with(".wal"));
    let segments: Segments = names.map(|name| (name.clone(), dir.read(&name).unwrap())).collect();
    assert!(segments.len() > 1);
    (segments, quorate_wal::read(&dir, 0).unwrap().entries)
}

/// A log that can be read must have no gap, and must take a further entry and lose nothing by it.
fn recover_and_continue(segments: &Segments) -> Option<Recovered> {
    let dir = MemoryDirectory::default();
    for (name, bytes) in segments {
        dir.open(name).unwrap().write_at(bytes, 0).unwrap();
    }
    let (mut wal, log) = Wal::open(Arc::new(dir.clone()), OPTIONS, 0).ok()?;
    assert!(log.entries.windows(2).all(|pair| pair[0].index + 1 == pair[1].index));

    let next = Entry { kind: 0, term: 9, index: log.last().index + 1, data: "next".into() };
    if i64::try_from(next.index).is_ok() {
        wal.append_entry(next.index, next.term, next.kind, &next.data);
        wal.sync().unwrap();
        let again = quorate_wal::read(&dir, 0).unwrap();
        assert_eq!((again.hard_state, &again.torn_tail), (log.hard_state, &None));
        assert_eq!(again.entries.last(), Some(&next));
        // The new entry confirms a snapshot marker, which may replace those before it.
        if again.marker == log.marker {
            assert!(again.entries.ends_with(&[&log.entries[..], &[next]].concat()));
        }
    }
    Some(log)
}
