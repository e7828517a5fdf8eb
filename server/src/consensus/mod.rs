//! The one owner of raft's `RawNode`. Messages, proposals and time go in; `Work` comes out.
//! Nothing here does I/O or reads a clock.
//!
//! What must be durable before each send:
//! - the term and vote, before any message;
//! - the entries, before a message that acknowledges them or asks for a vote on their strength.
//!
//! So a leader replicates while its own write is still under way, and a follower whose disk is
//! busy still answers heartbeats and forwards proposals.

mod batching;
mod campaign;
mod catch_up;
mod convert;
mod eager_election;
mod farewell;
mod gate;
mod held_messages;
mod log;
mod needs;
mod proposals;
mod raft_logger;
mod reads;
mod screen;
mod shelf;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quorate_proto::raftpb::{
    ConfState, Entry, EntryType, HardState, Message, MessageType, SnapshotMetadata,
};
use raft::{RawNode, SnapshotStatus, StateRole, eraftpb};

use batching::{Batching, UnderWay};
use catch_up::CatchUp;
pub(crate) use catch_up::Fetch;
use eager_election::EagerElection;
use farewell::Farewell;
pub(crate) use gate::{Gate, Ruling};
use held_messages::HeldMessages;
use log::Log;
pub(crate) use log::Retention;
pub(crate) use proposals::Proposal;
use proposals::Proposals;
use reads::Reads;
use screen::Acknowledged;
pub(crate) use screen::Refusal;

const MAX_APPEND_BYTES: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 512;

/// With this much logged but not applied, proposals wait and appends are ignored.
const MAX_BACKLOG_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub id: u64,
    pub tick: Duration,
    pub election_ticks: usize,
    pub pre_vote: bool,
    /// Look for votes at start instead of first waiting out an election timeout.
    pub eager_start: bool,
    pub retention: Retention,
    /// Differs between members and between runs. Decides election timeouts and names reads.
    pub seed: u64,
}

impl Settings {
    pub(crate) fn election_timeout(&self) -> Duration {
        self.tick * self.election_ticks as u32
    }

    /// How long a member waits for its proposal once the leader has changed.
    pub(crate) fn forwarding_time(&self) -> Duration {
        self.election_timeout() * 2
    }
}

/// What a member remembers of raft when it starts.
pub(crate) struct Recovered {
    pub hard_state: HardState,
    /// The last entry that the state machine holds, and the configuration there.
    pub applied: SnapshotMetadata,
    /// Contiguous, and starting no later than just after `applied`.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RaftStatus {
    /// 0 while there is none.
    pub leader: u64,
    pub term: u64,
}

