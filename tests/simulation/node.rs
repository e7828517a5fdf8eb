//! One running member. It joins the real parts as the server's pipeline does, with the world's
//! scheduler in place of threads.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use quorate_proto::raftpb::{Entry, Message, MessageType, Snapshot, SnapshotMetadata};
use quorate_wal::Wal;
use rand::RngExt;

use super::clients::{Call, Request, value_of};
use super::disk::{Disk, Rows};
use super::world::{Context, ELECTION_TICKS, Stage, TICK};
use super::{Bug, Verdict};
use crate::consensus::{
    Consensus, LogWrite, OpenGate, Proposal, Recovered, Retention, Settings, Work,
};
use crate::member::{LeaseTimers, Renewal, append_write};
use crate::state::{Change, Effect, Outcome, State};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(7);

enum ApplyJob {
    Entries(Vec<Entry>),
    Install(Box<State>),
}

pub(super) struct Node {
    id: u64,
    pub consensus: Consensus,
    pub state: State,
    wal: Wal,
    to_write: VecDeque<(LogWrite, Option<Rows>)>,
    /// In the WAL's file, and not yet synced.
    written: Option<(u64, Vec<State>)>,
    to_apply: VecDeque<ApplyJob>,
    changes: Vec<Change>,
    proposed: BTreeMap<u64, Call>,
    queued_reads: Vec<Call>,
    unconfirmed_reads: Vec<Call>,
    confirmed_reads: Vec<(u64, Call)>,
    timers: Option<LeaseTimers>,
    watched_through: i64,
    /// The calls that have succeeded since the world last looked.
    pub answered: Vec<u64>,
}

fn position(state: &State) -> SnapshotMetadata {
    let view = state.view();
    let (index, term) = (view.applied_index(), view.applied_term());
    SnapshotMetadata { conf_state: view.membership().conf_state(), index, term }
}

/// Gives the entry's request ID, and its outcome unless it was refused.
fn apply_checked(
    state: &mut State,
    entry: &Entry,
    cx: &mut Context,
) -> Verdict<(u64, Option<Outcome>)> {
    let mut request_id = 0;
    let is_wanted = |id| {
        request_id = id;
        // Whether anyone waits must make no difference to the state.
        cx.rng.random()
    };
    let result = state.apply(entry, is_wanted).map_err(|error| error.to_string())?;
    cx.checker.applied(entry, request_id, cx.now)?;
    Ok((request_id, result.ok()))
}

impl Node {
    pub(super) fn start(id: u64, disk: &Disk, now: Instant, cx: &mut Context) -> Verdict<Self> {
        let (mut state, log) = disk.recover()?;
        cx.count_if(log.was_torn, "torn tail");
        let unapplied = state.view().applied_index() + 1..=log.hard_state.commit;
        for entry in log.entries.iter().filter(|entry| unapplied.contains(&entry.index)) {
            apply_checked(&mut state, entry, cx)?;
        }
        state.take_effects();
        let settings = Settings {
            id,
            tick: TICK,
            election_ticks: ELECTION_TICKS,
            pre_vote: cx.pre_vote,
            eager_start: true,
            retention: Retention { cut_every: 10, keep: cx.rng.random_range(0..40) },
            seed: cx.rng.random(),
        };
        let recovered = Recovered {
            hard_state: log.hard_state,
            applied: position(&state),
            entries: log.entries,
        };
        Ok(Self {
            id,
            consensus: Consensus::new(settings, recovered, now)
                .map_err(|error| error.to_string())?,
            wal: log.wal,
            to_write: VecDeque::new(),
            written: None,
            to_apply: VecDeque::new(),
            changes: Vec::new(),
            proposed: BTreeMap::new(),
            queued_reads: Vec::new(),
            unconfirmed_reads: Vec::new(),
            confirmed_reads: Vec::new(),
            timers: None,
            answered: Vec::new(),
            watched_through: state.view().revision(),
            state,
        })
    }

