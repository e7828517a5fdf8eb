//! Says where the time of a slow write or read went.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tracing::warn;

use super::board::Board;
use super::inbox::Writer;
use crate::log_limiter::LogLimiter;
use crate::replica::applier::Batch;

pub(super) struct SlowLog {
    threshold: Duration,
    lines: LogLimiter,
}

impl SlowLog {
    pub(super) fn new(threshold: Duration) -> Self {
        Self { threshold, lines: LogLimiter::default() }
    }

    pub(super) fn note_writes(&self, batch: &Batch<Writer>, board: &Board, applied: Instant) {
        let Some(proposed) = batch.answers.first().map(|(oldest, _)| oldest.began) else { return };
        if applied - proposed > self.threshold && self.lines.admit("write").is_some() {
            warn!(
                took = ?(applied - proposed),
                until_committed = ?(batch.committed - proposed),
                waiting_for_apply = ?(batch.began - batch.committed),
                applying = ?(applied - batch.began),
                last_local_fsync = ?Duration::from_micros(board.gauges.last_fsync_micros.load(Relaxed)),
                "a write was slow; committing takes a leader, and an fsync on a majority"
            );
        }
    }

    pub(super) fn note_reads(&self, took: Duration, index: u64, board: &Board) {
        if took > self.threshold && self.lines.admit("read").is_some() {
            warn!(
                waiting_for_read_index = ?took,
                entries_to_apply = index.saturating_sub(board.applied_index()),
                "a read was slow; its index takes a leader, and an answer from a majority"
            );
        }
    }
}
