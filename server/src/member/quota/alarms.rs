//! Watching the space in use: warning of it, and clearing NOSPACE once there is room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorate_proto::etcdserverpb::AlarmType;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use tracing::{info, warn};

use crate::member::{Member, off_thread};
use crate::state::View;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// A script that compacts, defragments and disarms, as etcd requires, expects to find the alarm.
const CLEARING_DELAY: Duration = Duration::from_secs(3);

/// Present while this member's alarm stands because of its quota, and not by an operator's wish.
const RAN_OUT_NOTE: &str = "out-of-space";

#[derive(Clone, Copy, Default)]
struct Raised {
    /// Until then it is an operator's, or one huge request's, however little is in use.
    may_have_made_room: bool,
    /// It came with the state, which hides any compaction, and may be another cluster's backup.
    is_inherited: bool,
    clearable_since: Option<Instant>,
}

/// What the apply thread has seen of alarms.
#[derive(Default)]
pub(in crate::member) struct SpaceAlarms {
    any_alarm: AtomicBool,
    /// The NOSPACE alarms, by member.
    raised: Mutex<BTreeMap<u64, Raised>>,
    pub(super) has_run_out: AtomicBool,
    /// The use at that moment. Room may be made while the alarm is still on its way.
    pub(super) ran_out_at_bytes: AtomicU64,
}

impl SpaceAlarms {
    pub(in crate::member) fn follow(&self, view: &View) {
        let has_any = !view.alarms().is_empty();
        if has_any || self.has_any_alarm() {
            let mut raised = self.raised.lock();
            let now = view.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace);
            let with_history = |id| (id, raised.get(&id).copied().unwrap_or_default());
            *raised = now.map(|alarm| with_history(alarm.member_id)).collect();
            raised.values_mut().for_each(|alarm| alarm.may_have_made_room |= view.is_trimming());
            self.any_alarm.store(has_any, Relaxed);
        }
    }

    pub(in crate::member) fn inherit(&self, view: &View) {
        self.follow(view);
        self.raised.lock().values_mut().for_each(|alarm| alarm.is_inherited = true);
    }

    /// Its entries were never seen, and may have held a compaction.
    pub(in crate::member) fn note_snapshot(&self) {
        self.raised.lock().values_mut().for_each(|alarm| alarm.may_have_made_room = true);
    }

    fn note_room_for(&self, id: u64) {
        self.raised.lock().entry(id).and_modify(|alarm| alarm.may_have_made_room = true);
    }

    pub(super) fn has_any_alarm(&self) -> bool {
        self.any_alarm.load(Relaxed)
    }

    pub(super) fn is_raised_by(&self, id: u64) -> bool {
        self.raised.lock().contains_key(&id)
    }

    /// The alarms for which there has been room, and `may_clear` has held, for long enough.
    fn clearable(&self, has_room: bool, may_clear: impl Fn(u64, &Raised) -> bool) -> Vec<u64> {
        let (mut due, now) = (Vec::new(), Instant::now());
        for (&id, alarm) in self.raised.lock().iter_mut() {
            let is_clearable = has_room && may_clear(id, alarm);
            alarm.clearable_since = is_clearable.then(|| alarm.clearable_since.unwrap_or(now));
            due.extend(alarm.clearable_since.filter(|at| now - *at >= CLEARING_DELAY).map(|_| id));
        }
        due
    }
}

impl Member {
    /// Warns at 80% of the quota, and clears alarms once the use is under that again.
    pub(in crate::member) async fn watch_quota(self: Arc<Self>) {
        let quota_bytes = self.config.storage.quota_bytes;
        let is_near = |bytes| bytes >= quota_bytes / 5 * 4;
        // An alarm from just before a crash is applied only once there is a leader.
        while self.linearize().await.is_err() {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
        let (mut last_bytes, mut is_noted) = (None, self.recall_running_out());
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let retained_bytes = self.pipeline.gauges.retained_bytes.load(Relaxed);
            let before = last_bytes.replace(retained_bytes);
            if is_near(retained_bytes) && !before.is_some_and(is_near) {
                warn!(retained_bytes, quota_bytes, "80% of the storage quota is used; compact");
            }
            if retained_bytes >= quota_bytes && before.is_some_and(|it| it < retained_bytes) {
                self.raise_alarm_if_overfull().await;
            }
            if self.space.has_run_out.load(Relaxed)
                && retained_bytes < self.space.ran_out_at_bytes.load(Relaxed)
            {
                self.space.note_room_for(self.id);
            }
            is_noted = self.note_running_out(is_noted).await;
            let may_clear = |id, alarm: &Raised| self.may_clear(id, alarm);
            for id in self.space.clearable(!is_near(retained_bytes), may_clear) {
                if self.set_alarm(AlarmAction::Deactivate, AlarmType::Nospace, id).await.is_ok() {
                    let member = format!("{id:x}");
                    info!(member, retained_bytes, quota_bytes, "cleared a NOSPACE alarm");
                }
            }
        }
    }

    /// The leader stands in for a member that is not there to clear its own.
    fn may_clear(&self, id: u64, alarm: &Raised) -> bool {
        if id == self.id {
            return alarm.may_have_made_room;
        }
        let membership = self.membership();
        let is_stale = match membership.get(id) {
            Some(_) => alarm.may_have_made_room || alarm.is_inherited,
            // Any other ID is an operator's choice.
            None => membership.is_removed(id) || alarm.is_inherited && id != 0,
        };
        is_stale && self.is_leader() && !self.is_connected(id)
    }

    /// A leader with a larger quota, or one that is etcd, logs more than this member may hold.
    async fn raise_alarm_if_overfull(&self) {
        // A member that is catching up passes through sizes that are long gone.
        if self.space.has_any_alarm() || self.linearize().await.is_err() {
            return;
        }
        let view = self.views.current().await;
        if view.retained_bytes() >= self.config.storage.quota_bytes
            && !view.is_trimming()
            && !view.has_alarm(AlarmType::Nospace)
        {
            let alarm = self.run_out_of_space(&view);
            drop(view);
            let _retried_as_it_grows = self.propose_own(None, alarm).await;
        }
    }

    /// A restart may have brought a larger quota, or have hidden a compaction.
    fn recall_running_out(&self) -> bool {
        let is_noted = matches!(self.dir.read_note(RAN_OUT_NOTE), Ok(Some(_)));
        if is_noted {
            self.space.note_room_for(self.id);
            self.space.has_run_out.store(true, Relaxed);
        }
        is_noted
    }

    /// Brings the note up to date, and says whether it exists.
    async fn note_running_out(&self, is_noted: bool) -> bool {
        let is_wanted = self.space.is_raised_by(self.id) && self.space.has_run_out.load(Relaxed);
        if is_wanted == is_noted {
            return is_noted;
        }
        self.space.has_run_out.store(is_wanted, Relaxed);
        let dir = self.dir.clone();
        let change = move || match is_wanted {
            true => dir.write_note(RAN_OUT_NOTE, b""),
            false => dir.remove_note(RAN_OUT_NOTE),
        };
        if matches!(off_thread(change).await, Ok(Ok(()))) { is_wanted } else { is_noted }
    }
}
