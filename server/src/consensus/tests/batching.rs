//! When a leader logs what has been proposed.

use super::*;
use crate::consensus::batching::{FEW, LONGEST_GAP};

impl Cluster {
    /// How many entries the leader logs once that many more have been proposed.
    fn logged_after(&mut self, proposals: u64) -> u64 {
        let before = self.last_index(1);
        (0..proposals).for_each(|_| self.propose(1, "a", None));
        self.settle();
        self.last_index(1) - before
    }

    fn without_followers() -> Self {
        let mut cluster = Self::new(3);
        (cluster.node(2).is_up, cluster.node(3).is_up) = (false, false);
        cluster
    }
}

#[test]
fn a_few_writers_do_not_wait_for_one_another() {
    let mut cluster = Cluster::without_followers();
    (0..FEW + 2).for_each(|_| assert_eq!(cluster.logged_after(1), 1));
    assert_eq!(cluster.node(1).consensus.next_deadline(), None);
}

#[test]
fn a_small_batch_behind_a_large_one_waits_until_it_is_about_as_large() {
    let mut cluster = Cluster::without_followers();
    assert_eq!(cluster.logged_after(100), 100);
    assert_eq!(cluster.logged_after(99 - FEW), 0);
    assert!(cluster.node(1).consensus.awaits_apply());
    assert_eq!(cluster.logged_after(1), 100 - FEW);
    assert!(!cluster.node(1).consensus.awaits_apply());
}

#[test]
fn a_small_batch_goes_once_the_large_one_is_applied() {
    let mut cluster = Cluster::new(3);
    (0..100).for_each(|_| cluster.propose(1, "large", None));
    cluster.exchange();
    assert_eq!(cluster.logged_after(1), 1);
    assert_eq!(cluster.node(1).applied.len(), 101);
}

#[test]
fn followers_get_a_batch_in_time_though_the_leader_is_still_syncing() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).disk_stalls = true;
    assert_eq!([cluster.logged_after(1), cluster.logged_after(1)], [1, 0]);
    let due = cluster.now + LONGEST_GAP;
    assert_eq!(cluster.node(1).consensus.next_deadline(), Some(due));
    cluster.pass(LONGEST_GAP);
    assert_eq!(cluster.node(2).applied, ["a", "a"]);
    assert_eq!(cluster.node(1).consensus.next_deadline(), None);
}

#[test]
fn a_deadline_does_not_outlast_the_proposals_that_set_it() {
    let mut cluster = Cluster::without_followers();
    assert_eq!([cluster.logged_after(100), cluster.logged_after(1)], [100, 0]);
    cluster.node(1).consensus.transfer_leadership(2);
    cluster.pass(LONGEST_GAP);
    assert_eq!(cluster.node(1).consensus.next_deadline(), None);
}
