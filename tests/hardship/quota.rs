//! The quota holds, and NOSPACE lasts no longer than the lack of room.

use std::path::Path;

use futures_util::future::join_all;
use quorate_harness::request::{self, Op};
use quorate_harness::{Client, Cluster, ClusterBuilder, eventually, eventually_ok};
use quorate_proto::error;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{
    AlarmRequest, AlarmType, CompactionRequest, DefragmentRequest, DeleteRangeRequest,
    MemberRemoveRequest, PutRequest, TxnRequest,
};

use crate::{members, server};

const MIB: usize = 1 << 20;

fn with_quota(bytes: usize) -> ClusterBuilder {
    members().flag(format!("--quota-backend-bytes={bytes}"))
}

/// Stores values, and gives a small txn that stores them all again.
async fn txn_that_copies(client: &Client, count: usize, value_bytes: usize) -> TxnRequest {
    for key in 0..count {
        client.put(format!("key-{key}"), vec![b'v'; value_bytes]).await.unwrap();
    }
    let again = |key| PutRequest { ignore_value: true, ..request::put(format!("key-{key}"), "") };
    request::txn((0..count).map(|key| again(key).op()))
}

/// Sends it 30 times at once, through all members. Gives how many were stored.
async fn flood(cluster: &Cluster, txn: TxnRequest, quota: usize) -> usize {
    let clients: Vec<_> = cluster.iter().map(|node| node.client()).collect();
    join_all(clients.iter().map(Client::status)).await;
    let outcomes = join_all(clients.iter().cycle().take(30).map(|it| it.txn(txn.clone()))).await;
    for client in &clients {
        client.get("caught up?").await.unwrap();
        let in_use = client.status().await.unwrap().db_size_in_use;
        assert!(in_use <= quota as i64, "{in_use} bytes are stored");
    }
    for refusal in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
        assert_eq!(refusal.message(), error::NO_SPACE.message);
    }
    outcomes.iter().flatten().count()
}

async fn fill(client: &Client, key_bytes: usize, value_bytes: usize) {
    for number in 0.. {
        let key = format!("key-{number}{}", "k".repeat(key_bytes));
        if let Err(refusal) = client.put(key, vec![b'v'; value_bytes]).await {
            return assert_eq!(refusal.message(), error::NO_SPACE.message);
        }
        assert!(number < 1000, "the quota does not hold");
    }
}

async fn delete_and_compact_all(client: &Client) {
    let all =
        DeleteRangeRequest { range_end: request::prefix_end("key-"), ..request::delete("key-") };
    let deleted = client.kv().delete_range(all).await.unwrap().into_inner();
    client.compact(deleted.header.unwrap().revision).await.unwrap();
}

async fn assert_takes_writes_again(client: &Client) {
    eventually_ok("the alarm to clear", async || client.put("more", [0; 50_000]).await).await;
    assert_eq!(client.status().await.unwrap().errors, [""; 0]);
}

#[tokio::test]
async fn a_put_that_keeps_its_value_costs_that_value() {
    let cluster = with_quota(64 * MIB).size(1).start().await;
    let txn = txn_that_copies(&cluster.client(0), 32, MIB).await;
    assert_eq!(flood(&cluster, txn, 64 * MIB).await, 0);
}

#[tokio::test]
async fn writes_in_flight_on_all_members_count_together() {
    let mut cluster = with_quota(8 * MIB).calm().start().await;
    let txn = txn_that_copies(&cluster.client(0), 8, MIB / 8).await;
    assert_eq!(flood(&cluster, txn, 8 * MIB).await, 6);
    cluster.assert_converges().await;

    delete_and_compact_all(&cluster.client(0)).await;
    assert_takes_writes_again(&cluster.client(0)).await;
    let plain = request::txn([request::put("key-plain", vec![b'v'; MIB]).op()]);
    assert_eq!(flood(&cluster, plain, 8 * MIB).await, 7);
}

#[tokio::test]
async fn a_member_with_a_smaller_quota_than_the_leaders_raises_the_alarm() {
    let mut cluster = members().build();
    cluster[2].set_flag("--quota-backend-bytes", MIB);
    cluster.start().await;
    cluster.move_leader_to(0).await;
    let client = cluster.client(0);
    eventually("a refusal", async || {
        let refusal = client.put("key", [b'v'; 50_000]).await.err();
        refusal.is_some_and(|refusal| refusal.message() == error::NO_SPACE.message)
    })
    .await;
}

