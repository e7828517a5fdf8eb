//! The storage quota. It counts retained data, so compaction alone makes room. The member that is
//! called refuses a write that does not fit, and the leader one that does not fit beside the others.

mod alarms;
mod in_flight;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quorate_proto::error;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType, PutRequest, RequestOp, TxnRequest};
use tracing::warn;

use super::Member;
use crate::service::RpcResult;
use crate::state::View;
pub(super) use alarms::SpaceAlarms;
pub(super) use in_flight::SpaceInFlight;

/// What etcd reckons for a key and for a lease, beyond their bytes.
const KEY_OVERHEAD: u64 = 256;
const LEASE_OVERHEAD: u64 = 64;

/// How long a write that does not fit waits for a compaction to free its room. A large one takes
/// seconds, and the alarm clears by itself after it.
const TRIM_PATIENCE: Duration = Duration::from_millis(500);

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

fn alarm(action: AlarmAction, alarm: AlarmType, member_id: u64) -> Operation {
    Operation::Alarm(AlarmRequest { action: action as i32, member_id, alarm: alarm as i32 })
}

impl Member {
    /// Cheap enough for every write.
    pub(super) fn may_be_out_of_space(&self, operation: &Operation) -> bool {
        let gauges = &self.pipeline.gauges;
        let cost = highest_cost(operation, gauges.largest_record.load(Relaxed));
        self.exceeds_quota(gauges.retained_bytes.load(Relaxed), cost) || self.space.has_any_alarm()
    }

    fn exceeds_quota(&self, used: u64, cost: u64) -> bool {
        cost > 0 && used + cost >= self.config.storage.quota_bytes
    }

    fn fits_in(&self, view: &View, operation: &Operation) -> bool {
        let kept = |put: &PutRequest| view.get(&put.key).map_or(0, |live| live.value().len());
        let mut value_len =
            |put: &PutRequest| if put.ignore_value { kept(put) } else { put.value.len() } as u64;
        !self.exceeds_quota(view.retained_bytes(), cost(operation, &mut value_len))
    }

    pub(super) async fn check_space(&self, operation: &Operation) -> RpcResult<()> {
        // Another member may just have acknowledged that the alarm is off.
        self.linearize().await?;
        let settled = self.views.wait_for(|view| {
            !view.is_trimming() || self.fits_in(view, operation) || self.space.has_any_alarm()
        });
        let _judged_as_it_is = tokio::time::timeout(TRIM_PATIENCE, settled).await;
        let view = self.views.current().await;
        if self.fits_in(&view, operation) {
            return view.check_alarms(operation);
        }
        if !self.space.is_raised_by(self.id) {
            let alarm = self.run_out_of_space(&view);
            drop(view);
            // The next refused write raises it, if this fails.
            let _ = self.propose_own(None, alarm).await;
        }
        Err(error::NO_SPACE)
    }

    /// Gives the operation that raises this member's alarm.
    fn run_out_of_space(&self, view: &View) -> Operation {
        self.space.ran_out_at_bytes.store(view.retained_bytes(), Relaxed);
        if !self.space.has_run_out.swap(true, Relaxed) {
            warn!(
                quota_bytes = self.config.storage.quota_bytes,
                "the storage quota is used up, so writes are refused; delete keys and compact, \
                 or raise --quota-backend-bytes"
            );
        }
        alarm(AlarmAction::Activate, AlarmType::Nospace, self.id)
    }

    pub(super) async fn set_alarm(
        &self,
        action: AlarmAction,
        kind: AlarmType,
        member_id: u64,
    ) -> RpcResult<()> {
        self.propose_own(None, alarm(action, kind, member_id)).await.map(drop)
    }
}
