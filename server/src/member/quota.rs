//! The storage quota. It counts retained data, so compaction alone makes room.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use quorate_proto::error;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType, PutRequest, RequestOp, TxnRequest};
use tracing::{info, warn};

use super::Member;
use crate::service::RpcResult;
use crate::state::View;

/// What etcd reckons for a key and for a lease, beyond their bytes.
const KEY_OVERHEAD: u64 = 256;
const LEASE_OVERHEAD: u64 = 64;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A script that compacts, defragments and disarms, as etcd requires, expects to find the alarm.
const CLEARING_DELAY: Duration = Duration::from_secs(3);

/// What the apply thread has seen of alarms.
#[derive(Default)]
pub(super) struct SpaceAlarms {
    any_alarm: AtomicBool,
    own_alarm: AtomicBool,
    compacted_since: AtomicBool,
}

impl SpaceAlarms {
    pub(super) fn follow(&self, view: &View, own_id: u64) {
        let own = (view.alarms().iter())
            .any(|alarm| alarm.member_id == own_id && alarm.alarm() == AlarmType::Nospace);
        self.compacted_since.fetch_and(own, Relaxed);
        self.own_alarm.store(own, Relaxed);
        self.any_alarm.store(!view.alarms().is_empty(), Relaxed);
    }

    pub(super) fn note_compaction(&self) {
        self.compacted_since.store(true, Relaxed);
    }
}

fn cost(operation: &Operation) -> u64 {
    match operation {
        Operation::Put(put) => put_cost(put),
        Operation::Txn(txn) => txn_cost(txn),
        Operation::LeaseGrant(_) => LEASE_OVERHEAD,
        _ => 0,
    }
}

fn put_cost(put: &PutRequest) -> u64 {
    KEY_OVERHEAD + (put.key.len() + put.value.len()) as u64
}

fn txn_cost(txn: &TxnRequest) -> u64 {
    let of_op = |op: &RequestOp| match &op.request {
        Some(Request::RequestPut(put)) => put_cost(put),
        Some(Request::RequestTxn(nested)) => txn_cost(&nested.0),
        _ => 0,
    };
    txn.success.iter().map(of_op).sum::<u64>().max(txn.failure.iter().map(of_op).sum())
}

impl Member {
    /// Cheap enough for every write.
    pub(super) fn may_be_out_of_space(&self, operation: &Operation) -> bool {
        self.exceeds_quota(operation) || self.space.any_alarm.load(Relaxed)
    }

    fn exceeds_quota(&self, operation: &Operation) -> bool {
        let (retained, cost) = (self.pipeline.gauges.retained_bytes.load(Relaxed), cost(operation));
        cost > 0 && retained + cost >= self.config.storage.quota_bytes
    }

    pub(super) async fn check_space(&self, operation: &Operation) -> RpcResult<()> {
        if !self.exceeds_quota(operation) {
            // Another member may just have acknowledged that the alarm is off.
            self.linearize().await?;
            return self.views.current().await.check_alarms(operation);
        }
        if !self.space.own_alarm.load(Relaxed) {
            warn!(
                quota_bytes = self.config.storage.quota_bytes,
                "the storage quota is used up, so writes are refused; delete keys and compact, \
                 or raise --quota-backend-bytes"
            );
            // The next refused write raises it, if this fails.
            let _ = self.set_alarm(AlarmAction::Activate, AlarmType::Nospace, self.id).await;
        }
        Err(error::NO_SPACE)
    }

    pub(super) async fn set_alarm(
        &self,
        action: AlarmAction,
        alarm: AlarmType,
        member_id: u64,
    ) -> RpcResult<()> {
        let request = AlarmRequest { action: action as i32, member_id, alarm: alarm as i32 };
        self.propose_own(None, Operation::Alarm(request)).await.map(drop)
    }

    /// Warns at 80% of the quota, and clears this member's alarm once compaction is under that.
    pub(super) async fn watch_quota(self: Arc<Self>) {
        let quota_bytes = self.config.storage.quota_bytes;
        let mut was_near = false;
        let mut clearable_since = None;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let retained_bytes = self.pipeline.gauges.retained_bytes.load(Relaxed);
            let is_near = retained_bytes >= quota_bytes / 5 * 4;
            if is_near && !was_near {
                warn!(retained_bytes, quota_bytes, "80% of the storage quota is used; compact");
            }
            was_near = is_near;
            // Without a compaction since, it was raised by an operator or by one huge request.
            let is_clearable = !is_near
                && self.space.own_alarm.load(Relaxed)
                && self.space.compacted_since.load(Relaxed);
            clearable_since = is_clearable.then(|| clearable_since.unwrap_or_else(Instant::now));
            if clearable_since.is_some_and(|since| since.elapsed() >= CLEARING_DELAY)
                && self
                    .set_alarm(AlarmAction::Deactivate, AlarmType::Nospace, self.id)
                    .await
                    .is_ok()
            {
                info!(retained_bytes, quota_bytes, "cleared this member's NOSPACE alarm");
            }
        }
    }
}
