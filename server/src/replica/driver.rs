//! Feeds consensus with time, messages and proposals, and decides where its work goes next.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use quorate_proto::raftpb::{Entry, Message, MessageType};

use super::gate::{self, Facts, LogGate};
use super::leases::Resignation;
use super::reads::{ReadQueue, Round};
use super::removal::RemovalNotices;
use super::request_ids::{prefix_among, sequence};
use super::waiter::{Caller, Waiter};
use crate::consensus::{Consensus, Fetch, LogWrite, Proposal, RaftStatus, Refusal, Work};
use crate::state::{Membership, State, check};

/// A write to the WAL that takes this many election timeouts counts as a stalled disk.
const STALL_TIMEOUTS: u32 = 2;

/// Why a member cannot go on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Halt {
    Removed,
    /// By `--force-new-cluster`, so no majority knows of it.
    Dropped {
        witness: u64,
    },
    /// With the evidence.
    LostEntries(String),
    Failed(String),
}

/// For the applier, in the order of the log.
pub(crate) enum Committed {
    Entries(Vec<Entry>),
    /// It takes the place of the applied state.
    Snapshot(Box<State>),
}

/// To be carried out in order.
pub(crate) enum Output<C> {
    Gate(gate::Output),
    Status(RaftStatus),
    /// See `Pending::hasten`.
    Hasten {
        last_sent: u64,
        deadline: Instant,
    },
    /// If it names a snapshot, that is the one just offered.
    Write(LogWrite),
    /// See `Work::needed_after`.
    NeededAfter(Vec<u64>),
    Fetch(Fetch),
    Send(Message),
    Apply(Committed),
    /// The leader has given this index to reads that have waited since then.
    ReadIndex {
        index: u64,
        since: Instant,
    },
    Admit(Vec<Waiter<C>>),
    /// Once this index, which the applier has been handed, is applied.
    AdmitAfterApply(u64, Vec<Waiter<C>>),
    TimeOut(Vec<Waiter<C>>),
    Members {
        membership: Membership,
        request_prefix: u64,
    },
    Resigning(Resignation),
    DiskIsStalled(bool),
    MessageRefused {
        from: u64,
        reason: String,
    },
    SnapshotUnwanted(Box<State>),
    /// This member is removed, and the voters that remain do not need it.
    Released,
    Halt(Halt),
}

pub(crate) type Outputs<C> = Vec<Output<C>>;

/// Whom this member's proposals have gone to.
#[derive(Default)]
struct Leadership {
    status: RaftStatus,
    last_leader: u64,
    last_leader_died: bool,
    /// The sequence of the last proposal that may have gone to `last_leader`.
    last_sent: u64,
    last_proposed: u64,
}

/// What waits for the WAL.
#[derive(Default)]
struct Unsynced {
    /// Writes that must be synced, by number, and when each was begun.
    writes: VecDeque<(u64, Instant)>,
    /// Each may be applied once the write of that number is durable.
    committed: VecDeque<(u64, Committed)>,
    persisted: u64,
}

pub(crate) struct Driver<C> {
    consensus: Consensus,
    gate: LogGate,
    reads: ReadQueue<C>,
    leadership: Leadership,
    unsynced: Unsynced,
    removal: RemovalNotices,
    /// As last applied.
    members: Membership,
    /// Its peers have convinced it that it is removed.
    believes_removal: bool,
    /// The state of a snapshot that consensus has yet to accept.
    offered: Option<Box<State>>,
    /// The last index handed to the applier, and the last that it has finished.
    handed_index: u64,
    applied_index: u64,
    last_turn: Instant,
}

impl<C: Caller> Driver<C> {
    pub(crate) fn new(
        consensus: Consensus,
        gate: LogGate,
        applied_index: u64,
        now: Instant,
    ) -> Self {
        Self {
            removal: RemovalNotices::new(consensus.settings().election_timeout()),
            reads: ReadQueue::new(),
            leadership: Leadership::default(),
            unsynced: Unsynced::default(),
            members: Membership::default(),
            believes_removal: false,
            offered: None,
            handed_index: applied_index,
            applied_index,
            last_turn: now,
            consensus,
            gate,
        }
    }

