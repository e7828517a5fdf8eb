//! The apply thread. It feeds the applier and the checkpoint queue, and publishes what they give.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use quorate_proto::etcdserverpb::AlarmType;
use quorate_proto::raftpb::Entry;
use tokio::sync::mpsc::UnboundedReceiver;
use tracing::{error, warn};

use super::answers::answer_all;
use super::checkpointer::Checkpoints;
use super::inbox::{Defragmenter, Writer};
use super::slow_log::SlowLog;
use super::{Log, Observer, Witness};
use crate::metrics;
use crate::replica::applier::{Applier, Batch, Output, Outputs};
use crate::replica::checkpoints::Due;
use crate::replica::driver::Committed;
use crate::runtime::{Next, Stage};
use crate::state::{FatalEntry, LocalRules, State, View};

/// How often apply looks whether the value that it needs has been mended.
const MENDING_POLL: Duration = Duration::from_millis(20);

static ALARMS: LazyLock<[(AlarmType, IntGauge); 2]> = LazyLock::new(|| {
    [AlarmType::Nospace, AlarmType::Corrupt]
        .map(|kind| (kind, metrics::ALARM_IS_ACTIVE.with_label_values(&[kind.as_str_name()])))
});

pub(super) enum ApplyJob {
    /// And since when.
    Committed(Committed, Instant),
    Defragment(Defragmenter),
}

pub(super) struct ApplyStage {
    pub applier: Applier<Writer>,
    pub outputs: Outputs<Writer>,
    pub jobs: UnboundedReceiver<ApplyJob>,
    pub checkpoints: Checkpoints,
    pub log: Arc<Log>,
    pub observer: Arc<dyn Observer>,
    pub witness: Option<Arc<dyn Witness>>,
    pub slow_log: SlowLog,
    pub slow_apply: Duration,
    /// Trimming gets one slice between two jobs.
    pub has_trimmed: bool,
}

impl Stage for ApplyStage {
    fn step(&mut self, context: &mut Context, now: Instant) -> Next {
        match self.work(now) {
            Ok(true) => return Next::Step,
            Ok(false) => {}
            Err(fatal) => {
                self.log.board.fail(fatal);
                return Next::End;
            }
        }
        let checkpoint_due = match self.checkpoints.poll(self.applier.state(), context, now) {
            Due::Later(due) => due,
            Due::Now(()) => return Next::Step,
            Due::Overdue => return Next::Wait(None),
        };
        if !std::mem::replace(&mut self.has_trimmed, true) {
            let is_needed = |revision| self.log.board.views.is_pinned_before(revision);
            self.applier.begin_trim_if_due(now, is_needed, &mut self.outputs);
            if self.applier.is_busy() {
                return Next::Step;
            }
        }
        self.has_trimmed = false;
        let mending_due = self.follow_mending(now);
        if self.applier.is_busy() {
            return Next::Step;
        }
        match self.jobs.poll_recv(context) {
            Poll::Ready(Some(job)) => self.take(job, now),
            Poll::Ready(None) => return self.finish(now),
            Poll::Pending => {
                return Next::Wait(
                    [checkpoint_due, mending_due, self.applier.next_deadline()]
                        .into_iter()
                        .flatten()
                        .min(),
                );
            }
        }
        Next::Step
    }
}

impl ApplyStage {
    pub(super) fn view(&self) -> &View {
        self.applier.state().view()
    }

    /// Applies what the WAL holds beyond the checkpoint, on the calling thread.
    pub(super) fn replay(&mut self, entries: Vec<Entry>) -> Result<(), FatalEntry> {
        let now = self.log.runtime.now();
        self.witness.iter().for_each(|witness| witness.committed(&entries));
        self.applier.begin_batch(entries, now, now, &mut self.outputs);
        while self.work(self.log.runtime.now())? {}
        // Consensus hands them over again, once there are peers to mend the value.
        self.applier.unblock();
        self.log.board.gauges.apply_is_blocked.store(false, Relaxed);
        self.note_role();
        Ok(())
    }