    pub(super) fn call(&mut self, call: Call, now: Instant, cx: &mut Context) -> Verdict {
        match (call.request, call.request.entry(call.id)) {
            (Request::Get { key }, _) if cx.has(Bug::StaleRead) => {
                return cx.checker.read(&call, key, self.state.view());
            }
            (_, None) => self.queued_reads.push(call),
            (request, Some(entry)) => {
                if cx.has(Bug::ReplyBeforeCommit) && self.consensus.is_leader() {
                    cx.checker.write_promised(call.id);
                }
                cx.checker.proposed(call.id, request);
                self.proposed.insert(call.id, call);
                let expires = now + REQUEST_TIMEOUT;
                let only_in_term =
                    matches!(request, Request::Expire { .. }).then(|| self.consensus.status().term);
                self.consensus.propose(Proposal { entry, expires, only_in_term });
            }
        }
        Ok(())
    }

    pub(super) fn tick(&mut self, now: Instant, cx: &mut Context) -> Verdict {
        self.consensus.tick(now);
        for lease in self.current_timers().map(|t| t.overdue(now, 10)).unwrap_or_default() {
            self.call(cx.begin(Request::Expire { lease }), now, cx)?;
        }
        Ok(())
    }

    fn current_timers(&mut self) -> Option<&mut LeaseTimers> {
        let (leads, term) = (self.consensus.is_leader(), self.consensus.status().term);
        self.timers.as_mut().filter(|timers| leads && timers.term() == term)
    }

    /// Passes on consensus's work. `offered` is the state of a snapshot that was just stepped.
    pub(super) fn advance(
        &mut self,
        mut offered: Option<Rows>,
        now: Instant,
        cx: &mut Context,
    ) -> Verdict {
        if self.consensus.can_begin_read() && !self.queued_reads.is_empty() {
            self.unconfirmed_reads = std::mem::take(&mut self.queued_reads);
            self.consensus.begin_read();
        }
        let Work { write, messages, committed, confirmed_read } =
            self.consensus.poll(now, &mut OpenGate);
        if self.consensus.is_leader() {
            cx.checker.leads(self.id, self.consensus.status().term)?;
        }
        if let Some(write) = write {
            let accepted = offered.take_if(|_| write.snapshot.is_some());
            self.to_write.push_back((write, accepted));
            cx.wake(self.id, Stage::Write);
        }
        messages.into_iter().for_each(|message| self.send(message, cx));
        if !committed.is_empty() {
            self.to_apply.push_back(ApplyJob::Entries(committed));
            cx.wake(self.id, Stage::Apply);
        }
        if let Some(index) = confirmed_read {
            self.confirmed_reads.extend(self.unconfirmed_reads.drain(..).map(|call| (index, call)));
        }
        self.answer_reads(now, cx)
    }