/// To be made durable in this order, and then reported to `Consensus::persisted`.
#[derive(Debug)]
pub(crate) struct LogWrite {
    pub number: u64,
    /// A received snapshot that replaces the log and the state.
    pub snapshot: Option<SnapshotMetadata>,
    pub entries: Vec<Entry>,
    pub hard_state: HardState,
    /// False when only the commit index moved, which raft can learn again.
    pub must_sync: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Work {
    pub write: Option<LogWrite>,
    /// A `MsgSnap` comes without its snapshot: any state as new as the applied index will do.
    pub messages: Vec<Message>,
    pub committed: Vec<Entry>,
    /// Those may be applied once the write of this number is durable.
    pub apply_after: u64,
    /// Whoever asked before `begin_read` may read once this index is applied.
    pub confirmed_read: Option<u64>,
    /// When it changes: for each of these, a follower lacks the entries after it, so the WAL is
    /// to keep them. It must learn that before a snapshot among `messages` is taken.
    pub needed_after: Option<Vec<u64>>,
    /// To be answered with `Consensus::fetched`.
    pub fetches: Vec<Fetch>,
}

pub(crate) struct Consensus {
    node: RawNode<Log>,
    settings: Settings,
    held: HeldMessages,
    acknowledged: Acknowledged,
    proposals: Proposals,
    batching: Batching,
    reads: Reads,
    catch_up: CatchUp,
    /// What `Work::needed_after` said last, and whether to look again.
    needed_after: Vec<u64>,
    needs_are_due: bool,
    eager: Option<EagerElection>,
    /// The leader's order to take over, kept until this member is able to campaign.
    takeover: Option<eraftpb::Message>,
    ticks: u64,
    pre_votes_begun: u64,
    heard_at_tick: BTreeMap<u64, u64>,
    /// The last term whose beginning the gate was told of.
    gated_term: u64,
    /// What peers forward is stale by then, unless this member leads. An earlier run may have led.
    passes_on_until: Instant,
    written_commit: u64,
    commit_write_due: bool,
    /// It was removed, after which a leader would make raft panic, or it has lost entries.
    has_left: bool,
    farewell: Option<Farewell>,
}

impl Consensus {
    pub(crate) fn new(settings: Settings, from: Recovered, now: Instant) -> raft::Result<Self> {
        let config = raft::Config {
            id: settings.id,
            election_tick: settings.election_ticks,
            heartbeat_tick: 1,
            applied: from.applied.index,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            check_quorum: true,
            pre_vote: settings.pre_vote,
            ..Default::default()
        };
        let node = RawNode::new(&config, Log::new(from), &raft_logger::logger())?;
        let mut consensus = Self {
            held: HeldMessages::default(),
            acknowledged: Acknowledged::new(node.raft.term),
            proposals: Proposals::default(),
            batching: Batching::new(now),
            reads: Reads::new(settings.seed),
            catch_up: CatchUp::new(MAX_APPEND_BYTES),
            needed_after: Vec::new(),
            needs_are_due: false,
            eager: None,
            takeover: None,
            ticks: 0,
            pre_votes_begun: 0,
            heard_at_tick: BTreeMap::new(),
            gated_term: 0,
            passes_on_until: now + settings.forwarding_time(),
            written_commit: node.raft.raft_log.committed,
            commit_write_due: false,
            has_left: false,
            farewell: None,
            node,
            settings,
        };
        if consensus.settings.eager_start {
            consensus.hurry_election(0, now);
        }
        Ok(consensus)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn status(&self) -> RaftStatus {
        RaftStatus { leader: self.node.raft.leader_id, term: self.node.raft.term }
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub(crate) fn is_learner(&self) -> bool {
        self.node.raft.prs().conf().learners().contains(&self.settings.id)
    }

    /// If not, they are held here.
    pub(crate) fn has_leader_for_proposals(&self) -> bool {
        if self.is_leader() { !self.is_handing_over() } else { !self.leader_may_be_gone() }
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.node.raft.lead_transferee.is_some()
    }

    pub(crate) fn commit_index(&self) -> u64 {
        self.node.raft.raft_log.committed
    }

    /// How far each member's log is known to match. Only a leader knows.
    pub(crate) fn match_index(&self, id: u64) -> Option<u64> {
        self.node.raft.prs().get(id).filter(|_| self.is_leader()).map(|peer| peer.matched)
    }

    /// The voter that could take over soonest.
    pub(crate) fn best_successor(&self) -> Option<u64> {
        let others = self.voters().into_iter().filter(|&id| id != self.settings.id);
        others.filter(|&id| self.heard_lately(id)).max_by_key(|&id| self.match_index(id))
    }

    /// To be called once every `Settings::tick`.
    pub(crate) fn tick(&mut self, now: Instant) {
        if self.has_left {
            return self.farewell.iter_mut().for_each(Farewell::tick);
        }
        self.ticks += 1;
        self.choose_election_timeout();
        let has_led = self.is_leader();
        if has_led || self.can_campaign() {
            self.node.tick();
            if has_led && !self.is_leader() {
                // It has long been cut off, and so has whatever is still on its way here.
                self.passes_on_until = now;
            }
            if !self.is_leader() && self.node.raft.election_elapsed == 0 {
                self.pre_votes_begun += 1;
            }
        } else {
            self.node.raft.election_elapsed += 1;
        }
        self.proposals.drop_expired(now, self.is_leader());
        self.reads.tick();
        self.held.tick();
        self.catch_up.tick();
        self.needs_are_due = true;
        self.commit_write_due = self.written_commit < self.commit_index();
    }

    /// When `poll` has something to do sooner than the next tick.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        let attempt =
            self.eager.as_ref().filter(|_| !self.has_left).map(EagerElection::next_attempt);
        attempt.into_iter().chain(self.batching.waits_until()).min()
    }

    /// Whether `poll` may have something to do once more has been applied.
    pub(crate) fn awaits_apply(&self) -> bool {
        self.batching.waits_until().is_some()
    }

    pub(crate) fn step(&mut self, mut message: Message, now: Instant) -> Result<(), Refusal> {
        if self.has_left {
            self.farewell.iter_mut().for_each(|farewell| farewell.hear(&message));
            return Ok(());
        }
        screen::check(&message, &self.node.raft, &self.acknowledged).inspect_err(|refusal| {
            if matches!(refusal, Refusal::LostLog { .. }) {
                // With the votes that it has yet to send.
                (self.has_left, self.held) = (true, HeldMessages::default());
            }
        })?;
        self.acknowledged.doubt(&mut message, &self.node.raft);
        if self.node.raft.prs().get(message.from).is_some() {
            self.heard_at_tick.insert(message.from, self.ticks);
        }
        match message.r#type() {
            MessageType::MsgReadIndex if self.is_leader() => {
                self.reads.number_request(&mut message);
                match reads::answer_at_once(&message, &self.node.raft) {
                    Some(answer) => self.node.raft.msgs.push(convert::message_in(answer)),
                    None => drop(self.node.step(convert::message_in(message))),
                }
            }
            MessageType::MsgProp => {
                // What reaches a former leader was sent while it led, however late it arrives.
                let fresh = now + self.settings.forwarding_time();
                let expires = if self.is_leader() { fresh } else { self.passes_on_until };
                self.proposals.add_forwarded(message.entries, now, expires);
            }
            MessageType::MsgTimeoutNow => self.takeover = Some(convert::message_in(message)),
            MessageType::MsgApp if self.apply_is_far_behind() => {}
            // raft tells its later term only to a pre-candidate. A candidate that this member
            // does not know of would never hear of it, and could not catch up.
            MessageType::MsgVote if message.term < self.node.raft.term => {
                message.set_type(MessageType::MsgPreVote);
                let _ignored = self.node.step(convert::message_in(message));
            }
            // raft's errors here only say that it ignored the message.
            _ => drop(self.node.step(convert::message_in(message))),
        }
        Ok(())
    }

