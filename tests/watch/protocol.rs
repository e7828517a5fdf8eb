//! Each feature of the protocol, as etcd has it.

use futures_util::future::join_all;
use quorate_harness::request::{Op, delete, put, txn, watch_prefix};
use quorate_proto::etcdserverpb::{DeleteRangeRequest, LeaseRevokeRequest, PutRequest};

use super::*;

#[tokio::test]
async fn keys_ranges_filters_and_previous_values_live_and_replayed() {
    let (_node, client) = single(&[]).await;
    let filtered = |filter| WatchCreateRequest { filters: vec![filter, 99], ..range("a", "z") };
    let cases: [(_, &[_]); _] = [
        (key("b"), &["b=1@2", "b=2@4", "-b@5"]),
        (key(""), &["\\x00=0@6"]),
        (range("a", "c"), &["b=1@2", "a=1@3", "b=2@4", "-a@5", "-b@5"]),
        (range("c", "\0"), &["c=1@3", "-c@7"]),
        (range("", "b"), &["a=1@3", "-a@5", "\\x00=0@6"]),
        (filtered(0), &["-a@5", "-b@5", "-c@7"]),
        (filtered(1), &["b=1@2", "c=1@3", "a=1@3", "b=2@4"]),
        (WatchCreateRequest { prev_kv: true, ..key("b") }, &["b=1@2", "b=2@4 was 1", "-b@5 was 2"]),
    ];
    let mut live = join_all(cases.iter().map(|case| Stream::open(&client, case.0.clone()))).await;
    let mut future = Stream::open(&client, from(5, key("b"))).await;

    let lease = client.grant(600).await.unwrap();
    client.put("b", "1").await.unwrap();
    client
        .txn(txn([PutRequest { lease, ..put("c", "1") }.op(), put("a", "1").op()]))
        .await
        .unwrap();
    client.put("b", "2").await.unwrap();
    let up_to_c = DeleteRangeRequest { range_end: "c".into(), ..delete("a") };
    client.kv().delete_range(up_to_c).await.unwrap();
    client.put("\0", "0").await.unwrap();
    client.lease().lease_revoke(LeaseRevokeRequest { id: lease }).await.unwrap();

    future.expect(&["-b@5"]).await;
    for ((request, expected), stream) in cases.into_iter().zip(&mut live) {
        stream.expect(expected).await;
        assert_eq!(stream.ask(progress()).await.events, [], "nothing more for {request:?}");
        Stream::open(&client, from(1, request)).await.expect(expected).await;
    }
}

#[tokio::test]
async fn ids_refusals_and_cancellation() {
    let (_node, client) = single(&[]).await;
    let mut stream = Stream::open(&client, key("a")).await;
    let with_id = |watch_id| WatchCreateRequest { watch_id, ..key("b") };
    for (asked, given) in [(2, 2), (0, 1), (0, 3), (-7, -7)] {
        assert_eq!(stream.create(with_id(asked)).await.watch_id, given);
    }
    for (request, reason) in [
        (with_id(2), "mvcc: duplicate watch ID provided on the WatchStream"),
        (range("b", "b"), "mvcc: watcher range is empty"),
        (range("b", "a"), "mvcc: watcher range is empty"),
        (from(-1, key("a")), "etcdserver: mvcc: required revision has been compacted"),
    ] {
        assert_eq!(stream.refused(request).await, reason);
    }

    stream.send(cancel(99));
    stream.0.send(WatchRequest::default());
    for id in [1, 2, 3, -7] {
        let reply = stream.ask(cancel(id)).await;
        assert_eq!((reply.watch_id, reply.canceled, revision(&reply)), (id, true, 1));
    }
    client.put("b", "1").await.unwrap();
    assert_eq!(stream.create(with_id(0)).await.watch_id, 4, "IDs are not given out again");
    assert_eq!(revision(&stream.create(with_id(2)).await), 2);

    // A watch outlives the client's half of the stream.
    let Duplex { mut replies, requests } = stream.0;
    drop(requests);
    client.put("a", "1").await.unwrap();
    let reply = quorate_harness::in_time("an event", replies.message()).await.unwrap().unwrap();
    assert_eq!((reply.watch_id, revision(&reply), reply.events.len()), (0, 3, 1));
}

