use std::time::Instant;

use quorate_harness::{Cluster, Node, eventually, in_time, request};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{LeaseTimeToLiveRequest, MoveLeaderRequest};

use crate::{QUORATE, assert_refused};

#[tokio::test]
async fn only_the_leader_moves_leadership_and_only_to_a_voter() {
    let cluster = Cluster::of(QUORATE).calm().start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let target_id = cluster[follower].id().await;
    let ask = async |member: usize, target_id| {
        cluster[member].client().maintenance().move_leader(MoveLeaderRequest { target_id }).await
    };
    assert_refused(ask(follower, target_id).await, error::NOT_LEADER);
    assert_refused(ask(leader, 1).await, error::BAD_LEADER_TRANSFEREE);
    ask(leader, target_id).await.unwrap();
    assert_eq!(cluster.leader().await, follower);
}

#[tokio::test]
async fn no_write_fails_when_the_leader_is_told_to_stop() {
    // These bound the handover, and how long the old leader then passes proposals on.
    let patient = ["--heartbeat-interval=2000", "--election-timeout=20000"];
    let mut cluster = Cluster::of(QUORATE).flags(patient).start().await;
    let (leader, follower) = (cluster.leader().await, cluster.follower().await);
    let client = cluster[follower].client();
    let is_stopped = std::cell::Cell::new(false);
    let write = async |key: u8| {
        while !is_stopped.get() {
            client.put([key], "value").await.unwrap();
        }
    };
    let stop = async {
        eventually("writes", async || client.get([1]).await.unwrap().is_some()).await;
        assert!(cluster[leader].stop().await.success());
        is_stopped.set(true);
    };
    tokio::join!(futures_util::future::join_all((1..=8).map(write)), stop);
    assert!(cluster[leader].log().contains("handing over leadership"));
}

#[tokio::test]
async fn a_dead_leader_is_replaced_without_waiting_for_the_election_timeout() {
    let slow = ["--heartbeat-interval=200", "--election-timeout=50000"];
    let mut cluster = Cluster::of(QUORATE).flags(slow).start().await;
    // No longer timeout is allowed, but three of them are far beyond the harness's patience.
    let failovers = async {
        for _ in 0..3 {
            let (leader, follower) = (cluster.leader().await, cluster.follower().await);
            cluster[leader].kill();
            let client = cluster[follower].client();
            eventually("a write", async || client.put("color", "teal").await.is_ok()).await;
            assert_ne!(cluster.leader().await, leader);
            cluster[leader].start().await;
        }
    };
    in_time("three failovers", failovers).await;
}

#[tokio::test]
async fn a_handover_carries_a_leases_time_but_a_failover_restarts_it() {
    let mut cluster = Cluster::of(QUORATE).calm().start().await;
    let (first, second) = (cluster.leader().await, cluster.follower().await);
    let client = cluster[first].client();
    let id = client.grant(600).await.unwrap();
    let remaining = async || {
        let asked =
            client.lease().lease_time_to_live(LeaseTimeToLiveRequest { id, keys: false }).await;
        asked.unwrap().into_inner().ttl
    };
    eventually("time to pass", async || remaining().await < 598).await;
    let started = Instant::now();
    cluster.move_leader_to(second).await;
    // Restarted, it would have 600 s and an election timeout, less the time since.
    let has_old_time = async || remaining().await + (started.elapsed().as_secs() as i64) < 602;
    eventually("the new leader to take the old time", has_old_time).await;

    let killed_at = Instant::now();
    cluster[second].kill();
    eventually("a new leader", async || client.range(request::get("any")).await.is_ok()).await;
    assert!(remaining().await + killed_at.elapsed().as_secs() as i64 >= 602);
}

#[tokio::test]
async fn a_slow_request_is_logged_with_where_its_time_went() {
    let mut node = Node::single(QUORATE, &["--warning-unary-request-duration=1ns"]).await;
    node.client().put("color", "teal").await.unwrap();
    node.client().get("color").await.unwrap();
    let line = node.wait_for_log("a write was slow").await;
    assert!(
        ["until-committed", "applying", "last-local-fsync"].iter().all(|part| line.contains(part))
    );
    assert!(node.wait_for_log("a read was slow").await.contains("waiting-for-read-index"));
}