    /// Held until there is a leader to take it, or it expires.
    pub(crate) fn propose(&mut self, proposal: Proposal) {
        self.proposals.add(proposal);
    }

    /// This process has stood still, so what peers sent may have waited for any length of time.
    /// Passed on to a new leader, it would be applied long after its callers were told that it failed.
    pub(crate) fn woke_from_stall(&mut self, now: Instant) {
        let until = now + self.settings.election_timeout();
        self.proposals.confine_forwarded(self.node.raft.term, until);
    }

    /// Whether `begin_read` may be called. One read is confirmed at a time, for all who wait.
    pub(crate) fn can_begin_read(&self) -> bool {
        self.reads.is_idle()
    }

    pub(crate) fn begin_read(&mut self) {
        self.reads.begin();
    }

    pub(crate) fn transfer_leadership(&mut self, to: u64) {
        if self.is_leader() && !self.has_left {
            self.node.transfer_leader(to);
        }
    }

    pub(crate) fn peer_unreachable(&mut self, id: u64) {
        self.node.report_unreachable(id);
    }

    /// The peer's process is gone. If it led, there is no need to wait for its silence.
    pub(crate) fn peer_down(&mut self, id: u64, now: Instant) {
        self.heard_at_tick.remove(&id);
        self.peer_unreachable(id);
        if self.node.raft.leader_id == id && !self.is_leader() && self.settings.pre_vote {
            self.node.raft.leader_id = raft::INVALID_ID;
            self.hurry_election(id, now);
        }
    }

