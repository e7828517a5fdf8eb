//! Linearizable reads under way: one round awaits its read index, and earlier ones await apply.

use std::mem;
use std::time::Instant;

use super::waiter::{Caller, Waiter, take_overdue};

/// The calls that share one question to the leader.
pub(crate) struct Round<C> {
    pub reads: Vec<Waiter<C>>,
    /// They ask only whether a quorum still follows the leader, and do not wait for apply.
    pub quorum_checks: Vec<Waiter<C>>,
}

impl<C> Default for Round<C> {
    fn default() -> Self {
        Self { reads: Vec::new(), quorum_checks: Vec::new() }
    }
}

pub(super) struct ReadQueue<C> {
    unconfirmed: Round<C>,
    /// Each with the index that must be applied first.
    confirmed: Vec<(u64, Vec<Waiter<C>>)>,
}

impl<C: Caller> ReadQueue<C> {
    pub(super) fn new() -> Self {
        Self { unconfirmed: Round::default(), confirmed: Vec::new() }
    }

    /// False if there is nothing to ask for.
    pub(super) fn begin(&mut self, round: Round<C>) -> bool {
        self.unconfirmed = round;
        !self.unconfirmed.reads.is_empty() || !self.unconfirmed.quorum_checks.is_empty()
    }

    /// When one of the first reads of the round came.
    pub(super) fn unconfirmed_since(&self) -> Option<Instant> {
        self.unconfirmed.reads.first().map(|read| read.began)
    }

    /// Gives the quorum checks, which are done.
    pub(super) fn confirm(&mut self, index: u64) -> Vec<Waiter<C>> {
        let Round { reads, quorum_checks } = mem::take(&mut self.unconfirmed);
        self.confirmed.push((index, reads));
        quorum_checks
    }

    pub(super) fn take_through(&mut self, index: u64) -> Option<(u64, Vec<Waiter<C>>)> {
        let reached = self.confirmed.iter().position(|(needed, _)| *needed <= index)?;
        Some(self.confirmed.remove(reached))
    }

    pub(super) fn take_overdue(&mut self, now: Instant) -> Vec<Waiter<C>> {
        let Round { reads, quorum_checks } = &mut self.unconfirmed;
        let confirmed = self.confirmed.iter_mut().map(|(_, waiters)| waiters);
        let mut overdue = Vec::new();
        for waiters in confirmed.chain([reads, quorum_checks]) {
            take_overdue(waiters, now, &mut overdue);
        }
        self.confirmed.retain(|(_, waiters)| !waiters.is_empty());
        overdue
    }
}
