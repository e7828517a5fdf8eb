//! Alarms, and the requests that they block on every member.

use std::sync::Arc;

use prost::Message;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmMember, AlarmRequest, AlarmType};
use quorate_proto::{Bucket, error};

use super::check::{any_op, both_branches};
use super::{Change, Effect, RpcResult, State, View};

/// Whether etcd 3.4, and so every member at its version, would apply it in spite of NOSPACE.
pub(crate) fn has_only_nested_puts(operation: &Operation) -> bool {
    matches!(operation, Operation::Txn(txn) if any_op(txn, &is_put) && !both_branches(txn).any(is_put))
}

/// Whether it may leave tombstones, which take room until a compaction.
pub(crate) fn may_delete(operation: &Operation) -> bool {
    match operation {
        Operation::Txn(txn) => any_op(txn, &|op| matches!(op, Request::RequestDeleteRange(_))),
        other => matches!(other, Operation::DeleteRange(_) | Operation::LeaseRevoke(_)),
    }
}

fn is_put(op: &Request) -> bool {
    matches!(op, Request::RequestPut(_))
}

impl View {
    /// Ordered by member, then by type.
    pub(crate) fn alarms(&self) -> &[AlarmMember] {
        &self.alarms
    }

    pub(crate) fn has_alarm(&self, kind: AlarmType) -> bool {
        self.alarms.iter().any(|alarm| alarm.alarm == i32::from(kind))
    }

    /// The refusal, if any, that the active alarms give an operation before it is proposed.
    pub(crate) fn check_alarms(&self, operation: &Operation) -> RpcResult<()> {
        self.check_alarms_seeing(operation, true)
    }

    /// As `check_alarms`, for a committed operation: etcd 3.4 overlooks puts in nested txns.
    pub(super) fn check_alarms_at_apply(&self, operation: &Operation) -> RpcResult<()> {
        self.check_alarms_seeing(operation, !self.is_before_minor(5))
    }

    fn check_alarms_seeing(&self, operation: &Operation, nested_puts: bool) -> RpcResult<()> {
        use Operation::{Compaction, DeleteRange, LeaseGrant, LeaseRevoke, Put, Range, Txn};
        if self.alarms.is_empty() {
            return Ok(());
        }
        let takes_space = match operation {
            Put(_) | LeaseGrant(_) => true,
            Txn(txn) if nested_puts => any_op(txn, &is_put),
            Txn(txn) => both_branches(txn).any(is_put),
            Range(_) | DeleteRange(_) | Compaction(_) | LeaseRevoke(_) => false,
            _ => return Ok(()),
        };
        if self.has_alarm(AlarmType::Corrupt) {
            Err(error::CORRUPT)
        } else if takes_space && self.has_alarm(AlarmType::Nospace) {
            Err(error::NO_SPACE)
        } else {
            Ok(())
        }
    }

    fn find_alarm(&self, alarm: AlarmMember) -> Result<usize, usize> {
        let order = |alarm: &AlarmMember| (alarm.member_id, alarm.alarm);
        self.alarms.binary_search_by_key(&order(&alarm), order)
    }

    /// False if it was active already.
    pub(super) fn raise_alarm(&mut self, alarm: AlarmMember) -> bool {
        let Err(at) = self.find_alarm(alarm) else { return false };
        Arc::make_mut(&mut self.alarms).insert(at, alarm);
        true
    }
}

impl State {
    /// Returns the alarms that the request listed, raised or cleared.
    pub(super) fn apply_alarm(&mut self, request: &AlarmRequest) -> Vec<AlarmMember> {
        let alarm = AlarmMember { member_id: request.member_id, alarm: request.alarm };
        let has_type = request.alarm != i32::from(AlarmType::None);
        match AlarmAction::try_from(request.action) {
            Ok(AlarmAction::Get) => {
                let active = self.view.alarms.iter().copied();
                active.filter(|active| !has_type || active.alarm == request.alarm).collect()
            }
            Ok(AlarmAction::Activate) if has_type => {
                if self.view.raise_alarm(alarm) {
                    self.changes.push(Change::put(
                        Bucket::Alarm,
                        alarm.encode_to_vec(),
                        Vec::new(),
                    ));
                    if alarm.alarm() == AlarmType::Nospace {
                        self.effects.push(Effect::SpaceAlarmRaised { member: alarm.member_id });
                    }
                }
                vec![alarm]
            }
            Ok(AlarmAction::Deactivate) => {
                let Ok(at) = self.view.find_alarm(alarm) else { return Vec::new() };
                Arc::make_mut(&mut self.view.alarms).remove(at);
                self.changes.push(Change::delete(Bucket::Alarm, alarm.encode_to_vec()));
                vec![alarm]
            }
            _ => Vec::new(),
        }
    }
}
