//! Owns the state. It applies committed entries, drops compacted history, and decides in which
//! order the rest of the member learns of each change.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{mem, vec};

use quorate_proto::raftpb::Entry;

use crate::service::RpcResult;
use crate::state::{Change, Effect, FatalEntry, Outcome, State, Tally};

/// Compacted history stays this long, so that a watcher just behind the compaction still gets it.
const TRIM_DELAY: Duration = Duration::from_millis(100);

/// History is dropped this many revisions at a time, with a pause between, so that writes go on.
const TRIM_SLICE: usize = 64;
const TRIM_PAUSE: Duration = Duration::from_micros(500);
/// A slice grows by twice what was applied since the last, up to this, to stay ahead of the writes.
const TRIM_CATCH_UP: usize = 512;

/// To be carried out in order, and all before the next input. Each is about the present state.
pub(crate) enum Output<W> {
    /// Apply copies every node that a published view holds. One that nobody reads may go.
    WithdrawUnreadView,
    Effect(Effect),
    /// A snapshot has taken the place of entries whose effects were never seen.
    StateReplaced,
    /// What lies outside the state is to follow it, before any reader sees it.
    Follow {
        members_changed: bool,
    },
    PublishView,
    PublishMembers,
    PublishIndex,
    Finished(Batch<W>),
    /// For the checkpoint queue.
    Changes(Vec<Change>),
    /// It may be large, so it is freed last.
    Free(Box<State>),
}

pub(crate) type Outputs<W> = VecDeque<Output<W>>;

/// Entries that are published and answered together.
pub(crate) struct Batch<W> {
    pub answers: Vec<(W, RpcResult<Outcome>)>,
    pub entries: usize,
    pub tally: Tally,
    pub committed: Instant,
    pub began: Instant,
}

enum Task<W> {
    Apply(vec::IntoIter<Entry>, Batch<W>),
    Trim,
    Rest,
}

pub(crate) struct Applier<W> {
    state: State,
    task: Option<Task<W>>,
    trim_at: Option<Instant>,
    /// Trimming keeps ahead of writes by adding these to its next slice.
    applied_since_trim: usize,
}

impl<W> Applier<W> {
    pub(crate) fn new(state: State, now: Instant) -> Self {
        // A checkpoint may have caught a compaction half trimmed.
        Self { state, task: None, trim_at: Some(now), applied_since_trim: 0 }
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// While it is, it takes no input but `step`.
    pub(crate) fn is_busy(&self) -> bool {
        self.task.is_some()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.trim_at
    }

    pub(crate) fn begin_batch(
        &mut self,
        entries: Vec<Entry>,
        committed: Instant,
        now: Instant,
        out: &mut Outputs<W>,
    ) {
        // With auth on a renewal needs the view, and must not wait for a long batch.
        if !self.state.view().auth().enabled() {
            out.push_back(Output::WithdrawUnreadView);
        }
        let (answers, tally) = Default::default();
        let batch = Batch { answers, entries: entries.len(), tally, committed, began: now };
        self.task = Some(Task::Apply(entries.into_iter(), batch));
    }

    pub(crate) fn install(&mut self, state: State, now: Instant, out: &mut Outputs<W>) {
        let replaced = mem::replace(&mut self.state, state);
        out.push_back(Output::StateReplaced);
        publish(true, out);
        out.extend([Output::Changes(self.state.take_changes()), Output::Free(replaced.into())]);
        self.trim_at = Some(now);
    }

    /// `is_needed` says whether a watcher has yet to see events before that revision.
    pub(crate) fn begin_trim_if_due(
        &mut self,
        now: Instant,
        is_needed: impl FnOnce(i64) -> bool,
        out: &mut Outputs<W>,
    ) {
        if self.trim_at.take_if(|due| *due <= now).is_none() {
            return;
        }
        if is_needed(self.state.view().compact_revision()) {
            self.trim_at = Some(now + TRIM_PAUSE);
        } else {
            out.push_back(Output::WithdrawUnreadView);
            self.task = Some(Task::Trim);
        }
    }

    /// One entry, or one slice of history. `take_waiter` gives whoever waits for a request ID.
    pub(crate) fn step(
        &mut self,
        now: Instant,
        take_waiter: impl FnOnce(u64) -> Option<W>,
        out: &mut Outputs<W>,
    ) -> Result<(), FatalEntry> {
        if let Some(Task::Apply(entries, batch)) = &mut self.task
            && let Some(entry) = entries.next()
        {
            let mut waiter = None;
            let result = self.state.apply(&entry, |request_id| {
                waiter = take_waiter(request_id);
                waiter.is_some()
            })?;
            batch.answers.extend(waiter.map(|waiter| (waiter, result)));
            return Ok(());
        }
        match self.task.take() {
            Some(Task::Apply(_, batch)) => self.finish(batch, out),
            Some(Task::Trim) => self.trim(out),
            Some(Task::Rest) => self.trim_at = Some(now + TRIM_PAUSE),
            None => {}
        }
        Ok(())
    }

    fn finish(&mut self, batch: Batch<W>, out: &mut Outputs<W>) {
        let mut members_changed = false;
        for effect in self.state.take_effects() {
            match effect {
                Effect::Compacted { .. } => {
                    _ = self.trim_at.get_or_insert(batch.began + TRIM_DELAY)
                }
                Effect::ConfChanged { .. }
                | Effect::ConfChangeRejected
                | Effect::MembershipChanged => members_changed = true,
                _ => {}
            }
            out.push_back(Output::Effect(effect));
        }
        self.applied_since_trim += batch.entries;
        // A caller that has its answer must find its write in the view.
        publish(members_changed, out);
        out.push_back(Output::Finished(Batch { tally: self.state.take_tally(), ..batch }));
        out.push_back(Output::Changes(self.state.take_changes()));
    }

    fn trim(&mut self, out: &mut Outputs<W>) {
        let catch_up = TRIM_CATCH_UP.min(2 * mem::take(&mut self.applied_since_trim));
        self.task = self.state.trim(TRIM_SLICE + catch_up).then_some(Task::Rest);
        publish(false, out);
        out.push_back(Output::Changes(self.state.take_changes()));
    }
}

/// The index goes last: whoever sees it may read the view, and raft must hear of a conf change
/// before it hears that its entry has been applied.
fn publish<W>(members_changed: bool, out: &mut Outputs<W>) {
    out.extend([Output::Follow { members_changed }, Output::PublishView]);
    out.extend(members_changed.then_some(Output::PublishMembers));
    out.push_back(Output::PublishIndex);
}
