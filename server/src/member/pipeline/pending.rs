//! This member's proposals that have not been applied yet, by request ID.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use quorate_proto::{RpcError, error};

use super::request_ids::{RequestIds, sequence};
use super::waiter::{Waiter, answer_all};
use crate::service::{Budget, Room, RpcResult};
use crate::state::Outcome;

/// Proposals past this many bytes wait for earlier ones to finish.
const BUDGET_BYTES: u32 = 64 << 20;

/// Proposals past this many bytes of such waiters are refused.
const WAITING_BYTES: u64 = 256 << 20;

/// What a proposal costs beyond its entry: its request, task and stream.
const OVERHEAD_BYTES: usize = 2048;

struct Proposed {
    waiter: Waiter<Outcome>,
    on_timeout: &'static RpcError,
    _budget: Option<Room>,
}

pub(crate) struct Pending {
    pub(super) ids: RequestIds,
    budget: Budget,
    by_id: Mutex<HashMap<u64, Proposed, foldhash::fast::RandomState>>,
}

impl Pending {
    pub(crate) fn new(member_id: u64) -> Self {
        Self {
            ids: RequestIds::new(member_id, rand::random()),
            budget: Budget::new(BUDGET_BYTES, WAITING_BYTES),
            by_id: Mutex::default(),
        }
    }

    /// Room for an entry of this size. It is given back when the entry is applied or times out,
    /// not when its client hangs up, since the entry goes on regardless.
    pub(crate) async fn reserve(&self, entry_bytes: usize, deadline: Instant) -> RpcResult<Room> {
        self.budget.reserve(entry_bytes + OVERHEAD_BYTES, deadline).await
    }

    pub(crate) fn insert(&self, id: u64, waiter: Waiter<Outcome>, room: Option<Room>) {
        let proposed = Proposed { waiter, on_timeout: &error::TIMEOUT, _budget: room };
        self.by_id.lock().insert(id, proposed);
    }

    pub(crate) fn take(&self, id: u64) -> Option<Waiter<Outcome>> {
        // Other members' entries need no lock.
        if !self.ids.may_be_own(id) {
            return None;
        }
        let proposed = self.by_id.lock().remove(&id);
        proposed.map(|proposed| proposed.waiter)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.lock().len()
    }

    /// The leader has changed. Proposals up to `last_sent` in sequence went to the old one; if
    /// they are not applied by `deadline` they were probably lost, and clients should hear early.
    pub(crate) fn hasten(&self, last_sent: u64, deadline: Instant) {
        let mut by_id = self.by_id.lock();
        for (_, proposed) in by_id.iter_mut().filter(|(id, _)| sequence(**id) <= last_sent) {
            proposed.waiter.deadline = proposed.waiter.deadline.min(deadline);
            proposed.on_timeout = &error::TIMEOUT_DUE_TO_LEADER_FAIL;
        }
    }

    /// Times out the overdue, and says how many there were.
    pub(crate) fn expire(&self, now: Instant) -> usize {
        let is_overdue = |_: &u64, proposed: &mut Proposed| proposed.waiter.deadline <= now;
        let overdue: Vec<_> = self.by_id.lock().extract_if(is_overdue).collect();
        let count = overdue.len();
        answer_all(
            overdue.into_iter().map(|(_, late)| (late.waiter, Err(late.on_timeout.clone()))),
        );
        count
    }

    /// Fails every proposal, now and later, as stopped.
    pub(crate) fn close(&self) {
        self.budget.close();
        self.by_id.lock().clear();
    }
}
