//! This member's proposals that have not been applied yet, by request ID.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use quorate_proto::{RpcError, error};

use super::waiter::{Waiter, answer_all};
use crate::service::{Budget, Room, RpcResult};
use crate::state::Outcome;

/// Proposals past this many bytes wait for earlier ones to finish.
const BUDGET_BYTES: u32 = 64 << 20;

/// Proposals past this many bytes of such waiters are refused.
const WAITING_BYTES: u64 = 256 << 20;

/// What a proposal costs beyond its entry: its request, task and stream.
const OVERHEAD_BYTES: usize = 2048;

const COUNTER_BITS: u32 = 48;
const COUNTER_MASK: u64 = (1 << COUNTER_BITS) - 1;

struct Proposed {
    waiter: Waiter<Outcome>,
    on_timeout: &'static RpcError,
    _budget: Room,
}

pub(crate) struct Pending {
    id_prefix: u64,
    last_id: AtomicU64,
    budget: Budget,
    by_id: Mutex<HashMap<u64, Proposed, foldhash::fast::RandomState>>,
}

impl Pending {
    /// IDs are etcd's: the member ID's low 16 bits, then a counter that starts at the time in
    /// milliseconds times 256, so that a restart does not repeat one.
    pub(crate) fn new(member_id: u64, started: SystemTime) -> Self {
        let millis = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        Self {
            id_prefix: member_id << COUNTER_BITS,
            last_id: AtomicU64::new((millis as u64) << 8),
            budget: Budget::new(BUDGET_BYTES, WAITING_BYTES),
            by_id: Mutex::default(),
        }
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.id_prefix | (self.last_id.fetch_add(1, Relaxed).wrapping_add(1) & COUNTER_MASK)
    }

    /// Room for an entry of this size. It is given back when the entry is applied or times out,
    /// not when its client hangs up, since the entry goes on regardless.
    pub(crate) async fn reserve(&self, entry_bytes: usize, deadline: Instant) -> RpcResult<Room> {
        self.budget.reserve(entry_bytes + OVERHEAD_BYTES, deadline).await
    }

    pub(crate) fn insert(&self, id: u64, waiter: Waiter<Outcome>, room: Room) {
        let proposed = Proposed { waiter, on_timeout: &error::TIMEOUT, _budget: room };
        self.by_id.lock().insert(id, proposed);
    }

    pub(crate) fn take(&self, id: u64) -> Option<Waiter<Outcome>> {
        // Other members' entries need no lock.
        if id & !COUNTER_MASK != self.id_prefix {
            return None;
        }
        let proposed = self.by_id.lock().remove(&id);
        proposed.map(|proposed| proposed.waiter)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.lock().len()
    }

    /// The leader has changed. Proposals up to `last_id` went to the old one; if they are not
    /// applied by `deadline` they were probably lost with it, and their clients should hear early.
    pub(crate) fn hasten(&self, last_id: u64, deadline: Instant) {
        for (_, proposed) in self.by_id.lock().iter_mut().filter(|(id, _)| **id <= last_id) {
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
