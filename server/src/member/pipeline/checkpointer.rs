//! The checkpoint store's thread. It writes behind apply, which lets values leave memory and
//! shortens the next restart.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tracing::error;

use super::inbox::Defragmenter;
use super::log_writer::LogJob;
use super::store_keeper::StoreKeeper;
use super::{Board, DISK_FULL_RETRY};
use crate::disk::{COMMIT_BYTES, CheckpointStore, DataDir, DiskError};
use crate::replica::checkpoints::{self, CheckpointQueue, Due, Report};
use crate::runtime::{Next, Stage};
use crate::state::State;

/// How often it looks whether the last readers of a segment have gone.
const FREEING_POLL: Duration = Duration::from_millis(500);

type Checkpoint = checkpoints::Checkpoint<Defragmenter>;

/// The apply thread's end. The queue bounds what the channels carry.
pub(super) struct Checkpoints {
    pub queue: CheckpointQueue<Defragmenter>,
    jobs: UnboundedSender<Checkpoint>,
    reports: UnboundedReceiver<Report>,
    dir: Arc<DataDir>,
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
            self.dir.pace.hurry(self.queue.is_hurried());
        }
        self.dir.cache.set_backlog(self.queue.held_bytes());
        match self.queue.poll(state, now) {
            Due::Now(checkpoint) => {
                self.dir.pace.hurry(self.queue.is_hurried());
                let _stopping = self.jobs.send(checkpoint);
                Due::Now(())
            }
            Due::Later(due) => Due::Later(due),
            Due::Overdue => Due::Overdue,
        }
    }

    /// Sends off what is left, for a member that is stopping.
    pub(super) fn finish(&mut self, state: &State) {
        self.dir.pace.hurry(true);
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
    keeper: StoreKeeper,
    begun: Option<Begun>,
    /// While the disk is full.
    tend_at: Option<Instant>,
    jobs: UnboundedReceiver<Checkpoint>,
    reports: UnboundedSender<Report>,
    to_log: UnboundedSender<LogJob>,
    board: Arc<Board>,
}

impl Stage for Checkpointer {
    fn step(&mut self, context: &mut Context, now: Instant) -> Next {
        let next = match self.begun.take() {
            Some(begun) => self.go_on_with(begun, now),
            None => self.choose(context, now),
        };
        next.unwrap_or_else(|error| {
            self.board.fail(error);
            Next::End
        })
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
        let backlog_bytes = (dir.cache.capacity() / 2).max(2 * COMMIT_BYTES);
        let queue = CheckpointQueue::new(COMMIT_BYTES, backlog_bytes);
        let (keeper, (begun, tend_at)) =
            (StoreKeeper::new(store, board.clone()), Default::default());
        let checkpointer = Self { keeper, begun, tend_at, jobs, reports, to_log, board };
        (checkpointer, Checkpoints { queue, jobs: to_write, reports: reported, dir })
    }

    /// The store's upkeep gets one step between two checkpoints.
    fn choose(&mut self, context: &mut Context, now: Instant) -> Result<Next, DiskError> {
        let mut has_worked = false;
        self.tend_at.take_if(|due| *due <= now);
        if self.tend_at.is_none() && !self.jobs.is_closed() {
            match self.keeper.tend(context) {
                Err(error) if error.is_out_of_space() => self.tend_at = Some(now + DISK_FULL_RETRY),
                tended => has_worked = tended?,
            }
        }
        let free_at = self.keeper.free_segments()?.then_some(now + FREEING_POLL);
        if self.keeper.asks_for_rebuild() {
            let _stopping = self.reports.send(Report::WantsRebuild);
        }
        Ok(match self.jobs.poll_recv(context) {
            Poll::Ready(Some(checkpoint)) => {
                self.begun = Some(Begun { checkpoint, is_committed: false, retry_at: None });
                Next::Step
            }
            Poll::Ready(None) => Next::End,
            Poll::Pending if has_worked => Next::Step,
            Poll::Pending => Next::Wait(free_at.into_iter().chain(self.tend_at).min()),
        })
    }

    fn go_on_with(&mut self, mut begun: Begun, now: Instant) -> Result<Next, DiskError> {
        if begun.retry_at.is_none_or(|due| due <= now) {
            match self.advance(&mut begun) {
                Ok(true) => return Ok(Next::Step),
                Ok(false) => begun.retry_at = None,
                Err(error) if error.is_out_of_space() => {
                    if begun.retry_at.replace(now + DISK_FULL_RETRY).is_none() {
                        error!(%error, "checkpoints wait until there is room; the WAL loses nothing");
                    }
                    self.keeper.free_segments()?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.begun.insert(begun).retry_at.map_or(Next::Step, |due| Next::Wait(Some(due))))
    }

    /// Switches, commits, rebuilds or reports, whichever is next. True once it has reported.
    fn advance(&mut self, begun: &mut Begun) -> Result<bool, DiskError> {
        let Checkpoint { index, snapshot, changes, rebuild, is_trimming, bytes } =
            &mut begun.checkpoint;
        if let Some(index) = *snapshot {
            self.keeper.adopt_snapshot(index)?;
            *snapshot = None;
        } else if !begun.is_committed {
            self.keeper.commit(changes)?;
            (*changes, self.keeper.is_trimming, begun.is_committed) =
                (Vec::new(), *is_trimming, true);
        } else if let Some((view, waiting)) = rebuild {
            let outcome = self.keeper.rebuild(view)?;
            self.keeper.free_segments()?;
            waiting.drain(..).for_each(|caller| caller.answer(Ok(outcome.clone())));
            *rebuild = None;
        } else {
            if !self.keeper.is_spent() {
                let _stopping = self.to_log.send(LogJob::Checkpointed(*index));
            }
            let _stopping = self.reports.send(Report::Finished { bytes: *bytes });
            return Ok(true);
        }
        Ok(false)
    }
}
