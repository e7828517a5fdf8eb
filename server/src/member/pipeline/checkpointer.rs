//! The checkpoint store's thread. It writes behind apply, and only shortens the next restart.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tracing::{error, info};

use super::inbox::Defragmenter;
use super::log_writer::LogJob;
use super::{Board, DISK_FULL_RETRY};
use crate::disk::{COMMIT_BYTES, CheckpointStore, DataDir, DiskError, Pace};
use crate::metrics;
use crate::replica::checkpoints::{self, CheckpointQueue, Due, Report};
use crate::runtime::{Next, Stage};
use crate::state::{Change, State, View};

type Checkpoint = checkpoints::Checkpoint<Defragmenter>;

/// The apply thread's end. The queue bounds what the channels carry.
pub(super) struct Checkpoints {
    pub queue: CheckpointQueue<Defragmenter>,
    jobs: UnboundedSender<Checkpoint>,
    reports: UnboundedReceiver<Report>,
    pace: Pace,
}

impl Checkpoints {
    /// Sends off a checkpoint if one is due.
    pub(super) fn poll(&mut self, state: &State, context: &mut Context, now: Instant) -> Due<()> {
        loop {
            match self.reports.poll_recv(context) {
                Poll::Ready(Some(report)) => self.queue.report(report),
                // The thread has failed, and the member is stopping.
                Poll::Ready(None) => return Due::Later(None),
                Poll::Pending => break,
            }
            self.pace.hurry(self.queue.is_hurried());
        }
        match self.queue.poll(state, now) {
            Due::Now(checkpoint) => {
                self.pace.hurry(self.queue.is_hurried());
                let _stopping = self.jobs.send(checkpoint);
                Due::Now(())
            }
            Due::Later(due) => Due::Later(due),
            Due::Overdue => Due::Overdue,
        }
    }

    /// Sends off what is left, for a member that is stopping.
    pub(super) fn finish(&mut self, state: &State) {
        self.pace.hurry(true);
        if let Some(checkpoint) = self.queue.take(state) {
            let _failed = self.jobs.send(checkpoint);
        }
    }
}

/// A checkpoint that is being written.
struct Begun {
    checkpoint: Checkpoint,
    /// The store has taken its changes.
    is_committed: bool,
    /// While the disk is full.
    retry_at: Option<Instant>,
}

pub(super) struct Checkpointer {
    dir: Arc<DataDir>,
    store: CheckpointStore,
    /// The store takes no more commits, so changes are dropped until it is rebuilt.
    store_is_spent: bool,
    begun: Option<Begun>,
    jobs: UnboundedReceiver<Checkpoint>,
    reports: UnboundedSender<Report>,
    to_log: UnboundedSender<LogJob>,
    board: Arc<Board>,
}

impl Stage for Checkpointer {
    fn step(&mut self, context: &mut Context, now: Instant) -> Next {
        let Some(mut begun) = self.begun.take() else {
            let Poll::Ready(job) = self.jobs.poll_recv(context) else { return Next::Wait(None) };
            let Some(checkpoint) = job else { return Next::End };
            self.begun = Some(Begun { checkpoint, is_committed: false, retry_at: None });
            return Next::Step;
        };
        if begun.retry_at.is_none_or(|due| due <= now) {
            match self.advance(&mut begun) {
                Ok(true) => return Next::Step,
                Ok(false) => begun.retry_at = None,
                Err(error) if error.is_out_of_space() => {
                    if begun.retry_at.replace(now + DISK_FULL_RETRY).is_none() {
                        error!(%error, "checkpoints wait until there is room; the WAL loses nothing");
                    }
                }
                Err(error) => {
                    self.board.fail(error);
                    return Next::End;
                }
            }
        }
        self.begun.insert(begun).retry_at.map_or(Next::Step, |due| Next::Wait(Some(due)))
    }
}

impl Checkpointer {
    pub(super) fn new(
        dir: Arc<DataDir>,
        store: CheckpointStore,
        to_log: UnboundedSender<LogJob>,
        board: Arc<Board>,
    ) -> (Self, Checkpoints) {
        let ((to_write, jobs), (reports, reported)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (queue, pace) = (CheckpointQueue::new(COMMIT_BYTES), dir.pace.clone());
        let checkpointer =
            Self { dir, store, store_is_spent: false, begun: None, jobs, reports, to_log, board };
        checkpointer.report_size();
        (checkpointer, Checkpoints { queue, jobs: to_write, reports: reported, pace })
    }

    /// Commits, rebuilds or reports, whichever is next. True once it has reported.
    fn advance(&mut self, begun: &mut Begun) -> Result<bool, DiskError> {
        let Checkpoint { index, changes, rebuild, bytes } = &mut begun.checkpoint;
        if let Some(changes) =
            changes.as_ref().filter(|_| !self.store_is_spent && !begun.is_committed)
        {
            self.commit(changes)?;
            begun.is_committed = true;
            return Ok(false);
        }
        if let Some((view, waiting)) = rebuild {
            let _timer = metrics::DEFRAG_SECONDS.start_timer();
            let is_current = begun.is_committed && !self.store_is_spent;
            let outcome = if is_current { self.defragment(view)? } else { Ok(self.replace(view)?) };
            self.report_size();
            waiting.drain(..).for_each(|caller| caller.answer(Ok(outcome.clone())));
            *rebuild = None;
            *changes = None;
            return Ok(false);
        }
        self.report_size();
        if !self.store_is_spent {
            let _stopping = self.to_log.send(LogJob::Checkpointed(*index));
        }
        let _stopping = self.reports.send(Report::Finished { bytes: *bytes });
        Ok(true)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), DiskError> {
        let _timer = metrics::CHECKPOINT_SECONDS.start_timer();
        match self.store.commit(changes) {
            Err(error @ DiskError::StoreSpent { .. }) => {
                error!(%error, "the checkpoint store will be rebuilt; the WAL loses nothing");
                self.store_is_spent = true;
                let _stopping = self.reports.send(Report::StoreIsSpent);
            }
            committed => metrics::BACKEND_COMMIT_SECONDS.observe(committed?.as_secs_f64()),
        }
        Ok(())
    }

    fn replace(&mut self, view: &View) -> Result<(), DiskError> {
        self.store.adopt(CheckpointStore::rebuild(&self.dir, view)?)?;
        if std::mem::take(&mut self.store_is_spent) {
            info!("rebuilt the checkpoint store");
        }
        Ok(())
    }

    /// The store is up to date, so it can stay if there is no room for a second. The outer error
    /// leaves unknown which of the two a restart will find.
    fn defragment(&mut self, view: &View) -> Result<Result<(), String>, DiskError> {
        match CheckpointStore::rebuild(&self.dir, view).map(|fresh| self.store.adopt(fresh)) {
            Ok(Ok(())) => Ok(Ok(())),
            Ok(Err(error)) if !error.is_out_of_space() => Err(error),
            Ok(Err(error)) | Err(error) => Ok(Err(error.to_string())),
        }
    }

    fn report_size(&self) {
        self.board.gauges.store_bytes.store(self.store.size(), Relaxed);
    }
}
