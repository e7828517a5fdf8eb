//! The apply thread's end of checkpoints: it gathers changes, and queues them a commit at a time.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::disk::{COMMIT_BYTES, Pace};
use crate::state::{Change, State, View};

/// Changes gather for this long, or until they hold `COMMIT_BYTES`.
const INTERVAL: Duration = Duration::from_secs(1);

/// With this much queued, checkpoints no longer leave the disk to the log.
const HURRY_BYTES: usize = 256 << 20;

/// With this much queued, apply waits. It is shared with the state until compacted.
const BACKLOG_BYTES: usize = 1 << 30;

pub(super) type Defragmented = oneshot::Sender<Result<(), String>>;

pub(super) struct Job {
    pub index: u64,
    /// `None`: the store does not lead up to this state, and must be rebuilt.
    pub changes: Option<Vec<Change>>,
    pub rebuild: Option<(View, Vec<Defragmented>)>,
    pub bytes: usize,
}

/// What the checkpoint thread sends back.
pub(super) enum Report {
    Finished { bytes: usize },
    StoreIsSpent,
}

pub(super) struct CheckpointQueue {
    jobs: Sender<Job>,
    reports: Receiver<Report>,
    queued_bytes: usize,
    pace: Pace,
    changes: Vec<Change>,
    bytes: usize,
    dirty_since: Option<Instant>,
    store_is_stale: bool,
    defragmenters: Vec<Defragmented>,
}

impl CheckpointQueue {
    pub(super) fn new(pace: Pace) -> (Self, Receiver<Job>, Sender<Report>) {
        let ((jobs, to_write), (to_report, reports)) = (mpsc::channel(), mpsc::channel());
        let queue = Self {
            jobs,
            reports,
            queued_bytes: 0,
            pace,
            changes: Vec::new(),
            bytes: 0,
            dirty_since: None,
            store_is_stale: false,
            defragmenters: Vec::new(),
        };
        (queue, to_write, to_report)
    }

    pub(super) fn gather(&mut self, state: &mut State, now: Instant) {
        let changes = state.take_changes();
        self.bytes += changes.iter().map(Change::bytes).sum::<usize>();
        self.changes.extend(changes);
        self.dirty_since.get_or_insert(now);
    }

    pub(super) fn state_replaced(&mut self) {
        self.store_is_stale = true;
    }

    pub(super) fn defragment(&mut self, done: Defragmented, now: Instant) {
        self.defragmenters.retain(|waiting| !waiting.is_closed());
        self.defragmenters.push(done);
        self.dirty_since.get_or_insert(now);
    }

    /// Queues a job if one is due, and says how soon to ask again.
    pub(super) fn write_if_due(&mut self, state: &State, now: Instant) -> Option<Duration> {
        let due = self.dirty_since? + INTERVAL;
        let is_full = self.bytes >= COMMIT_BYTES;
        if now < due && !is_full && !self.must_rebuild() {
            return Some(due - now);
        }
        self.read_reports();
        self.pace.hurry(self.queued_bytes > HURRY_BYTES);
        // A rebuild holds a whole view, so those do not pile up.
        if self.queued_bytes > 0 && (!is_full || self.must_rebuild()) {
            return Some(INTERVAL / 20);
        }
        self.write(state);
        None
    }

    /// Queues what is left, for a member that is stopping.
    pub(super) fn finish(mut self, state: &State) {
        self.pace.hurry(true);
        self.write(state);
    }

    fn write(&mut self, state: &State) {
        if self.dirty_since.take().is_none() {
            return;
        }
        let view = state.view();
        let rebuild =
            self.must_rebuild().then(|| (view.clone(), std::mem::take(&mut self.defragmenters)));
        let mut changes = std::mem::take(&mut self.changes);
        changes.extend(state.meta_changes());
        let changes = (!std::mem::take(&mut self.store_is_stale)).then_some(changes);
        let bytes = size_of::<Job>() + std::mem::take(&mut self.bytes);
        self.queued_bytes += bytes;
        // If its thread has failed, the member is already stopping.
        let _ = self.jobs.send(Job { index: view.applied_index(), changes, rebuild, bytes });
    }

    /// Waits while the backlog is too large.
    fn read_reports(&mut self) {
        loop {
            let is_full = self.queued_bytes > 0 && self.queued_bytes + self.bytes > BACKLOG_BYTES;
            match if is_full { self.reports.recv().ok() } else { self.reports.try_recv().ok() } {
                Some(Report::Finished { bytes }) => self.queued_bytes -= bytes,
                Some(Report::StoreIsSpent) => self.store_is_stale = true,
                None => return,
            }
        }
    }

    fn must_rebuild(&self) -> bool {
        self.store_is_stale || !self.defragmenters.is_empty()
    }
}
