//! What a leader knows of the leases without waiting for apply: the timers of those that are
//! applied, and the revocations that are logged beyond them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::timers::{LeaseTimers, Renewal};
use crate::state::View;

#[derive(Default)]
pub(in crate::member) struct LeaseLedger {
    pub timers: LeaseTimers,
    /// By lease, the index of the last entry that revokes it.
    unapplied_revocations: HashMap<i64, u64>,
}

impl LeaseLedger {
    /// For a state whose grants were never seen.
    pub(in crate::member) fn of(view: &View) -> Self {
        let leases = view.leases().map(|lease| (lease.id, lease.ttl));
        Self { timers: LeaseTimers::inherit(0, leases, Instant::now()), ..Self::default() }
    }

    pub(in crate::member) fn begin_term(&mut self, term: u64, from: Instant) {
        self.timers.begin_term(term, from);
        self.unapplied_revocations.clear();
    }

    pub(in crate::member) fn revocation_logged(&mut self, id: i64, index: u64) {
        self.unapplied_revocations.insert(id, index);
    }

    pub(in crate::member) fn applied(&mut self, index: u64) {
        self.unapplied_revocations.retain(|_, logged_at| *logged_at > index);
    }

    /// Restarts the timer in any case, since apply may yet refuse a revocation.
    pub(super) fn renew(&mut self, id: i64, now: Instant) -> Renewal {
        let renewal = self.timers.renew(id, now);
        if self.unapplied_revocations.contains_key(&id) { Renewal::Overdue } else { renewal }
    }

    /// Leaves out those being revoked: a second revocation could hit a new lease with that ID.
    pub(super) fn overdue(&mut self, cutoff: Instant, limit: usize) -> Vec<i64> {
        let mut overdue = self.timers.overdue(cutoff, limit);
        overdue.retain(|id| !self.unapplied_revocations.contains_key(id));
        overdue
    }

    /// Leaves them out too: a successor may already hold a new lease with that ID.
    pub(super) fn all_remaining(&self, now: Instant) -> Vec<(i64, Duration)> {
        let mut remaining = self.timers.all_remaining(now);
        remaining.retain(|(id, _)| !self.unapplied_revocations.contains_key(id));
        remaining
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logged_revocation_is_not_contradicted_repeated_or_handed_over_until_it_is_applied() {
        let (mut ledger, start) = (LeaseLedger::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        ledger.timers.grant(7, 2, at(0));
        ledger.revocation_logged(7, 40);
        ledger.applied(39);
        assert_eq!(ledger.renew(7, at(1)), Renewal::Overdue);
        assert_eq!(ledger.overdue(at(3), 9), [0; 0]);
        assert_eq!(ledger.all_remaining(at(2)), []);
        // Apply has refused it.
        ledger.applied(40);
        assert_eq!(ledger.all_remaining(at(2)), [(7, Duration::from_secs(1))]);
        assert_eq!(ledger.overdue(at(6), 9), [7]);
    }
}