    pub(crate) fn commit_index(&self) -> u64 {
        self.consensus.commit_index()
    }

    /// When `advance` has something to do sooner than the next tick.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.consensus.next_deadline()
    }

    /// How far that member's log and the leader's own are known to reach. Only a leader knows.
    pub(crate) fn match_indexes(&self, of: u64) -> Option<(u64, u64)> {
        self.consensus.match_index(of).zip(self.consensus.match_index(self.id()))
    }

    /// Calls whose deadline is no later than this are to be given up. A removed member can answer
    /// none, once it has applied all that it will.
    pub(crate) fn cutoff(&self, now: Instant) -> Instant {
        let is_spent = self.believes_removal && self.applied_index >= self.commit_index();
        let is_removed = self.members.is_removed(self.id());
        if is_removed || is_spent { now + Duration::from_hours(24) } else { now }
    }

    fn id(&self) -> u64 {
        self.consensus.settings().id
    }

    /// A turn begins with this, takes any inputs, and ends with `advance`.
    pub(crate) fn begin_turn(&mut self, now: Instant) {
        let pause = now - mem::replace(&mut self.last_turn, now);
        if pause > self.consensus.settings().election_timeout() {
            self.consensus.woke_from_stall(now);
        }
    }

    /// Every write up to `number` is durable.
    pub(crate) fn persisted(&mut self, number: u64, out: &mut Outputs<C>) {
        if self.unsynced.writes.front().is_some_and(|&(oldest, _)| oldest <= number) {
            self.unsynced.writes.retain(|&(begun, _)| begun > number);
            self.unsynced.persisted = number;
            // The next has only been waiting for the disk to be free.
            self.unsynced.writes.front_mut().into_iter().for_each(|next| next.1 = self.last_turn);
            self.hand_over_committed(out);
            self.consensus.persisted(number);
        }
    }

    /// The applier has reached `index` with these members. Report that before `applied`.
    pub(crate) fn members_applied(
        &mut self,
        index: u64,
        membership: Membership,
        now: Instant,
        out: &mut Outputs<C>,
    ) {
        let (id, members) = (self.id(), membership.conf_state());
        let was_learner = self.consensus.is_learner();
        self.consensus.members_changed(index, &members, now);
        self.applied(index);
        let ids: Vec<_> = membership.members().map(|member| member.id).collect();
        let was_removed = mem::replace(&mut self.members, membership.clone()).is_removed(id);
        out.push(Output::Members { membership, request_prefix: prefix_among(id, &ids) });
        if self.members.is_removed(id) && !was_removed {
            if was_learner || !self.consensus.take_leave_of(&members.voters, index) {
                out.push(Output::Released);
            }
            out.push(Output::Halt(Halt::Removed));
        }
        self.removal.follow_voters(members.voters);
    }

    pub(crate) fn applied(&mut self, index: u64) {
        self.applied_index = self.applied_index.max(index);
        self.consensus.applied(self.applied_index);
    }

    pub(crate) fn receive(&mut self, message: Message, now: Instant, out: &mut Outputs<C>) {
        let reason = match message.r#type() {
            MessageType::MsgSnap => "a snapshot came without its file",
            // Once committed, it would stop every member.
            MessageType::MsgProp if !message.entries.iter().all(check::entry) => {
                "its proposal cannot be applied"
            }
            _ => return self.step(message, now, out),
        };
        out.push(Output::MessageRefused { from: message.from, reason: reason.into() });
    }

    /// `advance` must come next, and says what becomes of it.
    pub(crate) fn offer_snapshot(
        &mut self,
        message: Message,
        state: Box<State>,
        now: Instant,
        out: &mut Outputs<C>,
    ) {
        self.step(message, now, out);
        self.offered = Some(state);
    }

    fn step(&mut self, message: Message, now: Instant, out: &mut Outputs<C>) {
        let from = message.from;
        // It was queued before the removal was applied, and would bring back a leader that has gone.
        if self.members.is_removed(from) {
            return;
        }
        if message.r#type() == MessageType::MsgHeartbeat && from == self.leadership.status.leader {
            self.removal.note_leader();
        }
        match self.consensus.step(message, now) {
            Ok(()) => {}
            Err(lost @ Refusal::LostLog { .. }) => {
                out.push(Output::Halt(Halt::LostEntries(lost.to_string())));
            }
            Err(refusal) => out.push(Output::MessageRefused { from, reason: refusal.to_string() }),
        }
    }

    pub(crate) fn snapshot_sent(&mut self, to: u64, delivered: bool) {
        self.consensus.snapshot_sent(to, delivered);
    }

    /// The answer to `Output::Fetch`, or `None` if the read failed.
    pub(crate) fn fetched(&mut self, fetch: &Fetch, entries: Option<Vec<Entry>>) {
        self.consensus.fetched(fetch, entries);
    }

    pub(crate) fn peer_unreachable(&mut self, id: u64) {
        self.consensus.peer_unreachable(id);
    }

    pub(crate) fn peer_down(&mut self, id: u64, now: Instant) {
        self.leadership.last_leader_died |= id == self.leadership.status.leader;
        self.consensus.peer_down(id, now);
    }

    pub(crate) fn removed_by(&mut self, peer: u64, now: Instant, out: &mut Outputs<C>) {
        self.halt_if_convinced(peer, Halt::Removed, now, out);
    }

    pub(crate) fn dropped_by(&mut self, witness: u64, now: Instant, out: &mut Outputs<C>) {
        // One that has never had a leader may have been restored under a dropped member's ID.
        let is_new = self.leadership.status.term <= 1;
        let reason = if is_new { Halt::Removed } else { Halt::Dropped { witness } };
        self.halt_if_convinced(witness, reason, now, out);
    }

    fn halt_if_convinced(&mut self, peer: u64, reason: Halt, now: Instant, out: &mut Outputs<C>) {
        if self.consensus.was_released_by(peer) {
            out.push(Output::Released);
        }
        if self.removal.is_convinced_by(peer, now) {
            self.believes_removal = true;
            out.push(Output::Halt(reason));
        }
    }

    pub(crate) fn propose(&mut self, request_id: u64, proposal: Proposal) {
        self.leadership.last_proposed = self.leadership.last_proposed.max(sequence(request_id));
        self.consensus.propose(proposal);
    }

    /// Begins a transfer, and gives its target. With `None`, consensus chooses.
    pub(crate) fn resign(
        &mut self,
        to: Option<u64>,
        now: Instant,
        out: &mut Outputs<C>,
    ) -> Option<u64> {
        let to = to.or_else(|| self.consensus.best_successor())?;
        if !self.consensus.is_leader() {
            return None;
        }
        out.push(Output::Resigning(Resignation { term: self.leadership.status.term, to, at: now }));
        self.consensus.transfer_leadership(to);
        Some(to)
    }

    pub(crate) fn tick(&mut self, now: Instant, out: &mut Outputs<C>) {
        self.consensus.tick(now);
        if self.consensus.is_leader() {
            self.removal.note_leader();
        }
        out.push(Output::TimeOut(self.reads.take_overdue(self.cutoff(now))));

        let patience = self.consensus.settings().election_timeout() * STALL_TIMEOUTS;
        let oldest_write = self.unsynced.writes.front();
        let is_stalled = oldest_write.is_some_and(|&(_, begun)| now - begun > patience);
        out.push(Output::DiskIsStalled(is_stalled));
        if is_stalled && !self.consensus.is_handing_over() {
            self.resign(None, now, out);
        }
    }

    /// The commit index reaches the WAL with a tick. `advance` must come next.
    pub(crate) fn prepare_to_stop(&mut self, now: Instant) {
        self.consensus.tick(now);
    }

    /// `waiting` gives the reads that have come since it was last called. It is called only when
    /// a round can begin, so that each read is confirmed by a question that was asked after it came.
    pub(crate) fn advance(
        &mut self,
        now: Instant,
        facts: &dyn Facts,
        mut waiting: impl FnMut() -> Round<C>,
        out: &mut Outputs<C>,
    ) {
        loop {
            if self.consensus.can_begin_read() && self.reads.begin(waiting()) {
                self.consensus.begin_read();
            }
            let mut note = |output| out.push(Output::Gate(output));
            let Work {
                write,
                messages,
                committed,
                apply_after,
                confirmed_read,
                needed_after,
                fetches,
            } = self.consensus.poll(now, &mut self.gate.at(now, facts, &mut note));
            self.follow_leadership(now, out);
            let Leadership { last_sent, last_proposed, .. } = &mut self.leadership;
            if last_sent != last_proposed && self.consensus.has_leader_for_proposals() {
                *last_sent = *last_proposed;
            }
            if let Some(write) = write {
                self.write(write, now, out);
            }
            out.extend(needed_after.map(Output::NeededAfter));
            out.extend(messages.into_iter().map(Output::Send));
            out.extend(fetches.into_iter().map(Output::Fetch));
            if !committed.is_empty() {
                self.unsynced.committed.push_back((apply_after, Committed::Entries(committed)));
                self.hand_over_committed(out);
            }
            if let Some(index) = confirmed_read {
                let since = self.reads.unconfirmed_since();
                out.extend(since.map(|since| Output::ReadIndex { index, since }));
                out.push(Output::Admit(self.reads.confirm(index)));
            }
            self.release_reads(out);
            if confirmed_read.is_none() {
                break;
            }
        }
        out.extend(self.offered.take().map(Output::SnapshotUnwanted));
        if self.consensus.awaits_apply() {
            // If apply has just moved on, the deadline brings the next turn instead.
            facts.await_apply();
        }
    }

    fn write(&mut self, write: LogWrite, now: Instant, out: &mut Outputs<C>) {
        if let Some(state) = self.offered.take_if(|_| write.snapshot.is_some()) {
            self.unsynced.committed.push_back((write.number, Committed::Snapshot(state)));
        }
        if write.must_sync {
            self.unsynced.writes.push_back((write.number, now));
        }
        out.push(Output::Write(write));
    }

    fn hand_over_committed(&mut self, out: &mut Outputs<C>) {
        let Unsynced { committed, persisted, .. } = &mut self.unsynced;
        while let Some((_, next)) = committed.pop_front_if(|(after, _)| after <= persisted) {
            self.handed_index = match &next {
                Committed::Entries(entries) => entries.last().map_or(0, |last| last.index),
                Committed::Snapshot(state) => state.view().applied_index(),
            };
            out.push(Output::Apply(next));
        }
    }

    fn release_reads(&mut self, out: &mut Outputs<C>) {
        while let Some((index, reads)) = self.reads.take_through(self.handed_index) {
            let is_applied = index <= self.applied_index;
            out.push(if is_applied {
                Output::Admit(reads)
            } else {
                Output::AdmitAfterApply(index, reads)
            });
        }
    }

    fn follow_leadership(&mut self, now: Instant, out: &mut Outputs<C>) {
        let (status, known) = (self.consensus.status(), &mut self.leadership);
        if mem::replace(&mut known.status, status) == status {
            return;
        }
        out.push(Output::Status(status));
        if status.leader == 0 || status.leader == known.last_leader {
            known.last_leader_died &= status.leader == 0;
            return;
        }
        // A live former leader may still pass on what it was sent; a dead one cannot.
        let (died, settings) = (mem::take(&mut known.last_leader_died), self.consensus.settings());
        let grace = if died { settings.tick } else { settings.forwarding_time() };
        out.push(Output::Hasten { last_sent: known.last_sent, deadline: now + grace });
        known.last_leader = status.leader;
    }
}
