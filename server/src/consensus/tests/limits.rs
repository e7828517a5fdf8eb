//! The bounds on what consensus holds and sends. Entries share one buffer, and so take no memory.

use raft::Storage;

use super::*;

pub(super) fn mebibyte() -> Entry {
    static VALUE: [u8; 1 << 20] = [0; 1 << 20];
    Entry { data: Some(Bytes::from_static(&VALUE)), ..Entry::default() }
}

impl Cluster {
    pub(super) fn propose_entries(&mut self, entry: Entry, count: usize) {
        let expires = self.now + Duration::from_secs(7);
        for entry in vec![entry; count] {
            self.node(1).consensus.propose(Proposal { entry, expires, only_in_term: None });
        }
    }

    pub(super) fn last_index(&mut self, id: u64) -> u64 {
        self.node(id).consensus.node.raft.raft_log.last_index()
    }
}

#[test]
fn a_leader_that_applies_nothing_stops_logging() {
    let mut cluster = Cluster::new(1);
    let (before, now) = (cluster.last_index(1), cluster.now);
    for _ in 0..40 {
        cluster.propose_entries(mebibyte(), 1);
        cluster.node(1).consensus.poll(now, &mut OpenGate);
    }
    assert_eq!(cluster.last_index(1) - before, 32);
}

#[test]
fn a_follower_that_applies_nothing_stops_taking_appends() {
    let mut cluster = Cluster::new(3);
    let (before, now) = (cluster.last_index(2), cluster.now);
    for index in before..before + 40 {
        let entries = vec![Entry { index: index + 1, term: 2, ..mebibyte() }];
        let (r#type, commit) = (MessageType::MsgApp.into(), index + 1);
        let (from, to, term, log_term) = (1, 2, 2, 2);
        let append = Message {
            r#type,
            from,
            to,
            term,
            index,
            log_term,
            commit,
            entries,
            ..Message::default()
        };
        cluster.node(2).consensus.step(append, now).unwrap();
        cluster.node(2).consensus.poll(now, &mut OpenGate);
    }
    assert_eq!(cluster.last_index(2) - before, 32);
}

#[test]
fn small_proposals_share_the_next_write_and_a_full_batch_does_not_wait() {
    let mut cluster = Cluster::new(3);
    let before = cluster.last_index(1);
    cluster.node(1).disk_stalls = true;
    let mut logged_after = |entry| {
        cluster.propose_entries(entry, 1);
        cluster.settle();
        cluster.last_index(1) - before
    };
    let entries = [Entry::default(), Entry::default(), mebibyte(), Entry::default()];
    assert_eq!(entries.map(&mut logged_after), [1, 1, 3, 3]);
}

#[test]
fn forwarded_proposals_are_bounded_and_leave_in_batches() {
    let (mut held, now) = (Proposals::default(), Instant::now());
    let fill = |held: &mut Proposals| {
        (0..300).for_each(|_| held.add_forwarded(vec![mebibyte()], now, now))
    };
    fill(&mut held);
    held.drop_expired(now, false);
    assert_eq!((held.bytes(), held.is_empty()), (0, true));
    fill(&mut held);
    let taken = held.take(None, true, |_, _| Ruling::Log);
    assert_eq!(held.bytes(), 0);
    let sizes: Vec<_> = proposals::batches(taken, 100 << 20).map(|batch| batch.len()).collect();
    assert_eq!(sizes, [100, 100, 56]);
}

#[test]
fn changes_of_members_leave_one_at_a_time() {
    let (mut held, now) = (Proposals::default(), Instant::now());
    let change = Entry { r#type: EntryType::EntryConfChange.into(), ..Entry::default() };
    held.add_forwarded(vec![Entry::default(), change.clone(), change], now, now);
    let taken = [true, false, true].map(|may| held.take(None, may, |_, _| Ruling::Log).len());
    assert_eq!(taken, [2, 0, 1]);
}

#[test]
fn the_log_is_cut_by_its_bytes_and_shelves_what_a_follower_lacks() {
    let retention = Retention { cut_every: 1000, keep: 1000, memory_bytes: 16 << 20 };
    let entries: Vec<_> = (1..=600).map(|index| Entry { index, term: 1, ..mebibyte() }).collect();
    let (hard_state, applied) = Default::default();
    let mut log = Log::new(Recovered { hard_state, applied, entries: entries[..10].into() });
    log.append(&entries[10..]);
    assert_eq!([7, 8].map(|applied| log.is_due_for_cut(applied, &retention)), [false, true]);
    let kept = [Some(0), Some(500), None].map(|needed| {
        log.cut(600, needed, &retention);
        (601 - log.first_index().unwrap(), log.entries_after(0).count())
    });
    // The first ten are from before the start.
    assert_eq!(kept, [(590, 16), (100, 16), (16, 16)]);
}

#[test]
fn a_follower_that_is_slow_but_there_needs_no_snapshot() {
    let mut cluster = Cluster::new(3);
    cluster.ticks(20);
    cluster.node(3).is_up = false;
    (0..30).for_each(|_| cluster.propose(1, "a", None));
    cluster.settle();
    cluster.node(3).is_up = true;
    cluster.ticks(3);
    assert_eq!((cluster.node(3).applied.len(), cluster.snapshots_asked_for.len()), (30, 0));
}
