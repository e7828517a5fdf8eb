//! The storage quota. It counts retained data, so compaction alone makes room. The member that is
//! called refuses a write that does not fit, and the leader one that does not fit beside the others.

mod alarms;
mod in_flight;

use std::time::Duration;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmType, PutRequest, RequestOp, TxnRequest};

use crate::state::View;
pub(crate) use alarms::{Review, SpaceAlarms};
pub(crate) use in_flight::SpaceFacts;
pub(super) use in_flight::SpaceInFlight;

/// What etcd reckons for a key and for a lease, beyond their bytes.
const KEY_OVERHEAD: u64 = 256;
const LEASE_OVERHEAD: u64 = 64;

/// How long a write that does not fit waits for a compaction to free its room. A large one takes
/// seconds, and the alarm clears by itself after it.
pub(crate) const TRIM_PATIENCE: Duration = Duration::from_millis(500);

/// The size of the applied state, known without a view.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub retained_bytes: u64,
    /// No value is larger.
    pub largest_record: u64,
    /// No deletion adds more.
    pub deletion_bytes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub bytes: u64,
}

impl Limit {
    /// Cheap enough for every write.
    pub(crate) fn may_be_exceeded(self, usage: Usage, operation: &Operation) -> bool {
        self.is_exceeded(usage.retained_bytes, highest_cost(operation, usage.largest_record))
    }

    pub(crate) fn has_room(self, view: &View, operation: &Operation) -> bool {
        let kept = |put: &PutRequest| view.get(&put.key).map_or(0, |live| live.value().len());
        let mut value_len =
            |put: &PutRequest| if put.ignore_value { kept(put) } else { put.value.len() } as u64;
        !self.is_exceeded(view.retained_bytes(), cost(operation, &mut value_len))
    }

    /// Whether a compaction under way may yet change the verdict on this write.
    pub(crate) fn is_worth_waiting(self, view: &View, operation: &Operation) -> bool {
        view.is_trimming() && !self.has_room(view, operation) && view.alarms().is_empty()
    }

    /// A leader with a larger quota, or one that is etcd, logs more than this member may hold.
    pub(crate) fn is_overfull(self, view: &View) -> bool {
        view.retained_bytes() >= self.bytes
            && !view.is_trimming()
            && !view.has_alarm(AlarmType::Nospace)
    }

    fn is_exceeded(self, used: u64, cost: u64) -> bool {
        cost > 0 && used + cost >= self.bytes
    }

    fn is_near(self, used: u64) -> bool {
        used >= self.bytes / 5 * 4
    }
}

/// What an operation stores at most. `value_len` gives the size of the value that a put stores,
/// which with `ignore_value` is not in the request.
fn cost(operation: &Operation, value_len: &mut impl FnMut(&PutRequest) -> u64) -> u64 {
    match operation {
        Operation::Put(put) => put_cost(put, value_len),
        Operation::Txn(txn) => txn_cost(txn, value_len),
        Operation::LeaseGrant(_) => LEASE_OVERHEAD,
        _ => 0,
    }
}

fn put_cost(put: &PutRequest, value_len: &mut impl FnMut(&PutRequest) -> u64) -> u64 {
    KEY_OVERHEAD + put.key.len() as u64 + value_len(put)
}

fn txn_cost(txn: &TxnRequest, value_len: &mut impl FnMut(&PutRequest) -> u64) -> u64 {
    let mut of_op = |op: &RequestOp| match &op.request {
        Some(Request::RequestPut(put)) => put_cost(put, value_len),
        Some(Request::RequestTxn(nested)) => txn_cost(&nested.0, value_len),
        _ => 0,
    };
    let [yes, no]: [u64; 2] =
        [&txn.success, &txn.failure].map(|ops| ops.iter().map(&mut of_op).sum());
    yes.max(no)
}

/// The cost in any state that holds no value over `largest`.
fn highest_cost(operation: &Operation, largest: u64) -> u64 {
    cost(operation, &mut |put| if put.ignore_value { largest } else { put.value.len() as u64 })
}