#[tokio::test]
async fn the_alarm_of_a_member_that_was_replaced_clears_after_a_compaction() {
    let mut cluster = with_quota(MIB).start().await;
    let raiser = cluster.follower().await;
    let id = cluster[raiser].id().await;
    fill(&cluster.client(raiser), 0, 100_000).await;
    cluster[raiser].kill();
    let client = cluster.client(cluster.leader().await);
    let remove = async || client.cluster().member_remove(MemberRemoveRequest { id }).await;
    eventually_ok("its removal", remove).await;
    let (_, successor) = cluster.add_member(server(), false).await;
    cluster[successor].start().await;
    assert!(client.status().await.unwrap().errors[0].contains(&id.to_string()));

    delete_and_compact_all(&client).await;
    assert_takes_writes_again(&client).await;
}

#[tokio::test]
async fn the_tombstones_that_a_compaction_leaves_do_not_keep_the_alarm() {
    let mut cluster = with_quota(MIB).size(1).start().await;
    let client = cluster.client(0);
    for _ in 0..2 {
        fill(&client, 20_000, 0).await;
        delete_and_compact_all(&client).await;
        assert_takes_writes_again(&client).await;
    }
    let in_use = client.status().await.unwrap().db_size_in_use;
    cluster[0].stop().await;
    cluster[0].start().await;
    assert_eq!(cluster.client(0).status().await.unwrap().db_size_in_use, in_use);
}

#[tokio::test]
async fn a_write_right_behind_a_compaction_gets_the_room_that_it_makes() {
    let cluster = with_quota(MIB).size(1).start().await;
    let client = cluster.client(0);
    let put = async || client.put("key", vec![b'v'; 100_000]).await;
    for _ in 0..9 {
        put().await.unwrap();
    }
    let revision = put().await.unwrap();
    client.kv().compact(CompactionRequest { revision, physical: false }).await.unwrap();
    // Should the freeing be slow, the alarm is raised, and has to clear by itself.
    eventually_ok("room", put).await;
}

#[tokio::test]
async fn leases_that_run_out_make_room_too() {
    let cluster = with_quota(8192).size(1).start().await;
    let client = cluster.client(0);
    eventually("a refusal", async || {
        let grants = join_all((0..50).map(|_| client.grant(3))).await;
        grants.iter().any(Result::is_err)
    })
    .await;
    eventually_ok("the alarm to clear", async || client.put("more", "").await).await;
}

#[tokio::test]
async fn a_restart_does_not_hide_the_compaction_for_an_alarm_whose_member_is_down() {
    let mut cluster = with_quota(MIB).start().await;
    cluster.move_leader_to(0).await;
    fill(&cluster.client(2), 0, 100_000).await;
    cluster[2].kill();
    delete_and_compact_all(&cluster.client(0)).await;
    for member in 0..2 {
        let client = cluster.client(member);
        eventually("room", async || client.status().await.unwrap().db_size_in_use < 100_000).await;
    }
    for member in 0..2 {
        cluster[member].stop().await;
    }
    for member in 0..2 {
        cluster[member].spawn();
    }
    assert_takes_writes_again(&cluster.client(0)).await;
}

#[tokio::test]
async fn a_restart_with_a_larger_quota_clears_the_alarm() {
    // The commit index is stored with a heartbeat, so the restart finds the alarm uncommitted.
    let seldom = ["--heartbeat-interval=5000", "--election-timeout=25000"];
    let mut cluster = with_quota(MIB).flags(seldom).size(1).start().await;
    fill(&cluster.client(0), 0, 100_000).await;
    cluster[0].set_flag("--quota-backend-bytes", 2 * MIB);
    cluster[0].restart().await;
    assert_takes_writes_again(&cluster.client(0)).await;
}

