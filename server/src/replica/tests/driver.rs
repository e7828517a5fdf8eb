use std::time::{Duration, Instant};

use quorate_proto::MemberInfo;
use quorate_proto::raftpb::{Entry, HardState, Message, MessageType, SnapshotMetadata};

use super::{RULES, at, entry_of, roll_call, voters};
use crate::consensus::{Consensus, Proposal, Recovered, Retention, Settings};
use crate::replica::driver::{Driver, Halt, Output};
use crate::replica::gate::{Facts, LogGate};
use crate::replica::members::RollCall;
use crate::replica::quota::Limit;
use crate::replica::reads::Round;
use crate::replica::waiter::Waiter;
use crate::state::tests::put;
use crate::state::{LocalRules, State};

impl Facts for State {
    fn roll_call(&self) -> RollCall {
        roll_call(&[])
    }

    fn last_change_of_members(&self) -> Option<Instant> {
        None
    }

    fn may_have_etcd_3_4(&self) -> bool {
        false
    }
}

/// Member 1, whose peers the test plays.
struct Rig {
    driver: Driver<bool>,
    out: Vec<Output<bool>>,
    reads: Vec<Waiter<bool>>,
}

impl Rig {
    fn new(members: u64) -> Self {
        let settings = Settings {
            id: 1,
            tick: Duration::from_millis(100),
            election_ticks: 10,
            pre_vote: true,
            eager_start: true,
            retention: Retention { cut_every: 10, keep: 5, memory_bytes: 16 << 20 },
            seed: 0,
        };
        let conf_state = voters(1..=members).conf_state();
        let recovered = Recovered {
            hard_state: HardState { term: 1, vote: 0, commit: 0 },
            applied: SnapshotMetadata { conf_state, index: 3, term: 1 },
            entries: Vec::new(),
        };
        let consensus = Consensus::new(settings, recovered, at(0)).unwrap();
        let gate = LogGate::new(RULES, Limit { bytes: 1 << 30 });
        let (mut driver, mut out) = (Driver::new(consensus, gate, 3, at(0)), Vec::new());
        driver.members_applied(3, voters(1..=members), at(0), &mut out);
        Self { driver, out, reads: Vec::new() }
    }

    fn advance(&mut self, millis: u64) -> Vec<Output<bool>> {
        let waiting = || Round { reads: std::mem::take(&mut self.reads), ..Round::default() };
        self.driver.advance(at(millis), &State::new(LocalRules::default()), waiting, &mut self.out);
        std::mem::take(&mut self.out)
    }

    fn tick(&mut self, millis: u64) -> Vec<Output<bool>> {
        self.driver.tick(at(millis), &mut self.out);
        self.advance(millis)
    }

