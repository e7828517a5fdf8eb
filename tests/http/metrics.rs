//! Everything that etcd's alerts and dashboard query is there, and moves.

use quorate_harness::request::{Op, delete, put, txn, watch_prefix};
use quorate_harness::{Cluster, Node, eventually};
use quorate_proto::etcdserverpb::{DefragmentRequest, LeaseRevokeRequest};

use crate::QUORATE;

/// The sum of the series with this name whose labels contain what follows it after a space.
pub async fn read(node: &Node, query: &str) -> Option<f64> {
    let (name, labels) = query.split_once(' ').unwrap_or((query, ""));
    let text = node.http().get("/metrics").await.text();
    let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    let chosen = series.filter(|line| labels.split(' ').all(|label| line.contains(label)));
    chosen.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b)
}

pub async fn expect(node: &Node, query: &str, holds: impl Fn(f64) -> bool) {
    eventually(query, async || read(node, query).await.is_some_and(&holds)).await;
}

#[tokio::test]
async fn the_work_of_a_cluster_shows_in_its_metrics() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let (node, client) = (&cluster[leader], cluster.client(leader));
    let failed_puts =
        r#"grpc_server_handled_total "Put" "InvalidArgument" "etcdserverpb.KV" "unary""#;
    assert_eq!(read(node, failed_puts).await, Some(0.0));

    let mut watch = client.open_watch(watch_prefix("a")).await.unwrap();
    watch.next().await.unwrap();
    client.put("a", "1").await.unwrap();
    watch.next().await.unwrap();
    client.put("", "1").await.unwrap_err();
    client.txn(txn([put("b", "1").op(), delete("a").op()])).await.unwrap();
    client.get("a").await.unwrap();
    client.compact(2).await.unwrap();
    let id = client.grant(600).await.unwrap();
    client.open_keep_alive(id).await.unwrap().next().await.unwrap();
    client.lease().lease_revoke(LeaseRevokeRequest { id }).await.unwrap();
    client.maintenance().defragment(DefragmentRequest {}).await.unwrap();
    client.put("b", "2").await.unwrap();
    node.http().get("/health").await;
    node.http().get("/livez").await;

    let exact = [
        (failed_puts, 1.0),
        (r#"grpc_server_started_total "Put""#, 3.0),
        (r#"grpc_server_handling_seconds_count "Put""#, 3.0),
        (r#"grpc_server_started_total "Watch" "bidi_stream""#, 1.0),
        (r#"grpc_server_handled_total "Watch""#, 0.0),
        ("etcd_server_has_leader", 1.0),
        ("etcd_server_is_leader", 1.0),
        ("etcd_server_is_learner", 0.0),
        ("etcd_server_proposals_pending", 0.0),
        ("etcd_server_quota_backend_bytes", 2147483648.0),
        ("etcd_server_health_success", 1.0),
        (r#"etcd_server_healthcheck "livez" "serializable_read""#, 1.0),
        ("etcd_server_id", 1.0),
        ("etcd_server_version", 1.0),
        ("etcd_cluster_version", 1.0),
        ("etcd_network_active_peers", 2.0),
        ("etcd_mvcc_put_total", 3.0),
        ("etcd_mvcc_delete_total", 1.0),
        ("etcd_debugging_mvcc_keys_total", 1.0),
        ("etcd_debugging_mvcc_current_revision", 4.0),
        ("etcd_debugging_mvcc_compact_revision", 2.0),
        ("etcd_debugging_mvcc_watch_stream_total", 1.0),
        ("etcd_debugging_mvcc_watcher_total", 1.0),
        ("etcd_debugging_mvcc_events_total", 2.0),
        ("etcd_debugging_lease_granted_total", 1.0),
        ("etcd_debugging_lease_renewed_total", 1.0),
        ("etcd_debugging_lease_revoked_total", 1.0),
    ];
    for (query, expected) in exact {
        expect(node, query, |value| value == expected).await;
    }
    let positive = [
        r#"etcd_disk_wal_fsync_duration_seconds_bucket le="8.192""#,
        r#"etcd_disk_backend_commit_duration_seconds_bucket le="8.192""#,
        r#"etcd_network_peer_round_trip_time_seconds_bucket To= le="3.2768""#,
        r#"grpc_server_handling_seconds_bucket le="10""#,
        "etcd_disk_backend_defrag_duration_seconds_count",
        "etcd_mvcc_db_total_size_in_bytes",
        "etcd_mvcc_db_total_size_in_use_in_bytes",
        "etcd_mvcc_range_total",
        "etcd_mvcc_txn_total",
        "etcd_network_client_grpc_received_bytes_total",
        "etcd_network_client_grpc_sent_bytes_total",
        "etcd_network_peer_received_bytes_total From=",
        "etcd_network_peer_sent_bytes_total To=",
        "etcd_server_leader_changes_seen_total",
        "etcd_server_proposals_applied_total",
        "etcd_server_proposals_committed_total",
        #[cfg(target_os = "linux")]
        "process_resident_memory_bytes",
    ];
    for query in positive {
        expect(node, query, |value| value > 0.0).await;
    }
    expect(&cluster[follower], "etcd_mvcc_put_total", |puts| puts == 3.0).await;
    expect(&cluster[follower], "etcd_server_is_leader", |leads| leads == 0.0).await;
    drop(watch);
    expect(node, r#"grpc_server_handled_total "Watch" "Canceled""#, |ended| ended == 1.0).await;
    expect(node, "etcd_debugging_mvcc_watcher_total", |watches| watches == 0.0).await;

    (0..3).filter(|&index| index != leader).for_each(|index| cluster[index].kill());
    let node = &cluster[leader];
    let stuck = tokio::spawn(async move { client.put("a", "2").await });
    expect(node, "etcd_server_proposals_pending", |pending| pending >= 1.0).await;
    stuck.abort();
    expect(node, "etcd_server_proposals_failed_total", |failed| failed >= 1.0).await;
    expect(node, "etcd_network_peer_sent_failures_total To=", |failed| failed > 0.0).await;
    expect(node, "etcd_server_has_leader", |has| has == 0.0).await;
}