#[tokio::test]
async fn compaction_ends_only_watches_from_before_it() {
    let (_node, client) = single(&[]).await;
    let mut quiet = Stream::open(&client, key("quiet")).await;
    for value in ["1", "2"] {
        client.put("k", value).await.unwrap();
    }
    client.kv().delete_range(delete("k")).await.unwrap();
    client.put("k", "3").await.unwrap();
    client.compact(4).await.unwrap();

    let mut stream = Stream::open(&client, from(3, key("k"))).await;
    let ended = stream.next().await;
    assert_eq!((ended.canceled, ended.compact_revision, revision(&ended)), (true, 4, 0));
    assert!(stream.ask(cancel(0)).await.canceled);

    stream.create(WatchCreateRequest { prev_kv: true, ..from(4, key("k")) }).await;
    stream.expect(&["-k@4", "k=3@5"]).await;
    client.put("quiet", "1").await.unwrap();
    quiet.expect(&["quiet=1@6"]).await;
}

#[tokio::test]
async fn a_large_revision_comes_whole_or_in_fragments() {
    let (_node, client) = single(&["--max-request-bytes=262144"]).await;
    for name in ["k1", "k2", "k3", "k4", "k5", "k6", "k7"] {
        client.put(name, vec![b'v'; 250_000]).await.unwrap();
    }
    let request = |fragment| WatchCreateRequest { fragment, prev_kv: true, ..watch_prefix("k") };
    let mut whole = Stream::open(&client, request(false)).await;
    let mut split = Stream::open(&client, request(true)).await;
    let all = DeleteRangeRequest { range_end: "l".into(), ..delete("k") };
    client.kv().delete_range(all).await.unwrap();

    let mut events = Vec::new();
    for expected in [(3, true), (3, true), (1, false)] {
        let reply = split.next().await;
        assert_eq!((reply.events.len(), reply.fragment), expected);
        events.extend(reply.events);
    }
    let reply = whole.next().await;
    assert!(!reply.fragment && reply.events == events);
}

#[tokio::test]
async fn periodic_progress_goes_to_those_who_ask() {
    let (_node, client) = single(&["--watch-progress-notify-interval=100ms"]).await;
    let written = client.put("other", "1").await.unwrap();
    let mut stream = Stream::open(&client, key("unasked")).await;
    let asking = |request| WatchCreateRequest { progress_notify: true, ..request };
    stream.create(asking(from(100, key("future")))).await;
    let id = stream.create(asking(key("k"))).await.watch_id;
    for _ in 0..3 {
        let reply = stream.next().await;
        assert_eq!((reply.watch_id, revision(&reply), reply.events.len()), (id, written, 0));
    }
}

#[tokio::test]
async fn requested_progress_follows_every_acknowledged_event() {
    let (_node, client) = single(&[]).await;
    let mut stream = Stream::open(&client, watch_prefix("k")).await;
    for _ in 0..20 {
        let written = client.put("k", "v").await.unwrap();
        let acknowledged = client.put("other", "v").await.unwrap();
        stream.send(progress());
        assert_eq!(revisions(&stream.next().await.events), [written]);
        let reply = stream.next().await;
        assert_eq!((reply.watch_id, revision(&reply)), (-1, acknowledged));
    }
}

#[tokio::test]
async fn many_streams_see_every_concurrent_write_in_order() {
    const WRITES: usize = 8 * 25;
    let (node, client) = single(&[]).await;
    let clients = [node.client(), node.client(), node.client()];
    let opening = (0..150).map(|n| Stream::open(&clients[n % 3], watch_prefix("k")));
    let mut streams = join_all(opening).await;
    let write = async |writer| {
        for _ in 0..25 {
            client.put(format!("k{writer}"), "v").await.unwrap();
        }
    };
    let reading = join_all(streams.iter_mut().map(|stream| stream.events(WRITES)));
    for events in tokio::join!(reading, join_all((0..8).map(write))).0 {
        assert_eq!(revisions(&events), Vec::from_iter(2..WRITES as i64 + 2));
    }
}
