//! What the state machine's tests share: a member without a cluster, and short ways to write requests.

mod checks;
mod cluster;
mod costs;
mod damage;
mod keys;
mod model;
mod properties;
mod storage;

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};
use prost::Message;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::*;
use quorate_proto::membershippb::ClusterVersionSetRequest;
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::raftpb::{Entry, EntryType};
use quorate_proto::{Bucket, NestedTxn, RpcError, error};

use super::loader::LoadError;
use super::*;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for other runs.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) type Rows = BTreeMap<(Bucket, Vec<u8>), Vec<u8>>;

pub(crate) fn rows_of(view: &View) -> Rows {
    let mut rows = Rows::new();
    for bucket in Bucket::ALL {
        view.for_each_row::<Unreadable>(bucket, no_pause, |key, value| {
            let key = (bucket, key.to_vec());
            assert!(rows.last_key_value().is_none_or(|(last, _)| *last < key));
            rows.insert(key, value.into());
            Ok(())
        })
        .unwrap();
    }
    rows
}

fn load(rows: &Rows) -> Result<State, LoadError> {
    let mut loader = Loader::new(LocalRules::default());
    rows.iter().try_for_each(|((bucket, key), value)| loader.add(*bucket, key, value))?;
    Ok(loader.finish())
}

pub(crate) fn apply_change(rows: &mut Rows, change: Change) {
    let key_of = |record: &Record| record.row_key().to_bytes().as_ref().to_vec();
    let (bucket, key, value) = match change {
        Change::PutRow(record) => {
            let mut row = Vec::new();
            record.write_row(&mut row).unwrap();
            (Bucket::Key, key_of(&record), Some(row))
        }
        Change::DeleteRow(record) => (Bucket::Key, key_of(&record), None),
        Change::Other(row) => *row,
    };
    match value {
        Some(value) => rows.insert((bucket, key), value),
        None => rows.remove(&(bucket, key)),
    };
}

/// As a reply or an event has it.
pub(crate) fn key_value(record: &Record) -> KeyValue {
    let value = record.with_value(Bytes::copy_from_slice).unwrap();
    KeyValue { value, ..KeyValue::decode(record.head()).unwrap() }
}

pub(crate) fn encode(outcome: Outcome) -> Bytes {
    outcome.completed().unwrap().encode(ResponseHeader::default()).into_bytes()
}

fn refusal_in<T>(result: Result<T, Failure>) -> Option<RpcError> {
    result.err().map(|failure| match failure {
        Failure::Refused(refusal) => refusal,
        Failure::Unreadable(unreadable) => panic!("{unreadable}"),
    })
}

/// A state and its checkpoint store.
struct Node {
    state: State,
    store: Rows,
}

impl Node {
    fn new() -> Self {
        let state = State::new(LocalRules::default());
        Self { store: rows_of(state.view()), state }
    }

    fn at_version(version: &str) -> Self {
        let mut node = Self::new();
        node.ok([Operation::ClusterVersionSet(ClusterVersionSetRequest { ver: version.into() })]);
        node
    }

    fn view(&self) -> &View {
        self.state.view()
    }

