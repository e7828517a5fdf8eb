//! When to pre-vote without waiting out the election timeout: at start, and when the leader's
//! process is known to be gone. Voters take turns, so that they do not split the vote. A pre-vote
//! cannot disturb a leader that the others still hear.

use std::time::{Duration, Instant};

use super::{RaftStatus, Settings};

pub(super) struct EagerElection {
    term: u64,
    next_attempt: Instant,
    round: Duration,
    ends: Instant,
}

impl EagerElection {
    pub(super) fn new(
        rank: usize,
        voters: usize,
        term: u64,
        settings: &Settings,
        now: Instant,
    ) -> Self {
        // The heartbeat interval is the operator's measure of a round trip.
        let turn = settings.tick / 2;
        // The first waits a little, so that the others have noticed too.
        let next_attempt = now + turn / 5 + turn * rank as u32;
        let ends = now + settings.election_timeout();
        Self { term, next_attempt, round: turn * voters as u32, ends }
    }

    pub(super) fn next_attempt(&self) -> Instant {
        self.next_attempt
    }

    pub(super) fn is_over(&self, status: RaftStatus, now: Instant) -> bool {
        status.leader != raft::INVALID_ID || status.term != self.term || now >= self.ends
    }

    pub(super) fn attempt_is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.next_attempt;
        if due {
            self.next_attempt = now + self.round;
        }
        due
    }
}
