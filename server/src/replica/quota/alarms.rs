//! Follows the space in use and the NOSPACE alarms, and decides when an alarm may be cleared.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quorate_proto::etcdserverpb::AlarmType;

use super::Limit;
use crate::replica::members::RollCall;
use crate::state::{Effect, View};

/// A script that compacts, defragments and disarms, as etcd requires, expects to find the alarm.
const CLEARING_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default)]
struct Raised {
    /// Until then it is an operator's, or one huge request's, however little is in use.
    may_have_made_room: bool,
    /// It came with the state, which hides any compaction, and may be another cluster's backup.
    is_inherited: bool,
    clearable_since: Option<Instant>,
}

impl Raised {
    /// The leader stands in for a member that is not there to clear its own.
    fn may_be_cleared(&self, id: u64, roll: &RollCall, leads: bool) -> bool {
        if id == roll.own_id {
            return self.may_have_made_room;
        }
        let is_stale = match roll.membership.get(id) {
            Some(_) => self.may_have_made_room || self.is_inherited,
            // Any other ID is an operator's choice.
            None => roll.membership.is_removed(id) || self.is_inherited && id != 0,
        };
        is_stale && leads && !roll.is_connected(id)
    }
}

/// How the use has moved since the last review.
pub(crate) struct Review {
    pub has_come_near: bool,
    pub grows_past_limit: bool,
}

pub(crate) struct SpaceAlarms {
    own_id: u64,
    limit: Limit,
    /// By member.
    raised: BTreeMap<u64, Raised>,
    /// This member's alarm stands because of its quota, and not by an operator's wish.
    is_quotas: bool,
    /// The use when it last ran out in this run. Room may be made before its alarm shows.
    ran_out_at: Option<u64>,
    reviewed_bytes: Option<u64>,
}

impl SpaceAlarms {
    pub(crate) fn new(own_id: u64, limit: Limit, is_quotas: bool) -> Self {
        let (raised, ran_out_at, reviewed_bytes) = Default::default();
        Self { own_id, limit, raised, is_quotas, ran_out_at, reviewed_bytes }
    }

    /// In the log's order, which a view does not show. `follow` comes after each batch.
    pub(crate) fn observe(&mut self, effect: &Effect) {
        match *effect {
            Effect::SpaceAlarmRaised { member } => {
                self.raised.insert(member, Raised::default());
                self.is_quotas &= member != self.own_id;
            }
            Effect::RanOutOfSpace { member } => self.is_quotas |= member == self.own_id,
            Effect::Compacted { .. } => {
                self.raised.values_mut().for_each(|alarm| alarm.may_have_made_room = true);
            }
            _ => {}
        }
    }

    pub(crate) fn follow(&mut self, view: &View) {
        let now = view.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace);
        let with_history = |id| (id, self.raised.get(&id).copied().unwrap_or_default());
        self.raised = now.map(|alarm| with_history(alarm.member_id)).collect();
        self.is_quotas &= self.is_raised_here();
    }

    /// For a state that was loaded. A snapshot's entries may have held a compaction.
    pub(crate) fn inherit(&mut self, view: &View, is_snapshot: bool) {
        self.is_quotas |= is_snapshot;
        self.follow(view);
        for alarm in self.raised.values_mut() {
            alarm.is_inherited = true;
            alarm.may_have_made_room |= is_snapshot;
        }
    }

    pub(crate) fn is_raised_here(&self) -> bool {
        self.raised.contains_key(&self.own_id)
    }

    /// True if that is news.
    pub(crate) fn run_out(&mut self, retained_bytes: u64) -> bool {
        self.ran_out_at.replace(retained_bytes) != Some(retained_bytes) && !self.is_raised_here()
    }

    /// For an alarm whose entry does not say whose it is.
    pub(crate) fn ascribe_to_quota(&mut self) {
        self.is_quotas = self.is_raised_here();
    }

    pub(crate) fn is_quotas(&self) -> bool {
        self.is_quotas
    }

    pub(crate) fn review(&mut self, retained_bytes: u64) -> Review {
        // A restart since then may have brought a larger quota, or have hidden a compaction.
        if self.is_quotas && self.ran_out_at.is_none_or(|then| retained_bytes < then) {
            self.raised.entry(self.own_id).and_modify(|own| own.may_have_made_room = true);
        }
        let (limit, before) = (self.limit, self.reviewed_bytes.replace(retained_bytes));
        Review {
            has_come_near: limit.is_near(retained_bytes)
                && !before.is_some_and(|it| limit.is_near(it)),
            grows_past_limit: retained_bytes >= limit.bytes
                && before.is_some_and(|it| it < retained_bytes),
        }
    }

    /// The members whose alarms could have been cleared for long enough, as of the last review.
    pub(crate) fn clearable(&mut self, roll: &RollCall, leads: bool, now: Instant) -> Vec<u64> {
        let has_room = self.reviewed_bytes.is_some_and(|bytes| !self.limit.is_near(bytes));
        let mut due = Vec::new();
        for (&id, alarm) in &mut self.raised {
            let is_clearable = has_room && alarm.may_be_cleared(id, roll, leads);
            alarm.clearable_since = is_clearable.then(|| alarm.clearable_since.unwrap_or(now));
            due.extend(alarm.clearable_since.filter(|at| now - *at >= CLEARING_DELAY).map(|_| id));
        }
        due
    }
}
