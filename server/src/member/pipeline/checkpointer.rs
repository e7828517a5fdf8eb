//! The checkpoint store's thread. It writes behind apply, and only shortens the next restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tracing::error;

use super::log_writer::LogJob;
use super::{DISK_FULL_RETRY, Pipeline};
use crate::disk::{COMMIT_BYTES, DataDir, DiskError, Store};
use crate::metrics;
use crate::state::{Change, State, View};

/// Changes gather for this long, or until they hold `COMMIT_BYTES`.
const INTERVAL: Duration = Duration::from_secs(1);

/// With this much not yet checkpointed, apply waits. It is shared with the state until compacted.
const BACKLOG_BYTES: usize = 1 << 30;

type Defragmented = oneshot::Sender<Result<(), String>>;

struct Job {
    index: u64,
    /// `None`: the store does not lead up to this state, which came from a snapshot.
    changes: Option<Vec<Change>>,
    rebuild: Option<(View, Vec<Defragmented>)>,
}

/// The apply thread's end: it gathers changes while the last batch is being written.
pub(super) struct Checkpoints {
    jobs: SyncSender<Job>,
    is_busy: Arc<AtomicBool>,
    changes: Vec<Change>,
    bytes: usize,
    dirty_since: Option<Instant>,
    store_is_stale: bool,
    defragmenters: Vec<Defragmented>,
}

impl Checkpoints {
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

    /// Hands a batch over if one is due, and says how soon to ask again.
    pub(super) fn write_if_due(&mut self, state: &State, now: Instant) -> Option<Duration> {
        let due = self.dirty_since? + INTERVAL;
        if now < due && self.bytes < COMMIT_BYTES && !self.must_rebuild() {
            return Some(due - now);
        }
        if self.is_busy.load(Relaxed) && self.bytes < BACKLOG_BYTES {
            return Some(INTERVAL / 20);
        }
        self.write(state);
        None
    }

    /// Waits for the batch before.
    pub(super) fn write(&mut self, state: &State) {
        if self.dirty_since.take().is_none() {
            return;
        }
        let view = state.view();
        let rebuild =
            self.must_rebuild().then(|| (view.clone(), std::mem::take(&mut self.defragmenters)));
        let mut changes = std::mem::take(&mut self.changes);
        changes.extend(state.meta_changes());
        let changes = (!std::mem::take(&mut self.store_is_stale)).then_some(changes);
        self.bytes = 0;
        self.is_busy.store(true, Relaxed);
        // If its thread has failed, the member is already stopping.
        let _ = self.jobs.send(Job { index: view.applied_index(), changes, rebuild });
    }

    fn must_rebuild(&self) -> bool {
        self.store_is_stale || !self.defragmenters.is_empty()
    }
}

pub(super) struct Checkpointer {
    dir: Arc<DataDir>,
    store: Store,
    jobs: Receiver<Job>,
    is_busy: Arc<AtomicBool>,
    to_log: Sender<LogJob>,
    pipeline: Arc<Pipeline>,
}

impl Checkpointer {
    pub(super) fn new(
        dir: Arc<DataDir>,
        store: Store,
        to_log: Sender<LogJob>,
        pipeline: Arc<Pipeline>,
    ) -> (Self, Checkpoints) {
        let (sender, jobs) = mpsc::sync_channel(0);
        let is_busy = Arc::<AtomicBool>::default();
        let checkpoints = Checkpoints {
            jobs: sender,
            is_busy: is_busy.clone(),
            changes: Vec::new(),
            bytes: 0,
            dirty_since: None,
            store_is_stale: false,
            defragmenters: Vec::new(),
        };
        let checkpointer = Self { dir, store, jobs, is_busy, to_log, pipeline };
        checkpointer.report_size();
        (checkpointer, checkpoints)
    }

    pub(super) fn run(mut self) {
        crate::background::yield_to_requests();
        while let Ok(job) = self.jobs.recv() {
            if let Err(error) = self.write(job) {
                return self.pipeline.fail(error);
            }
            self.is_busy.store(false, Relaxed);
        }
    }

    fn write(&mut self, Job { index, changes, rebuild }: Job) -> Result<(), DiskError> {
        if let Some(changes) = &changes {
            let _timer = metrics::BACKEND_COMMIT_SECONDS.start_timer();
            until_there_is_room(|| self.store.commit(changes))?;
        }
        if let Some((view, waiting)) = rebuild {
            let _timer = metrics::DEFRAG_SECONDS.start_timer();
            let outcome = if changes.is_some() {
                self.defragment(&view)?
            } else {
                Ok(until_there_is_room(|| self.store.adopt(Store::rebuild(&self.dir, &view)?))?)
            };
            self.report_size();
            waiting.into_iter().for_each(|done| drop(done.send(outcome.clone())));
        }
        self.report_size();
        let _ = self.to_log.send(LogJob::Checkpointed(index));
        Ok(())
    }

    /// The store is up to date, so it can stay if there is no room for a second. The outer error
    /// leaves unknown which of the two a restart will find.
    fn defragment(&mut self, view: &View) -> Result<Result<(), String>, DiskError> {
        match Store::rebuild(&self.dir, view).map(|fresh| self.store.adopt(fresh)) {
            Ok(Ok(())) => Ok(Ok(())),
            Ok(Err(error)) if !error.is_out_of_space() => Err(error),
            Ok(Err(error)) | Err(error) => Ok(Err(error.to_string())),
        }
    }

    fn report_size(&self) {
        self.pipeline.gauges.store_bytes.store(self.store.size(), Relaxed);
    }
}

fn until_there_is_room<T>(mut write: impl FnMut() -> Result<T, DiskError>) -> Result<T, DiskError> {
    let mut is_reported = false;
    loop {
        match write() {
            Err(error) if error.is_out_of_space() => {
                if !std::mem::replace(&mut is_reported, true) {
                    error!(%error, "checkpoints wait until there is room; the WAL loses nothing");
                }
                std::thread::sleep(DISK_FULL_RETRY);
            }
            done => return done,
        }
    }
}
