//! The key-value rules at their plainest: one list of events, scanned for every answer.

use std::collections::BTreeSet;

use quorate_proto::etcdserverpb::compare::{CompareResult, TargetUnion};
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::mvccpb::KeyValue;

use super::*;

#[derive(Clone)]
pub(super) struct Model {
    /// Never compacted. A deletion has version 0.
    pub events: Vec<KeyValue>,
    pub compacted: i64,
    pub leases: BTreeSet<i64>,
}

fn in_range(key: &[u8], start: &[u8], end: &[u8]) -> bool {
    if end.is_empty() { key == start } else { key >= start && (end == b"\0" || key < end) }
}

impl Model {
    pub(super) fn new() -> Self {
        Self { events: Vec::new(), compacted: -1, leases: BTreeSet::new() }
    }

    pub(super) fn revision(&self) -> i64 {
        self.events.last().map_or(1, |event| event.mod_revision)
    }

    fn header(&self) -> Option<ResponseHeader> {
        Some(ResponseHeader { revision: self.revision(), ..ResponseHeader::default() })
    }

    pub(super) fn live_at(&self, start: &[u8], end: &[u8], revision: i64) -> Vec<KeyValue> {
        let events = self.events.iter().filter(|event| event.mod_revision <= revision);
        let events = events.filter(|event| in_range(&event.key, start, end));
        let newest: BTreeMap<_, _> = events.map(|event| (&event.key[..], event)).collect();
        newest.into_values().filter(|event| event.version > 0).cloned().collect()
    }

    pub(super) fn live(&self, start: &[u8], end: &[u8]) -> Vec<KeyValue> {
        self.live_at(start, end, i64::MAX)
    }

    /// The events that compaction leaves.
    pub(super) fn retained(&self) -> Vec<&KeyValue> {
        let is_retained = |&(at, event): &(usize, &KeyValue)| {
            let mut later = self.events[at + 1..].iter();
            !later.any(|it| it.key == event.key && it.mod_revision <= self.compacted)
                && (event.version > 0 || event.mod_revision >= self.compacted)
        };
        self.events.iter().enumerate().filter(is_retained).map(|(_, event)| event).collect()
    }

    pub(super) fn range(&self, request: &RangeRequest) -> RpcResult<RangeResponse> {
        let revision = if request.revision > 0 { request.revision } else { self.revision() };
        if revision > self.revision() {
            return Err(error::FUTURE_REVISION);
        }
        if revision < self.compacted {
            return Err(error::COMPACTED);
        }
        let mut kvs = self.live_at(&request.key, &request.range_end, revision);
        let count = kvs.len() as i64;
        let limit = if request.limit > 0 { request.limit as usize } else { kvs.len() };
        let &RangeRequest { min_mod_revision, max_mod_revision, .. } = request;
        let &RangeRequest { min_create_revision, max_create_revision, .. } = request;
        let filters =
            [min_mod_revision, max_mod_revision, min_create_revision, max_create_revision];
        if request.count_only {
            kvs.clear();
        } else if request.sort_order() == SortOrder::None && filters == [0; 4] {
            kvs.truncate(limit + 1);
        }
        kvs.retain(|kv| {
            kv.mod_revision >= min_mod_revision
                && kv.create_revision >= min_create_revision
                && (max_mod_revision == 0 || kv.mod_revision <= max_mod_revision)
                && (max_create_revision == 0 || kv.create_revision <= max_create_revision)
        });
        kvs.sort_by(|a, b| {
            let (a, b) = if request.sort_order() == SortOrder::Descend { (b, a) } else { (a, b) };
            match request.sort_target() {
                SortTarget::Key => a.key.cmp(&b.key),
                SortTarget::Version => a.version.cmp(&b.version),
                SortTarget::Create => a.create_revision.cmp(&b.create_revision),
                SortTarget::Mod => a.mod_revision.cmp(&b.mod_revision),
                SortTarget::Value => a.value.cmp(&b.value),
            }
        });
        let more = kvs.len() > limit;
        kvs.truncate(limit);
        for kv in kvs.iter_mut().filter(|_| request.keys_only) {
            kv.value.clear();
            if request.sort_target() != SortTarget::Value {
                kv.lease = 0;
            }
        }
        Ok(RangeResponse { header: self.header(), kvs, more, count })
    }

    /// The encoded reply.
    pub(super) fn apply(&mut self, op: &Operation) -> RpcResult<Vec<u8>> {
        let before = self.clone();
        let reply = self.run(op, &before);
        if reply.is_err() {
            *self = before;
        }
        reply
    }

