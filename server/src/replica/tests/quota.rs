use std::sync::Arc;

use quorate_proto::NestedTxn;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction::{self, Activate, Deactivate};
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType, RequestOp, TxnRequest};
use quorate_proto::raftpb::Entry;

use super::{apply, at, roll_call, state_after};
use crate::consensus::Ruling;
use crate::replica::quota::{Limit, SpaceAlarms, SpaceFacts, SpaceInFlight, Usage};
use crate::state::tests::{compact, grant, put};
use crate::state::{Effect, State, View};

const LIMIT: Limit = Limit { bytes: 10_000 };

impl SpaceFacts for State {
    fn applied_index(&self) -> u64 {
        self.view().applied_index()
    }

    fn await_apply(&self) -> u64 {
        self.applied_index()
    }

    fn usage(&self) -> Usage {
        let view = self.view();
        Usage {
            retained_bytes: view.retained_bytes(),
            largest_record: view.largest_record(),
            deletion_bytes: view.deletion_bytes(),
        }
    }

    fn view(&self) -> Option<Arc<View>> {
        Some(self.view().clone().into())
    }

    fn run_out_of_space(&self, _: &View) -> Entry {
        Entry::default()
    }
}

fn filling(bytes: usize) -> Operation {
    put("k", &"v".repeat(bytes))
}

fn nested_filling(bytes: usize) -> Operation {
    let Operation::Put(put) = filling(bytes) else { unreachable!() };
    let txn =
        |it| TxnRequest { success: vec![RequestOp { request: Some(it) }], ..Default::default() };
    Operation::Txn(txn(Request::RequestTxn(NestedTxn(txn(Request::RequestPut(put))))))
}

fn alarm(action: AlarmAction, member_id: u64) -> Operation {
    let (action, alarm) = (action.into(), AlarmType::Nospace.into());
    Operation::Alarm(AlarmRequest { action, member_id, alarm })
}

#[test]
fn every_kind_of_write_has_its_cost() {
    let (state, full) = (state_after([filling(5000)]), state_after([filling(10_000)]));
    for write in [filling, nested_filling] {
        assert!(LIMIT.has_room(state.view(), &write(4600)));
        assert!(!LIMIT.has_room(state.view(), &write(4800)));
        assert!(LIMIT.may_be_exceeded(state.usage(), &write(4800)));
    }
    assert!(!LIMIT.has_room(full.view(), &grant(1, 5)) && LIMIT.has_room(full.view(), &compact(2)));
}

#[test]
fn a_compaction_under_way_is_waited_for_before_an_alarm() {
    let verdicts = |rest: &[Operation], bytes| {
        let state = state_after([filling(5000), filling(5000)].iter().chain(rest).cloned());
        let write = if bytes > 0 { filling(bytes) } else { compact(3) };
        (LIMIT.is_worth_waiting(state.view(), &write), LIMIT.is_overfull(state.view()))
    };
    assert_eq!(verdicts(&[], 1), (false, true));
    assert_eq!(verdicts(&[compact(3)], 1), (true, false));
    assert_eq!(verdicts(&[compact(3)], 0), (false, false));
    assert_eq!(verdicts(&[alarm(Activate, 1)], 1), (false, false));
    assert_eq!(verdicts(&[alarm(Activate, 1), compact(3)], 1), (false, false));
    assert!(!LIMIT.is_overfull(state_after([filling(9000)]).view()));

    let trimming = state_after([filling(5000), filling(5000), compact(3)]);
    let mut space = SpaceInFlight::new(LIMIT);
    let mut judge = |millis| space.judge(&filling(1), &trimming, at(millis));
    assert!(matches!(
        [0, 499, 500].map(&mut judge),
        [Ruling::Wait, Ruling::Wait, Ruling::LogAfter(_)]
    ));
}

