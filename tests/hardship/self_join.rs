//! An empty `auto` process takes over only what is its own.

use quorate_harness::{Cluster, Node, eventually_ok, free_port};
use quorate_proto::etcdserverpb::MemberRemoveRequest;

use crate::{auto, failed_start, members, read, server, store};

/// An empty process with the last member's name, which listens elsewhere.
fn namesake(cluster: &Cluster) -> Node {
    let mut node = Node::new(server(), "m2");
    let list = cluster.initial_cluster().replace(&cluster[2].peer_url, &node.peer_url);
    node.set_flag("--initial-cluster", list);
    node.set_flag("--initial-cluster-state", "auto");
    node
}

async fn ids(cluster: &Cluster) -> Vec<u64> {
    let members = eventually_ok("the members", async || cluster.client(0).members().await).await;
    members.iter().map(|member| member.id).collect()
}

#[tokio::test]
async fn another_token_is_refused_and_evicts_nobody() {
    let mut cluster = auto().flag("--initial-cluster-token=ours").start().await;
    store(&cluster.client(0), "color", "teal").await;
    let before = ids(&cluster).await;
    for (member, token) in [(0, "theirs"), (1, "etcd-cluster")] {
        cluster[member].set_flag("--initial-cluster-token", token);
        cluster[member].restart().await;
    }
    cluster[2].wipe();
    for token in ["theirs", "etcd-cluster"] {
        cluster[2].set_flag("--initial-cluster-token", token);
        assert!(failed_start(&mut cluster[2]).await.contains("another --initial-cluster-token"));
    }
    assert_eq!(ids(&cluster).await, before);

    cluster[2].set_flag("--initial-cluster-token", "ours");
    cluster[2].start().await;
    assert_eq!(read(&cluster.client(2), "color").await.unwrap(), "teal");
}

#[tokio::test]
async fn the_token_is_still_accepted_once_the_founders_are_gone() {
    let mut cluster = members().size(1).flag("--strict-reconfig-check=false").start().await;
    let (founder, (_, heir)) = (cluster[0].id().await, cluster.add_member(server(), false).await);
    cluster[heir].start().await;
    cluster.move_leader_to(heir).await;
    let client = cluster.client(heir);
    client.cluster().member_remove(MemberRemoveRequest { id: founder }).await.unwrap();

    let mut joiner = Node::new(server(), "joiner");
    joiner.set_flag("--initial-cluster", format!("m1={}", cluster[heir].peer_url));
    joiner.set_flag("--initial-cluster-state", "auto");
    joiner.start().await;
    assert_eq!(client.members().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_member_that_restarts_keeps_its_place_from_one_that_has_its_name_or_claims_its_url() {
    let mut cluster = auto().start().await;
    let before = ids(&cluster).await;
    let mut claimant = namesake(&cluster);
    claimant.peer_url.clone_from(&cluster[2].peer_url);
    claimant.set_flag("--initial-cluster", cluster.initial_cluster());
    claimant.set_flag("--listen-peer-urls", format!("http://127.0.0.1:{}", free_port()));
    let mut others = [namesake(&cluster), claimant];
    for other in &mut others {
        other.spawn().wait_for_log("runs with that name").await;
    }

    cluster[2].kill();
    for other in &mut others {
        other.wait_for_log("may come back").await;
    }
    cluster[2].start().await;
    assert_eq!(ids(&cluster).await, before);
}

#[tokio::test]
async fn a_member_that_stays_away_is_replaced_by_one_with_its_name() {
    let mut cluster = auto().flag("--replace-absent-after=3s").start().await;
    store(&cluster.client(0), "color", "teal").await;
    let (former, mut successor) = (cluster[2].id().await, namesake(&cluster));
    let began = std::time::Instant::now();
    cluster[2].kill();
    successor.spawn();
    cluster[0].wait_for_log("removed a member").await;
    assert!(began.elapsed().as_secs() >= 3);

    successor.wait_until_ready().await;
    assert_eq!(read(&successor.client(), "color").await.unwrap(), "teal");
    assert!(!ids(&cluster).await.contains(&former));
}