    fn run(&mut self, op: &Operation, before: &Self) -> RpcResult<Vec<u8>> {
        Ok(match op {
            Operation::Range(request) => self.range(request)?.encode_to_vec(),
            Operation::Put(request) => self.put(request, before)?.encode_to_vec(),
            Operation::DeleteRange(request) => self.delete_range(request, before).encode_to_vec(),
            Operation::Txn(request) => {
                let response = self.txn(request, before)?;
                TxnResponse { header: self.header(), ..response }.encode_to_vec()
            }
            Operation::Compaction(request) => {
                if request.revision <= self.compacted {
                    return Err(error::COMPACTED);
                }
                if request.revision > self.revision() {
                    return Err(error::FUTURE_REVISION);
                }
                self.compacted = request.revision;
                CompactionResponse { header: self.header() }.encode_to_vec()
            }
            &Operation::LeaseGrant(LeaseGrantRequest { id, ttl }) => {
                if !self.leases.insert(id) {
                    return Err(error::LEASE_EXISTS);
                }
                let (header, error) = (self.header(), String::new());
                LeaseGrantResponse { header, id, ttl, error }.encode_to_vec()
            }
            Operation::LeaseRevoke(request) => {
                self.leases.take(&request.id).ok_or(error::LEASE_NOT_FOUND)?;
                let mut attached = self.live(b"", b"\0");
                attached.retain(|kv| kv.lease == request.id);
                self.delete(&attached, before);
                LeaseRevokeResponse { header: self.header() }.encode_to_vec()
            }
            other => panic!("{other:?} is not modelled"),
        })
    }

    fn put(&mut self, request: &PutRequest, before: &Self) -> RpcResult<PutResponse> {
        if request.lease != 0 && !self.leases.contains(&request.lease) {
            return Err(error::LEASE_NOT_FOUND);
        }
        let needs_key = request.ignore_value || request.ignore_lease;
        if needs_key && before.live(&request.key, b"").is_empty() {
            return Err(error::KEY_NOT_FOUND);
        }
        let mod_revision = before.revision() + 1;
        let previous = self.live(&request.key, b"").pop();
        let fresh = KeyValue { create_revision: mod_revision, ..KeyValue::default() };
        let old = previous.clone().unwrap_or(fresh);
        self.events.push(KeyValue {
            key: request.key.clone(),
            create_revision: old.create_revision,
            mod_revision,
            version: old.version + 1,
            value: if request.ignore_value { old.value } else { request.value.clone() },
            lease: if request.ignore_lease { old.lease } else { request.lease },
        });
        Ok(PutResponse { header: self.header(), prev_kv: previous.filter(|_| request.prev_kv) })
    }

    fn delete(&mut self, doomed: &[KeyValue], before: &Self) {
        let tombstone = KeyValue { mod_revision: before.revision() + 1, ..KeyValue::default() };
        let tombstones =
            doomed.iter().map(|kv| KeyValue { key: kv.key.clone(), ..tombstone.clone() });
        self.events.extend(tombstones);
    }

    fn delete_range(&mut self, request: &DeleteRangeRequest, before: &Self) -> DeleteRangeResponse {
        let doomed = self.live(&request.key, &request.range_end);
        self.delete(&doomed, before);
        let deleted = doomed.len() as i64;
        let prev_kvs = if request.prev_kv { doomed } else { Vec::new() };
        DeleteRangeResponse { header: self.header(), deleted, prev_kvs }
    }

    fn txn(&mut self, request: &TxnRequest, before: &Self) -> RpcResult<TxnResponse> {
        let succeeded = request.compare.iter().all(|compare| before.holds(compare));
        let mut responses = Vec::new();
        for op in if succeeded { &request.success } else { &request.failure } {
            let response = match op.request.as_ref().unwrap() {
                Request::RequestRange(range) => {
                    if range.revision < 0 && range.revision < self.compacted {
                        return Err(error::COMPACTED);
                    }
                    before.range(range)?;
                    Response::ResponseRange(self.range(range)?)
                }
                Request::RequestPut(put) => Response::ResponsePut(self.put(put, before)?),
                Request::RequestDeleteRange(delete) => {
                    Response::ResponseDeleteRange(self.delete_range(delete, before))
                }
                Request::RequestTxn(nested) => Response::ResponseTxn(self.txn(&nested.0, before)?),
            };
            responses.push(ResponseOp { response: Some(response) });
        }
        Ok(TxnResponse { header: Some(ResponseHeader::default()), succeeded, responses })
    }

    fn holds(&self, compare: &Compare) -> bool {
        let operand = compare.target_union.as_ref().unwrap();
        let mut kvs = self.live(&compare.key, &compare.range_end);
        if kvs.is_empty() {
            if matches!(operand, TargetUnion::Value(_)) {
                return false;
            }
            kvs.push(KeyValue::default());
        }
        kvs.iter().all(|kv| {
            let ordering = match operand {
                TargetUnion::Version(version) => kv.version.cmp(version),
                TargetUnion::CreateRevision(revision) => kv.create_revision.cmp(revision),
                TargetUnion::ModRevision(revision) => kv.mod_revision.cmp(revision),
                TargetUnion::Value(value) => kv.value.cmp(value),
                TargetUnion::Lease(lease) => kv.lease.cmp(lease),
            };
            match compare.result() {
                CompareResult::Equal => ordering.is_eq(),
                CompareResult::NotEqual => ordering.is_ne(),
                CompareResult::Greater => ordering.is_gt(),
                CompareResult::Less => ordering.is_lt(),
            }
        })
    }
}
