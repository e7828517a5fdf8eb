//! Stands between the calls and a file that may be slow. No call ever waits for the file.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::{error, warn};

use super::event::Event;
use crate::log_limiter::LogLimiter;
use crate::metrics;

/// For events that wait and those being written. That is over a second of the highest write rate.
const MAX_BYTES: usize = 64 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Queue {
    backlog: Mutex<Backlog>,
    filled: Condvar,
    drained: Condvar,
    reports: LogLimiter,
}

#[derive(Default)]
struct Backlog {
    waiting: Batch,
    bytes: usize,
    accepted: u64,
    written: u64,
    /// When the batch that is being written was taken.
    writing_since: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub events: Vec<Event>,
    /// How many found no room.
    pub dropped: u64,
    bytes: usize,
}

impl Queue {
    pub(super) fn push(&self, event: Event) {
        let (bytes, mut backlog) = (event.bytes(), self.backlog.lock());
        if backlog.bytes + bytes > MAX_BYTES {
            backlog.waiting.dropped += 1;
            drop(backlog);
            return self.report_dropped(1, &"the file does not take lines as fast as they come");
        }
        backlog.bytes += bytes;
        backlog.accepted += 1;
        backlog.waiting.bytes += bytes;
        backlog.waiting.events.push(event);
        self.filled.notify_one();
    }

    pub(super) fn report_dropped(&self, lines: u64, cause: &dyn std::fmt::Display) {
        metrics::AUDIT_DROPPED_LINES.inc_by(lines);
        if self.reports.admit(()).is_some() {
            let since_start = metrics::AUDIT_DROPPED_LINES.get();
            error!(%cause, since_start, "dropped audit lines; check the disk of --audit-log");
        }
    }

    pub(super) fn report_dropped_refusal(&self) {
        metrics::AUDIT_DROPPED_LINES.inc();
        if self.reports.admit("refusal").is_some() {
            warn!("dropped audit lines of refused calls; find the client with `quorate top`");
        }
    }

    /// Hands over what comes within `patience`, which may be nothing.
    pub(super) fn drain(&self, patience: Duration, write: impl FnOnce(Batch)) {
        let mut backlog = self.backlog.lock();
        self.filled.wait_while_for(&mut backlog, |it| it.waiting.events.is_empty(), patience);
        let batch = std::mem::take(&mut backlog.waiting);
        backlog.writing_since = Some(Instant::now());
        drop(backlog);
        let (bytes, count) = (batch.bytes, batch.events.len() as u64);
        write(batch);
        let mut backlog = self.backlog.lock();
        backlog.writing_since = None;
        backlog.bytes -= bytes;
        backlog.written += count;
        self.drained.notify_all();
    }

    pub(super) fn waited(&self) -> Duration {
        self.backlog.lock().writing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// How many events have been accepted, and how many of those dealt with.
    pub(super) fn progress(&self) -> (u64, u64) {
        let backlog = self.backlog.lock();
        (backlog.accepted, backlog.written)
    }

    /// Gives how many of the events so far are still unwritten when its patience ends.
    pub(super) fn flush(&self) -> u64 {
        let mut backlog = self.backlog.lock();
        let target = backlog.accepted;
        self.drained.wait_while_for(&mut backlog, |it| it.written < target, FLUSH_PATIENCE);
        target.saturating_sub(backlog.written)
    }
}