#[test]
fn a_leader_forgets_what_is_applied_and_knows_when_it_is_behind_an_alarm() {
    let (mut state, mut space) = (state_after([]), SpaceInFlight::new(LIMIT));
    space.logged(&filling(4000), 1, state.usage());
    assert!(matches!(space.judge(&filling(5800), &state, at(0)), Ruling::Wait));
    apply(&mut state, filling(4000));
    space.logged(&filling(1), 2, state.usage());
    assert!(matches!(space.judge(&filling(5000), &state, at(0)), Ruling::Log));
    apply(&mut state, filling(1));

    assert!(!space.may_escape_alarm(&nested_filling(1)));
    assert!(matches!(space.judge(&filling(6000), &state, at(0)), Ruling::LogAfter(_)));
    space.logged(&alarm(Activate, 1), 3, state.usage());
    assert!(space.may_escape_alarm(&nested_filling(1)) && !space.may_escape_alarm(&filling(1)));
    space.logged(&alarm(Deactivate, 1), 4, state.usage());
    assert!(!space.may_escape_alarm(&nested_filling(1)));
}

/// Whose alarms member 1 clears at this use, when it hears from member 2 but not from 3.
fn cleared(alarms: &mut SpaceAlarms, bytes: u64, leads: bool) -> Vec<u64> {
    let mut roll = roll_call(&[(2, 0)]);
    roll.membership.remove(4);
    alarms.review(bytes);
    alarms.clearable(&roll, leads, at(0));
    alarms.clearable(&roll, leads, at(3000))
}

#[test]
fn a_leader_clears_only_the_alarms_of_members_that_cannot() {
    let state = state_after([0, 1, 2, 3, 4, 5].map(|member| alarm(Activate, member)));
    let mut alarms = SpaceAlarms::new(1, LIMIT, false);
    alarms.follow(state.view());
    assert_eq!(cleared(&mut alarms, 0, true), [4]);
    alarms.inherit(state.view(), false);
    assert_eq!(cleared(&mut alarms, 7999, true), [3, 4, 5]);
    assert_eq!([cleared(&mut alarms, 8000, true), cleared(&mut alarms, 0, false)], [[0; 0]; 2]);
    alarms.inherit(state.view(), true);
    assert_eq!(cleared(&mut alarms, 0, false), [1]);
}

#[test]
fn a_members_own_alarm_clears_once_there_is_less_than_when_it_ran_out() {
    let (raised, mut alarms) =
        (state_after([alarm(Activate, 1)]), SpaceAlarms::new(1, LIMIT, false));
    assert!(alarms.run_out(5000) && !alarms.run_out(5000));
    alarms.observe(&Effect::RanOutOfSpace { member: 1 });
    alarms.follow(raised.view());
    assert_eq!(cleared(&mut alarms, 5000, false), [0; 0]);
    assert_eq!(cleared(&mut alarms, 4999, false), [1]);

    // The next is an operator's.
    alarms.follow(state_after([]).view());
    alarms.follow(raised.view());
    assert_eq!(cleared(&mut alarms, 0, false), [0; 0]);
}

#[test]
fn only_a_compaction_after_an_operators_alarm_clears_it_however_they_are_batched() {
    let cleared_after = |batch: &[Operation]| {
        let mut state = state_after([filling(1), filling(1)].iter().chain(batch).cloned());
        let mut alarms = SpaceAlarms::new(1, LIMIT, false);
        state.take_effects().iter().for_each(|effect| alarms.observe(effect));
        alarms.follow(state.view());
        cleared(&mut alarms, 0, false)
    };
    let (raise, disarm) = (|| alarm(Activate, 1), || alarm(Deactivate, 1));
    assert_eq!(cleared_after(&[raise(), compact(3)]), [1]);
    assert_eq!(cleared_after(&[raise(), compact(3), raise()]), [1]);
    assert_eq!(cleared_after(&[compact(3), raise()]), [0; 0]);
    assert_eq!(cleared_after(&[raise(), compact(3), disarm(), raise()]), [0; 0]);
}

#[test]
fn a_review_tells_of_each_approach_once_and_of_growth_past_the_limit() {
    let mut alarms = SpaceAlarms::new(1, LIMIT, false);
    let reviews = [7000, 8000, 9000, 10_000, 10_000].map(|bytes| alarms.review(bytes));
    assert_eq!(reviews.each_ref().map(|it| it.has_come_near), [false, true, false, false, false]);
    assert_eq!(reviews.map(|it| it.grows_past_limit), [false, false, false, true, false]);
}