    fn apply(
        &mut self,
        kind: EntryType,
        data: Vec<u8>,
        wanted: bool,
    ) -> Result<Applied, FatalEntry> {
        let index = self.view().applied_index() + 1;
        let entry = Entry { r#type: kind.into(), term: 1, index, data: Some(data.into()) };
        let mut request_id = 0;
        let applied = self.state.apply(&entry, |id| {
            request_id = id;
            wanted
        });
        assert_eq!(check::entry(&entry), applied.is_ok());
        applied.map(|result| Applied { request_id, result })
    }

    fn request(&mut self, who: RequestHeader, op: Operation, wanted: bool) -> RpcResult<Outcome> {
        let header = Some(RequestHeader { id: 9, ..who });
        let data = InternalRaftRequest { header, id: 0, operation: Some(op) }.encode_to_vec();
        let applied = self.apply(EntryType::EntryNormal, data, wanted).unwrap();
        assert_eq!(applied.request_id, 9);
        applied.result
    }

    fn run(&mut self, op: Operation) -> RpcResult<Outcome> {
        self.request(RequestHeader::default(), op, true)
    }

    #[track_caller]
    fn ok<const N: usize>(&mut self, ops: [Operation; N]) {
        for op in ops {
            assert_eq!(self.run(op).err(), None);
        }
    }

    fn refusal(&mut self, op: Operation) -> Option<RpcError> {
        self.run(op).err()
    }

    fn value(&self, key: &str) -> Option<String> {
        self.view()
            .get(key.as_bytes())
            .map(|it| String::from_utf8(key_value(it).value.into()).unwrap())
    }

    fn finish_trimming(&mut self) {
        while self.state.trim(3) {}
    }

    fn checkpoint(&mut self) {
        for change in self.state.take_changes().into_iter().chain(self.state.meta_changes()) {
            apply_change(&mut self.store, change);
        }
    }

    fn restart(&mut self) {
        self.checkpoint();
        self.state = load(&self.store).unwrap();
    }
}

fn decode<M: Message + Default>(bytes: Bytes) -> M {
    let message = M::decode(&bytes[..]).unwrap();
    assert_eq!(message.encode_to_vec(), bytes, "the encoding is not canonical");
    message
}

fn reply<M: Message + Default>(outcome: Outcome) -> M {
    decode(encode(outcome))
}

fn read(view: &View, request: &RangeRequest) -> RpcResult<RangeResponse> {
    Ok(reply(Outcome { revision: view.revision(), body: view.range(request)? }))
}

fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

fn range(key: &str, range_end: &str) -> RangeRequest {
    RangeRequest { key: bytes(key), range_end: bytes(range_end), ..RangeRequest::default() }
}

fn get_at(key: &str, revision: i64) -> Operation {
    Operation::Range(RangeRequest { revision, ..range(key, "") })
}

fn leased_put(key: &str, value: &str, lease: i64) -> Operation {
    Operation::Put(PutRequest {
        key: bytes(key),
        value: bytes(value),
        lease,
        ..PutRequest::default()
    })
}

pub(crate) fn put(key: &str, value: &str) -> Operation {
    leased_put(key, value, 0)
}

pub(crate) fn delete(key: &str, range_end: &str) -> Operation {
    let (key, range_end) = (bytes(key), bytes(range_end));
    Operation::DeleteRange(DeleteRangeRequest { key, range_end, prev_kv: false })
}

pub(crate) fn compact(revision: i64) -> Operation {
    Operation::Compaction(CompactionRequest { revision, physical: false })
}

pub(crate) fn grant(id: i64, ttl: i64) -> Operation {
    Operation::LeaseGrant(LeaseGrantRequest { id, ttl })
}

fn revoke(id: i64) -> Operation {
    Operation::LeaseRevoke(LeaseRevokeRequest { id })
}

fn branch(ops: impl IntoIterator<Item = Operation>) -> Vec<RequestOp> {
    let request = |op| match op {
        Operation::Range(range) => Request::RequestRange(range),
        Operation::Put(put) => Request::RequestPut(put),
        Operation::DeleteRange(delete) => Request::RequestDeleteRange(delete),
        Operation::Txn(txn) => Request::RequestTxn(NestedTxn(txn)),
        other => panic!("{other:?} has no place in a txn"),
    };
    ops.into_iter().map(|op| RequestOp { request: Some(request(op)) }).collect()
}

fn txn_request(ops: impl IntoIterator<Item = Operation>) -> TxnRequest {
    TxnRequest { success: branch(ops), ..TxnRequest::default() }
}

fn txn(ops: impl IntoIterator<Item = Operation>) -> Operation {
    Operation::Txn(txn_request(ops))
}

struct Applied {
    /// 0 if the entry is no request.
    request_id: u64,
    result: RpcResult<Outcome>,
}
