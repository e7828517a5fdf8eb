//! The leader's count of what the entries that are logged, and not yet applied, may store.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::Entry;

use super::{Limit, TRIM_PATIENCE, Usage, cost, highest_cost};
use crate::consensus::Ruling;
use crate::state::{View, has_only_nested_puts, may_delete};

/// What apply has published. It may move on between two questions.
pub(crate) trait SpaceFacts {
    fn applied_index(&self) -> u64;
    /// The same, and the leader is asked again once that, or the usage, has moved.
    fn await_apply(&self) -> u64;
    fn usage(&self) -> Usage;
    /// `None` while apply has withdrawn it.
    fn view(&self) -> Option<Arc<View>>;
    /// Gives the entry that raises this member's alarm.
    fn run_out_of_space(&self, view: &View) -> Entry;
}

pub(in crate::replica) struct SpaceInFlight {
    limit: Limit,
    /// The index and highest cost of each that may take room, or make some.
    entries: VecDeque<(u64, u64)>,
    bytes: u64,
    largest_value: u64,
    /// The index of the last that may delete keys.
    last_deletion: u64,
    /// An alarm is logged, so every member will refuse the writes behind it.
    is_behind_alarm: bool,
    /// A compaction's revision, and when a write first waited for it.
    awaited_trim: Option<(i64, Instant)>,
}

impl SpaceInFlight {
    pub(in crate::replica) fn new(limit: Limit) -> Self {
        let (entries, bytes, largest_value, last_deletion, is_behind_alarm, awaited_trim) =
            Default::default();
        Self { limit, entries, bytes, largest_value, last_deletion, is_behind_alarm, awaited_trim }
    }

    /// The costs are upper bounds, so they only ever make a write wait. It is refused when it does
    /// not fit with nothing ahead of it, and by logging the alarm first, which etcd heeds too.
    pub(in crate::replica) fn judge(
        &mut self,
        operation: &Operation,
        facts: &dyn SpaceFacts,
        now: Instant,
    ) -> Ruling {
        // In this order, an entry that is being applied is counted twice rather than not at all.
        let applied = facts.applied_index();
        self.forget_through(applied);
        let usage = facts.usage();
        let tombstones =
            if self.last_deletion > applied { usage.deletion_bytes + self.bytes } else { 0 };
        let used = usage.retained_bytes + self.bytes + tombstones;
        if !self.limit.is_exceeded(used, self.cost_of(operation, usage)) {
            return Ruling::Log;
        }
        self.forget_through(facts.await_apply());
        match facts.view().filter(|_| self.entries.is_empty()) {
            None => Ruling::Wait,
            Some(view) if self.limit.has_room(&view, operation) => Ruling::Log,
            Some(view) if view.is_trimming() && self.may_await_trim(&view, now) => Ruling::Wait,
            Some(view) => {
                self.is_behind_alarm = true;
                Ruling::LogAfter(facts.run_out_of_space(&view))
            }
        }
    }

    /// Whether the alarm that is logged would fail to stop it at etcd 3.4's version.
    pub(in crate::replica) fn may_escape_alarm(&self, operation: &Operation) -> bool {
        self.is_behind_alarm && has_only_nested_puts(operation)
    }

    pub(in crate::replica) fn logged(&mut self, operation: &Operation, index: u64, usage: Usage) {
        if let Operation::Alarm(alarm) = operation {
            self.is_behind_alarm &= alarm.action() != AlarmAction::Deactivate;
        }
        let bytes = self.cost_of(operation, usage);
        if may_delete(operation) {
            self.last_deletion = index;
        }
        if bytes > 0 || self.last_deletion == index || matches!(operation, Operation::Compaction(_))
        {
            self.entries.push_back((index, bytes));
            self.bytes += bytes;
            cost(operation, &mut |put| {
                self.largest_value = self.largest_value.max(put.value.len() as u64);
                0
            });
        }
    }

    /// Not for long, since every later proposal waits too.
    fn may_await_trim(&mut self, view: &View, now: Instant) -> bool {
        let revision = view.compact_revision();
        self.awaited_trim.take_if(|(awaited, _)| *awaited != revision);
        now - self.awaited_trim.get_or_insert((revision, now)).1 < TRIM_PATIENCE
    }

    fn cost_of(&self, operation: &Operation, usage: Usage) -> u64 {
        let largest = self.largest_value.max(usage.largest_record);
        if self.is_behind_alarm { 0 } else { highest_cost(operation, largest) }
    }

    fn forget_through(&mut self, applied: u64) {
        while let Some((_, bytes)) = self.entries.pop_front_if(|(index, _)| *index <= applied) {
            self.bytes -= bytes;
        }
    }
}
