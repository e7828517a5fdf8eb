//! Slow clients, departed clients and lost leaders.

use quorate_harness::request::watch_prefix;
use quorate_harness::{Cluster, eventually};
use quorate_proto::error;

use super::*;

async fn gauge(node: &Node, name: &str) -> f64 {
    let metrics = node.http().get("/metrics").await.text();
    let line = metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    line.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
}

#[tokio::test]
async fn a_client_that_does_not_read_is_queued_nothing_and_loses_nothing() {
    const WRITES: usize = 200;
    const SENT: &str = "etcd_debugging_mvcc_events_total";
    let (node, client) = single(&[]).await;
    // Connections of their own, since a full window stops a whole connection.
    let mut patient = Stream::open(&node.client(), key("k")).await;
    let mut too_slow = Stream::open(&node.client(), key("k")).await;
    let mut last = 0;
    for _ in 0..WRITES {
        last = client.put("k", vec![b'v'; 100_000]).await.unwrap();
    }
    let built = gauge(&node, SENT).await;
    assert!(built < WRITES as f64 / 2.0, "{built} events were built for clients that do not read");
    assert_eq!(revisions(&patient.events(WRITES).await), Vec::from_iter(2..=last));

    client.compact(last).await.unwrap();
    let mut seen = Vec::new();
    let ended = loop {
        match too_slow.next().await {
            reply if reply.canceled => break reply,
            reply => seen.extend(revisions(&reply.events)),
        }
    };
    assert_eq!(ended.compact_revision, last);
    assert_eq!(seen, Vec::from_iter(2..seen.len() as i64 + 2));
}

#[tokio::test]
async fn watchers_go_with_their_stream() {
    const WATCHERS: &str = "etcd_debugging_mvcc_watcher_total";
    let (node, client) = single(&[]).await;
    let mut stream = Stream::open(&client, key("k0")).await;
    for number in 1..2000 {
        stream.send(RequestUnion::CreateRequest(watch_prefix(format!("k{number}/"))));
    }
    for id in 1..2000 {
        assert_eq!(stream.next().await.watch_id, id);
    }
    client.put("k1234/x", "v").await.unwrap();
    assert_eq!(stream.next().await.watch_id, 1234);
    assert_eq!(gauge(&node, WATCHERS).await, 2000.0);
    drop(stream);
    eventually("the watchers to go", async || gauge(&node, WATCHERS).await == 0.0).await;
}

#[tokio::test]
async fn losing_the_leader_ends_only_streams_that_require_one() {
    let mut cluster = Cluster::of(server()).size(2).start().await;
    let leader = cluster.leader().await;
    let client = cluster[1 - leader].client();
    let strict_client = client.with_metadata("hasleader", "true");
    let mut strict = Stream::open(&strict_client, key("k")).await;
    let mut patient = Stream::open(&client, key("k")).await;

    cluster[leader].kill();
    assert_eq!(strict.0.next().await.unwrap_err().message(), error::NO_LEADER.message);
    let refused = match strict_client.open_watch(key("k")).await {
        Ok(mut stream) => stream.next().await.unwrap_err(),
        Err(status) => status,
    };
    assert_eq!(refused.message(), error::NO_LEADER.message);

    cluster[leader].start().await;
    cluster[cluster.leader().await].client().put("k", "v").await.unwrap();
    patient.expect(&["k=v@2"]).await;
}
