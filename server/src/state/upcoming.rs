//! The entries of a batch that are yet to be applied. A few are decoded at a time, so that the
//! index can be asked for all of their keys at once.

use std::collections::VecDeque;
use std::vec;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::raftpb::Entry;

use super::View;
use super::entry::{FatalEntry, Payload, decode};

const ENTRIES_AHEAD: usize = 16;
/// A decoded txn can be many times the size of its entry.
const BYTES_AHEAD: usize = 64 << 10;
/// The ways to many more would push one another out of the cache.
const KEYS_AHEAD: usize = 128;

pub(crate) struct Upcoming {
    entries: vec::IntoIter<Entry>,
    /// Of the first entries.
    payloads: VecDeque<Result<Payload, FatalEntry>>,
}

impl Upcoming {
    pub(crate) fn new(entries: Vec<Entry>) -> Self {
        Self { entries: entries.into_iter(), payloads: VecDeque::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn peek(&mut self, view: &View) -> Option<&Result<Payload, FatalEntry>> {
        if self.payloads.is_empty() {
            self.decode_ahead(view);
        }
        self.payloads.front()
    }

    pub(crate) fn pop(&mut self, view: &View) -> Option<(Entry, Result<Payload, FatalEntry>)> {
        self.peek(view)?;
        self.entries.next().zip(self.payloads.pop_front())
    }

    pub(crate) fn take_rest(&mut self) -> impl Iterator<Item = Entry> {
        self.payloads.clear();
        self.entries.by_ref()
    }

    fn decode_ahead(&mut self, view: &View) {
        let mut bytes = 0;
        for entry in self.entries.as_slice().iter().take(ENTRIES_AHEAD) {
            self.payloads.push_back(decode(entry));
            bytes += entry.data().len();
            if bytes >= BYTES_AHEAD {
                break;
            }
        }
        let keys = self.payloads.iter().flatten().flat_map(keys_to_put);
        let keys: Vec<_> = keys.take(KEYS_AHEAD).collect();
        if keys.len() > 1 {
            view.history.prefetch(&keys);
        }
    }
}

/// A guess, which is right for most entries.
fn keys_to_put(payload: &Payload) -> impl Iterator<Item = &[u8]> {
    let (put, ops) = match payload {
        Payload::Request(_, Operation::Put(put)) => (Some(put), &[][..]),
        Payload::Request(_, Operation::Txn(txn)) => (None, &txn.success[..]),
        _ => (None, &[][..]),
    };
    let in_txn = ops.iter().filter_map(|op| match &op.request {
        Some(Request::RequestPut(put)) => Some(put),
        _ => None,
    });
    put.into_iter().chain(in_txn).map(|put| &put.key[..])
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use quorate_proto::etcdserverpb::{InternalRaftRequest, PutRequest};

    use super::*;

    fn put(index: u64, value_bytes: usize) -> Entry {
        let (key, value) = (index.to_string().into(), vec![0; value_bytes].into());
        let operation = Some(Operation::Put(PutRequest { key, value, ..Default::default() }));
        let request = InternalRaftRequest { operation, ..Default::default() };
        Entry { index, data: Some(request.encode_to_vec().into()), ..Entry::default() }
    }

    #[test]
    fn each_entry_comes_in_order_with_its_own_payload_or_failure() {
        let mut entries: Vec<_> = (0..50).map(|index| put(index, 1000 * index as usize)).collect();
        entries[20].r#type = 9;
        let (mut upcoming, view) = (Upcoming::new(entries.clone()), View::default());
        for expected in &entries[..40] {
            let (entry, payload) = upcoming.pop(&view).unwrap();
            assert_eq!(&entry, expected);
            let key = payload.as_ref().ok().and_then(|it| keys_to_put(it).next());
            let name = entry.index.to_string();
            assert_eq!(key, (entry.index != 20).then_some(name.as_bytes()));
        }
        upcoming.peek(&view);
        assert_eq!(upcoming.take_rest().collect::<Vec<_>>(), entries[40..]);
        assert!(upcoming.peek(&view).is_none());
    }

    #[test]
    fn large_entries_are_decoded_one_at_a_time() {
        for (value_bytes, decoded) in [(1, ENTRIES_AHEAD), (BYTES_AHEAD, 1)] {
            let mut upcoming = Upcoming::new(vec![put(1, value_bytes); 2 * ENTRIES_AHEAD]);
            upcoming.peek(&View::default());
            assert_eq!(upcoming.payloads.len(), decoded);
        }
    }
}