#[tokio::test]
async fn an_earlier_releases_note_speaks_for_the_last_alarm_in_its_wal() {
    // The commit index is stored with a heartbeat, so the restart finds the alarm uncommitted.
    let seldom = ["--heartbeat-interval=5000", "--election-timeout=25000"];
    let mut cluster = with_quota(MIB).flags(seldom).size(1).start().await;
    let (client, member_id) = (cluster.client(0), cluster[0].id().await);
    // That release's entries for the quota are the same as an operator's.
    for action in [AlarmAction::Activate, AlarmAction::Deactivate, AlarmAction::Activate] {
        let (action, alarm) = (action.into(), AlarmType::Nospace.into());
        client.maintenance().alarm(AlarmRequest { action, member_id, alarm }).await.unwrap();
    }
    cluster[0].kill();
    std::fs::write(cluster[0].data_dir.join("member/notes/out-of-space"), "").unwrap();
    cluster[0].start().await;
    assert_takes_writes_again(&cluster.client(0)).await;
}

/// Permissions would not hinder root.
fn obstruct(dir: &Path) {
    std::fs::remove_dir_all(dir).unwrap();
    std::fs::write(dir, "a file in the directory's place").unwrap();
}

#[tokio::test]
async fn a_member_that_cannot_write_the_note_takes_a_snapshot_with_its_alarm() {
    let short_log = ["--snapshot-count=10", "--snapshot-catchup-entries=5"];
    let mut cluster = with_quota(MIB).flags(short_log).start().await;
    let (client, member_id) = (cluster.client(0), cluster[2].id().await);
    cluster.move_leader_to(1).await;
    cluster[2].pause();
    obstruct(&cluster[2].data_dir.join("member/notes"));
    // A new leader sends no entries to a silent follower, and keeps none for one that it has lost.
    cluster.move_leader_to(0).await;
    cluster[0].wait_for_log("lost the stream from a peer").await;
    let (action, alarm) = (AlarmAction::Activate.into(), AlarmType::Nospace.into());
    client.maintenance().alarm(AlarmRequest { action, member_id, alarm }).await.unwrap();
    for _ in 0..100 {
        client.kv().delete_range(request::delete("nothing")).await.unwrap();
    }
    cluster[2].resume();
    cluster[2].wait_for_log("cannot note whose the NOSPACE alarm is").await;
    assert_takes_writes_again(&cluster.client(2)).await;
}

#[tokio::test]
async fn a_note_that_cannot_be_written_stops_nothing_and_is_written_later() {
    let mut cluster = with_quota(MIB).size(1).start().await;
    let (client, notes) = (cluster.client(0), cluster[0].data_dir.join("member/notes"));
    obstruct(&notes);
    fill(&client, 0, 100_000).await;
    cluster[0].wait_for_log("cannot note whose the NOSPACE alarm is").await;
    // It waits for a checkpoint.
    client.maintenance().defragment(DefragmentRequest {}).await.unwrap();

    std::fs::remove_file(&notes).unwrap();
    eventually("the note", async || notes.join("quota-alarm").exists()).await;
    cluster[0].set_flag("--quota-backend-bytes", 2 * MIB);
    cluster[0].restart().await;
    assert_takes_writes_again(&cluster.client(0)).await;
}

#[tokio::test]
async fn a_restart_clears_the_quotas_alarm_and_keeps_an_operators() {
    let mut cluster = with_quota(MIB).start().await;
    let (ordered, full) = (cluster[0].id().await, cluster[1].id().await);
    let alarms = async |client: Client, action: AlarmAction| {
        let (action, alarm) = (action.into(), AlarmType::Nospace.into());
        let request = AlarmRequest { action, member_id: ordered, alarm };
        let call = async || client.maintenance().alarm(request).await;
        let alarms = eventually_ok("the alarms", call).await.into_inner().alarms;
        alarms.iter().map(|alarm| alarm.member_id).collect::<Vec<_>>()
    };
    cluster.move_leader_to(1).await;
    fill(&cluster.client(1), 0, 100_000).await;
    assert_eq!(alarms(cluster.client(0), AlarmAction::Get).await, [full]);
    alarms(cluster.client(0), AlarmAction::Activate).await;

    // The operator's would clear first, if it were going to.
    for member in 0..3 {
        cluster[member].set_flag("--quota-backend-bytes", 2 * MIB);
    }
    for member in [0, 2, 1] {
        cluster[member].restart().await;
    }
    let standing = async || alarms(cluster.client(0), AlarmAction::Get).await;
    eventually("the quota's alarm to clear", async || !standing().await.contains(&full)).await;
    assert_eq!(standing().await, [ordered]);
}
