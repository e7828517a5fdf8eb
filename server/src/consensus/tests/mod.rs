//! Small clusters on a perfect network, whose disks the test controls.

mod batching;
mod catch_up;
mod limits;
mod reads;

use bytes::Bytes;
use quorate_proto::raftpb::Snapshot;

use super::*;

const TICK: Duration = Duration::from_millis(100);

/// Logs everything.
struct OpenGate;

impl Gate for OpenGate {
    fn begin_term(&mut self, _: u64, _: &mut dyn Iterator<Item = &Entry>) {}

    fn judge(&mut self, _: &Entry, _: u64) -> Ruling {
        Ruling::Log
    }
}

struct Node {
    consensus: Consensus,
    is_up: bool,
    disk_stalls: bool,
    unfinished_write: Option<u64>,
    applied: Vec<Bytes>,
    read: Option<u64>,
    misses_appends: bool,
    wal: BTreeMap<u64, Entry>,
    needed_after: Vec<u64>,
    /// Counts the reads of `wal`, each of one entry.
    fetched: usize,
}

struct Cluster {
    nodes: Vec<Node>,
    now: Instant,
    snapshots_asked_for: Vec<u64>,
}

fn voters(ids: impl IntoIterator<Item = u64>) -> ConfState {
    ConfState { voters: ids.into_iter().collect(), ..Default::default() }
}

impl Cluster {
    /// With member 1 as leader.
    fn new(size: u64) -> Self {
        let now = Instant::now();
        let node = |id| {
            let retention = Retention { cut_every: 10, keep: 5, memory_bytes: 16 << 20 };
            let (pre_vote, eager_start) = (true, true);
            let settings = Settings {
                id,
                tick: TICK,
                election_ticks: 10,
                pre_vote,
                eager_start,
                retention,
                seed: id,
            };
            let recovered = Recovered {
                hard_state: HardState { term: 1, vote: 0, commit: 0 },
                applied: SnapshotMetadata { conf_state: voters(1..=size), index: size, term: 1 },
                entries: Vec::new(),
            };
            Node {
                consensus: Consensus::new(settings, recovered, now).unwrap(),
                is_up: true,
                disk_stalls: false,
                unfinished_write: None,
                applied: Vec::new(),
                read: None,
                misses_appends: false,
                wal: BTreeMap::new(),
                needed_after: Vec::new(),
                fetched: 0,
            }
        };
        let nodes = (1..=size).map(node).collect();
        let mut cluster = Self { nodes, now, snapshots_asked_for: Vec::new() };
        cluster.pass(TICK / 5);
        assert!(cluster.node(1).consensus.is_leader());
        cluster
    }

    fn node(&mut self, id: u64) -> &mut Node {
        &mut self.nodes[id as usize - 1]
    }

    fn propose(&mut self, id: u64, text: &'static str, only_in_term: Option<u64>) {
        let entry = Entry { data: Some(text.into()), ..Default::default() };
        let expires = self.now + Duration::from_secs(7);
        self.node(id).consensus.propose(Proposal { entry, expires, only_in_term });
    }

    /// Delivers a proposal that member 2 sent while that one led.
    fn forward_late_to(&mut self, to: u64) {
        let entries = vec![Entry { data: Some("late".into()), ..Default::default() }];
        let (now, kind) = (self.now, MessageType::MsgProp.into());
        let late = Message { r#type: kind, from: 2, to, entries, ..Default::default() };
        self.node(to).consensus.step(late, now).unwrap();
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.settle();
    }

    fn ticks(&mut self, count: usize) {
        for _ in 0..count {
            let now = self.now;
            self.nodes.iter_mut().for_each(|node| node.consensus.tick(now));
            self.pass(TICK);
        }
    }

    fn settle(&mut self) {
        (0..30).for_each(|_| self.exchange());
    }

    fn exchange(&mut self) {
        let mut messages = Vec::new();
        for node in self.nodes.iter_mut().filter(|node| node.is_up) {
            let work = node.consensus.poll(self.now, &mut OpenGate);
            let written = work.write.iter().flat_map(|write| &write.entries);
            node.wal.extend(written.map(|entry| (entry.index, entry.clone())));
            for fetch in work.fetches {
                let entry = node.wal.get(fetch.indexes.start());
                let entry = entry.filter(|entry| entry.term == fetch.term);
                node.consensus.fetched(&fetch, entry.map(|entry| vec![entry.clone()]));
                node.fetched += 1;
            }
            if let Some(needed_after) = work.needed_after {
                node.needed_after = needed_after;
            }
            node.unfinished_write = work.write.map(|w| w.number).or(node.unfinished_write);
            if let Some(number) = node.unfinished_write.take_if(|_| !node.disk_stalls) {
                node.consensus.persisted(number);
            }
            for entry in work.committed {
                node.consensus.applied(entry.index);
                node.applied.extend(entry.data);
            }
            node.read = work.confirmed_read.or(node.read);
            messages.extend(work.messages);
        }
        for message in messages {
            let (now, is_append) = (self.now, message.r#type() == MessageType::MsgApp);
            let is_missed = is_append && self.node(message.to).misses_appends;
            if message.r#type() == MessageType::MsgSnap {
                self.snapshots_asked_for.push(message.to);
            } else if self.node(message.to).is_up && !is_missed {
                self.node(message.to).consensus.step(message, now).unwrap();
            }
        }
    }
}

#[test]
fn nothing_commits_until_a_quorum_has_it_on_disk() {
    let mut cluster = Cluster::new(3);
    cluster.node(2).disk_stalls = true;
    cluster.node(3).disk_stalls = true;
    cluster.propose(2, "a", None);
    cluster.ticks(3);
    assert_eq!(cluster.node(1).applied, [""; 0]);
    cluster.node(3).disk_stalls = false;
    cluster.settle();
    assert_eq!(cluster.node(1).applied, ["a"]);
}

#[test]
fn a_vote_is_not_sent_before_it_is_on_disk() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).is_up = false;
    cluster.node(3).disk_stalls = true;
    cluster.ticks(60);
    assert!(!cluster.node(2).consensus.is_leader() && !cluster.node(3).consensus.is_leader());
    cluster.node(3).disk_stalls = false;
    cluster.ticks(60);
    assert!(cluster.node(2).consensus.is_leader() || cluster.node(3).consensus.is_leader());
}

