use quorate_harness::request::{Op, bytes, delete, put, txn};
use quorate_harness::{Node, command, eventually_ok};
use quorate_proto::quoratepb::admin_client::AdminClient;
use quorate_proto::quoratepb::{ArchiveRequest, KeyHistoryRequest, OverviewRequest};
use serde_json::Value;

use super::{ask, named};
use crate::QUORATE;

async fn fill(node: &Node) {
    let client = node.client();
    let pods = (0..100)
        .map(|number| put(format!("/registry/pods/ns{}/{number}", number % 2), [7; 900]).op());
    client.txn(txn(pods)).await.unwrap();
    for _ in 0..3 {
        client.put("/registry/leases/a", "v").await.unwrap();
    }
}

#[tokio::test]
async fn a_live_member_gives_the_breakdown_that_its_directory_does() {
    let mut node = Node::single(QUORATE, &[]).await;
    fill(&node).await;
    let live = ask(&node, &["inspect", "-w", "json"]).await.json()["data"].clone();
    let leases = named(&live["prefixesByBytes"], "prefix", "/registry/leases/");
    assert_eq!([&leases["keys"], &leases["revisions"]], [1, 3]);
    let inside = ask(&node, &["inspect", "-w", "json", "--prefix=/registry/pods/", "--depth=1"])
        .await
        .json();
    assert_eq!(inside["data"]["keys"], 100);
    assert_eq!(
        named(&inside["data"]["prefixesByBytes"], "prefix", "/registry/pods/ns1/")["keys"],
        50
    );

    node.stop().await;
    let output =
        command(QUORATE).args(["inspect", "-w", "json"]).arg(&node.data_dir).output().unwrap();
    let stopped: Value = serde_json::from_slice(&output.stdout).unwrap();
    for (name, value) in live.as_object().unwrap() {
        assert_eq!(stopped["data"][name], *value, "{name}");
    }
}

#[tokio::test]
async fn a_keys_history_crosses_its_deletion_and_ends_at_the_compaction() {
    let node = Node::single(QUORATE, &[]).await;
    let client = node.client();
    for value in ["a", "bb", "ccc"] {
        client.put("k", value).await.unwrap();
    }
    client.kv().delete_range(delete("k")).await.unwrap();
    client.put("k", "again").await.unwrap();
    client.compact(3).await.unwrap();
    let history = async |before, limit| {
        let mut admin = AdminClient::new(client.connection());
        let found = admin.key_history(KeyHistoryRequest { key: bytes("k"), before, limit }).await;
        let found = found.unwrap().into_inner();
        (
            found
                .changes
                .iter()
                .map(|it| (it.revision, it.deleted, it.value_bytes))
                .collect::<Vec<_>>(),
            found.more,
        )
    };
    assert_eq!(history(0, 2).await, (vec![(6, false, 5), (5, true, 0)], true));
    assert_eq!(history(5, 0).await, (vec![(4, false, 3), (3, false, 2)], false));
}

#[tokio::test]
async fn a_member_tells_its_recent_rates_and_what_its_archive_can_restore() {
    let mut node = Node::new(QUORATE, "solo");
    node.set_flag("--backup-url", format!("file://{}/archive", node.dir().display()));
    node.start().await;
    let revision = node.client().put("k", "v").await.unwrap();
    let admin = AdminClient::new(node.client().connection());
    eventually_ok("the write to be restorable", async || {
        let spans = admin.clone().archive(ArchiveRequest {}).await.unwrap().into_inner().spans;
        spans.iter().any(|span| span.to_revision == revision).then_some(()).ok_or(spans)
    })
    .await;
    eventually_ok("the write to be charted", async || {
        let overview = admin.clone().overview(OverviewRequest { with_history: true }).await;
        let history = overview.unwrap().into_inner().history;
        let has_it =
            history.iter().any(|it| it.revisions > 0.0 && it.requests > 0.0 && it.keys == 1);
        has_it.then_some(()).ok_or(history)
    })
    .await;
}
