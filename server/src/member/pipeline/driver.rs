//! The raft thread's task. It feeds the driver with time, messages and proposals.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use quorate_proto::raftpb::MessageType;
use quorate_proto::{RpcError, error};
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::answers::{AnswerTo, Reader, answer_all, answer_readers};
use super::applier::ApplyJob;
use super::inbox::Command;
use super::log_reader::LogReader;
use super::log_writer::LogJob;
use super::slow_log::SlowLog;
use super::{Board, Log, Observer, Witness, snapshots};
use crate::disk::IncomingSnapshot;
use crate::log_limiter::LogLimiter;
use crate::metrics;
use crate::peer::{Links, PeerEvent};
use crate::replica::driver::{Committed, Driver, Output, Outputs};
use crate::replica::reads::Round;
use crate::service::RpcResult;
use crate::state::Membership;

/// The most commands or events taken in before consensus gets its turn.
const BATCH: usize = 1024;

/// A tick that is later than this moves all that follow it.
const TICK_SLACK: Duration = Duration::from_millis(5);

pub(super) struct Sources {
    pub membership: watch::Receiver<(u64, Membership)>,
    pub commands: mpsc::Receiver<Command>,
    pub events: mpsc::Receiver<PeerEvent>,
}

/// Where the driver's outputs go.
pub(super) struct Sinks {
    pub log: Arc<Log>,
    pub observer: Arc<dyn Observer>,
    pub links: Arc<dyn Links>,
    pub to_log: mpsc::UnboundedSender<LogJob>,
    pub log_reader: Arc<LogReader>,
    pub to_applier: mpsc::UnboundedSender<ApplyJob>,
    pub witness: Option<Arc<dyn Witness>>,
    pub slow_log: SlowLog,
    pub refusals: LogLimiter,
    /// The store of the snapshot that the driver has just been offered.
    pub offered: Option<Box<IncomingSnapshot>>,
}

pub(super) struct RaftTask {
    driver: Driver<AnswerTo<()>>,
    outputs: Outputs<AnswerTo<()>>,
    sources: Sources,
    sinks: Sinks,
}

impl RaftTask {
    /// The links know the members by the time that this returns, before any of them can call.
    pub(super) fn new(driver: Driver<AnswerTo<()>>, sources: Sources, sinks: Sinks) -> Self {
        let mut task = Self { driver, outputs: Vec::new(), sources, sinks };
        let now = task.sinks.log.runtime.now();
        task.sources.membership.mark_changed();
        task.follow_stages(now);
        task.outputs.drain(..).for_each(|output| task.sinks.carry_out(output, now));
        task
    }