#[test]
fn a_dead_leader_is_replaced_within_a_tick_and_held_proposals_go_through() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).is_up = false;
    let now = cluster.now;
    cluster.node(2).consensus.peer_down(1, now);
    cluster.node(3).consensus.peer_down(1, now);
    cluster.propose(3, "held", None);
    cluster.pass(TICK / 5);
    assert_eq!(cluster.node(3).consensus.status().leader, 2);
    assert_eq!(cluster.node(3).applied, ["held"]);
}

#[test]
fn a_split_vote_after_a_leaders_death_is_repeated_before_the_election_timeout() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).is_up = false;
    let (term, now) = (cluster.node(2).consensus.status().term, cluster.now);
    cluster.node(2).consensus.peer_down(1, now);
    cluster.node(3).consensus.peer_down(1, now);
    // Both turns have come by the time that either runs.
    cluster.pass(TICK);
    assert_eq!(cluster.node(2).consensus.status(), RaftStatus { leader: 0, term: term + 1 });
    cluster.ticks(3);
    assert_eq!(cluster.node(3).consensus.status(), RaftStatus { leader: 2, term: term + 2 });
}

#[test]
fn one_follower_that_wrongly_thinks_the_leader_dead_disturbs_nobody() {
    let mut cluster = Cluster::new(3);
    let (before, now) = (cluster.node(1).consensus.status(), cluster.now);
    cluster.node(2).consensus.peer_down(1, now);
    cluster.pass(TICK / 5);
    cluster.ticks(2);
    assert!(cluster.nodes.iter().all(|node| node.consensus.status() == before));
}

#[test]
fn a_transfer_loses_no_proposal_but_voids_the_old_leaders_own_decisions() {
    let mut cluster = Cluster::new(3);
    let term = cluster.node(1).consensus.status().term;
    cluster.node(1).consensus.transfer_leadership(3);
    cluster.propose(1, "client", None);
    cluster.propose(1, "expiry", Some(term));
    cluster.settle();
    assert!(cluster.node(3).consensus.is_leader());
    assert_eq!(cluster.node(2).applied, ["client"]);
}

#[test]
fn a_leader_that_removes_itself_with_a_write_under_way_goes_quiet() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).disk_stalls = true;
    cluster.propose(1, "a", None);
    cluster.settle();
    let now = cluster.now;
    cluster
        .nodes
        .iter_mut()
        .for_each(|node| node.consensus.members_changed(4, &voters(2..=3), now));
    cluster.node(1).disk_stalls = false;
    cluster.pass(TICK / 5);
    assert!(cluster.node(2).consensus.is_leader());
}

#[test]
fn a_follower_behind_the_cut_needs_a_snapshot() {
    let mut cluster = Cluster::new(3);
    cluster.node(3).is_up = false;
    cluster.ticks(12);
    (0..30).for_each(|_| cluster.propose(1, "a", None));
    cluster.settle();
    cluster.node(3).is_up = true;
    cluster.ticks(3);
    assert_eq!(cluster.snapshots_asked_for, [3]);
}

