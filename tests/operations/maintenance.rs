use std::time::{Duration, Instant};

use quorate_harness::{Client, Cluster, Node, eventually, eventually_ok, request};
use quorate_proto::error;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::downgrade_request::DowngradeAction;
use quorate_proto::etcdserverpb::{
    AlarmRequest, AlarmType, DefragmentRequest, DeleteRangeRequest, DowngradeRequest, HashRequest,
};

use crate::{QUORATE, assert_refused, metric, put_many};

/// The IDs of the members whose alarms the call reports.
async fn alarm(client: &Client, action: AlarmAction, member_id: u64) -> Vec<u64> {
    let request =
        AlarmRequest { action: action as i32, member_id, alarm: AlarmType::Nospace as i32 };
    let alarms = client.maintenance().alarm(request).await.unwrap().into_inner().alarms;
    alarms.iter().map(|alarm| alarm.member_id).collect()
}

async fn delete_and_compact_all(client: &Client) {
    let all =
        DeleteRangeRequest { range_end: request::prefix_end("key-"), ..request::delete("key-") };
    let deleted = client.kv().delete_range(all).await.unwrap().into_inner();
    client.compact(deleted.header.unwrap().revision).await.unwrap();
}

#[tokio::test]
async fn compaction_alone_clears_a_members_own_space_alarm() {
    let mut node = Node::single(QUORATE, &["--quota-backend-bytes=1000000"]).await;
    let (client, id) = (node.client(), node.id().await);
    put_many(&client, 9, 100_000).await;
    node.wait_for_log("80% of the storage quota").await;
    assert_refused(client.put("more", vec![0; 200_000]).await, error::NO_SPACE);
    assert_refused(client.put("tiny", "").await, error::NO_SPACE);
    assert!(client.status().await.unwrap().errors[0].contains("alarm:NOSPACE"));
    alarm(&client, AlarmAction::Activate, 7).await;

    let started = Instant::now();
    delete_and_compact_all(&client).await;
    node.wait_for_log("finished scheduled compaction").await;
    let alarms = async || alarm(&client, AlarmAction::Get, 0).await;
    eventually("its own alarm to clear", async || !alarms().await.contains(&id)).await;
    assert!(started.elapsed() >= Duration::from_secs(3), "a script had no time to disarm it");
    assert_eq!(alarms().await, [7]);
    alarm(&client, AlarmAction::Deactivate, 7).await;
    client.put("more", vec![0; 200_000]).await.unwrap();
}

#[tokio::test]
async fn an_empty_store_has_some_bytes_in_use() {
    let node = Node::single(QUORATE, &[]).await;
    let status = node.client().status().await.unwrap();
    assert!((1..=status.db_size).contains(&status.db_size_in_use), "{status:?}");
}

#[tokio::test]
async fn defragment_gives_back_disk_while_writes_go_on() {
    for backend in ["--backend=redb", "--backend=sled"] {
        let mut node = Node::single(QUORATE, &[backend]).await;
        let client = node.client();
        let defragment = async || client.maintenance().defragment(DefragmentRequest {}).await;
        put_many(&client, 20, 500_000).await;
        defragment().await.unwrap();
        let full = client.status().await.unwrap().db_size;
        delete_and_compact_all(&client).await;
        let (defragmented, revision) = tokio::join!(defragment(), put_many(&client, 20, 10));
        defragmented.unwrap();
        assert!(client.status().await.unwrap().db_size < full / 2);
        node.restart().await;
        assert_eq!(node.client().get("key-19").await.unwrap().unwrap().mod_revision, revision);
    }
}

/// On the default engine. sled takes too many rounds to level off.
#[tokio::test]
async fn compacted_space_is_reused_without_a_defragment() {
    const ROUND_BYTES: i64 = 1_000_000;
    let node = Node::single(QUORATE, &[]).await;
    let (client, mut sizes) = (node.client(), Vec::new());
    let checkpoints = || metric(&node, "etcd_disk_backend_commit_duration_seconds_count");
    for _ in 0..12 {
        let revision = put_many(&client, 10, ROUND_BYTES as usize / 10).await;
        let before = checkpoints().await;
        client.compact(revision).await.unwrap();
        // What is compacted before a checkpoint might never reach the store.
        eventually("a checkpoint", async || checkpoints().await > before).await;
        sizes.push(client.status().await.unwrap().db_size);
    }
    // The store holds a round or two at a time, and its file grows in large steps.
    assert!((ROUND_BYTES..8 * ROUND_BYTES).contains(sizes.last().unwrap()), "{sizes:?}");
}

#[tokio::test]
async fn hash_is_equal_on_all_members_and_follows_the_data() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let mut seen = Vec::new();
    for value in ["teal", "red"] {
        cluster[0].client().put("color", value).await.unwrap();
        cluster.assert_converges().await;
        for node in cluster.iter() {
            seen.push(
                node.client().maintenance().hash(HashRequest {}).await.unwrap().get_ref().hash,
            );
        }
    }
    seen.dedup();
    assert_eq!(seen.len(), 2);
}

#[tokio::test]
async fn a_downgrade_lowers_the_announced_version_for_good() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let client = cluster[0].client();
    let downgrade = async |action: DowngradeAction, version: &str| {
        let request = DowngradeRequest { action: action as i32, version: version.into() };
        client.maintenance().downgrade(request).await
    };
    eventually_ok("a valid target", async || downgrade(DowngradeAction::Validate, "3.6").await)
        .await;
    let too_far = downgrade(DowngradeAction::Enable, "3.5").await;
    assert_refused(too_far, error::INVALID_DOWNGRADE_TARGET_VERSION);
    let garbled = downgrade(DowngradeAction::Enable, "six").await;
    assert_refused(garbled, error::WRONG_DOWNGRADE_VERSION_FORMAT);

    downgrade(DowngradeAction::Enable, "3.6").await.unwrap();
    eventually("the downgrade to finish", async || {
        let status = client.status().await.unwrap();
        status.version.starts_with("3.6.") && !status.downgrade_info.unwrap().enabled
    })
    .await;
    cluster.kill();
    cluster.start().await;
    assert_eq!(cluster[2].http().get("/version").await.json()["etcdcluster"], "3.6.0");
}

#[tokio::test]
async fn a_downgrade_that_waits_for_a_member_can_be_cancelled() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let (leader, absent) = (cluster.leader().await, cluster.follower().await);
    let client = cluster.client(leader);
    let downgrade = async |action: DowngradeAction, version: &str| {
        let request = DowngradeRequest { action: action as i32, version: version.into() };
        client.maintenance().downgrade(request).await
    };
    let is_enabled =
        async |client: &Client| client.status().await.unwrap().downgrade_info.unwrap().enabled;
    eventually_ok("a valid target", async || downgrade(DowngradeAction::Validate, "3.6").await)
        .await;
    cluster[absent].kill();
    downgrade(DowngradeAction::Enable, "3.6").await.unwrap();
    let is_lowered = async || client.status().await.unwrap().version.starts_with("3.6.");
    eventually("the version to fall", is_lowered).await;
    assert!(is_enabled(&client).await);
    assert_refused(downgrade(DowngradeAction::Validate, "3.5").await, error::DOWNGRADE_IN_PROCESS);

    downgrade(DowngradeAction::Cancel, "").await.unwrap();
    assert!(!is_enabled(&client).await);
    // The version never rises by itself, so the next step down starts from 3.6.
    assert_eq!(downgrade(DowngradeAction::Validate, "3.5").await.unwrap().get_ref().version, "3.6");
    cluster[absent].start().await;
    assert!(!is_enabled(&cluster.client(absent)).await);
}