    pub(super) async fn run(mut self, tick: Duration) {
        let log = self.sinks.log.clone();
        let (runtime, inbox) = (&log.runtime, &log.inbox);
        let mut tick_due = runtime.now();
        let mut tick_timer = runtime.sleep_until(tick_due);
        'running: loop {
            let (mut command, mut event, mut is_tick) = (None, None, false);
            let (deadline, sources) = (self.driver.next_deadline(), &mut self.sources);
            tokio::select! {
                biased;
                () = &mut tick_timer => is_tick = true,
                Some(first) = sources.events.recv() => event = Some(first),
                Some(first) = sources.commands.recv() => command = Some(first),
                () = inbox.wake_driver.notified() => {}
                _ = sources.membership.changed() => sources.membership.mark_changed(),
                Some(()) = async { runtime.sleep_until(deadline?).map(Some).await } => {}
            }
            let now = runtime.now();
            self.driver.begin_turn(now);
            self.follow_stages(now);
            for _ in 0..BATCH {
                let next = event.take().or_else(|| self.sources.events.try_recv().ok());
                let Some(event) = next else { break };
                self.on_event(event, now);
            }
            let proposals = std::mem::take(&mut *inbox.proposals.lock());
            proposals.into_iter().for_each(|(id, proposal)| self.driver.propose(id, proposal));
            for _ in 0..BATCH {
                match command.take().or_else(|| self.sources.commands.try_recv().ok()) {
                    Some(Command::Stop) => break 'running,
                    Some(command) => self.on_command(command, now).await,
                    None => break,
                }
            }
            if is_tick {
                let is_late = now > tick_due + TICK_SLACK;
                tick_due = if is_late { now } else { tick_due } + tick;
                tick_timer = runtime.sleep_until(tick_due);
                self.driver.tick(now, &mut self.outputs);
            }
            self.advance(now).await;
            // After the outputs, since a removal among them decides what the callers are told.
            if is_tick {
                self.give_up_overdue(now);
            }
        }
        self.driver.prepare_to_stop(runtime.now());
        self.advance(runtime.now()).await;
        self.sources.commands.close();
        inbox.close();
    }

    fn follow_stages(&mut self, now: Instant) {
        let (board, membership) = (&self.sinks.log.board, &mut self.sources.membership);
        self.driver.persisted(board.gauges.persisted.load(Acquire), &mut self.outputs);
        // Read first, so that the members are at least as new.
        let applied = board.applied_index();
        if membership.has_changed().unwrap_or(false) {
            let (index, membership) = membership.borrow_and_update().clone();
            self.driver.members_applied(index, membership, now, &mut self.outputs);
        }
        self.driver.applied(applied);
    }

    fn on_event(&mut self, event: PeerEvent, now: Instant) {
        let (driver, out) = (&mut self.driver, &mut self.outputs);
        match event {
            PeerEvent::Messages(messages) => {
                messages.into_iter().for_each(|message| driver.receive(message, now, out));
            }
            PeerEvent::Unreachable(id) => driver.peer_unreachable(id),
            PeerEvent::Down(id) => driver.peer_down(id, now),
            PeerEvent::RemovedBy(peer) => driver.removed_by(peer, now, out),
            PeerEvent::DroppedBy(peer) => driver.dropped_by(peer, now, out),
        }
    }

    async fn on_command(&mut self, command: Command, now: Instant) {
        let (driver, out) = (&mut self.driver, &mut self.outputs);
        match command {
            Command::Transfer { to, caller } => caller.answer(Ok(driver.resign(to, now, out))),
            Command::MatchIndexes { of, caller } => caller.answer(Ok(driver.match_indexes(of))),
            Command::Snapshot { message, store, state } => {
                self.sinks.offered = Some(store);
                driver.offer_snapshot(*message, state, now, out);
                self.advance(now).await;
            }
            Command::SnapshotSent { to, delivered } => driver.snapshot_sent(to, delivered),
            Command::Fetched { fetch, entries } => driver.fetched(&fetch, entries),
            Command::Defragment(caller) => self.sinks.apply(ApplyJob::Defragment(caller)),
            Command::Stop => {}
        }
    }

    fn give_up_overdue(&self, now: Instant) {
        let (Log { inbox, board, .. }, cutoff) = (&*self.sinks.log, self.driver.cutoff(now));
        let overdue = {
            let mut pending = inbox.pending.lock();
            let overdue = pending.take_overdue(cutoff);
            metrics::PROPOSALS_PENDING.set(pending.len() as i64);
            overdue
        };
        metrics::PROPOSALS_FAILED.inc_by(overdue.len() as u64);
        answer_all(overdue.into_iter().map(|(caller, error)| (caller, given_up(board, error))));
        time_out(board, inbox.reads.take_overdue(cutoff));
        time_out(board, inbox.quorum_checks.take_overdue(cutoff));
        // An apply that is only busy will get there.
        time_out(board, inbox.awaiting_apply.review(board.apply_is_blocked().then_some(cutoff)));
    }

    async fn advance(&mut self, now: Instant) {
        let Log { inbox, board, .. } = &*self.sinks.log;
        let waiting =
            || Round { reads: inbox.reads.take(), quorum_checks: inbox.quorum_checks.take() };
        self.driver.advance(now, &*self.sinks.observer, waiting, &mut self.outputs);
        board.gauges.commit_index.store(self.driver.commit_index(), Relaxed);
        for output in self.outputs.drain(..) {
            self.sinks.log.runtime.switch_point().await;
            self.sinks.carry_out(output, now);
        }
    }
}