    fn hear(&mut self, kind: MessageType, from: u64, message: Message) -> Vec<Output<bool>> {
        let message = Message { r#type: kind.into(), from, to: 1, ..message };
        self.driver.receive(message, at(50), &mut self.out);
        self.advance(50)
    }

    fn sync(&mut self, outputs: &[Output<bool>]) -> Vec<Output<bool>> {
        for output in outputs {
            if let Output::Write(write) = output {
                self.driver.persisted(write.number, &mut self.out);
            }
        }
        self.advance(50)
    }

    fn propose(&mut self, request_id: u64) {
        let entry = entry_of(put("k", "v"));
        self.driver.propose(request_id, Proposal { entry, expires: at(7000), only_in_term: None });
    }

    fn follow(&mut self, leader: u64, term: u64) -> Vec<Output<bool>> {
        self.hear(MessageType::MsgHeartbeat, leader, in_term(term))
    }
}

fn in_term(term: u64) -> Message {
    Message { term, ..Message::default() }
}

fn sent(outputs: &[Output<bool>], kind: MessageType) -> Vec<&Message> {
    let wanted = outputs.iter().filter_map(|output| match output {
        Output::Send(message) if message.r#type() == kind => Some(message),
        _ => None,
    });
    wanted.collect()
}

#[test]
fn a_leader_whose_disk_stalls_hands_over_once() {
    let mut rig = Rig::new(3);
    assert_eq!(rig.driver.next_deadline(), Some(at(10)));
    rig.advance(50);
    let voting = rig.hear(MessageType::MsgPreVoteResp, 2, in_term(2));
    rig.sync(&voting);
    rig.hear(MessageType::MsgVoteResp, 2, in_term(2));
    rig.hear(MessageType::MsgAppResp, 2, Message { index: 4, ..in_term(2) });
    assert_eq!(rig.driver.match_indexes(2), Some((4, 3)));

    let resigns = |it: &Output<bool>| matches!(it, Output::Resigning(it) if it.to == 2);
    let mut tick = |millis| {
        let outputs = rig.tick(millis);
        let is_stalled = outputs.iter().any(|it| matches!(it, Output::DiskIsStalled(true)));
        (is_stalled, outputs.iter().any(resigns))
    };
    assert_eq!([2050, 2051, 2151].map(&mut tick), [(false, false), (true, true), (true, false)]);
}

#[test]
fn a_write_that_queued_behind_a_slow_one_is_timed_from_the_end_of_that() {
    let mut rig = Rig::new(3);
    let mut append = |index| {
        let entries = vec![Entry { index: index + 1, term: 1, ..Entry::default() }];
        let message = Message { index, log_term: 1, entries, ..in_term(1) };
        rig.hear(MessageType::MsgApp, 2, message)
    };
    let (first, _second) = (append(3), append(4));
    rig.driver.begin_turn(at(1350));
    rig.sync(&first);
    let is_stalled =
        |millis| rig.tick(millis).iter().any(|it| matches!(it, Output::DiskIsStalled(true)));
    assert_eq!([2650, 3350, 3351].map(is_stalled), [false, false, true]);
}

#[test]
fn what_would_stop_every_member_is_refused() {
    let unreadable = vec![Entry { data: Some(vec![0xff].into()), ..Entry::default() }];
    let mut rig = Rig::new(3);
    for (kind, message, cause) in [
        (MessageType::MsgProp, Message { entries: unreadable, ..in_term(0) }, "cannot be applied"),
        (MessageType::MsgSnap, in_term(2), "without its file"),
    ] {
        let names_it =
            |it: &_| matches!(it, Output::MessageRefused { reason, .. } if reason.contains(cause));
        assert!(rig.hear(kind, 2, message).iter().any(names_it));
    }
}

#[test]
fn writes_to_a_former_leader_get_longer_if_it_may_live() {
    let hastened = |before_the_election: fn(&mut Rig)| {
        let mut rig = Rig::new(3);
        rig.follow(2, 2);
        rig.propose(7);
        rig.advance(50);
        before_the_election(&mut rig);
        let hasten = |it| match it {
            Output::Hasten { last_sent, deadline } => Some((last_sent, deadline)),
            _ => None,
        };
        rig.follow(3, 3).into_iter().find_map(hasten)
    };
    fn leader_dies(rig: &mut Rig) {
        rig.driver.peer_down(2, at(50));
        rig.advance(50);
    }
    assert_eq!(hastened(|rig| rig.driver.peer_down(3, at(50))), Some((7, at(2050))));
    let held_meanwhile = hastened(|rig| {
        leader_dies(rig);
        rig.propose(8);
        rig.advance(50);
    });
    assert_eq!(held_meanwhile, Some((7, at(150))));
    let false_alarm = hastened(|rig| {
        leader_dies(rig);
        rig.follow(2, 2);
    });
    assert_eq!(false_alarm, Some((7, at(2050))));
}

#[test]
fn a_read_is_asked_for_again_and_times_out_at_once_on_a_removed_member() {
    let mut rig = Rig::new(3);
    let entries = vec![Entry { index: 4, term: 2, ..Entry::default() }];
    let append = Message { index: 3, log_term: 1, commit: 4, entries, ..in_term(2) };
    let appended = rig.hear(MessageType::MsgApp, 2, append);
    rig.sync(&appended);
    rig.reads.extend([500, 7000].map(|due| Waiter {
        caller: true,
        began: at(0),
        deadline: at(due),
    }));
    assert_eq!(sent(&rig.advance(50), MessageType::MsgReadIndex).len(), 1);
    let tick = |rig: &mut Rig, millis| {
        let outputs = rig.tick(millis);
        let timed_out = |it: &_| if let Output::TimeOut(reads) = it { reads.len() } else { 0 };
        (sent(&outputs, MessageType::MsgReadIndex).len(), outputs.iter().map(timed_out).sum())
    };
    assert_eq!([100, 200, 300, 500].map(|it| tick(&mut rig, it)), [(0, 0), (0, 0), (1, 0), (0, 1)]);

    let mut rest = voters(2..=3);
    rest.remove(1);
    rig.driver.members_applied(4, rest, at(500), &mut rig.out);
    assert_eq!(tick(&mut rig, 600), (0, 1_usize));
}

#[test]
fn a_removed_member_tells_those_that_may_need_it_until_a_majority_knows() {
    let (mut rig, mut rest) = (Rig::new(4), voters(2..=4));
    rest.remove(1);
    rig.driver.members_applied(3, rest, at(0), &mut rig.out);
    let told = |rig: &mut Rig| {
        let outputs: Vec<_> = (0..5).flat_map(|_| rig.tick(0)).collect();
        sent(&outputs, MessageType::MsgApp).iter().map(|it| (it.to, it.term)).collect::<Vec<_>>()
    };
    let is_released_by = |rig: &mut Rig, peer| {
        rig.driver.removed_by(peer, at(0), &mut rig.out);
        rig.advance(0).iter().any(|it| matches!(it, Output::Released))
    };
    assert_eq!(told(&mut rig), [(2, 1), (3, 1), (4, 1)]);
    rig.hear(MessageType::MsgPreVote, 2, in_term(9));
    rig.hear(MessageType::MsgVote, 2, Message { index: 3, reject: true, ..in_term(2) });
    rig.hear(MessageType::MsgAppResp, 3, Message { index: 3, ..in_term(2) });
    rig.hear(MessageType::MsgAppResp, 4, Message { index: 3, reject: true, ..in_term(2) });
    assert_eq!(told(&mut rig), [(2, 2), (3, 2)]);
    assert_eq!([2, 2, 3].map(|peer| is_released_by(&mut rig, peer)), [false, false, true]);
    assert_eq!(told(&mut rig), []);
}

#[test]
fn a_voter_that_refused_is_told_again_once_its_campaign_shows_that_it_has_the_removal() {
    for campaign in [MessageType::MsgPreVote, MessageType::MsgVote] {
        let (mut rig, mut rest) = (Rig::new(2), voters(1..=2));
        rest.remove(1);
        rig.driver.members_applied(3, rest, at(0), &mut rig.out);
        rig.hear(MessageType::MsgAppResp, 2, Message { index: 3, reject: true, ..in_term(1) });
        let times_told = [2, 3].map(|index| {
            rig.hear(campaign, 2, Message { index, log_term: 1, ..in_term(2) });
            let outputs: Vec<_> = (0..5).flat_map(|_| rig.tick(0)).collect();
            sent(&outputs, MessageType::MsgApp).len()
        });
        assert_eq!(times_told, [0, 1]);
    }
}

#[test]
fn a_member_that_hears_of_its_removal_gives_up_the_calls_that_wait() {
    let mut rig = Rig::new(3);
    let gives_up_after = [2, 3].map(|peer| {
        rig.driver.removed_by(peer, at(0), &mut rig.out);
        rig.driver.cutoff(at(0)) > at(60_000)
    });
    assert_eq!(gives_up_after, [false, true]);
}

#[test]
fn a_removed_leaders_late_heartbeat_does_not_put_off_the_election() {
    let (mut rig, mut rest) = (Rig::new(3), voters(1..=3));
    rig.follow(3, 1);
    rest.remove(3);
    rig.driver.members_applied(3, rest, at(50), &mut rig.out);
    rig.follow(3, 1);
    assert_eq!(sent(&rig.advance(100), MessageType::MsgPreVote).len(), 1);
}

#[test]
fn a_removed_learner_is_released_at_once() {
    for is_learner in [true, false] {
        let (mut rig, mut members) = (Rig::new(2), voters(1..=2));
        members.insert(MemberInfo { is_learner, ..members.get(1).unwrap().clone() });
        rig.driver.members_applied(3, members.clone(), at(0), &mut rig.out);
        members.remove(1);
        rig.driver.members_applied(3, members, at(0), &mut rig.out);
        assert_eq!(rig.advance(0).iter().any(|it| matches!(it, Output::Released)), is_learner);
    }
}

#[test]
fn a_member_that_has_had_a_leader_knows_that_it_was_dropped() {
    for (term, expected) in [(1, Halt::Removed), (2, Halt::Dropped { witness: 2 })] {
        let mut rig = Rig::new(2);
        rig.follow(2, term);
        rig.driver.dropped_by(2, at(50), &mut rig.out);
        assert!(matches!(rig.out.pop(), Some(Output::Halt(halt)) if halt == expected));
    }
}
