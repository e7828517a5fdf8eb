//! Refuses writes that do not fit the quota, and raises and clears the NOSPACE alarm.

mod note;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use quorate_proto::error;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{AlarmMember, AlarmRequest, AlarmType};
use tracing::{info, warn};

use self::note::{Position, RanOutNote, Standing};
use super::peers::Peers;
use super::pipeline::{Board, Log};
use crate::disk::{DataDir, DiskError};
use crate::replica::quota::{Limit, Review, SpaceAlarms, TRIM_PATIENCE};
use crate::runtime::Runtime;
use crate::service::RpcResult;
use crate::state::{Effect, View};

const REVIEW_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Quota {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    limit: Limit,
    alarms: Mutex<SpaceAlarms>,
    /// Of any kind. It spares each write the lock.
    has_alarm: AtomicBool,
    /// The same for an earlier release's note.
    awaits_earlier_note: AtomicBool,
    /// Locked before `alarms`.
    note: Mutex<RanOutNote>,
}

pub(super) fn alarm(action: AlarmAction, alarm: AlarmType, member_id: u64) -> Operation {
    Operation::Alarm(AlarmRequest { action: action as i32, member_id, alarm: alarm as i32 })
}

impl Quota {
    pub(super) fn new(
        (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
        dir: Arc<DataDir>,
        wal_end: Position,
        limit: Limit,
    ) -> Result<Self, DiskError> {
        let note = RanOutNote::open(dir, wal_end)?;
        let alarms = SpaceAlarms::new(board.id, limit, note.exists()).into();
        let (has_alarm, awaits_earlier_note) = (false.into(), note.awaits_earlier().into());
        Ok(Self {
            runtime,
            board,
            log,
            limit,
            alarms,
            has_alarm,
            awaits_earlier_note,
            note: note.into(),
        })
    }

    pub(super) fn observe(&self, effect: &Effect) {
        self.alarms.lock().observe(effect);
        // The alarm may be gone again by the end of the batch, which `follow` must then see.
        if matches!(effect, Effect::SpaceAlarmRaised { .. }) {
            self.has_alarm.store(true, Relaxed);
        }
    }

    /// On the apply thread, so that the note is written before a checkpoint passes the entry.
    pub(super) fn follow(&self, view: &View) {
        let has_alarm = !view.alarms().is_empty();
        if has_alarm || self.has_alarm.load(Relaxed) || self.awaits_earlier_note.load(Relaxed) {
            self.alarms.lock().follow(view);
            self.has_alarm.store(has_alarm, Relaxed);
            self.heed_earlier_note(view);
            self.update_note();
        }
    }

    /// A snapshot hides the entry that raised this member's alarm, so that counts as the quota's.
    pub(super) fn prepare_for_snapshot(&self, view: &View) {
        let own = AlarmMember { member_id: self.board.id, alarm: AlarmType::Nospace.into() };
        if view.alarms().contains(&own) {
            self.note.lock().keep_until(view.applied_index());
        }
    }

    pub(super) fn inherit(&self, view: &View, is_snapshot: bool) {
        self.alarms.lock().inherit(view, is_snapshot);
        self.has_alarm.store(!view.alarms().is_empty(), Relaxed);
        self.heed_earlier_note(view);
        self.update_note();
    }

    fn heed_earlier_note(&self, view: &View) {
        let mut note = self.note.lock();
        if note.earlier_speaks_at((view.applied_term(), view.applied_index())) {
            self.alarms.lock().ascribe_to_quota();
        }
        self.awaits_earlier_note.store(note.awaits_earlier(), Relaxed);
    }

    /// Cheap enough for every write.
    pub(super) fn may_refuse(&self, operation: &Operation) -> bool {
        self.limit.may_be_exceeded(self.board.usage(), operation) || self.has_alarm.load(Relaxed)
    }

    pub(super) async fn check(&self, operation: &Operation) -> RpcResult<()> {
        // Another member may just have acknowledged that the alarm is off.
        self.log.linearize().await?;
        let settled =
            self.board.views.wait_for(|view| !self.limit.is_worth_waiting(view, operation));
        let _judged_as_it_is = self.runtime.timeout(TRIM_PATIENCE, settled).await;
        let view = self.board.views.current().await;
        if self.limit.has_room(&view, operation) {
            return view.check_alarms(operation);
        }
        if !self.alarms.lock().is_raised_here() {
            self.raise(view).await;
        }
        Err(error::NO_SPACE)
    }

    /// After a failure, the next refusal or the next growth tries again.
    async fn raise(&self, view: Arc<View>) {
        let alarm = self.run_out(&view);
        drop(view);
        let _retried = self.log.propose_quota_alarm(alarm).await;
    }

    /// Gives the operation that raises this member's alarm.
    pub(super) fn run_out(&self, view: &View) -> Operation {
        if self.alarms.lock().run_out(view.retained_bytes()) {
            warn!(
                quota_bytes = self.limit.bytes,
                "the storage quota is used up, so writes are refused; delete keys and compact, \
                 or raise --quota-backend-bytes"
            );
        }
        alarm(AlarmAction::Activate, AlarmType::Nospace, self.board.id)
    }

    /// Warns at 80% of the quota, and clears alarms once the use is under that again.
    pub(super) async fn keep_watch(self: Arc<Self>, peers: Arc<Peers>) {
        // An alarm from just before a crash is applied only once there is a leader.
        while self.log.linearize().await.is_err() {
            self.runtime.sleep(REVIEW_INTERVAL).await;
        }
        loop {
            self.runtime.sleep(REVIEW_INTERVAL).await;
            let (retained_bytes, quota_bytes) =
                (self.board.usage().retained_bytes, self.limit.bytes);
            let Review { has_come_near, grows_past_limit } =
                self.alarms.lock().review(retained_bytes);
            if has_come_near {
                warn!(retained_bytes, quota_bytes, "80% of the storage quota is used; compact");
            }
            if grows_past_limit {
                self.raise_if_overfull().await;
            }
            if self.note.try_lock().is_some_and(|note| note.is_stale(self.standing())) {
                let this = self.clone();
                let _stopping = self.runtime.off_thread(move || this.update_note()).await;
            }
            if self.has_alarm.load(Relaxed) {
                self.clear_alarms(&peers, retained_bytes).await;
            }
        }
    }

    async fn raise_if_overfull(&self) {
        // A member that is catching up passes through sizes that are long gone.
        if self.has_alarm.load(Relaxed) || self.log.linearize().await.is_err() {
            return;
        }
        let view = self.board.views.current().await;
        if self.limit.is_overfull(&view) {
            self.raise(view).await;
        }
    }

    /// It blocks. After a failure, the next review tries again.
    fn update_note(&self) {
        let mut note = self.note.lock();
        note.update(self.standing());
    }

    /// Read in this order, since the alarms follow a snapshot before its index is published.
    fn standing(&self) -> Standing {
        let applied_index = self.board.applied_index();
        Standing { applied_index, is_quotas: self.alarms.lock().is_quotas() }
    }

    async fn clear_alarms(&self, peers: &Peers, retained_bytes: u64) {
        let (roll, leads) = (peers.roll_call(), self.board.is_leader());
        let clearable = self.alarms.lock().clearable(&roll, leads, self.runtime.now());
        for id in clearable {
            let disarm = alarm(AlarmAction::Deactivate, AlarmType::Nospace, id);
            if self.log.propose_own(None, disarm).await.is_ok() {
                let (member, quota_bytes) = (format!("{id:x}"), self.limit.bytes);
                info!(member, retained_bytes, quota_bytes, "cleared a NOSPACE alarm");
            }
        }
    }
}