    fn send(&self, mut message: Message, cx: &mut Context) {
        let rows = (message.r#type() == MessageType::MsgSnap).then(|| {
            message.snapshot = Some(Snapshot { data: None, metadata: position(&self.state) });
            Rows::of(self.state.view())
        });
        cx.send(self.id, message, rows);
    }

    fn answer_reads(&mut self, now: Instant, cx: &mut Context) -> Verdict {
        let applied = self.state.view().applied_index();
        let ready: Vec<_> = self.confirmed_reads.extract_if(.., |(at, _)| *at <= applied).collect();
        for (_, call) in ready {
            self.answered.push(call.id);
            if let Request::Get { key } = call.request {
                cx.count("read");
                cx.checker.read(&call, key, self.state.view())?;
            } else if let Request::Renew { lease } = call.request
                && let Some(Renewal::Renewed { .. }) =
                    self.current_timers().map(|t| t.renew(lease, now))
            {
                cx.count("renewal");
                cx.checker.renewed(lease, &call)?;
            }
        }
        Ok(())
    }

    /// Writes what is queued, or syncs what was written, so that a crash can fall between the two.
    pub(super) fn write(
        &mut self,
        disk: &mut Disk,
        cx: &mut Context,
    ) -> Verdict<Result<(), quorate_wal::Error>> {
        let Some((number, _)) = self.written else {
            let (mut number, mut installs) = (0, Vec::new());
            while let Some((write, accepted)) = self.to_write.pop_front() {
                if let Some(rows) = accepted {
                    installs.push(rows.load()?);
                    disk.checkpoint = rows;
                    if cx.rng.random_ratio(1, 10) && cx.is_stormy {
                        return Ok(Err(quorate_wal::Error::Poisoned { dir: "power cut".into() }));
                    }
                }
                append_write(&mut self.wal, &write);
                number = if write.must_sync { write.number } else { number };
            }
            if number > 0 {
                self.written = Some((number, installs));
                cx.wake(self.id, Stage::Write);
            }
            return Ok(self.wal.flush());
        };
        cx.wake(self.id, Stage::Write);
        let synced = if cx.has(Bug::SkippedFsync) { self.wal.flush() } else { self.wal.sync() };
        if synced.is_ok() {
            let (_, installs) = self.written.take().expect("checked above");
            self.to_apply.extend(installs.into_iter().map(|state| ApplyJob::Install(state.into())));
            cx.wake(self.id, Stage::Apply);
            self.consensus.persisted(number);
        }
        Ok(synced)
    }

    pub(super) fn apply(&mut self, now: Instant, cx: &mut Context) -> Verdict {
        let Some(job) = self.to_apply.pop_front() else { return Ok(()) };
        match job {
            ApplyJob::Install(state) => {
                cx.count("snapshot");
                self.state = *state;
                self.changes.clear();
            }
            ApplyJob::Entries(entries) => {
                entries.iter().try_for_each(|entry| self.apply_entry(entry, cx))?;
            }
        }
        self.keep_time(now, cx);
        self.watch(cx)?;
        let at = position(&self.state);
        self.consensus.members_changed(at.index, &at.conf_state, now);
        self.consensus.applied(at.index);
        if !self.to_apply.is_empty() {
            cx.wake(self.id, Stage::Apply);
        }
        Ok(())
    }

    fn apply_entry(&mut self, entry: &Entry, cx: &mut Context) -> Verdict {
        let (id, outcome) = apply_checked(&mut self.state, entry, cx)?;
        if let Some((call, outcome)) = self.proposed.remove(&id).zip(outcome) {
            cx.count("write");
            self.answered.push(call.id);
            cx.checker.write_acknowledged(&call, outcome.revision)?;
        }
        if entry.index.is_multiple_of(16) {
            cx.checker.compare_hash(self.state.view())?;
        }
        Ok(())
    }

    fn keep_time(&mut self, now: Instant, cx: &Context) {
        for effect in self.state.take_effects() {
            match (effect, &mut self.timers) {
                (Effect::LeaseGranted { id, ttl }, Some(timers)) => timers.grant(id, ttl, now),
                (Effect::LeaseRevoked { id }, Some(timers)) => timers.revoke(id),
                _ => {}
            }
        }
        let term = self.consensus.status().term;
        let begins = self.consensus.is_leader() && self.state.view().applied_term() == term;
        if begins && self.current_timers().is_none() {
            let ttl = |ttl| if cx.has(Bug::LeaseNotRestarted) { 0 } else { ttl };
            let leases = self.state.view().leases().map(|lease| (lease.id, ttl(lease.ttl)));
            self.timers =
                Some(LeaseTimers::inherit(term, leases, now + TICK * ELECTION_TICKS as u32));
        }
    }

    /// One watcher on every key, which starts again if history passes it.
    fn watch(&mut self, cx: &mut Context) -> Verdict {
        let view = self.state.view();
        let from = (self.watched_through + 1).max(view.history_floor());
        self.watched_through = view.revision();
        let events = view.events_from(from).map(|record| {
            let value = (!record.is_tombstone()).then(|| value_of(record));
            (record.mod_revision(), (record.key()[0], value))
        });
        let mut seen: Vec<_> = events.collect();
        if cx.has(Bug::LostEvent) && seen.len() > 2 {
            seen.pop();
        }
        cx.count_if(!seen.is_empty(), "event");
        cx.checker.watched(from, view.revision(), &seen)
    }

    /// Trims a little, and writes a checkpoint with the trimming perhaps half done.
    pub(super) fn checkpoint(
        &mut self,
        disk: &mut Disk,
        cx: &mut Context,
    ) -> Result<(), quorate_wal::Error> {
        self.state.trim(cx.rng.random_range(1..30));
        self.changes.extend(self.state.take_changes());
        // The disk already holds a later snapshot.
        let is_installing = self.written.as_ref().is_some_and(|(_, installs)| !installs.is_empty())
            || self.to_apply.iter().any(|job| matches!(job, ApplyJob::Install(_)));
        if is_installing {
            return Ok(());
        }
        self.changes.extend(self.state.meta_changes());
        disk.checkpoint.commit(std::mem::take(&mut self.changes));
        self.wal.purge(self.state.view().applied_index(), 1)
    }
}
