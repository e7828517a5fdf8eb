use super::*;

/// What member 2 sends when a read begins there.
fn request_of_follower(cluster: &mut Cluster) -> Message {
    let (now, follower) = (cluster.now, &mut cluster.node(2).consensus);
    follower.begin_read();
    follower.poll(now, &mut OpenGate).messages.remove(0)
}

fn kinds_sent_upon(cluster: &mut Cluster, request: Message) -> Vec<MessageType> {
    let (now, leader) = (cluster.now, &mut cluster.node(1).consensus);
    leader.step(request, now).unwrap();
    leader.poll(now, &mut OpenGate).messages.iter().map(Message::r#type).collect()
}

#[test]
fn among_three_voters_a_followers_read_takes_one_round_trip() {
    let mut cluster = Cluster::new(3);
    cluster.propose(1, "a", None);
    cluster.settle();
    cluster.node(2).consensus.begin_read();
    (0..3).for_each(|_| cluster.exchange());
    assert_eq!(cluster.node(2).read, Some(5));
}

#[test]
fn a_read_brings_a_lost_append_again_without_a_tick() {
    let mut cluster = Cluster::new(3);
    cluster.node(2).misses_appends = true;
    cluster.propose(1, "lost", None);
    cluster.settle();
    cluster.node(2).misses_appends = false;
    cluster.node(2).consensus.begin_read();
    cluster.settle();
    assert_eq!(cluster.node(2).read, Some(5));
    assert_eq!(cluster.node(2).applied, ["lost"]);
}

#[test]
fn a_request_that_states_no_term_or_another_needs_heartbeats() {
    for stated in [0, 1, 3] {
        let mut cluster = Cluster::new(3);
        let request = request_of_follower(&mut cluster);
        assert_eq!((request.term, request.log_term), (0, 2));
        let sent = kinds_sent_upon(&mut cluster, Message { log_term: stated, ..request });
        assert_eq!(sent, [MessageType::MsgHeartbeat; 2]);
    }
}

#[test]
fn a_learner_or_a_stranger_makes_no_quorum_with_the_leader() {
    for learners in [vec![2], vec![]] {
        let mut cluster = Cluster::new(3);
        let (request, now) = (request_of_follower(&mut cluster), cluster.now);
        let leader = &mut cluster.node(1).consensus;
        leader.members_changed(4, &voters([1, 3]), now);
        leader.members_changed(4, &ConfState { learners, ..voters([1, 3]) }, now);
        let sent = kinds_sent_upon(&mut cluster, request);
        assert!(sent.contains(&MessageType::MsgHeartbeat));
        assert!(!sent.contains(&MessageType::MsgReadIndexResp));
    }
}

#[test]
fn among_more_voters_a_leader_and_one_follower_confirm_no_read() {
    for size in [4, 5] {
        let mut cluster = Cluster::new(size);
        (3..=size).for_each(|id| cluster.node(id).is_up = false);
        cluster.node(2).consensus.begin_read();
        cluster.ticks(2);
        assert_eq!(cluster.node(2).read, None);
        cluster.node(3).is_up = true;
        cluster.ticks(4);
        assert_eq!(cluster.node(2).read, Some(size + 1));
    }
}

#[test]
fn a_new_leader_answers_no_request_before_its_first_commit() {
    let mut cluster = Cluster::new(3);
    let request = request_of_follower(&mut cluster);
    cluster.node(1).consensus.transfer_leadership(3);
    (1..=2).for_each(|id| cluster.node(id).misses_appends = true);
    cluster.settle();
    let (now, leader) = (cluster.now, &mut cluster.node(3).consensus);
    assert!(leader.is_leader());
    leader.step(Message { to: 3, log_term: leader.status().term, ..request }, now).unwrap();
    assert_eq!(leader.poll(now, &mut OpenGate).messages, []);
}

#[test]
fn a_leader_cut_off_confirms_no_read_until_it_is_back() {
    let mut cluster = Cluster::new(3);
    cluster.node(2).is_up = false;
    cluster.node(3).is_up = false;
    cluster.node(1).consensus.begin_read();
    cluster.ticks(2);
    assert_eq!(cluster.node(1).read, None);
    cluster.node(2).is_up = true;
    cluster.ticks(4);
    assert_eq!(cluster.node(1).read, Some(4));
}

#[test]
fn a_late_reply_to_a_repeated_read_request_confirms_no_later_read() {
    let mut cluster = Cluster::new(3);
    let now = cluster.now;
    let leader = &mut cluster.node(1).consensus;
    let message = |kind: MessageType, from| Message {
        r#type: kind.into(),
        from,
        to: 1,
        ..Default::default()
    };
    let entries = vec![Entry { data: Some("repeated".into()), ..Default::default() }];
    let request = Message { entries, ..message(MessageType::MsgReadIndex, 2) };
    leader.step(request.clone(), now).unwrap();
    let Message { term, context, .. } = leader.poll(now, &mut OpenGate).messages.remove(0);
    let reply = |from| Message {
        term,
        context: context.clone(),
        ..message(MessageType::MsgHeartbeatResp, from)
    };
    leader.step(reply(3), now).unwrap();
    assert_eq!(leader.poll(now, &mut OpenGate).messages[0].entries, request.entries);

    leader.begin_read();
    leader.poll(now, &mut OpenGate);
    leader.step(request, now).unwrap();
    leader.step(reply(2), now).unwrap();
    assert_eq!(leader.poll(now, &mut OpenGate).confirmed_read, None);
}
