//! The path of a write after its checks: consensus, the WAL, apply, and behind them checkpoints.
//! Each stage has a thread; `Pipeline` is what they and the requests share.

mod applier;
mod checkpoint_queue;
mod checkpointer;
mod driver;
mod log_writer;
mod pending;
mod read_queue;
mod removal;
mod request_ids;
mod slow_log;
mod snapshot_sender;
mod stages;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use quorate_proto::{RpcError, error, raftpb};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::Views;
use crate::consensus::{Proposal, RaftStatus};
use crate::disk::IncomingSnapshot;
use crate::log_limiter::LogLimiter;
use crate::service::{Room, RpcResult};
use crate::state::{Effect, Membership, Outcome, State, View};
#[cfg(test)]
pub(crate) use log_writer::append_write;
use pending::Pending;
use read_queue::ReadQueue;
pub(super) use snapshot_sender::stream_from_background;
pub(super) use stages::{StageSettings, Stages};
use waiter::{Waiter, answer_all};

const COMMAND_SLOTS: usize = 1024;

/// How often a stage tries again while the disk is full.
const DISK_FULL_RETRY: Duration = Duration::from_millis(500);

/// Called on the apply thread, before readers see the change and before it is acknowledged.
pub(super) trait ApplyObserver: Send + Sync {
    fn effect(&self, effect: Effect);
    fn batch_applied(&self, view: &View);
    /// The members, their attributes or the cluster version may differ.
    fn members_changed(&self, view: &View);
    /// A snapshot has taken the place of entries whose effects were never seen.
    fn state_replaced(&self, view: &View);
}

/// Why the pipeline cannot go on.
#[derive(Clone, Debug)]
pub(crate) enum Halt {
    Removed,
    /// By `--force-new-cluster`, so no majority knows of it.
    Dropped {
        witness: u64,
    },
    /// With the evidence.
    LostEntries(Arc<str>),
    Failed(Arc<str>),
}

/// A snapshot that has arrived whole and been read, but that raft has not yet accepted.
pub(super) struct ReceivedSnapshot {
    pub file: IncomingSnapshot,
    pub state: State,
}

enum Command {
    /// `None` lets consensus choose. Replies with the member chosen.
    Transfer {
        to: Option<u64>,
        reply: oneshot::Sender<Option<u64>>,
    },
    MatchIndexes {
        of: u64,
        reply: oneshot::Sender<Option<(u64, u64)>>,
    },
    Snapshot {
        message: Box<raftpb::Message>,
        received: Box<ReceivedSnapshot>,
    },
    SnapshotSent {
        to: u64,
        delivered: bool,
    },
    Defragment(checkpoint_queue::Defragmented),
    Stop,
}

/// Figures that any thread may read. Each has one writer.
#[derive(Default)]
pub(super) struct Gauges {
    pub term: AtomicU64,
    pub commit_index: AtomicU64,
    pub applied_index: AtomicU64,
    pub revision: AtomicI64,
    pub retained_bytes: AtomicU64,
    pub largest_record: AtomicU64,
    pub store_bytes: AtomicU64,
    pub disk_is_stalled: watch::Sender<bool>,
    /// The number of the last durable `LogWrite`.
    persisted: AtomicU64,
    last_fsync_micros: AtomicU64,
}

/// A transfer of leadership that this member began.
#[derive(Clone, Copy)]
pub(super) struct Resignation {
    pub term: u64,
    pub to: u64,
    pub at: Instant,
}

pub(super) struct Pipeline {
    pub views: Views,
    pub gauges: Gauges,
    pub status: watch::Sender<RaftStatus>,
    pub status_since: parking_lot::Mutex<Instant>,
    /// As of the index beside it.
    pub membership: watch::Sender<(u64, Membership)>,
    pub resignation: parking_lot::Mutex<Option<Resignation>>,
    request_timeout: Duration,
    slow_request: Duration,
    slow_lines: LogLimiter,
    pending: Pending,
    /// By request ID, until the driver takes them. `pending` bounds their bytes.
    proposals: parking_lot::Mutex<Vec<(u64, Proposal)>>,
    reads: ReadQueue,
    /// Like reads, but they do not wait for apply.
    quorum_checks: ReadQueue,
    commands: mpsc::Sender<Command>,
    wake_driver: Arc<Notify>,
    driver_awaits_apply: AtomicBool,
    halt: watch::Sender<Option<Halt>>,
}

/// The driver's end of the command queue.
pub(super) struct Commands(mpsc::Receiver<Command>);

impl Pipeline {
    pub(super) fn new(
        id: u64,
        view: &View,
        request_timeout: Duration,
        slow_request: Duration,
    ) -> (Arc<Self>, Commands) {
        let (commands, receiver) = mpsc::channel(COMMAND_SLOTS);
        let pipeline = Self {
            views: Views::new(view.clone()),
            gauges: Gauges::default(),
            status: watch::Sender::default(),
            status_since: Instant::now().into(),
            membership: watch::Sender::new((view.applied_index(), view.membership().clone())),
            resignation: Default::default(),
            request_timeout,
            slow_request,
            slow_lines: LogLimiter::default(),
            pending: Pending::new(id),
            proposals: Default::default(),
            reads: ReadQueue::default(),
            quorum_checks: ReadQueue::default(),
            commands,
            wake_driver: Arc::default(),
            driver_awaits_apply: AtomicBool::new(false),
            halt: watch::Sender::new(None),
        };
        (Arc::new(pipeline), Commands(receiver))
    }

