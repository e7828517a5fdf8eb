//! The thread that owns the state: it applies committed entries, publishes the view, then replies.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use quorate_proto::raftpb::Entry;
use tracing::warn;

use super::checkpoint_queue::{CheckpointQueue, Defragmented};
use super::slow_log::Timeline;
use super::waiter::{Waiter, answer_all};
use super::{ApplyObserver, Pipeline, read_queue};
use crate::metrics;
use crate::state::{Effect, FatalEntry, State, View};

/// Compacted history stays this long, so that a watcher just behind the compaction still gets it.
const TRIM_DELAY: Duration = Duration::from_millis(100);

/// History is dropped this many revisions at a time, with a pause between, so that writes go on.
const TRIM_SLICE: usize = 64;
const TRIM_PAUSE: Duration = Duration::from_micros(500);
/// A slice grows by twice what was applied since the last, up to this, to stay ahead of the writes.
const TRIM_CATCH_UP: usize = 512;

pub(super) enum ApplyJob {
    /// And when they were committed.
    Entries(Vec<Entry>, Instant),
    /// Their read index is among the entries queued before.
    Reads(Vec<Waiter<()>>),
    Install(Box<State>),
    Defragment(Defragmented),
}

pub(super) struct Applier {
    state: State,
    checkpoints: CheckpointQueue,
    trim_at: Option<Instant>,
    /// Trimming keeps ahead of writes by adding these to its next slice.
    applied_since_trim: usize,
    slow_apply: Duration,
    pipeline: Arc<Pipeline>,
    observer: Arc<dyn ApplyObserver>,
}

impl Applier {
    pub(super) fn new(
        state: State,
        checkpoints: CheckpointQueue,
        slow_apply: Duration,
        pipeline: Arc<Pipeline>,
        observer: Arc<dyn ApplyObserver>,
    ) -> Self {
        // A checkpoint may have caught a compaction half trimmed.
        let trim_at = Some(Instant::now());
        Self { state, checkpoints, trim_at, applied_since_trim: 0, slow_apply, pipeline, observer }
    }

    pub(super) fn view(&self) -> &View {
        self.state.view()
    }

    pub(super) fn run(mut self, jobs: &Receiver<ApplyJob>) {
        loop {
            let next = match self.do_background_work(Instant::now()) {
                Some(pause) => jobs.recv_timeout(pause),
                None => jobs.recv().map_err(RecvTimeoutError::from),
            };
            match next {
                Ok(ApplyJob::Entries(entries, committed)) => {
                    if let Err(error) = self.apply(&entries, committed) {
                        return self.pipeline.fail(error);
                    }
                }
                Ok(ApplyJob::Reads(waiters)) => read_queue::admit(waiters),
                Ok(ApplyJob::Install(state)) => self.install(*state),
                Ok(ApplyJob::Defragment(done)) => self.checkpoints.defragment(done, Instant::now()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.checkpoints.finish(&self.state);
        // Freeing millions of records one by one would only delay the exit.
        std::mem::forget(self.state);
    }

    pub(super) fn apply(
        &mut self,
        entries: &[Entry],
        committed: Instant,
    ) -> Result<(), FatalEntry> {
        let started = Instant::now();
        // With auth on a renewal needs the view, and must not wait for a long batch.
        if !self.view().auth().enabled() {
            self.pipeline.views.withdraw_if_unread();
        }
        let mut answers = Vec::new();
        for entry in entries {
            let mut waiter = None;
            let result = self.state.apply(entry, |request_id| {
                waiter = self.pipeline.pending.take(request_id);
                waiter.is_some()
            })?;
            answers.extend(waiter.map(|waiter| (waiter, result)));
        }
        let mut members_changed = false;
        for effect in self.state.take_effects() {
            match effect {
                Effect::Compacted { .. } => _ = self.trim_at.get_or_insert(started + TRIM_DELAY),
                Effect::ConfChanged { .. }
                | Effect::ConfChangeRejected
                | Effect::MembershipChanged => members_changed = true,
                _ => {}
            }
            self.observer.effect(effect);
        }
        let tally = self.state.take_tally();
        metrics::PUTS.inc_by(tally.puts);
        metrics::DELETES.inc_by(tally.deletes);
        metrics::TXNS.inc_by(tally.txns);
        self.publish(members_changed);
        let timeline = Timeline { committed, apply_began: started, applied: Instant::now() };
        if let Some((oldest, _)) = answers.first() {
            self.pipeline.log_if_slow_write(oldest, &timeline);
        }
        answer_all(answers);

        self.checkpoints.gather(&mut self.state, started);
        self.applied_since_trim += entries.len();
        let took = timeline.applied - started;
        if took > self.slow_apply {
            metrics::SLOW_APPLIES.inc();
            let (entries, index) = (entries.len(), self.view().applied_index());
            warn!(?took, entries, index, "apply request took too long");
        }
        Ok(())
    }

    fn install(&mut self, state: State) {
        let replaced = std::mem::replace(&mut self.state, state);
        self.observer.state_replaced(self.state.view());
        self.publish(true);
        self.checkpoints.state_replaced();
        self.checkpoints.gather(&mut self.state, Instant::now());
        self.trim_at = Some(Instant::now());
        drop(replaced);
    }

    fn publish(&self, members_changed: bool) {
        let (view, gauges) = (self.view(), &self.pipeline.gauges);
        self.observer.batch_applied(view);
        if members_changed {
            self.observer.members_changed(view);
        }
        gauges.revision.store(view.revision(), Relaxed);
        gauges.retained_bytes.store(view.retained_bytes(), Relaxed);
        gauges.largest_record.store(view.largest_record(), Relaxed);
        self.pipeline.views.publish(view.clone());
        // Raft must hear of a conf change before it hears that its entry has been applied.
        if members_changed {
            let membership = (view.applied_index(), view.membership().clone());
            self.pipeline.membership.send_replace(membership);
        }
        gauges.applied_index.store(view.applied_index(), SeqCst);
        if self.pipeline.driver_awaits_apply.swap(false, SeqCst) {
            self.pipeline.wake_driver.notify_one();
        }
    }

    /// Says how long the thread may sleep.
    fn do_background_work(&mut self, now: Instant) -> Option<Duration> {
        let is_trim_due = self.trim_at.is_some_and(|due| due <= now);
        if is_trim_due && self.pipeline.views.is_pinned_before(self.view().compact_revision()) {
            self.trim_at = Some(now + TRIM_PAUSE);
        } else if is_trim_due {
            self.pipeline.views.withdraw_if_unread();
            let more = self.state.trim(TRIM_SLICE + TRIM_CATCH_UP.min(2 * self.applied_since_trim));
            self.publish(false);
            self.checkpoints.gather(&mut self.state, now);
            self.applied_since_trim = 0;
            self.trim_at = more.then(|| Instant::now() + TRIM_PAUSE);
        }
        let until_trim = self.trim_at.map(|due| due.saturating_duration_since(now));
        until_trim.into_iter().chain(self.checkpoints.write_if_due(&self.state, now)).min()
    }
}
