//! When each lease runs out. Only the leader acts on it; the caller supplies the time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::replica::HashMap;

/// How long an overdue lease waits before its revocation is proposed again.
const REVOKE_RETRY: Duration = Duration::from_secs(3);

struct Timer {
    ttl: i64,
    deadline: Instant,
    /// When `overdue` next looks at it. Renewals leave this alone, so they cost no reordering.
    check_at: Instant,
    /// Its deadline is the new leader's guess, not the result of a grant or renewal.
    is_inherited: bool,
    /// `overdue` has given it out. Until then, a renewal that was held up on its way still counts.
    is_expired: bool,
}

impl Timer {
    fn new(ttl: i64, deadline: Instant, is_inherited: bool) -> Self {
        Self { ttl, deadline, check_at: deadline, is_inherited, is_expired: false }
    }
}

#[derive(Default)]
pub(super) struct LeaseTimers {
    /// The last in which this member led.
    term: u64,
    by_id: HashMap<i64, Timer>,
    checks: BTreeSet<(Instant, i64)>,
}

fn seconds(ttl: i64) -> Duration {
    // The cap keeps a damaged TTL from overflowing an `Instant`.
    Duration::from_secs(ttl.clamp(0, 1 << 34) as u64)
}

impl LeaseTimers {
    /// Nobody knows when these were last renewed, so each gets its full TTL from `from`.
    pub(super) fn inherit(
        term: u64,
        leases: impl Iterator<Item = (i64, i64)>,
        from: Instant,
    ) -> Self {
        let timer = |(id, ttl)| (id, Timer::new(ttl, from + seconds(ttl), true));
        let by_id: HashMap<_, _> = leases.map(timer).collect();
        let checks = by_id.iter().map(|(&id, timer)| (timer.check_at, id)).collect();
        Self { term, by_id, checks }
    }

    /// Inherits the leases that it already knows.
    pub(super) fn begin_term(&mut self, term: u64, from: Instant) {
        *self = Self::inherit(term, self.by_id.iter().map(|(&id, timer)| (id, timer.ttl)), from);
    }

    pub(super) fn term(&self) -> u64 {
        self.term
    }

    pub(super) fn grant(&mut self, id: i64, ttl: i64, now: Instant) {
        self.start(id, ttl, now + seconds(ttl), false);
    }

    fn start(&mut self, id: i64, ttl: i64, deadline: Instant, is_inherited: bool) {
        self.revoke(id);
        self.by_id.insert(id, Timer::new(ttl, deadline, is_inherited));
        self.checks.insert((deadline, id));
    }

    pub(super) fn revoke(&mut self, id: i64) {
        if let Some(timer) = self.by_id.remove(&id) {
            self.checks.remove(&(timer.check_at, id));
        }
    }

    /// Gives the TTL, unless the lease is unknown or its revocation is under way.
    pub(super) fn renew(&mut self, id: i64, now: Instant) -> Option<i64> {
        let timer = self.by_id.get_mut(&id).filter(|timer| !timer.is_expired)?;
        let (ttl, deadline) = (timer.ttl, now + seconds(timer.ttl));
        (timer.deadline, timer.is_inherited) = (deadline, false);
        if deadline < timer.check_at {
            self.start(id, ttl, deadline, false);
        }
        Some(ttl)
    }

    pub(super) fn remaining(&self, id: i64, now: Instant) -> Option<Duration> {
        self.by_id.get(&id).map(|timer| timer.deadline.saturating_duration_since(now))
    }

    pub(super) fn all_remaining(&self, now: Instant) -> Vec<(i64, Duration)> {
        let remaining = |timer: &Timer| timer.deadline.saturating_duration_since(now);
        self.by_id.iter().map(|(&id, timer)| (id, remaining(timer))).collect()
    }

    /// Takes the previous leader's word for a lease that has not been renewed since.
    pub(super) fn carry_over(&mut self, id: i64, remaining: Duration, now: Instant) {
        if let Some(timer) = self.by_id.get(&id).filter(|timer| timer.is_inherited)
            && remaining < timer.deadline.saturating_duration_since(now)
        {
            self.start(id, timer.ttl, now + remaining, false);
        }
    }

    pub(super) fn may_have_overdue(&self, now: Instant) -> bool {
        self.checks.first().is_some_and(|(check_at, _)| *check_at <= now)
    }

    /// Up to `limit` leases to revoke through raft, so that all members delete the same keys.
    pub(super) fn overdue(&mut self, now: Instant, limit: usize) -> Vec<i64> {
        let mut overdue = Vec::new();
        while overdue.len() < limit
            && let Some(&(_, id)) = self.checks.first().filter(|(check_at, _)| *check_at <= now)
        {
            self.checks.pop_first();
            let timer = self.by_id.get_mut(&id).expect("every check has its timer");
            timer.check_at = if timer.deadline <= now {
                overdue.push(id);
                timer.is_expired = true;
                now + REVOKE_RETRY
            } else {
                timer.deadline
            };
            self.checks.insert((timer.check_at, id));
        }
        overdue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |second| start + Duration::from_secs(second)
    }

    #[test]
    fn renewal_restarts_the_countdown_until_it_has_run_out() {
        let at = clock();
        let mut timers = LeaseTimers::inherit(1, [].into_iter(), at(0));
        timers.grant(7, 10, at(0));
        assert_eq!(timers.renew(7, at(9)), Some(10));
        assert_eq!(timers.overdue(at(18), 9), [0; 0]);
        assert_eq!(timers.overdue(at(19), 9), [7]);
        assert_eq!(timers.renew(7, at(19)), None);
        timers.revoke(7);
        assert_eq!(timers.renew(7, at(19)), None);
    }

    #[test]
    fn a_renewal_counts_until_the_lease_is_given_out_and_again_in_a_new_term() {
        let at = clock();
        let mut timers = LeaseTimers::inherit(1, [(7, 2)].into_iter(), at(0));
        assert_eq!(timers.renew(7, at(5)), Some(2));
        assert_eq!(timers.overdue(at(7), 9), [7]);
        timers.begin_term(2, at(8));
        assert_eq!(timers.overdue(at(9), 9), [0; 0]);
        assert_eq!(timers.renew(7, at(9)), Some(2));
    }

    #[test]
    fn a_lost_revocation_is_proposed_again() {
        let at = clock();
        let mut timers = LeaseTimers::inherit(1, [(7, 1)].into_iter(), at(0));
        assert_eq!(timers.overdue(at(1), 9), [7]);
        assert_eq!(timers.overdue(at(2), 9), [0; 0]);
        assert_eq!(timers.overdue(at(4), 9), [7]);
    }

    #[test]
    fn a_handover_shortens_only_leases_not_renewed_since() {
        let at = clock();
        let mut timers = LeaseTimers::inherit(2, [(1, 60), (2, 60)].into_iter(), at(0));
        timers.renew(2, at(1));
        timers.carry_over(1, Duration::from_secs(5), at(1));
        timers.carry_over(2, Duration::from_secs(5), at(1));
        assert_eq!(timers.overdue(at(6), 9), [1]);
        assert_eq!(timers.remaining(2, at(6)), Some(Duration::from_secs(55)));
    }
}
