use std::time::{Duration, Instant};

use quorate_harness::{Client, Cluster, eventually, eventually_ok, free_port, request};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{
    MemberAddRequest, MemberPromoteRequest, MemberRemoveRequest, MemberUpdateRequest, RangeRequest,
};
use quorate_proto::v3lockpb::LockRequest;

use crate::{QUORATE, assert_refused};

fn add(url: &str, is_learner: bool) -> MemberAddRequest {
    MemberAddRequest { peer_ur_ls: vec![url.into()], is_learner }
}

fn unused_url() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

/// Until its connections are some seconds old, a member refuses nearly every change.
async fn wait_until_steady(client: &Client) {
    let taken = add(&client.members().await.unwrap()[0].peer_ur_ls[0], false);
    eventually("steady connections", async || {
        let refusal = client.cluster().member_add(taken.clone()).await.unwrap_err();
        refusal.message() == error::PEER_URL_EXISTS.message
    })
    .await;
}

/// Shortens that wait.
async fn brisk_cluster() -> Cluster {
    Cluster::of(QUORATE).flag("--election-timeout=500").start().await
}

#[tokio::test]
async fn a_change_waits_until_the_members_have_been_connected_for_a_while() {
    let started = Instant::now();
    let cluster = brisk_cluster().await;
    wait_until_steady(&cluster[0].client()).await;
    assert!(started.elapsed() >= Duration::from_millis(2500));
}

#[tokio::test]
async fn a_promotion_waits_for_a_learner_that_is_a_moment_behind() {
    let mut cluster = Cluster::of(QUORATE).size(1).start().await;
    let leader = cluster[0].client();
    let (id, learner) = cluster.add_member(QUORATE, true).await;
    cluster[learner].start().await;
    cluster[learner].pause();
    for _ in 0..20 {
        leader.put("color", "teal").await.unwrap();
    }
    let promote = async { leader.cluster().member_promote(MemberPromoteRequest { id }).await };
    let wake = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        cluster[learner].resume();
    };
    let members = tokio::join!(promote, wake).0.unwrap().into_inner().members;
    assert!(members.len() == 2 && members.iter().all(|member| !member.is_learner));
}

#[tokio::test]
async fn a_learner_serves_only_stale_reads_until_it_is_promoted() {
    let mut cluster = brisk_cluster().await;
    cluster[0].client().put("color", "teal").await.unwrap();
    let follower = cluster[cluster.follower().await].client();
    wait_until_steady(&follower).await;
    let (id, learner) = cluster.add_member(QUORATE, true).await;
    let promote = async || follower.cluster().member_promote(MemberPromoteRequest { id }).await;
    assert_refused(promote().await, error::LEARNER_NOT_READY);
    let second = follower.cluster().member_add(add(&unused_url(), true)).await;
    assert_refused(second, error::TOO_MANY_LEARNERS);

    cluster[learner].start().await;
    let client = cluster[learner].client();
    assert!(client.status().await.unwrap().is_learner);
    let stale = RangeRequest { serializable: true, ..request::get("color") };
    assert_eq!(client.range(stale).await.unwrap().kvs[0].value, "teal");
    assert_refused(client.get("color").await, error::NOT_SUPPORTED_FOR_LEARNER);
    assert_refused(client.put("color", "red").await, error::NOT_SUPPORTED_FOR_LEARNER);

    eventually_ok("the promotion", promote).await;
    assert_refused(promote().await, error::MEMBER_NOT_LEARNER);
    eventually_ok("a write through the new voter", async || client.put("color", "red").await).await;
    // Three of four are a quorum only if the new member votes.
    cluster[0].kill();
    eventually_ok("a write without one founder", async || client.put("color", "blue").await).await;
}

#[tokio::test]
async fn max_learners_sets_how_many_there_may_be_at_once() {
    let mut cluster = Cluster::of(QUORATE).size(1).flag("--max-learners=2").start().await;
    let client = cluster[0].client();
    let add_learner = async || client.cluster().member_add(add(&unused_url(), true)).await;
    let id = add_learner().await.unwrap().into_inner().member.unwrap().id;
    let (_, second) = cluster.add_member(QUORATE, true).await;
    assert_refused(add_learner().await, error::TOO_MANY_LEARNERS);
    // It replays both additions by its own flag.
    cluster[second].start().await;
    assert!(cluster[second].client().status().await.unwrap().is_learner);

    client.cluster().member_remove(MemberRemoveRequest { id }).await.unwrap();
    let members = add_learner().await.unwrap().into_inner().members;
    assert_eq!(members.iter().filter(|member| member.is_learner).count(), 2);
}

