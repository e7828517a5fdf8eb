//! What a leader knows of the leases without waiting for apply: the timers of those that are
//! applied, and the revocations that are logged beyond them.

mod timers;

use std::time::{Duration, Instant};

use quorate_proto::error;

use super::HashMap;
use crate::consensus::RaftStatus;
use crate::service::RpcResult;
use crate::state::View;
use timers::LeaseTimers;

/// With the interval between rounds, this paces mass expiry, so that clients' writes go on.
const EXPIRIES_PER_ROUND: usize = 1000;

/// A transfer of leadership that this member began.
#[derive(Clone, Copy)]
pub(crate) struct Resignation {
    pub term: u64,
    pub to: u64,
    pub at: Instant,
}

/// One look for leases that have run out.
pub(crate) struct ExpiryRound {
    began: Instant,
    /// When the round before began, if a quorum confirmed it.
    cutoff: Option<Instant>,
}

pub(crate) struct LeaseKeeper {
    election_timeout: Duration,
    timers: LeaseTimers,
    /// By lease, the index of the last entry that revokes it.
    unapplied_revocations: HashMap<i64, u64>,
    last_round: Option<Instant>,
    resignation: Option<Resignation>,
}

impl LeaseKeeper {
    pub(crate) fn new(election_timeout: Duration) -> Self {
        let (timers, unapplied_revocations) = Default::default();
        Self {
            election_timeout,
            timers,
            unapplied_revocations,
            last_round: None,
            resignation: None,
        }
    }

    /// For a state whose grants were never seen.
    pub(crate) fn inherit(&mut self, view: &View, now: Instant) {
        self.timers = LeaseTimers::inherit(0, view.leases().map(|it| (it.id, it.ttl)), now);
        self.unapplied_revocations.clear();
    }

    pub(crate) fn granted(&mut self, id: i64, ttl: i64, now: Instant) {
        self.timers.grant(id, ttl, now);
    }

    pub(crate) fn revoked(&mut self, id: i64) {
        self.timers.revoke(id);
    }

    pub(crate) fn applied(&mut self, index: u64) {
        self.unapplied_revocations.retain(|_, logged_at| *logged_at > index);
    }

    pub(crate) fn begin_term(&mut self, term: u64, now: Instant) {
        // A deposed leader may have gone on renewing for this long.
        self.timers.begin_term(term, now + self.election_timeout);
        self.unapplied_revocations.clear();
    }

    pub(crate) fn revocation_logged(&mut self, id: i64, index: u64) {
        self.unapplied_revocations.insert(id, index);
    }

    /// The times count only if this member led in `term` when the call came, and still does.
    pub(crate) fn check_term(&self, term: u64, leading_term: u64) -> RpcResult<()> {
        let is_current = leading_term == term && self.timers.term() == term;
        if is_current { Ok(()) } else { Err(error::NOT_LEADER) }
    }

    /// The new TTL, or `None` where only apply can tell. The timer restarts in any case, since
    /// apply may yet refuse a revocation.
    pub(crate) fn renew(&mut self, id: i64, now: Instant) -> Option<i64> {
        self.timers.renew(id, now).filter(|_| !self.is_being_revoked(id))
    }

    pub(crate) fn remaining(&self, id: i64, now: Instant) -> Option<Duration> {
        self.timers.remaining(id, now)
    }

    /// `None` if there is nothing to ask a quorum for.
    pub(crate) fn begin_round(&mut self, leads: bool, now: Instant) -> Option<ExpiryRound> {
        let round = ExpiryRound { began: now, cutoff: self.last_round.take() };
        (leads && self.timers.may_have_overdue(now)).then_some(round)
    }

    /// The leases to revoke, now that a quorum has confirmed the leader. Each goes in the round
    /// after the one that finds it overdue, so that renewals that waited out a pause or a break
    /// get in first.
    pub(crate) fn confirm_round(&mut self, round: ExpiryRound) -> Vec<i64> {
        self.last_round = Some(round.began);
        let Some(cutoff) = round.cutoff else { return Vec::new() };
        let mut overdue = self.timers.overdue(cutoff, EXPIRIES_PER_ROUND);
        // A second revocation could hit a new lease with that ID.
        overdue.retain(|&id| !self.is_being_revoked(id));
        overdue
    }

    pub(crate) fn resigning(&mut self, resignation: Resignation) {
        self.resignation = Some(resignation);
    }

    pub(crate) fn handover_patience(&self) -> Duration {
        2 * self.election_timeout
    }

    /// What each lease had left, if this member handed over to `successor`. After any other
    /// election there is nothing to tell, and leases get their full TTL again.
    pub(crate) fn hand_over(
        &mut self,
        successor: RaftStatus,
        now: Instant,
    ) -> Vec<(i64, Duration)> {
        let Some(resigned) = self.resignation.take().filter(|resigned| {
            (resigned.to, resigned.term + 1) == (successor.leader, successor.term)
                && now - resigned.at < self.handover_patience()
        }) else {
            return Vec::new();
        };
        let mut remaining = self.timers.all_remaining(resigned.at);
        // The successor may already hold a new lease with that ID.
        remaining.retain(|&(id, _)| !self.is_being_revoked(id));
        remaining
    }

    pub(crate) fn take_over(&mut self, id: i64, remaining: Duration, now: Instant) {
        self.timers.carry_over(id, remaining, now);
    }

    fn is_being_revoked(&self, id: i64) -> bool {
        self.unapplied_revocations.contains_key(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expiries(keeper: &mut LeaseKeeper, now: Instant) -> Vec<i64> {
        let mut round = || keeper.begin_round(true, now).map(|it| keeper.confirm_round(it));
        [round(), round()].into_iter().flatten().flatten().collect()
    }

    fn handed_over(keeper: &mut LeaseKeeper, at: Instant) -> Vec<(i64, Duration)> {
        keeper.resigning(Resignation { term: 1, to: 2, at });
        keeper.hand_over(RaftStatus { leader: 2, term: 2 }, at)
    }

    #[test]
    fn a_logged_revocation_is_not_contradicted_repeated_or_handed_over_until_it_is_applied() {
        let (mut keeper, start) = (LeaseKeeper::new(Duration::from_secs(1)), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        keeper.granted(7, 2, at(0));
        keeper.revocation_logged(7, 40);
        keeper.applied(39);
        assert_eq!(keeper.renew(7, at(1)), None);
        assert_eq!(expiries(&mut keeper, at(3)), [0; 0]);
        assert_eq!(handed_over(&mut keeper, at(2)), []);
        // Apply has refused it.
        keeper.applied(40);
        assert_eq!(handed_over(&mut keeper, at(2)), [(7, Duration::from_secs(1))]);
        assert_eq!(expiries(&mut keeper, at(6)), [7]);
    }

    #[test]
    fn times_count_only_in_the_term_that_they_were_kept_for() {
        let (mut keeper, now) = (LeaseKeeper::new(Duration::from_secs(1)), Instant::now());
        keeper.granted(7, 2, now);
        keeper.begin_term(3, now);
        assert_eq!(keeper.remaining(7, now), Some(Duration::from_secs(3)));
        let is_current = |(asked, leads)| keeper.check_term(asked, leads).is_ok();
        assert_eq!([(3, 3), (3, 4), (4, 4)].map(is_current), [true, false, false]);
        for (leader, term, seconds) in [(3, 4, 0), (2, 5, 0), (2, 4, 2)] {
            keeper.resigning(Resignation { term: 3, to: 2, at: now });
            let later = now + Duration::from_secs(seconds);
            assert_eq!(keeper.hand_over(RaftStatus { leader, term }, later), []);
        }
    }
}
