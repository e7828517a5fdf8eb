//! This member's proposals that have not been applied yet, by request ID.

use std::time::Instant;

use quorate_proto::{RpcError, error};

use super::HashMap;
use super::request_ids::sequence;
use super::waiter::Waiter;

struct Proposed<C> {
    waiter: Waiter<C>,
    on_timeout: &'static RpcError,
}

pub(crate) struct Pending<C>(HashMap<u64, Proposed<C>>);

impl<C> Default for Pending<C> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<C> Pending<C> {
    pub(crate) fn insert(&mut self, id: u64, waiter: Waiter<C>) {
        self.0.insert(id, Proposed { waiter, on_timeout: &error::TIMEOUT });
    }

    pub(crate) fn take(&mut self, id: u64) -> Option<Waiter<C>> {
        self.0.remove(&id).map(|proposed| proposed.waiter)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The leader has changed. Proposals up to `last_sent` in sequence went to the old one; if
    /// they are not applied by `deadline` they were probably lost, and clients should hear early.
    pub(crate) fn hasten(&mut self, last_sent: u64, deadline: Instant) {
        for (_, proposed) in self.0.iter_mut().filter(|(id, _)| sequence(**id) <= last_sent) {
            proposed.waiter.deadline = proposed.waiter.deadline.min(deadline);
            proposed.on_timeout = &error::TIMEOUT_DUE_TO_LEADER_FAIL;
        }
    }

    pub(crate) fn take_overdue(&mut self, now: Instant) -> Vec<(C, RpcError)> {
        let overdue = self.0.extract_if(|_, proposed| proposed.waiter.deadline <= now);
        overdue.map(|(_, late)| (late.waiter.caller, late.on_timeout.clone())).collect()
    }
}