    pub(super) fn next_request_id(&self) -> u64 {
        self.pending.ids.next()
    }

    /// Proposes an entry that carries `id`, and waits until this member has applied it. After a
    /// timeout it may still take effect.
    pub(super) async fn submit(
        &self,
        id: u64,
        kind: raftpb::EntryType,
        payload: Vec<u8>,
        only_in_term: Option<u64>,
    ) -> RpcResult<Outcome> {
        let now = Instant::now();
        let room = self.pending.reserve(payload.len(), now + self.request_timeout).await?;
        self.enqueue(id, kind, payload, only_in_term, now, Some(room)).await
    }

    /// Like `submit`, for a leader's decision, which is queued by the time that this returns: it
    /// would go stale while it waited for room. The caller bounds how many there are.
    pub(super) fn submit_at_once(
        &self,
        id: u64,
        payload: Vec<u8>,
        term: u64,
    ) -> impl Future<Output = RpcResult<Outcome>> {
        self.enqueue(id, raftpb::EntryType::EntryNormal, payload, Some(term), Instant::now(), None)
    }

    fn enqueue(
        &self,
        id: u64,
        kind: raftpb::EntryType,
        payload: Vec<u8>,
        only_in_term: Option<u64>,
        began: Instant,
        room: Option<Room>,
    ) -> impl Future<Output = RpcResult<Outcome>> {
        let expires = began + self.request_timeout;
        let (waiter, outcome) = Waiter::new(began, expires);
        self.pending.insert(id, waiter, room);
        let data = Some(payload.into());
        let entry = raftpb::Entry { r#type: kind as i32, data, ..Default::default() };
        self.queue(id, Proposal { entry, expires, only_in_term });
        async { if self.commands.is_closed() { Err(error::STOPPED) } else { outcome.await } }
    }

    /// The leader has dropped this proposal. False if nobody here waits for it.
    pub(super) fn refuse(&self, id: u64, refusal: RpcError) -> bool {
        let waiter = self.pending.take(id);
        let is_own = waiter.is_some();
        answer_all(waiter.map(|waiter| (waiter, Err(refusal))));
        is_own
    }

    /// The applied index. Consensus is polled again once that, or the retained size, has moved.
    pub(super) fn poll_after_apply(&self) -> u64 {
        self.driver_awaits_apply.store(true, SeqCst);
        self.gauges.applied_index.load(SeqCst)
    }

    fn queue(&self, id: u64, proposal: Proposal) {
        let mut proposals = self.proposals.lock();
        proposals.push((id, proposal));
        if proposals.len() == 1 {
            self.wake_driver_after_this_turn();
        }
    }

    /// The other requests that this thread has already read then share the wake-up and the batch.
    fn wake_driver_after_this_turn(&self) {
        let wake_driver = self.wake_driver.clone();
        tokio::spawn(async move { wake_driver.notify_one() });
    }

    /// Waits until this member has applied every write acknowledged anywhere before the call.
    pub(super) async fn linearize(&self) -> RpcResult<()> {
        self.wait_in(&self.reads).await
    }

    /// Waits until a quorum has confirmed some leader, since the call. Apply may be far behind.
    pub(super) async fn check_quorum(&self) -> RpcResult<()> {
        self.wait_in(&self.quorum_checks).await
    }

    fn wait_in(&self, queue: &ReadQueue) -> impl Future<Output = RpcResult<()>> + use<> {
        let now = Instant::now();
        let (waiter, admitted) = Waiter::new(now, now + self.request_timeout);
        if queue.push(waiter) {
            self.wake_driver_after_this_turn();
        }
        admitted
    }

    /// Begins a transfer, and gives its target. `None` if there is nobody to take over.
    pub(super) async fn transfer_leadership(&self, to: Option<u64>) -> RpcResult<Option<u64>> {
        self.ask(|reply| Command::Transfer { to, reply }).await
    }

    /// How far that member's log and the leader's own are known to reach. Only a leader knows.
    pub(super) async fn match_indexes(&self, of: u64) -> RpcResult<Option<(u64, u64)>> {
        self.ask(|reply| Command::MatchIndexes { of, reply }).await
    }

    pub(super) async fn offer_snapshot(
        &self,
        message: raftpb::Message,
        received: ReceivedSnapshot,
    ) -> RpcResult<()> {
        self.send(Command::Snapshot { message: message.into(), received: received.into() }).await
    }

    /// Rewrites the checkpoint store, while reads and writes go on.
    pub(super) async fn defragment(&self) -> RpcResult<Result<(), String>> {
        self.ask(Command::Defragment).await
    }

    pub(super) async fn halted(&self) -> Halt {
        let mut halt = self.halt.subscribe();
        let reason = halt.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone());
        reason.expect("the sender lives in self")
    }

    /// The first reason stands.
    fn halt(&self, reason: Halt) {
        self.halt.send_modify(|halt| _ = halt.get_or_insert(reason));
    }

    fn fail(&self, error: impl std::fmt::Display) {
        self.halt(Halt::Failed(error.to_string().into()));
    }

    pub(super) fn term(&self) -> u64 {
        self.gauges.term.load(Relaxed)
    }

    async fn send(&self, command: Command) -> RpcResult<()> {
        self.commands.send(command).await.map_err(|_| error::STOPPED)
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> RpcResult<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply)).await?;
        answer.await.map_err(|_| error::STOPPED)
    }
}
