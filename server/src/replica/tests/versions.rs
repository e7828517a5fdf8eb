use std::time::Duration;

use quorate_proto::error;
use semver::Version;

use super::{roll_call, voters};
use crate::replica::versions::{Sighting, Steering, VersionChoice, is_settled};
use crate::state::Membership;

fn minor(minor: u64) -> Version {
    Version::new(3, minor, 0)
}

fn cluster(version: Option<u64>, downgrade: Option<u64>) -> Membership {
    let mut membership = voters(1..=3);
    membership.set_cluster_version(version.map(minor));
    membership.set_downgrade(downgrade.map(minor));
    membership
}

/// Member 1's, when members 2 and on have answered as etcd of these minor versions.
fn choice(membership: &Membership, seen: &[u64]) -> VersionChoice {
    let mut choice = VersionChoice::new(1, None);
    let sighting = |&seen| Sighting { version: minor(seen), is_etcd: true };
    choice.sighted(&[2, 3], (2..).zip(seen.iter().map(sighting)));
    choice.follow(membership);
    choice
}

#[test]
fn a_leader_never_sets_a_version_that_a_founder_may_not_run() {
    let steer = |version, downgrade, seen: &[u64]| {
        let membership = cluster(version, downgrade);
        let mut choice = choice(&membership, seen);
        choice.met_founders();
        choice.steer(&membership).map(|steering| match steering {
            Steering::SetVersion(version) => ("set", version.minor),
            Steering::FinishDowngrade(version) => ("finish", version.minor),
        })
    };
    assert_eq!(steer(None, None, &[7]), None);
    assert_eq!(steer(None, None, &[7, 7]), Some(("set", 7)));
    assert_eq!(steer(None, None, &[5]), Some(("set", 5)));
    assert_eq!(steer(Some(5), None, &[7, 7]), None);
    assert_eq!(steer(Some(7), Some(6), &[7, 7]), Some(("set", 6)));
    assert_eq!(steer(Some(6), Some(6), &[6, 7]), None);
    assert_eq!(steer(Some(6), Some(6), &[6, 6]), Some(("finish", 6)));
    let undecided = cluster(None, None);
    assert_eq!(choice(&undecided, &[7, 7]).steer(&undecided), None);
    let settled = [(None, None), (Some(7), Some(6)), (Some(7), None)];
    assert_eq!(settled.map(|(now, next)| is_settled(&cluster(now, next))), [false, false, true]);
}

#[test]
fn a_founder_logs_nothing_until_it_has_seen_those_that_run() {
    let has_seen_enough = |seen: &[u64], connected: &[(u64, u64)], led_for| {
        let (roll, seconds) = (roll_call(connected), Duration::from_secs);
        choice(&roll.membership, seen).has_seen_enough(&roll, seconds(led_for), seconds(1))
    };
    assert!(has_seen_enough(&[7, 7], &[], 0) && has_seen_enough(&[7], &[(2, 0)], 2));
    assert!(!has_seen_enough(&[7], &[(2, 0)], 1) && !has_seen_enough(&[], &[], 2));
    assert!(!has_seen_enough(&[7], &[(2, 0), (3, 0)], 2));
}

#[test]
fn what_a_member_writes_and_reports_follows_the_version() {
    let facts = |version, seen: &[u64]| {
        let membership = cluster(version, None);
        let choice = choice(&membership, seen);
        let report = choice.report(&membership, true);
        assert_ne!(choice.report(&membership, false).cluster, "not_decided");
        assert_eq!(choice.may_have_etcd_3_4(&membership), choice.needs_v2_entries());
        assert_eq!(choice.is_known_as_etcd(2), !seen.is_empty());
        (choice.needs_v2_entries(), report.cluster, report.storage.is_some())
    };
    assert_eq!(facts(None, &[4]), (true, "not_decided".into(), false));
    assert_eq!(facts(Some(5), &[]), (false, "3.5.0".into(), false));
    assert_eq!(facts(Some(6), &[]), (false, "3.6.0".into(), true));
}

#[test]
fn a_joiner_ignores_the_versions_that_it_replays() {
    let (mut choice, old) = (VersionChoice::new(1, Some(minor(7))), cluster(Some(4), None));
    assert!(choice.is_joining() && !choice.follow(&old));
    assert!(choice.caught_up() && !choice.caught_up() && !choice.is_joining());
    assert!(choice.follow(&old));
}

#[test]
fn a_version_moves_only_to_where_every_member_can_follow() {
    let downgrade = |from, to| {
        let membership = cluster(Some(from), None);
        choice(&membership, &[]).check_downgrade(&membership, &minor(to)).err()
    };
    assert_eq!([downgrade(7, 6), downgrade(6, 5)], [None, None]);
    for (from, to) in [(7, 5), (5, 4)] {
        assert_eq!(downgrade(from, to), Some(error::INVALID_DOWNGRADE_TARGET_VERSION));
    }
    let can_run = |(own, is_etcd)| Sighting { version: minor(own), is_etcd }.can_run(&minor(6));
    assert_eq!([(5, true), (6, true), (5, false)].map(can_run), [false, true, true]);
}
