//! A follower that is there, but further behind than the leader's memory reaches.

use super::limits::mebibyte;
use super::*;

impl Cluster {
    /// Member 3 answers heartbeats, but gets no entries.
    fn leaving_one_behind() -> Self {
        let mut cluster = Self::new(3);
        cluster.ticks(1);
        cluster.node(3).misses_appends = true;
        cluster.write_mebibytes(60);
        cluster
    }

    /// Member 3 is being sent a snapshot of this index.
    fn sending_a_snapshot() -> (Self, u64) {
        let mut cluster = Self::new(3);
        cluster.node(3).is_up = false;
        cluster.ticks(12);
        cluster.write_mebibytes(20);
        cluster.node(3).is_up = true;
        cluster.ticks(1);
        assert_eq!(cluster.snapshots_asked_for, [3]);
        let index = cluster.last_index(1);
        (cluster, index)
    }

    fn write_mebibytes(&mut self, count: usize) {
        for _ in 0..count {
            self.propose_entries(mebibyte(), 1);
            self.settle();
        }
        self.ticks(1);
    }

    fn oldest_need(&mut self) -> Option<u64> {
        self.node(1).needed_after.iter().copied().min()
    }

    fn shelved(&mut self) -> u64 {
        let shelf = self.node(1).consensus.node.store().shelf();
        shelf.end() - shelf.base()
    }

    fn assert_caught_up(&mut self, snapshots: usize) {
        let last = self.last_index(1);
        assert_eq!((self.last_index(3), self.snapshots_asked_for.len()), (last, snapshots));
        assert_eq!((self.oldest_need(), self.shelved()), (Some(last), 0));
    }
}

#[test]
fn it_is_served_from_the_wal_although_appends_were_lost() {
    let mut cluster = Cluster::leaving_one_behind();
    assert!(cluster.node(1).consensus.node.store().bytes_after(0) < 25 << 20);
    assert_eq!(cluster.oldest_need(), Some(4));
    cluster.node(3).misses_appends = false;
    cluster.ticks(10);
    cluster.assert_caught_up(0);
    assert_eq!(cluster.node(3).applied.len(), 60);
}

#[test]
fn what_is_in_flight_is_bounded_and_is_sent_again_if_it_is_lost() {
    let mut cluster = Cluster::leaving_one_behind();
    cluster.node(3).misses_appends = false;
    while cluster.last_index(3) == 4 {
        let now = cluster.now;
        cluster.node(1).consensus.tick(now);
        cluster.exchange();
    }
    // It has accepted a probe, and the leader is about to hear so.
    cluster.node(3).misses_appends = true;
    let before = cluster.node(1).fetched;
    cluster.ticks(30);
    assert_eq!(cluster.node(1).fetched - before, 8);
    cluster.node(3).misses_appends = false;
    cluster.ticks(10);
    cluster.assert_caught_up(0);
}

#[test]
fn one_snapshot_is_enough_whatever_is_written_meanwhile() {
    let (mut cluster, index) = Cluster::sending_a_snapshot();
    cluster.write_mebibytes(600);
    cluster.node(3).is_up = false;
    cluster.ticks(50);
    cluster.node(3).is_up = true;
    assert_eq!(cluster.oldest_need(), Some(index));

    let metadata = SnapshotMetadata { conf_state: voters(1..=3), index, term: 2 };
    let (snapshot, now) = (Some(Snapshot { data: None, metadata }), cluster.now);
    let r#type = MessageType::MsgSnap.into();
    let message = Message { r#type, from: 1, to: 3, term: 2, snapshot, ..Default::default() };
    cluster.node(3).consensus.step(message, now).unwrap();
    cluster.node(1).consensus.snapshot_sent(3, true);
    (0..30).for_each(|_| cluster.write_mebibytes(3));
    cluster.assert_caught_up(1);
}

#[test]
fn the_wal_is_told_of_a_snapshot_without_waiting_for_a_tick() {
    let (mut cluster, index) = Cluster::sending_a_snapshot();
    assert_eq!(cluster.node(1).needed_after, [index, index]);
}

#[test]
fn a_read_that_fails_leads_to_a_snapshot() {
    let mut cluster = Cluster::leaving_one_behind();
    cluster.node(1).wal.remove(&20);
    cluster.node(3).misses_appends = false;
    cluster.ticks(10);
    assert_eq!((cluster.last_index(3), &cluster.snapshots_asked_for[..]), (19, &[3][..]));
}

#[test]
fn the_leader_lets_go_of_one_that_is_silent_dead_or_removed_and_when_it_resigns() {
    let endings: [fn(&mut Cluster); 4] = [
        |cluster| {
            cluster.node(3).is_up = false;
            cluster.ticks(100);
        },
        |cluster| {
            let now = cluster.now;
            cluster.node(3).is_up = false;
            cluster.node(1).consensus.peer_down(3, now);
        },
        |cluster| {
            let now = cluster.now;
            cluster.node(1).consensus.members_changed(64, &voters(1..=2), now);
        },
        |cluster| {
            cluster.node(1).consensus.transfer_leadership(2);
            cluster.settle();
        },
    ];
    for end in endings {
        let mut cluster = Cluster::leaving_one_behind();
        assert!(cluster.shelved() > 30);
        end(&mut cluster);
        cluster.ticks(1);
        assert!(cluster.oldest_need().is_none_or(|index| index == 64));
        assert_eq!(cluster.shelved(), 0);
    }
}

#[test]
fn the_shelf_knows_the_term_of_each_entry_and_of_the_one_before() {
    let mut shelf = shelf::Shelf::empty_after(4, 1);
    [(5, 2), (6, 2), (7, 5)].into_iter().for_each(|(index, term)| shelf.push(index, term));
    let runs = [3, 4, 5, 6, 7, 8].map(|index| shelf.run_at(index));
    assert_eq!(runs, [None, Some((4, 1)), Some((6, 2)), Some((6, 2)), Some((7, 5)), None]);
    shelf.drop_through(6);
    assert_eq!([5, 6].map(|index| shelf.run_at(index)), [None, Some((6, 2))]);
    shelf.drop_through(u64::MAX);
    assert_eq!((shelf.base(), shelf.end(), shelf.run_at(7)), (7, 7, Some((7, 5))));
}
