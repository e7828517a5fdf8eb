//! When to pre-vote without waiting out the election timeout: at start, and when the leader's
//! process is known to be gone. Voters take turns, so that they do not split the vote. A pre-vote
//! cannot disturb a leader that the others still hear.

use std::time::{Duration, Instant};

use super::{RaftStatus, Settings};

pub(super) struct EagerElection {
    term: u64,
    next_attempt: Instant,
    round: Duration,
    /// From the start of an election to this member's next attempt, in case the vote is split.
    retry_after: Duration,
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
        let timeout = settings.election_timeout();
        Self {
            term,
            // The first waits a little, so that the others have noticed too.
            next_attempt: now + turn / 5 + turn * rank as u32,
            round: turn * voters as u32,
            retry_after: timeout / 4 + 2 * turn * rank as u32,
            ends: now + timeout,
        }
    }

    pub(super) fn next_attempt(&self) -> Instant {
        self.next_attempt
    }

    /// False once it is over.
    pub(super) fn follow(&mut self, status: RaftStatus, now: Instant) -> bool {
        if std::mem::replace(&mut self.term, status.term) != status.term {
            self.next_attempt = now + self.retry_after;
        }
        status.leader == raft::INVALID_ID && now < self.ends
    }

    pub(super) fn attempt_is_due(&mut self, now: Instant) -> bool {
        let due = now >= self.next_attempt;
        if due {
            self.next_attempt = now + self.round;
        }
        due
    }
}
