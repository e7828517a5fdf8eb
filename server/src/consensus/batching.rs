//! When a leader lets a batch grow. Each batch costs every member a sync and several wake-ups,
//! whatever its size.

use std::time::{Duration, Instant};

/// Proposals wait until this long after the last batch at most, however slow the disk, the
/// followers or apply may be.
pub(super) const LONGEST_GAP: Duration = Duration::from_millis(1);

/// This many unapplied entries are not counted, so that a few writers never wait for one another.
pub(super) const FEW: u64 = 4;

/// What the leader has logged, and not yet finished with.
pub(super) struct UnderWay {
    pub is_syncing: bool,
    pub unapplied: u64,
}

pub(super) struct Batching {
    last_batch: Instant,
    is_waiting: bool,
}

impl Batching {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_batch: now, is_waiting: false }
    }

    /// Whether that many proposals should wait for more. They lose little by it: during a sync they
    /// would wait for the next one anyway, and behind many entries for apply.
    pub(super) fn waits(&mut self, proposals: usize, ahead: UnderWay, now: Instant) -> bool {
        let would_queue = ahead.is_syncing || proposals as u64 + FEW < ahead.unapplied;
        self.is_waiting = would_queue && now < self.last_batch + LONGEST_GAP;
        self.is_waiting
    }

    pub(super) fn waits_until(&self) -> Option<Instant> {
        self.is_waiting.then(|| self.last_batch + LONGEST_GAP)
    }

    /// Withdraws the deadline. `waits` sets it again if proposals still wait.
    pub(super) fn stop_waiting(&mut self) {
        self.is_waiting = false;
    }

    pub(super) fn note_batch(&mut self, now: Instant) {
        self.last_batch = now;
    }
}