#[test]
fn messages_that_raft_would_panic_on_are_refused() {
    use MessageType::*;
    let entry = |index, term| Entry { index, term, ..Default::default() };
    let snapshot = |conf_state| {
        Some(Snapshot { data: None, metadata: SnapshotMetadata { conf_state, index: 9, term: 2 } })
    };
    let of = |kind: MessageType, to| Message {
        r#type: kind as i32,
        from: 3,
        to,
        term: 2,
        ..Default::default()
    };
    let append = Message { index: 4, log_term: 2, ..of(MsgApp, 2) };
    let refused = [
        Message { entries: vec![entry(0, 0)], ..of(MsgProp, 2) },
        Message { term: 0, ..of(MsgProp, 1) },
        Message { term: 0, ..of(MsgReadIndex, 1) },
        Message { entries: vec![entry(0, 0)], ..of(MsgReadIndex, 2) },
        of(MsgTransferLeader, 2),
        Message { term: 0, ..of(MsgVote, 2) },
        Message { term: u64::MAX, ..of(MsgHeartbeat, 2) },
        Message { index: 99, ..of(MsgAppResp, 1) },
        Message { entries: vec![entry(6, 2)], ..append.clone() },
        Message { entries: vec![entry(5, 0)], ..append.clone() },
        Message { index: 99, log_term: 0, commit: 99, ..append.clone() },
        Message { log_term: 1, ..append },
        Message { snapshot: snapshot(voters([2, 2])), ..of(MsgSnap, 2) },
        Message { snapshot: snapshot(voters([0, 2])), ..of(MsgSnap, 2) },
        Message { r#type: 21, ..of(MsgHup, 2) },
    ];
    let mut cluster = Cluster::new(3);
    for message in refused {
        let now = cluster.now;
        let stepped = cluster.node(message.to).consensus.step(message.clone(), now);
        assert!(stepped.is_err(), "{message:?}");
    }
    cluster.propose(2, "still working", None);
    cluster.settle();
    assert_eq!(cluster.node(3).applied, ["still working"]);
}

#[test]
fn a_member_that_has_lost_entries_never_answers_again() {
    let of = |kind: MessageType, term| Message {
        r#type: kind as i32,
        from: 3,
        to: 2,
        term,
        ..Default::default()
    };
    // Its log is too short; or long enough, but it has forgotten the whole term.
    for (term, commit) in [(2, 5), (3, 4)] {
        let mut cluster = Cluster::new(3);
        let now = cluster.now;
        let member = &mut cluster.node(2).consensus;
        let stepped = member.step(Message { commit, ..of(MessageType::MsgHeartbeat, term) }, now);
        assert!(matches!(stepped, Err(Refusal::LostLog { .. })), "{stepped:?}");

        let context = Some("CampaignTransfer".into());
        let vote = Message { index: 9, log_term: 3, context, ..of(MessageType::MsgVote, 4) };
        member.step(vote, now).unwrap();
        cluster.node(3).is_up = false;
        cluster.propose(1, "needs member 2", None);
        cluster.ticks(3);
        assert_eq!(cluster.node(1).applied, [""; 0]);
        assert_eq!(cluster.node(2).consensus.status().term, 2);
    }
}

#[test]
fn an_old_copy_does_not_commit_entries_that_its_leader_has_replaced() {
    // It had heard of term 2, and still ended in two entries of term 1.
    for (leaders_term_at_5, is_old_copy) in [(2, true), (1, false)] {
        let mut cluster = Cluster::new(3);
        let recovered = Recovered {
            hard_state: HardState { term: 2, vote: 0, commit: 3 },
            applied: SnapshotMetadata { conf_state: voters(1..=3), index: 3, term: 1 },
            entries: [4, 5].map(|index| Entry { index, term: 1, ..Default::default() }).into(),
        };
        let (now, settings) = (cluster.now, cluster.node(2).consensus.settings.clone());
        let mut member = Consensus::new(settings, recovered, now).unwrap();
        let of = |kind: MessageType| Message {
            r#type: kind as i32,
            from: 1,
            to: 2,
            term: 2,
            commit: 5,
            ..Default::default()
        };
        member.step(of(MessageType::MsgHeartbeat), now).unwrap();
        assert_eq!(member.commit_index(), 3);

        let append = Message { index: 5, log_term: leaders_term_at_5, ..of(MessageType::MsgApp) };
        let lost = Refusal::LostLog { stored: 5, held: 3 };
        assert_eq!(member.step(append, now).err(), is_old_copy.then_some(lost));
        assert_eq!(member.commit_index(), if is_old_copy { 3 } else { 5 });
    }
}

#[test]
fn a_former_leader_passes_on_only_what_cannot_have_waited_long() {
    for (has_stalled, ticks, applied) in
        [(false, 0, &["late"][..]), (true, 0, &[]), (false, 21, &[])]
    {
        let mut cluster = Cluster::new(3);
        let now = cluster.now;
        if has_stalled {
            cluster.node(1).consensus.woke_from_stall(now);
        }
        cluster.node(1).consensus.transfer_leadership(3);
        cluster.settle();
        cluster.ticks(ticks);
        cluster.forward_late_to(1);
        cluster.settle();
        assert_eq!(cluster.node(3).applied, applied);
    }
}

#[test]
fn a_leader_that_was_cut_off_passes_on_nothing() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).is_up = false;
    while cluster.node(1).consensus.is_leader() || cluster.node(2).consensus.status().leader < 2 {
        let now = cluster.now;
        cluster.node(1).consensus.poll(now, &mut OpenGate);
        cluster.ticks(1);
    }
    cluster.node(1).is_up = true;
    cluster.forward_late_to(1);
    cluster.ticks(3);
    cluster.propose(1, "fresh", None);
    cluster.settle();
    assert_eq!(cluster.node(3).applied, ["fresh"]);
}

