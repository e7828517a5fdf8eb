//! Owns the state. It applies committed entries, drops compacted history, and decides in which
//! order the rest of the member learns of each change.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{iter, mem};

use quorate_proto::error;
use quorate_proto::raftpb::Entry;

use crate::service::RpcResult;
use crate::state::{
    Change, Effect, FatalEntry, Outcome, Payload, Record, State, Tally, Unreadable, Upcoming,
};

/// Compacted history stays this long, so that a watcher just behind the compaction still gets it.
const TRIM_DELAY: Duration = Duration::from_millis(100);

/// History is dropped this many revisions at a time, with a pause between, so that writes go on.
const TRIM_SLICE: usize = 64;
const TRIM_PAUSE: Duration = Duration::from_micros(500);
/// A slice grows by twice the revisions written since the last, to stay ahead of the writes. Past
/// this many, further slices follow before the next batch. Without writes, each is this large.
const LARGEST_TRIM_SLICE: usize = 1024;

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
    /// The next entry needs this value. See `Applier::blocking_record`.
    Blocked(Unreadable),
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

impl<W> Batch<W> {
    fn new(entries: usize, committed: Instant, began: Instant) -> Self {
        Self { answers: Vec::new(), entries, tally: Tally::default(), committed, began }
    }
}

enum Task<W> {
    Apply(Upcoming, Batch<W>),
    Trim,
    Rest,
}

pub(crate) struct Applier<W> {
    state: State,
    task: Option<Task<W>>,
    trim_at: Option<Instant>,
    /// What trimming must do to keep ahead of writes. `None` if there has been none since its last slice.
    trim_debt: Option<usize>,
    /// The entries that wait for a value to be mended, and its record.
    blocked: Option<(Vec<Entry>, Record)>,
    /// All before the next entry have been published and answered.
    has_made_way: bool,
}

impl<W> Applier<W> {
    pub(crate) fn new(state: State, now: Instant) -> Self {
        // A checkpoint may have caught a compaction half trimmed.
        Self {
            state,
            task: None,
            trim_at: Some(now),
            trim_debt: None,
            blocked: None,
            has_made_way: false,
        }
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// While it is, it takes no input but `step`.
    pub(crate) fn is_busy(&self) -> bool {
        self.task.is_some()
    }

    /// While there is one, further batches wait behind the entry that needs it. A snapshot ends that.
    pub(crate) fn blocking_record(&self) -> Option<&Record> {
        self.blocked.as_ref().map(|(_, record)| record)
    }

    /// Gives back the entries that it could not apply.
    pub(crate) fn unblock(&mut self) -> Vec<Entry> {
        self.blocked.take().map(|(entries, _)| entries).unwrap_or_default()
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
        if let Some((waiting, _)) = &mut self.blocked {
            return waiting.extend(entries);
        }
        // With auth on a renewal needs the view, and must not wait for a long batch.
        if !self.state.view().auth().enabled() {
            out.push_back(Output::WithdrawUnreadView);
        }
        let batch = Batch::new(entries.len(), committed, now);
        self.task = Some(Task::Apply(Upcoming::new(entries), batch));
    }

    pub(crate) fn install(&mut self, state: State, now: Instant, out: &mut Outputs<W>) {
        let replaced = mem::replace(&mut self.state, state);
        self.blocked = None;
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
            && let Some(next) = entries.peek(self.state.view())
        {
            if !mem::take(&mut self.has_made_way)
                && matches!(next, Ok(Payload::Request(_, it)) if self.state.view().is_heavy(it))
            {
                self.make_way(now, out);
                return Ok(());
            }
            let (entry, payload) = entries.pop(self.state.view()).expect("it has just been seen");
            let mut waiter = None;
            let result = self.state.apply_decoded(&entry, payload?, |request_id| {
                waiter = take_waiter(request_id);
                waiter.is_some()
            });
            let result = match result {
                Err(FatalEntry::NeedsValue { cause, .. }) => {
                    let waiting = iter::once(entry).chain(entries.take_rest()).collect();
                    self.blocked = Some((waiting, cause.record.clone()));
                    out.push_back(Output::Blocked(cause));
                    // It takes effect on the others, and here later.
                    Err(error::TIMEOUT)
                }
                result => result?,
            };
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

    /// Those ahead of a heavy entry need not wait for it, nor need readers go without a view.
    fn make_way(&mut self, now: Instant, out: &mut Outputs<W>) {
        let Some(Task::Apply(entries, batch)) = &mut self.task else { return };
        let rest = Batch::new(entries.len(), batch.committed, now);
        let ahead = Batch { entries: batch.entries - rest.entries, ..mem::replace(batch, rest) };
        self.has_made_way = true;
        self.finish(ahead, out);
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
        if self.state.view().is_trimming() {
            *self.trim_debt.get_or_insert(0) += 2 * self.state.change_count();
        }
        // A caller that has its answer must find its write in the view.
        publish(members_changed, out);
        out.push_back(Output::Finished(Batch { tally: self.state.take_tally(), ..batch }));
        out.push_back(Output::Changes(self.state.take_changes()));
    }

    fn trim(&mut self, out: &mut Outputs<W>) {
        let due = self.trim_debt.take().map_or(LARGEST_TRIM_SLICE, |debt| TRIM_SLICE + debt);
        if self.state.trim(due.min(LARGEST_TRIM_SLICE)) {
            self.trim_debt = due.checked_sub(LARGEST_TRIM_SLICE + TRIM_SLICE);
            self.task = Some(if self.trim_debt.is_some() { Task::Trim } else { Task::Rest });
        }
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