#[tokio::test]
async fn a_removed_leader_exits_says_why_and_cannot_come_back() {
    let mut cluster = brisk_cluster().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let id = cluster[leader].id().await;
    wait_until_steady(&cluster[leader].client()).await;
    let left = cluster[leader].client().cluster().member_remove(MemberRemoveRequest { id }).await;
    assert_eq!(left.unwrap().into_inner().members.len(), 2);
    assert!(cluster[leader].wait_for_exit().await.success());
    assert!(cluster[leader].log().contains("has been removed from its cluster"));

    let client = cluster[follower].client();
    eventually_ok("a write", async || client.put("color", "teal").await).await;
    cluster[leader].spawn();
    cluster[leader].wait_for_exit().await;
    assert!(cluster[leader].log().contains("has been removed from its cluster"));
}

#[tokio::test]
async fn a_caller_that_waits_for_a_lock_is_told_when_its_member_is_removed() {
    let cluster = brisk_cluster().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let (stays, id) = (cluster[leader].client(), cluster[follower].id().await);
    let lock = async |client: Client| {
        let lease = client.grant(600).await.unwrap();
        client.lock().lock(LockRequest { name: "job".into(), lease }).await
    };
    lock(stays.clone()).await.unwrap();
    let remove = async {
        let line = async || stays.range(request::get_prefix("job/")).await.unwrap().count;
        eventually("a waiter", async || line().await == 2).await;
        wait_until_steady(&stays).await;
        stays.cluster().member_remove(MemberRemoveRequest { id }).await.unwrap();
    };
    let (waited, ()) = tokio::join!(lock(cluster[follower].client()), remove);
    assert_eq!(waited.unwrap_err().message(), error::STOPPED.message);
}

#[tokio::test]
async fn a_member_removed_while_down_learns_it_from_its_peers() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let id = cluster[2].id().await;
    cluster[2].kill();
    let leader = cluster[cluster.leader().await].client();
    leader.cluster().member_remove(MemberRemoveRequest { id }).await.unwrap();
    cluster[2].spawn();
    cluster[2].wait_for_exit().await;
    assert!(cluster[2].log().contains("has been removed from its cluster"));
}

#[tokio::test]
async fn changes_that_would_cost_the_quorum_or_make_no_sense_are_refused() {
    let mut cluster = brisk_cluster().await;
    let client = cluster[0].client();
    wait_until_steady(&client).await;
    assert_refused(
        client.cluster().member_add(add("nowhere", false)).await,
        error::MEMBER_BAD_URLS,
    );
    let unknown = client.cluster().member_remove(MemberRemoveRequest { id: 1 }).await;
    assert_refused(unknown, error::MEMBER_NOT_FOUND);

    let (alive, _) = (cluster[1].id().await, cluster[2].kill());
    cluster[0].wait_for_log("lost the stream").await;
    eventually_ok("a leader", async || client.put("color", "teal").await).await;
    assert_refused(client.cluster().member_add(add(&unused_url(), false)).await, error::UNHEALTHY);
    let removal = client.cluster().member_remove(MemberRemoveRequest { id: alive }).await;
    assert_refused(removal, error::UNHEALTHY);
    assert_eq!(client.members().await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_member_moves_to_a_new_peer_url() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    let (id, url) = (cluster[2].id().await, unused_url());
    cluster[2].stop().await;
    let update = MemberUpdateRequest { id, peer_ur_ls: vec![url.clone()] };
    cluster[0].client().cluster().member_update(update).await.unwrap();
    cluster[2].set_flag("--listen-peer-urls", &url);
    cluster[2].set_flag("--initial-advertise-peer-urls", &url);
    cluster[2].start().await;
    cluster[1].kill();
    let client = cluster[2].client();
    eventually_ok("a write that needs it", async || client.put("color", "teal").await).await;
}

#[tokio::test]
async fn force_new_cluster_keeps_every_write_and_one_member() {
    let mut cluster = Cluster::of(QUORATE).start().await;
    cluster[1].client().put("color", "teal").await.unwrap();
    cluster.kill();
    cluster[1].set_flag("--force-new-cluster", true);
    cluster[1].start().await;
    cluster[1].set_flag("--force-new-cluster", false);
    cluster[1].restart().await;
    let client = cluster[1].client();
    assert_eq!(client.value("color").await.unwrap().unwrap(), "teal");
    assert_eq!(client.members().await.unwrap().len(), 1);
}