    /// False if the last job is done.
    fn work(&mut self, now: Instant) -> Result<bool, FatalEntry> {
        if let Some(output) = self.outputs.pop_front() {
            self.carry_out(output, now);
        } else if self.applier.is_busy() {
            self.applier.step(now, |id| self.log.inbox.take_writer(id), &mut self.outputs)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Goes on with the entries that a damaged value held up, if it can. Gives when to look again.
    fn follow_mending(&mut self, now: Instant) -> Option<Instant> {
        let board = &self.log.board;
        match self.applier.blocking_record() {
            Some(record) if record.value().is_lost() => {
                board.repairs.report(record.clone());
                return Some(now + MENDING_POLL);
            }
            Some(_) => {
                let entries = self.applier.unblock();
                self.applier.begin_batch(entries, now, now, &mut self.outputs);
            }
            None if board.apply_is_blocked() => board.gauges.apply_is_blocked.store(false, Relaxed),
            None => {}
        }
        None
    }

    fn take(&mut self, job: ApplyJob, now: Instant) {
        match job {
            ApplyJob::Committed(Committed::Entries(entries), since) => {
                self.applier.begin_batch(entries, since, now, &mut self.outputs);
            }
            ApplyJob::Committed(Committed::Snapshot(state), _) => {
                self.applier.install(*state, now, &mut self.outputs);
            }
            ApplyJob::Defragment(caller) => self.checkpoints.queue.defragment(caller, now),
        }
    }

    fn finish(&mut self, now: Instant) -> Next {
        self.checkpoints.finish(self.applier.state());
        // Freeing millions of records one by one would only delay the exit.
        let empty = Applier::new(State::new(LocalRules::default()), now);
        let full = std::mem::replace(&mut self.applier, empty);
        let _freed_here_otherwise =
            self.log.runtime.spawn_in_background("free", Box::new(|| drop(full)));
        Next::End
    }

    fn carry_out(&mut self, output: Output<Writer>, now: Instant) {
        let (view, board) = (self.applier.state().view(), &self.log.board);
        match output {
            Output::WithdrawUnreadView => board.views.withdraw_if_unread(),
            Output::Effect(effect) => self.observer.effect(effect),
            Output::StateReplaced => {
                self.observer.state_replaced(view);
                board.auth.store(view.auth().clone().into());
                self.checkpoints.queue.state_replaced(view.applied_index());
            }
            Output::Follow { members_changed } => self.follow(members_changed),
            Output::PublishView => {
                board.views.publish(view.clone());
                self.witness.iter().for_each(|witness| witness.published(view));
            }
            Output::PublishMembers => {
                board.membership.send_replace((view.applied_index(), view.membership().clone()));
            }
            Output::PublishIndex => {
                board.gauges.applied_index.store(view.applied_index(), SeqCst);
                self.log.inbox.note_applied();
                self.log.inbox.awaiting_apply.admit_through(view.applied_index());
            }
            Output::Finished(batch) => self.answer(batch, now),
            Output::Changes(changes) => self.checkpoints.queue.gather(changes, now),
            Output::Blocked(cause) => {
                if !board.gauges.apply_is_blocked.swap(true, Relaxed) {
                    error!(%cause, "this member applies no more writes until a value is mended");
                }
                board.repairs.report(cause.record);
            }
            Output::Free(state) => drop(state),
        }
    }

    fn follow(&self, members_changed: bool) {
        let (view, board) = (self.view(), &self.log.board);
        if board.auth().generation() != view.auth().generation() {
            board.auth.store(view.auth().clone().into());
        }
        self.observer.batch_applied(view);
        if members_changed {
            self.note_role();
            self.observer.members_changed(view);
        }
        board.gauges.revision.store(view.revision(), Relaxed);
        board.gauges.retained_bytes.store(view.retained_bytes(), Relaxed);
        board.gauges.largest_record.store(view.largest_record(), Relaxed);
        board.gauges.deletion_bytes.store(view.deletion_bytes(), SeqCst);
        metrics::AUTH_REVISION.set(view.auth().revision() as i64);
        ALARMS.iter().for_each(|(kind, gauge)| gauge.set(view.has_alarm(*kind).into()));
        metrics::KEYS.set(view.key_count() as i64);
        metrics::CURRENT_REVISION.set(view.revision());
        metrics::COMPACT_REVISION.set(view.compact_revision().max(0));
    }

    fn note_role(&self) {
        let board = &self.log.board;
        let is_learner = self.view().membership().get(board.id).is_some_and(|own| own.is_learner);
        board.gauges.is_learner.store(is_learner, Relaxed);
        metrics::IS_LEARNER.set(is_learner.into());
    }

    fn answer(&self, batch: Batch<Writer>, now: Instant) {
        self.slow_log.note_writes(&batch, &self.log.board, now);
        let Batch { mut answers, entries, tally, committed, began } = batch;
        for (writer, _) in &mut answers {
            if let Some(trace) = writer.caller.until_committed.end_at(committed) {
                trace.record("waiting_for_apply", committed, began);
                trace.record("applying", began, now);
            }
        }
        metrics::PUTS.inc_by(tally.puts);
        metrics::DELETES.inc_by(tally.deletes);
        metrics::TXNS.inc_by(tally.txns);
        self.log.shares.note_foreign_entries(entries - answers.len());
        answer_all(answers.into_iter().map(|(writer, outcome)| (writer.caller, outcome)));
        let took = now - began;
        if took > self.slow_apply {
            metrics::SLOW_APPLIES.inc();
            warn!(
                ?took,
                entries,
                index = self.view().applied_index(),
                "apply request took too long"
            );
        }
    }
}
