use std::time::Duration;

use quorate_proto::raftpb::{ConfChange, ConfChangeType};
use quorate_proto::{MemberInfo, error};

use super::{RULES, at, roll_call, voters};
use crate::consensus::RaftStatus;
use crate::replica::admission::{TokenEvidence, is_long_absent};
use crate::replica::founding::{Finding, Founding, Mark, Report, weigh};
use crate::replica::ids;
use crate::replica::members::ChangeRules;

#[test]
fn an_addition_needs_steady_connections_where_it_is_called() {
    let add = |kind, age| {
        let change = RULES.change(1, kind, 4, None);
        RULES.judge_as_called(&change, &roll_call(&[(2, 9), (3, age)])).err()
    };
    assert_eq!(add(ConfChangeType::ConfChangeAddNode, 4), Some(error::UNHEALTHY));
    assert_eq!(add(ConfChangeType::ConfChangeAddNode, 5), None);
}

#[test]
fn the_leader_judges_a_change_from_etcd_only_just_after_another() {
    let from_etcd = ConfChange { node_id: 4, ..Default::default() };
    let (lax, kind) = (ChangeRules { is_strict: false, ..RULES }, from_etcd.r#type());
    let refusal = |rules: ChangeRules, change: &ConfChange, millis| {
        rules.judge_as_leader(change, &roll_call(&[(2, 0)]), Some(at(0)), at(millis)).err()
    };
    assert_eq!(refusal(RULES, &from_etcd, 6999), Some(error::UNHEALTHY));
    assert_eq!(refusal(RULES, &from_etcd, 7000), None);
    assert_eq!(refusal(RULES, &lax.change(1, kind, 4, None), 0), None);
    assert_eq!(refusal(lax, &RULES.change(1, kind, 4, None), 0), None);
}

#[test]
fn a_learner_is_fit_once_it_is_connected_and_has_nine_tenths_of_the_log() {
    let is_fit = |(id, stored)| roll_call(&[(4, 0)]).is_fit_to_vote(id, (stored, 100));
    assert_eq!([(4, 90), (4, 89), (5, 100)].map(is_fit), [true, false, false]);
}

#[test]
fn a_member_that_did_not_found_knows_a_token_by_its_flag_or_a_founders_id() {
    let urls = |host: &str| vec![format!("http://{host}:2380")];
    let evidence = |own_flag| {
        let (mut membership, peer_urls) = (voters([]), urls("founder"));
        let id = ids::member_id(&peer_urls, "true");
        membership.insert(MemberInfo { id, peer_urls, ..Default::default() });
        membership.remove(ids::member_id(&urls("gone"), "former"));
        TokenEvidence { noted: None, own_flag, membership }
    };
    let accepts = |(token, host)| evidence("flag").accepts(token, &urls(host));
    assert_eq!([("flag", "new"), ("true", "new"), ("former", "gone")].map(accepts), [true; 3]);
    assert_eq!([("other", "new"), ("former", "new")].map(accepts), [false; 2]);
    assert!(evidence("true").is_firm() && !evidence("flag").is_firm());
}

#[test]
fn absence_counts_only_while_this_member_leads() {
    let is_absent = |now| is_long_absent(Some(at(0)), at(500), Duration::from_secs(1), at(now));
    assert_eq!([1499, 1500].map(is_absent), [false, true]);
}

#[test]
fn a_mark_is_drawn_only_if_every_other_member_says_that_it_has_none() {
    let weighed = |mark: &str, is_drawing, term| {
        let founding = Founding { mark: Mark::parse(mark), ..Founding::default() };
        let report = Report { founding, is_drawing, leader: 1, term };
        weigh(vec![Some(report)], RaftStatus { leader: 1, term: 2 })
    };
    assert!(matches!(weighed("", false, 2), Finding::Unmarked));
    assert!(matches!(weighed("1-ab", false, 2), Finding::Sealed(_)));
    for (mark, is_drawing, term) in [("", true, 2), ("1-", false, 2), ("1-ab", false, 3)] {
        assert!(matches!(weighed(mark, is_drawing, term), Finding::Unknown));
    }
    let founding = Founding::marked(Mark::drawn(7));
    let leaderless = Report { founding, is_drawing: false, leader: 0, term: 2 };
    let own = RaftStatus { leader: 0, term: 2 };
    assert!(matches!(weigh(vec![Some(leaderless)], own), Finding::Unknown));
    let unsealed = Founding::marked(Mark { origin: 1, seal: None });
    let mut introduced = voters([]);
    introduced.insert(MemberInfo { client_urls: vec!["http://m1".into()], ..Default::default() });
    assert!(unsealed.has_missed_seal(&introduced) && !unsealed.has_missed_seal(&voters([1])));
    let mut left_by_one = voters([1, 2]);
    left_by_one.remove(2);
    assert!(unsealed.has_missed_seal(&left_by_one));
}
