//! Says where the time of a slow write or read went.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::warn;

use super::Pipeline;
use super::waiter::Waiter;

/// When a batch of entries passed each stage.
pub(super) struct Timeline {
    pub committed: Instant,
    pub apply_began: Instant,
    pub applied: Instant,
}

impl Pipeline {
    /// `oldest` is the first of a batch to have been proposed.
    pub(super) fn log_if_slow_write<T>(&self, oldest: &Waiter<T>, timeline: &Timeline) {
        let Timeline { committed, apply_began, applied } = *timeline;
        let proposed = oldest.began;
        if applied - proposed > self.slow_request && self.slow_lines.admit("write").is_some() {
            warn!(
                took = ?(applied - proposed),
                until_committed = ?(committed - proposed),
                waiting_for_apply = ?(apply_began - committed),
                applying = ?(applied - apply_began),
                last_local_fsync = ?Duration::from_micros(self.gauges.last_fsync_micros.load(Relaxed)),
                "a write was slow; committing takes a leader, and an fsync on a majority"
            );
        }
    }

    pub(super) fn log_if_slow_read(&self, oldest: &Waiter<()>, index: u64, now: Instant) {
        let took = now - oldest.began;
        if took > self.slow_request && self.slow_lines.admit("read").is_some() {
            let entries_to_apply = index.saturating_sub(self.gauges.applied_index.load(Relaxed));
            warn!(
                waiting_for_read_index = ?took,
                entries_to_apply,
                "a read was slow; its index takes a leader, and an answer from a majority"
            );
        }
    }
}
