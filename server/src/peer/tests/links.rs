//! Members of one cluster.

use std::io;

use futures_util::{StreamExt, stream};
use quorate_proto::raftpb::Snapshot;

use super::*;
use crate::peer::stream_queue::{ENTRY_BACKLOG_BYTES, NotQueued, StreamKind, StreamQueue};

#[tokio::test]
async fn a_burst_arrives_in_order_and_as_one_event() {
    let (one, mut two) = End::pair().await;
    let burst: Vec<_> = (1..=100).map(|index| append(index, 100)).collect();
    burst.iter().for_each(|message| one.transport.send(message.clone()));
    assert_eq!(two.event().await, PeerEvent::Messages(burst));

    let large: Vec<_> = [3 << 20, 1, 600 << 10, 0].map(|bytes| append(7, bytes)).into();
    large.iter().for_each(|message| one.transport.send(message.clone()));
    assert!(two.messages(4).await == large);
}

#[tokio::test]
async fn a_member_that_does_not_know_its_caller_answers_by_post() {
    let (mut leader, mut joiner) = (End::start(1), End::start(2));
    leader.transport.set_members(&[joiner.info()], &[]);
    leader.transport.send(append(1, 10));
    assert_eq!(joiner.messages(1).await, [append(1, 10)]);
    joiner.transport.send(message(MessageType::MsgAppResp, 2, 1));
    assert_eq!(leader.messages(1).await, [message(MessageType::MsgAppResp, 2, 1)]);
    assert_eq!(leader.transport.active_since(2), None);

    joiner.transport.add_remotes(&[leader.info()]);
    joiner.transport.set_members(&[], &[]);
    eventually("a stream", async || leader.transport.active_since(2).is_some()).await;
}

#[tokio::test]
async fn a_dead_peer_is_reported_down_and_then_unreachable() {
    let (mut one, two) = End::pair().await;
    drop(two);
    one.wait_for(PeerEvent::Down(2)).await;
    assert_eq!(one.transport.active_since(2), None);
    for to in [2, 99] {
        one.transport.send(message(MessageType::MsgHeartbeat, 1, to));
        one.wait_for(PeerEvent::Unreachable(to)).await;
    }
}

#[tokio::test]
async fn a_peer_is_found_at_its_next_url_and_at_a_new_one() {
    let (one, old) = End::pair().await;
    let (dead_url, mut moved) = (old.url.to_string(), End::start(2));
    drop(old);
    eventually("the loss", async || one.transport.active_since(2).is_none()).await;
    let peer_urls = vec![dead_url, "no URL".into(), moved.url.to_string()];
    one.transport.set_members(&[MemberInfo { peer_urls, ..moved.info() }], &[]);
    moved.transport.set_members(&[one.info()], &[]);
    eventually("a stream", async || one.transport.active_since(2).is_some()).await;
    one.transport.send(append(1, 10));
    assert_eq!(moved.messages(1).await, [append(1, 10)]);
}

#[tokio::test]
async fn a_removed_member_gets_what_was_queued_and_then_the_news() {
    let (one, mut two) = End::pair().await;
    one.transport.send(append(1, 10));
    one.transport.set_members(&[one.info()], &[2]);
    assert_eq!(two.messages(1).await, [append(1, 10)]);
    two.wait_for(PeerEvent::RemovedBy(1)).await;
}

fn snapshot_message() -> Message {
    let snapshot = Snapshot { data: Some("{}".into()), ..Default::default() };
    Message { snapshot: Some(snapshot), ..message(MessageType::MsgSnap, 1, 2) }
}

#[tokio::test]
async fn a_snapshot_arrives_whole_or_its_sender_learns_why_not() {
    let (one, two) = End::pair().await;
    let send = |pieces: Vec<io::Result<Bytes>>| {
        one.transport.send_snapshot(snapshot_message(), Box::pin(stream::iter(pieces)))
    };
    let file: Vec<u8> = (0..1_000_000u32).map(|n| (n % 251) as u8).collect();
    send(file.chunks(70_000).map(|it| Ok(Bytes::copy_from_slice(it))).collect()).await.unwrap();

    let refused = send(vec![]).await.unwrap_err().to_string();
    assert!(refused.contains("the file is empty"), "{refused}");
    send(vec![Ok(file.clone().into()), Err(io::Error::other("no more"))]).await.unwrap_err();
    assert!(*two.host.snapshots.lock() == [(snapshot_message(), file)]);
}

#[tokio::test]
async fn a_backlog_is_bounded_and_leaves_room_for_heartbeats() {
    let queue = StreamQueue::new(StreamKind::Message, CancellationToken::new());
    let entry = append(1, 1 << 20);
    let queued = std::iter::repeat_with(|| queue.push(&entry)).take_while(Result::is_ok).count();
    assert_eq!(queued, ENTRY_BACKLOG_BYTES >> 20);
    assert_eq!(queue.push(&entry), Err(NotQueued::Full));
    assert_eq!(queue.push(&message(MessageType::MsgHeartbeat, 1, 2)), Ok(()));

    queue.clone().batches().take(2).count().await;
    assert_eq!(queue.push(&entry), Ok(()));
}

/// One test, since each part waits out the timeout.
#[tokio::test]
async fn silence_ends_a_link_and_heartbeats_keep_one() {
    let (one, _two) = End::pair().await;
    let since = one.transport.active_since(2);

    let hang_up = CancellationToken::new();
    let unread = StreamQueue::new(StreamKind::Message, hang_up.clone());
    let (_mute_peer, io) = tokio::io::duplex(1);
    let mut silent = response::ResponseReader::new(io, TIMEOUT);
    let longer_than_the_timeout = tokio::time::sleep(TIMEOUT.mul_f32(1.1));
    let (reason, read, ()) =
        tokio::join!(unread.keep_alive(TIMEOUT), silent.read(), longer_than_the_timeout);

    assert_eq!((reason, hang_up.is_cancelled()), ("the peer stopped reading", true));
    assert_eq!(read.unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(one.transport.active_since(2), since);
}
