//! The leader's count of what the entries that are logged, and not yet applied, may store.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::Entry;

use super::{TRIM_PATIENCE, cost, highest_cost};
use crate::consensus::Ruling;
use crate::member::Member;
use crate::member::pipeline::Gauges;
use crate::state::{View, has_only_nested_puts};

#[derive(Default)]
pub(in crate::member) struct SpaceInFlight {
    /// The index and highest cost of each that may take room, or make some.
    entries: VecDeque<(u64, u64)>,
    bytes: u64,
    largest_value: u64,
    /// An alarm is logged, so every member will refuse the writes behind it.
    is_behind_alarm: bool,
    /// A compaction's revision, and when a write first waited for it.
    awaited_trim: Option<(i64, Instant)>,
}

impl SpaceInFlight {
    /// The costs are upper bounds, so they only ever make a write wait. It is refused when it does
    /// not fit with nothing ahead of it, and by logging the alarm first, which etcd heeds too.
    pub(in crate::member) fn judge(&mut self, member: &Member, operation: &Operation) -> Ruling {
        let gauges = &member.pipeline.gauges;
        // In this order, an entry that is being applied is counted twice rather than not at all.
        self.forget_through(gauges.applied_index.load(Acquire));
        let used = gauges.retained_bytes.load(Relaxed) + self.bytes;
        if !member.exceeds_quota(used, self.cost_of(gauges, operation)) {
            return Ruling::Log;
        }
        self.forget_through(member.pipeline.poll_after_apply());
        match member.views.try_current().filter(|_| self.entries.is_empty()) {
            None => Ruling::Wait,
            Some(view) if member.fits_in(&view, operation) => Ruling::Log,
            Some(view) if view.is_trimming() && self.may_await_trim(&view) => Ruling::Wait,
            Some(view) => {
                self.is_behind_alarm = true;
                let (_, alarm) = member.encode_own(member.run_out_of_space(&view));
                Ruling::LogAfter(Entry { data: Some(alarm.into()), ..Entry::default() })
            }
        }
    }

    /// Whether the alarm that is logged would fail to stop it.
    pub(in crate::member) fn escapes_alarm(&self, member: &Member, operation: &Operation) -> bool {
        self.is_behind_alarm && has_only_nested_puts(operation) && member.may_have_etcd_3_4()
    }

    pub(in crate::member) fn logged(&mut self, gauges: &Gauges, operation: &Operation, index: u64) {
        if let Operation::Alarm(alarm) = operation {
            self.is_behind_alarm &= alarm.action() != AlarmAction::Deactivate;
        }
        let bytes = self.cost_of(gauges, operation);
        if bytes > 0 || matches!(operation, Operation::Compaction(_)) {
            self.entries.push_back((index, bytes));
            self.bytes += bytes;
            cost(operation, &mut |put| {
                self.largest_value = self.largest_value.max(put.value.len() as u64);
                0
            });
        }
    }

    /// Not for long, since every later proposal waits too.
    fn may_await_trim(&mut self, view: &View) -> bool {
        let revision = view.compact_revision();
        self.awaited_trim.take_if(|(awaited, _)| *awaited != revision);
        self.awaited_trim.get_or_insert((revision, Instant::now())).1.elapsed() < TRIM_PATIENCE
    }

    fn cost_of(&self, gauges: &Gauges, operation: &Operation) -> u64 {
        let largest = self.largest_value.max(gauges.largest_record.load(Relaxed));
        if self.is_behind_alarm { 0 } else { highest_cost(operation, largest) }
    }

    fn forget_through(&mut self, applied: u64) {
        while let Some((_, bytes)) = self.entries.pop_front_if(|(index, _)| *index <= applied) {
            self.bytes -= bytes;
        }
    }
}
