//! The task that feeds consensus with time, messages and proposals, and passes its work on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::Sender;
use std::time::Instant;

use quorate_proto::raftpb::{self, Message, MessageType};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use super::applier::ApplyJob;
use super::log_writer::LogJob;
use super::read_queue::{self, ReadsInFlight};
use super::removal::RemovalNotices;
use super::request_ids::sequence;
use super::{Command, Halt, Pipeline, ReceivedSnapshot, Resignation, snapshot_sender};
use crate::consensus::{Consensus, Gate, LogWrite, RaftStatus, Refusal, Settings, Work};
use crate::log_limiter::LogLimiter;
use crate::metrics;
use crate::peer::{PeerEvent, Transport};
use crate::state::{Membership, State, check};

/// The most commands or events taken in before consensus gets its turn.
const BATCH: usize = 1024;

/// A write to the WAL that takes this many election timeouts counts as a stalled disk.
const STALL_TIMEOUTS: u32 = 2;

pub(super) struct Links {
    pub gate: Box<dyn Gate + Send>,
    pub transport: Transport,
    pub to_log: Sender<LogJob>,
    pub to_applier: Sender<ApplyJob>,
    pub chores: Handle,
}

pub(super) struct Driver {
    consensus: Consensus,
    settings: Settings,
    links: Links,
    pipeline: Arc<Pipeline>,
    reads: ReadsInFlight,
    /// Writes that must be synced, by number, and when each was begun.
    writes: VecDeque<(u64, Instant)>,
    /// States that replace the applied one when the write of that number is durable.
    installs: VecDeque<(u64, State)>,
    /// The last index handed to the apply thread.
    handed_index: u64,
    status: RaftStatus,
    last_leader: u64,
    last_leader_died: bool,
    /// The sequence of the last proposal that may have gone to `last_leader`.
    last_sent: u64,
    removal: RemovalNotices,
    refusals: LogLimiter,
}

impl Driver {
    pub(super) fn new(
        consensus: Consensus,
        settings: Settings,
        links: Links,
        pipeline: Arc<Pipeline>,
    ) -> Self {
        Self {
            handed_index: pipeline.gauges.applied_index.load(Acquire),
            reads: ReadsInFlight::default(),
            writes: VecDeque::new(),
            installs: VecDeque::new(),
            status: RaftStatus::default(),
            last_leader: 0,
            last_leader_died: false,
            last_sent: 0,
            removal: RemovalNotices::new(settings.election_timeout()),
            refusals: LogLimiter::default(),
            consensus,
            settings,
            links,
            pipeline,
        }
    }

    /// The transport knows the members by the time that this returns, before any of them can call.
    pub(super) fn start(
        mut self,
        runtime: &Handle,
        commands: mpsc::Receiver<Command>,
        events: mpsc::Receiver<PeerEvent>,
    ) {
        let mut membership = self.pipeline.membership.subscribe();
        membership.mark_changed();
        self.follow_stages(&mut membership, Instant::now());
        runtime.spawn(self.run(membership, commands, events));
    }

