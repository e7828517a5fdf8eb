//! Writes and reads through every member.

use quorate_harness::request::{Op, get, get_prefix, put, txn};
use quorate_harness::{Cluster, Node, eventually};
use quorate_proto::etcdserverpb::{RangeRequest, RangeResponse};

use crate::QUORATE;

#[tokio::test]
async fn every_member_reads_what_any_member_has_acknowledged() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let clients: Vec<_> = cluster.iter().map(Node::client).collect();
    for (round, writer) in (0..15).zip(clients.iter().cycle()) {
        assert_eq!(writer.put("counter", round.to_string()).await.unwrap(), round + 2);
        for reader in &clients {
            assert_eq!(reader.value("counter").await.unwrap(), Some(round.to_string()));
        }
    }
    assert_eq!(cluster.assert_converges().await, 16);
}

#[tokio::test]
async fn a_deposed_leader_serves_no_stale_read() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let old = cluster.leader().await;
    let client = cluster[old].client();
    client.put("k", "old").await.unwrap();
    cluster[old].pause();
    cluster[cluster.leader().await].client().put("k", "new").await.unwrap();

    // The read waits in the socket, so the member may see it before it learns of the election.
    let (read, ()) = tokio::join!(client.value("k"), async {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        cluster[old].resume();
    });
    assert_ne!(read.ok().flatten().as_deref(), Some("old"));
    eventually("the new value", async || {
        client.value("k").await.is_ok_and(|value| value.as_deref() == Some("new"))
    })
    .await;
}

#[tokio::test]
async fn without_a_quorum_only_serializable_reads_are_served() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let leader = cluster.leader().await;
    let client = cluster[leader].client();
    client.put("k", "kept").await.unwrap();
    cluster[(leader + 1) % 3].kill();
    cluster[(leader + 2) % 3].kill();

    let (write, read) = tokio::join!(client.put("k", "unsafe"), client.get("k"));
    assert_eq!(write.unwrap_err().code(), quorate_proto::Code::Unavailable);
    assert_eq!(read.unwrap_err().code(), quorate_proto::Code::Unavailable);
    let local = client.range(RangeRequest { serializable: true, ..get("k") }).await.unwrap();
    assert_eq!(local.kvs[0].value, "kept");
}

#[tokio::test]
async fn a_range_stream_adds_up_to_the_range_at_its_first_revision() {
    let node = Node::single(QUORATE, &[]).await;
    let client = node.client();
    for batch in 0..10 {
        let puts = (0..100).map(|n| put(format!("k/{batch}/{n:02}"), [b'v'; 8000]).op());
        client.txn(txn(puts)).await.unwrap();
    }
    for limit in [0, 950] {
        let request = RangeRequest { limit, ..get_prefix("k/") };
        let whole = client.range(request.clone()).await.unwrap();
        let mut stream = client.kv().range_stream(request).await.unwrap().into_inner();
        let mut chunks = Vec::new();
        while let Some(chunk) = stream.message().await.unwrap() {
            chunks.push(chunk.range_response.unwrap());
            node.client().put("k/9/40", chunks.len().to_string()).await.unwrap();
        }

        let (last, earlier) = chunks.split_last().unwrap();
        assert!(!earlier.is_empty());
        assert!(earlier.iter().all(|chunk| chunk.header.is_none() && chunk.count == 0));
        let kvs = chunks.iter().flat_map(|chunk| chunk.kvs.clone()).collect();
        assert!(RangeResponse { kvs, ..last.clone() } == whole, "with limit {limit}");
    }
}