impl Sinks {
    fn carry_out(&mut self, output: Output<AnswerTo<()>>, now: Instant) {
        let Log { runtime, board, inbox, .. } = &*self.log;
        match output {
            Output::Gate(output) => self.observer.gate_passed(output),
            Output::Status(status) => {
                board.gauges.term.store(status.term, Relaxed);
                *board.status_since.lock() = now;
                board.status.send_replace(status);
            }
            Output::Hasten { last_sent, deadline } => {
                inbox.pending.lock().hasten(last_sent, deadline)
            }
            Output::Write(write) => {
                let store = self.offered.take_if(|_| write.snapshot.is_some());
                if let Some(snapshot) = &write.snapshot {
                    info!(index = snapshot.index, "installing a snapshot from the leader");
                }
                let _stopping = self.to_log.send(LogJob::Write(write, store));
            }
            Output::NeededAfter(indexes) => _ = self.to_log.send(LogJob::NeededAfter(indexes)),
            Output::Fetch(fetch) => self.log_reader.begin(fetch),
            Output::Send(message) if message.r#type() == MessageType::MsgSnap => {
                runtime.spawn_at_home(
                    snapshots::send(message, self.links.clone(), self.log.clone()).boxed(),
                );
            }
            Output::Send(message) => self.links.send(message),
            Output::Apply(committed) => {
                if let (Some(witness), Committed::Entries(entries)) = (&self.witness, &committed) {
                    witness.committed(entries);
                }
                self.apply(ApplyJob::Committed(committed, now));
            }
            Output::ReadIndex { index, since } => {
                self.slow_log.note_reads(now - since, index, board)
            }
            Output::Admit(readers) => answer_readers(readers, &Ok(())),
            Output::AdmitAfterApply(index, readers) => {
                inbox.awaiting_apply.push(index, readers);
                inbox.awaiting_apply.admit_through(board.applied_index());
            }
            Output::TimeOut(readers) => time_out(board, readers),
            Output::Members { membership, request_prefix } => {
                inbox.ids.set_prefix(request_prefix);
                let members: Vec<_> = membership.members().cloned().collect();
                self.links.set_members(&members, &membership.removed().collect::<Vec<_>>());
            }
            Output::Resigning(resignation) => {
                info!(to = format!("{:x}", resignation.to), "handing over leadership");
                self.observer.resigning(resignation);
            }
            Output::DiskIsStalled(is_stalled) => {
                metrics::DISK_IS_STALLED.set(is_stalled.into());
                if !board.gauges.disk_is_stalled.swap(is_stalled, Relaxed) && is_stalled {
                    metrics::DISK_STALLS.inc();
                }
            }
            Output::MessageRefused { from, reason } => {
                if self.refusals.admit(from).is_some() {
                    warn!(member = format!("{from:x}"), %reason, "refused a peer's raft message");
                }
            }
            Output::SnapshotUnwanted(state) => {
                let unwanted = (state, self.offered.take());
                runtime.spawn_blocking(Box::new(|| drop(unwanted)));
            }
            Output::Released => _ = board.is_released.send_replace(true),
            Output::Halt(reason) => board.halt(reason),
        }
    }

    fn apply(&self, job: ApplyJob) {
        let _stopping = self.to_applier.send(job);
    }
}

/// A removed member gives up its calls long before their time is out.
fn given_up<T>(board: &Board, timeout: RpcError) -> RpcResult<T> {
    Err(if board.has_halted() { error::STOPPED } else { timeout })
}

fn time_out(board: &Board, readers: Vec<Reader>) {
    metrics::READ_INDEXES_FAILED.inc_by(readers.len() as u64);
    answer_readers(readers, &given_up(board, error::TIMEOUT));
}