#[test]
fn a_member_that_wakes_and_is_elected_takes_what_is_forwarded() {
    let mut cluster = Cluster::new(3);
    let now = cluster.now;
    cluster.node(3).consensus.woke_from_stall(now);
    cluster.node(1).consensus.transfer_leadership(3);
    cluster.settle();
    cluster.propose(2, "fresh", None);
    cluster.settle();
    assert_eq!(cluster.node(3).applied, ["fresh"]);
}

#[test]
fn a_leader_holds_what_is_forwarded_for_as_long_as_its_sender_waits() {
    let mut cluster = Cluster::new(3);
    cluster.node(1).disk_stalls = true;
    for text in ["being written", "held"] {
        cluster.propose(2, text, None);
        cluster.settle();
    }
    cluster.ticks(60);
    cluster.node(1).disk_stalls = false;
    cluster.ticks(1);
    assert_eq!(cluster.node(2).applied, ["being written", "held"]);
}

#[test]
fn a_member_takes_over_only_once_its_entries_are_on_disk() {
    let mut cluster = Cluster::new(3);
    cluster.node(2).disk_stalls = true;
    cluster.propose(1, "a", None);
    cluster.settle();
    let (r#type, now) = (MessageType::MsgTimeoutNow.into(), cluster.now);
    let order = Message { r#type, from: 1, to: 2, term: 2, ..Default::default() };
    cluster.node(2).consensus.step(order, now).unwrap();
    cluster.settle();
    assert_eq!(cluster.node(2).consensus.status(), RaftStatus { leader: 1, term: 2 });
    cluster.node(2).disk_stalls = false;
    cluster.settle();
    assert_eq!(cluster.node(3).consensus.status(), RaftStatus { leader: 2, term: 3 });
}

#[test]
fn no_message_of_a_new_term_leaves_before_that_term_is_on_disk() {
    let mut cluster = Cluster::new(3);
    let (r#type, now) = (MessageType::MsgHeartbeat.into(), cluster.now);
    let follower = &mut cluster.node(2).consensus;
    follower.step(Message { r#type, from: 3, to: 2, term: 3, ..Default::default() }, now).unwrap();
    let work = follower.poll(now, &mut OpenGate);
    assert_eq!(work.messages, []);
    follower.persisted(work.write.unwrap().number);
    assert_eq!(follower.poll(now, &mut OpenGate).messages.len(), 1);
}

#[test]
fn members_from_before_a_snapshot_do_not_replace_its_own() {
    let mut cluster = Cluster::new(3);
    let (r#type, now) = (MessageType::MsgSnap.into(), cluster.now);
    let metadata = SnapshotMetadata { conf_state: voters(1..=4), index: 50, term: 2 };
    let snapshot = Some(Snapshot { data: None, metadata: metadata.clone() });
    let follower = &mut cluster.node(2).consensus;
    let message = Message { r#type, from: 1, to: 2, term: 2, snapshot, ..Default::default() };
    follower.step(message, now).unwrap();
    let mut written = follower.poll(now, &mut OpenGate).write.unwrap().snapshot.unwrap();
    written.conf_state.voters.sort_unstable();
    assert_eq!(written.conf_state.voters, metadata.conf_state.voters);
    follower.members_changed(49, &voters(1..=3), now);
    assert_eq!(follower.voters(), [1, 2, 3, 4]);
}

#[test]
fn the_commit_index_reaches_the_log_with_the_next_tick() {
    let mut cluster = Cluster::new(3);
    let now = cluster.now;
    let leader = &mut cluster.node(1).consensus;
    let written = [(); 2].map(|()| {
        leader.tick(now);
        leader.poll(now, &mut OpenGate).write.map(|write| write.hard_state.commit)
    });
    assert_eq!(written, [Some(4), None]);
}