    async fn run(
        mut self,
        mut membership: watch::Receiver<(u64, Membership)>,
        mut commands: mpsc::Receiver<Command>,
        mut events: mpsc::Receiver<PeerEvent>,
    ) {
        let pipeline = self.pipeline.clone();
        let mut ticks = tokio::time::interval(self.settings.tick);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut last_turn = Instant::now();
        'running: loop {
            let (mut command, mut event, mut is_tick) = (None, None, false);
            let deadline = self.consensus.next_deadline();
            tokio::select! {
                biased;
                _ = ticks.tick() => is_tick = true,
                Some(first) = events.recv() => event = Some(first),
                Some(first) = commands.recv() => command = Some(first),
                () = pipeline.wake_driver.notified() => {}
                _ = membership.changed() => membership.mark_changed(),
                () = sleep_until(deadline), if deadline.is_some() => {}
            }
            let now = Instant::now();
            if now - std::mem::replace(&mut last_turn, now) > self.settings.election_timeout() {
                self.consensus.woke_from_stall(now);
            }
            self.follow_stages(&mut membership, now);
            let more_events = std::iter::from_fn(|| events.try_recv().ok());
            for event in event.into_iter().chain(more_events).take(BATCH) {
                self.on_event(event, now);
            }
            self.take_proposals();
            let more_commands = std::iter::from_fn(|| commands.try_recv().ok());
            for command in command.into_iter().chain(more_commands).take(BATCH) {
                if matches!(command, Command::Stop) {
                    break 'running;
                }
                self.on_command(command, now);
            }
            if is_tick {
                self.on_tick(now);
            }
            self.advance(now, None);
        }
        // The commit index reaches the WAL with a tick.
        self.consensus.tick(Instant::now());
        self.advance(Instant::now(), None);
        commands.close();
        self.pipeline.pending.close();
    }

    fn follow_stages(&mut self, membership: &mut watch::Receiver<(u64, Membership)>, now: Instant) {
        let persisted = self.pipeline.gauges.persisted.load(Acquire);
        if self.writes.front().is_some_and(|&(number, _)| number <= persisted) {
            self.writes.retain(|&(number, _)| number > persisted);
            while let Some((_, state)) = self.installs.pop_front_if(|(at, _)| *at <= persisted) {
                self.handed_index = state.view().applied_index();
                let _ = self.links.to_applier.send(ApplyJob::Install(state.into()));
            }
            self.consensus.persisted(persisted);
        }

        let mut applied = self.pipeline.gauges.applied_index.load(Acquire);
        if membership.has_changed().unwrap_or(false) {
            let (index, membership) = membership.borrow_and_update().clone();
            self.consensus.members_changed(index, &membership.conf_state(), now);
            let members: Vec<_> = membership.members().cloned().collect();
            let ids: Vec<_> = members.iter().map(|member| member.id).collect();
            self.pipeline.pending.ids.follow_members(&ids);
            self.links.transport.set_members(&members, &membership.removed().collect::<Vec<_>>());
            if membership.is_removed(self.settings.id) {
                self.pipeline.halt(Halt::Removed);
            }
            applied = applied.max(index);
        }
        self.consensus.applied(applied);
    }

    fn on_event(&mut self, event: PeerEvent, now: Instant) {
        match event {
            PeerEvent::Messages(messages) => {
                for message in messages {
                    match message.r#type() {
                        MessageType::MsgSnap => {
                            self.refuse(message.from, "a snapshot came without its file");
                        }
                        // Once committed, it would stop every member.
                        MessageType::MsgProp if !message.entries.iter().all(check::entry) => {
                            self.refuse(message.from, "its proposal cannot be applied");
                        }
                        _ => self.step(message, now),
                    }
                }
            }
            PeerEvent::Unreachable(id) => self.consensus.peer_unreachable(id),
            PeerEvent::Down(id) => {
                self.last_leader_died |= id == self.status.leader;
                self.consensus.peer_down(id, now);
            }
            PeerEvent::RemovedBy(peer) => self.halt_if_convinced(peer, Halt::Removed, now),
            // One that has never had a leader may have been restored under a dropped member's ID.
            PeerEvent::DroppedBy(peer) if self.status.term <= 1 => {
                self.halt_if_convinced(peer, Halt::Removed, now);
            }
            PeerEvent::DroppedBy(witness) => {
                self.halt_if_convinced(witness, Halt::Dropped { witness }, now);
            }
        }
    }

    fn halt_if_convinced(&mut self, peer: u64, reason: Halt, now: Instant) {
        let voters = self.pipeline.membership.borrow().1.conf_state().voters;
        if self.removal.is_convinced_by(peer, &voters, now) {
            self.pipeline.halt(reason);
        }
    }

    fn step(&mut self, message: Message, now: Instant) {
        let from = message.from;
        if message.r#type() == MessageType::MsgHeartbeat && from == self.status.leader {
            self.removal.note_leader();
        }
        match self.consensus.step(message, now) {
            Ok(()) => {}
            Err(lost @ Refusal::LostLog { .. }) => {
                self.pipeline.halt(Halt::LostEntries(lost.to_string().into()));
            }
            Err(refusal) => self.refuse(from, refusal),
        }
    }

    fn refuse(&self, from: u64, reason: impl std::fmt::Display) {
        if self.refusals.admit(from).is_some() {
            warn!(member = format!("{from:x}"), %reason, "refused a peer's raft message");
        }
    }

    fn take_proposals(&mut self) {
        let proposals = std::mem::take(&mut *self.pipeline.proposals.lock());
        let are_sent = self.status.leader != 0 && !self.consensus.is_handing_over();
        for (id, proposal) in proposals {
            if are_sent {
                self.last_sent = self.last_sent.max(sequence(id));
            }
            self.consensus.propose(proposal);
        }
    }

    fn on_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::Transfer { to, reply } => _ = reply.send(self.resign(to, now)),
            Command::MatchIndexes { of, reply } => {
                let own = self.consensus.match_index(self.settings.id);
                let _ = reply.send(self.consensus.match_index(of).zip(own));
            }
            Command::Snapshot { message, received } => {
                let snapshot = message.snapshot.clone().unwrap_or_default();
                self.step(*message, now);
                self.advance(now, Some((*received, snapshot)));
            }
            Command::SnapshotSent { to, delivered } => self.consensus.snapshot_sent(to, delivered),
            Command::Defragment(done) => _ = self.links.to_applier.send(ApplyJob::Defragment(done)),
            Command::Stop => {}
        }
    }

    fn resign(&mut self, to: Option<u64>, now: Instant) -> Option<u64> {
        let to = to.or_else(|| self.consensus.best_successor())?;
        if !self.consensus.is_leader() {
            return None;
        }
        info!(to = format!("{to:x}"), "handing over leadership");
        *self.pipeline.resignation.lock() =
            Some(Resignation { term: self.status.term, to, at: now });
        self.consensus.transfer_leadership(to);
        Some(to)
    }

    fn on_tick(&mut self, now: Instant) {
        self.consensus.tick(now);
        if self.consensus.is_leader() {
            self.removal.note_leader();
        }
        metrics::PROPOSALS_FAILED.inc_by(self.pipeline.pending.expire(now) as u64);
        metrics::PROPOSALS_PENDING.set(self.pipeline.pending.len() as i64);
        let Pipeline { reads, quorum_checks, .. } = &*self.pipeline;
        let late_reads = reads.expire(now) + quorum_checks.expire(now) + self.reads.expire(now);
        metrics::READ_INDEXES_FAILED.inc_by(late_reads as u64);

        let patience = self.settings.election_timeout() * STALL_TIMEOUTS;
        let is_stalled = self.writes.front().is_some_and(|&(_, begun)| now - begun > patience);
        self.pipeline
            .gauges
            .disk_is_stalled
            .send_if_modified(|stalled| std::mem::replace(stalled, is_stalled) != is_stalled);
        if is_stalled && self.consensus.is_leader() && !self.consensus.is_handing_over() {
            self.resign(None, now);
        }
    }

    fn advance(&mut self, now: Instant, mut offered: Option<(ReceivedSnapshot, raftpb::Snapshot)>) {
        loop {
            let Pipeline { reads, quorum_checks, .. } = &*self.pipeline;
            if self.consensus.can_begin_read()
                && self.reads.begin(reads.take(), quorum_checks.take())
            {
                self.consensus.begin_read();
            }
            let Work { write, messages, committed, confirmed_read } =
                self.consensus.poll(now, &mut *self.links.gate);
            self.follow_leadership(now);
            self.pipeline.gauges.commit_index.store(self.consensus.commit_index(), Relaxed);
            if let Some(write) = write {
                self.write(write, &mut offered, now);
            }
            messages.into_iter().for_each(|message| self.send(message));
            if let Some(last) = committed.last() {
                self.handed_index = last.index;
                let _ = self.links.to_applier.send(ApplyJob::Entries(committed, now));
            }
            if let Some(index) = confirmed_read
                && let Some(oldest) = self.reads.confirm(index)
            {
                self.pipeline.log_if_slow_read(oldest, index, now);
            }
            self.release_reads();
            if confirmed_read.is_none() {
                break;
            }
        }
        if let Some(unwanted) = offered {
            tokio::task::spawn_blocking(|| drop(unwanted));
        }
    }

    fn write(
        &mut self,
        write: LogWrite,
        offered: &mut Option<(ReceivedSnapshot, raftpb::Snapshot)>,
        now: Instant,
    ) {
        let accepted = offered.take_if(|_| write.snapshot.is_some());
        let file = accepted.map(|(ReceivedSnapshot { file, state }, snapshot)| {
            info!(index = snapshot.metadata.index, "installing a snapshot from the leader");
            self.installs.push_back((write.number, state));
            Box::new((file, snapshot))
        });
        if write.must_sync {
            self.writes.push_back((write.number, now));
        }
        let _ = self.links.to_log.send(LogJob::Write(write, file));
    }

    fn send(&self, message: Message) {
        if message.r#type() == MessageType::MsgSnap {
            let transport = self.links.transport.clone();
            self.links.chores.spawn(snapshot_sender::send(
                message,
                transport,
                self.pipeline.clone(),
            ));
        } else {
            self.links.transport.send(message);
        }
    }

    fn release_reads(&mut self) {
        while let Some((index, waiters)) = self.reads.take_through(self.handed_index) {
            if index <= self.pipeline.gauges.applied_index.load(Acquire) {
                read_queue::admit(waiters);
            } else {
                let _ = self.links.to_applier.send(ApplyJob::Reads(waiters));
            }
        }
    }

    fn follow_leadership(&mut self, now: Instant) {
        let status = self.consensus.status();
        if std::mem::replace(&mut self.status, status) == status {
            return;
        }
        self.pipeline.gauges.term.store(status.term, Relaxed);
        *self.pipeline.status_since.lock() = now;
        self.pipeline.status.send_replace(status);
        if status.leader == 0 || status.leader == self.last_leader {
            self.last_leader_died &= status.leader == 0;
            return;
        }
        // A live former leader may still pass on what it was sent; a dead one cannot.
        let died = std::mem::take(&mut self.last_leader_died);
        let grace = if died { self.settings.tick } else { self.settings.forwarding_time() };
        self.pipeline.pending.hasten(self.last_sent, now + grace);
        self.last_leader = status.leader;
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    if let Some(deadline) = deadline {
        tokio::time::sleep_until(deadline.into()).await;
    }
}