    pub(crate) fn snapshot_sent(&mut self, to: u64, delivered: bool) {
        let status = if delivered { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
        self.node.report_snapshot(to, status);
    }

    /// `None` if the entries could not be read. Whoever needs the first then gets a snapshot.
    pub(crate) fn fetched(&mut self, fetch: &Fetch, entries: Option<Vec<Entry>>) {
        if entries.is_none() {
            self.node.mut_store().shelve_only_after(Some(*fetch.indexes.start()));
        }
        self.catch_up.fetched(fetch.follower, entries.unwrap_or_default());
    }

    /// Every `LogWrite` up to `number` is durable.
    pub(crate) fn persisted(&mut self, number: u64) {
        self.held.persisted(number);
        if !self.has_left {
            self.node.on_persist_ready(number);
        }
    }

    /// The state machine has reached `index`. Report a change of members first.
    pub(crate) fn applied(&mut self, index: u64) {
        if index <= self.node.raft.raft_log.applied || self.has_left {
            return;
        }
        // While a received snapshot is being written, raft's log is already past these entries.
        if index > self.node.raft.raft_log.persisted {
            return;
        }
        self.node.advance_apply_to(index);
        self.node.mut_store().note_applied(index);
        let retention = self.settings.retention;
        if self.node.store().is_due_for_cut(index, &retention) {
            let needed = self.needs_of_followers().into_iter().min();
            self.node.mut_store().cut(index, needed, &retention);
        }
    }

    /// The voters and learners are `wanted` as of the entry at `index`.
    pub(crate) fn members_changed(&mut self, index: u64, wanted: &ConfState, now: Instant) {
        if index < self.node.store().snapshot_index() || self.has_left {
            return;
        }
        let current = self.node.raft.prs().conf().to_conf_state();
        for change in convert::conf_changes(&current, wanted) {
            if change.change_type == eraftpb::ConfChangeType::RemoveNode {
                self.has_left |= change.node_id == self.settings.id;
                self.peer_down(change.node_id, now);
            }
            if let Err(error) = self.node.apply_conf_change(&change) {
                tracing::error!(%error, "raft refused a change of members");
            }
        }
    }

    /// This member was removed by the entry at `index` or before, and leaves these voters. They
    /// are told so until they release it. False if they have no need of that.
    pub(crate) fn take_leave_of(&mut self, voters: &[u64], index: u64) -> bool {
        if voters.len().is_multiple_of(2) {
            return false;
        }
        let raft = &self.node.raft;
        let Ok(term @ 1..) = raft.raft_log.term(index) else { return false };
        self.has_left = true;
        self.farewell = Some(Farewell::new(raft.id, voters, raft.term, (index, term)));
        true
    }

    /// `peer` says that this member is removed. True if that is the last word that it waits for.
    pub(crate) fn was_released_by(&mut self, peer: u64) -> bool {
        self.farewell.take_if(|farewell| farewell.is_over_after(peer)).is_some()
    }

    /// Everything that is to be done now.
    pub(crate) fn poll(&mut self, now: Instant, gate: &mut dyn Gate) -> Work {
        let mut work = Work::default();
        self.batching.stop_waiting();
        if !self.has_left {
            self.campaign_if_due(now);
            self.tell_gate_of_election(gate);
            if self.is_leader() {
                self.passes_on_until = now + self.settings.forwarding_time();
            } else {
                self.proposals.drop_expired(now, false);
            }
            self.submit_proposals(now, gate);
            self.submit_read();
            self.catch_up.advance(&mut self.node.raft, &mut work.fetches);
            if self.node.has_ready() || self.commit_write_due {
                self.take_ready(&mut work);
            }
            if std::mem::take(&mut self.needs_are_due) {
                work.needed_after = self.review_needs();
            }
        }
        self.held.release(&mut work.messages);
        self.farewell.iter_mut().for_each(|farewell| farewell.send_if_due(&mut work.messages));
        work
    }

    fn take_ready(&mut self, work: &mut Work) {
        let mut ready = self.node.ready();
        let number = ready.number();
        let snapshot = (!ready.snapshot().is_empty())
            .then(|| convert::snapshot_metadata_out(ready.snapshot().get_metadata()));
        let entries: Vec<_> = ready.take_entries().into_iter().map(convert::entry_out).collect();
        if let Some(snapshot) = &snapshot {
            self.node.mut_store().restart_at(snapshot.index, snapshot.term);
        }
        self.node.mut_store().append(&entries);

        work.committed =
            ready.take_committed_entries().into_iter().map(convert::entry_out).collect();
        // A crash must not take back the commit of a change of members: a removed member exits on
        // this one's word, and a promoted one may be needed for the next election.
        let commits_change = work.committed.iter().any(|it| it.r#type() != EntryType::EntryNormal);
        work.apply_after = if commits_change { number } else { 0 };

        let must_sync = ready.must_sync() || commits_change;
        if must_sync || std::mem::take(&mut self.commit_write_due) {
            let raft = &self.node.raft;
            let hard_state =
                HardState { term: raft.term, vote: raft.vote, commit: raft.raft_log.committed };
            self.written_commit = hard_state.commit;
            if must_sync {
                self.held.writing(number, &hard_state);
            }
            work.write = Some(LogWrite { number, snapshot, entries, hard_state, must_sync });
        }

        for message in ready.take_messages().into_iter().chain(ready.take_persisted_messages()) {
            let mut message = convert::message_out(message);
            reads::restore_context(&mut message);
            reads::state_term(&mut message, &self.node.raft);
            self.needs_are_due |= message.r#type() == MessageType::MsgSnap;
            self.acknowledged.note(&message);
            self.held.add(message, &mut work.messages);
        }
        work.confirmed_read = self.reads.confirm(ready.read_states());
        self.node.advance_append_async(ready);
        if self.held.all_persisted() {
            self.persisted(number);
        }
    }

    fn tell_gate_of_election(&mut self, gate: &mut dyn Gate) {
        let raft = &self.node.raft;
        if self.is_leader() && std::mem::replace(&mut self.gated_term, raft.term) != raft.term {
            self.proposals.end_confinement_before(raft.term);
            gate.begin_term(raft.term, &mut self.node.store().entries_after(raft.raft_log.applied));
        }
    }

    fn submit_proposals(&mut self, now: Instant, gate: &mut dyn Gate) {
        let raft = &self.node.raft;
        if self.proposals.is_empty() || !self.has_leader_for_proposals() {
            return;
        }
        let leads = self.is_leader();
        if leads {
            let (log, is_syncing) = (&raft.raft_log, !self.held.all_persisted());
            let ahead = UnderWay { is_syncing, unapplied: log.last_index() - log.applied };
            let has_room = self.proposals.bytes() < MAX_APPEND_BYTES;
            if self.node.store().bytes_after(log.applied) > MAX_BACKLOG_BYTES
                || has_room && self.batching.waits(self.proposals.len(), ahead, now)
            {
                return;
            }
            self.batching.note_batch(now);
        }
        // raft would turn a second conf change into an empty entry.
        let allow_conf_change = !(leads && raft.has_pending_conf());
        let leading_term = leads.then_some(raft.term);
        let next_index = raft.raft_log.last_index() + 1;
        let judge = |entry: &Entry, ahead| match leads {
            true => gate.judge(entry, next_index + ahead),
            false => Ruling::Log,
        };
        let entries = self.proposals.take(leading_term, allow_conf_change, judge);
        for batch in proposals::batches(entries, MAX_APPEND_BYTES) {
            let _dropped = self.node.step(convert::proposal(self.settings.id, batch));
        }
    }

    /// A leader that is removed drops what it is sent.
    fn leader_may_be_gone(&self) -> bool {
        let raft = &self.node.raft;
        raft.prs().get(raft.leader_id).is_none()
            || self.node.store().has_conf_change(raft.raft_log.applied, self.commit_index())
    }

    fn submit_read(&mut self) {
        let raft = &self.node.raft;
        // Until its first commit, a leader drops reads.
        if raft.leader_id != raft::INVALID_ID
            && raft.commit_to_current_term()
            && let Some(context) = self.reads.next_attempt(self.status())
        {
            self.node.read_index(context);
        }
    }

    fn needs_of_followers(&self) -> Vec<u64> {
        needs::of_followers(&self.node.raft, |id| Some(self.ticks - self.heard_at_tick.get(&id)?))
    }

    /// Lets go of what no follower needs. Gives the needs if they have changed.
    fn review_needs(&mut self) -> Option<Vec<u64>> {
        let needs = self.needs_of_followers();
        self.node.mut_store().shelve_only_after(needs.iter().copied().min());
        (std::mem::replace(&mut self.needed_after, needs.clone()) != needs).then_some(needs)
    }

    fn apply_is_far_behind(&self) -> bool {
        let log = self.node.store();
        let unapplied = log.bytes_after(self.node.raft.raft_log.applied);
        unapplied - log.bytes_after(self.commit_index()) > MAX_BACKLOG_BYTES
    }

    fn heard_lately(&self, id: u64) -> bool {
        let patience = self.settings.election_ticks as u64;
        self.heard_at_tick.get(&id).is_some_and(|&tick| self.ticks - tick <= patience)
    }

    fn voters(&self) -> Vec<u64> {
        let mut voters: Vec<_> = self.node.raft.prs().conf().voters().ids().iter().collect();
        voters.sort_unstable();
        voters
    }
}
