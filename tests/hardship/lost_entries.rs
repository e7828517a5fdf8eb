//! A member whose volume has gone back in time.

use std::fs;
use std::path::PathBuf;

use quorate_harness::{Cluster, Node, READY, command, eventually};
use quorate_proto::etcdserverpb::MemberRemoveRequest;

use crate::{auto, failed_start, members, read, server, store};

async fn copy_volume(node: &mut Node) -> PathBuf {
    node.stop().await;
    let copy = node.dir().join("older");
    assert!(command("cp").arg("-a").args([&node.data_dir, &copy]).status().unwrap().success());
    node.start().await;
    copy
}

fn roll_back(node: &mut Node, copy: PathBuf) {
    node.wipe();
    fs::rename(copy, &node.data_dir).unwrap();
}

#[tokio::test]
async fn a_member_that_lost_an_acknowledged_write_helps_elect_nobody() {
    // Only a leader that stays one remembers what its follower had.
    let mut cluster = members().flag("--election-timeout=30000").start().await;
    let (a, b, c) = (0, 1, 2);
    cluster.move_leader_to(a).await;
    let older = copy_volume(&mut cluster[b]).await;
    cluster[c].kill();
    store(&cluster.client(a), "k", "acknowledged").await;
    roll_back(&mut cluster[b], older);
    let log = failed_start(&mut cluster[b]).await;
    assert!(log.contains("has lost entries") && log.contains("etcdctl member remove"), "{log}");

    cluster[a].kill();
    cluster[c].spawn();
    assert!(failed_start(&mut cluster[b]).await.contains("has lost entries"));
    let doctor = command(server()).arg("doctor").args(cluster[b].command().get_args()).output();
    assert!(String::from_utf8_lossy(&doctor.unwrap().stdout).contains("has lost entries"));
    assert!(!cluster[c].log().contains(READY));

    cluster[a].start().await;
    assert_eq!(read(&cluster.client(c), "k").await.unwrap(), "acknowledged");
}

#[tokio::test]
async fn with_auto_it_rejoins_as_a_new_member() {
    let mut cluster = auto().flag("--election-timeout=3000").start().await;
    let follower = cluster.follower().await;
    assert_rejoins(&mut cluster, follower).await;
}

#[tokio::test]
async fn a_founder_that_lists_only_itself_rejoins_through_the_members_that_it_knew() {
    let flags = ["--election-timeout=3000", "--strict-reconfig-check=false"];
    let mut cluster = auto().flags(flags).build();
    let founder = format!("m0={}", cluster[0].peer_url);
    for node in cluster.iter_mut() {
        node.set_flag("--initial-cluster", &founder);
        node.start().await;
    }
    cluster.move_leader_to(1).await;
    assert_rejoins(&mut cluster, 0).await;

    // It is removed but not admitted, so nobody dials it, and then it is restarted.
    let older = copy_volume(&mut cluster[0]).await;
    let (learner, _) = cluster.add_member(server(), true).await;
    for key in ["lost", "later"] {
        store(&cluster.client(0), key, "").await;
    }
    roll_back(&mut cluster[0], older);
    cluster[0].spawn().wait_for_log("too many learner").await;
    cluster[0].kill();
    let removal = MemberRemoveRequest { id: learner };
    cluster.client(1).cluster().member_remove(removal).await.unwrap();
    cluster[0].start().await;
    assert_eq!(read(&cluster.client(0), "k").await.unwrap(), "acknowledged");
}

async fn assert_rejoins(cluster: &mut Cluster, follower: usize) {
    let former = cluster[follower].id().await;
    let older = copy_volume(&mut cluster[follower]).await;
    store(&cluster.client(follower), "k", "acknowledged").await;
    // The second is sent after the first's acknowledgement.
    store(&cluster.client(follower), "later", "").await;
    roll_back(&mut cluster[follower], older);

    cluster[follower].start().await;
    let client = cluster.client(follower);
    assert_ne!(client.member_id().await, former);
    assert_eq!(read(&client, "k").await.unwrap(), "acknowledged");
    let is_voter = |member: &&quorate_proto::etcdserverpb::Member| !member.is_learner;
    eventually("three voters", async || {
        client.members().await.unwrap().iter().filter(is_voter).count() == 3
    })
    .await;
    cluster.assert_converges().await;
}
