//! Compaction, asked for and automatic.

use std::time::{Duration, Instant};

use quorate_harness::request::{Op, bytes, delete, get, put, txn};
use quorate_harness::{Client, Cluster, Node, eventually};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{DeleteRangeRequest, RangeRequest};

use crate::{QUORATE, assert_refused, on_both_backends};

fn key_at(revision: i64) -> RangeRequest {
    RangeRequest { revision, ..get("k") }
}

/// Returns the last revision.
async fn overwrite(client: &Client, times: i64) -> i64 {
    let mut revision = 0;
    for n in 0..times {
        revision = client.put("k", n.to_string()).await.unwrap();
    }
    revision
}

/// Waits until `oldest` is the oldest revision that each member can read.
async fn wait_for_floor(cluster: &Cluster, oldest: i64) {
    for client in cluster.iter().map(Node::client) {
        let is_compacted = async || {
            let read = client.range(key_at(oldest - 1)).await;
            read.is_err_and(|status| status.message() == error::COMPACTED.message)
        };
        eventually("a compaction", is_compacted).await;
        assert_eq!(client.range(key_at(oldest)).await.unwrap().kvs[0].mod_revision, oldest);
    }
}

#[tokio::test]
async fn revision_mode_keeps_that_many_revisions() {
    let flags = ["--auto-compaction-mode=revision", "--auto-compaction-retention=5"];
    let mut cluster = Cluster::of(QUORATE).flags(flags).calm().start().await;
    let latest = overwrite(&cluster[0].client(), 20).await;
    wait_for_floor(&cluster, latest - 5).await;
    cluster.assert_converges().await;
}

#[tokio::test]
async fn periodic_mode_keeps_history_for_that_long() {
    let flags = ["--auto-compaction-mode=periodic", "--auto-compaction-retention=2s"];
    let mut cluster = Cluster::of(QUORATE).flags(flags).calm().start().await;
    overwrite(&cluster[0].client(), 5).await;
    let before_the_last_write = Instant::now();
    let latest = overwrite(&cluster[0].client(), 1).await;
    wait_for_floor(&cluster, latest).await;
    assert!(before_the_last_write.elapsed() >= Duration::from_secs(2));
    cluster.assert_converges().await;
}

#[tokio::test]
async fn a_txn_that_reads_a_compacted_revision_writes_on_no_member() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let latest = overwrite(&cluster[0].client(), 3).await;
    cluster[0].client().compact(latest).await.unwrap();

    for client in cluster.iter().map(Node::client) {
        let mixed = txn([put("other", "v").op(), key_at(2).op()]);
        assert_refused(client.txn(mixed).await, error::COMPACTED);
    }
    for client in cluster.iter().map(Node::client) {
        assert_eq!(client.get("other").await.unwrap(), None);
    }
    assert_eq!(cluster.assert_converges().await, latest);
}

on_both_backends!(a_put_inside_an_open_ended_delete_is_refused);
async fn a_put_inside_an_open_ended_delete_is_refused(backend: &str) {
    let mut node = Node::single(QUORATE, &[backend]).await;
    let client = node.client();
    client.put("cfg/a", "older").await.unwrap();
    let revision = client.put("cfg/a", "old").await.unwrap();
    let delete_onwards = DeleteRangeRequest { range_end: bytes([0]), ..delete("cfg/") };
    let replace = txn([delete_onwards.op(), put("cfg/a", "new").op()]);
    assert_refused(client.txn(replace).await, error::DUPLICATE_KEY);

    client.compact(revision).await.unwrap();
    assert_eq!(client.value("cfg/a").await.unwrap().as_deref(), Some("old"));
    node.restart().await;
    assert_eq!(node.client().value("cfg/a").await.unwrap().as_deref(), Some("old"));
    assert_refused(node.client().range(key_at(revision - 1)).await, error::COMPACTED);
}
