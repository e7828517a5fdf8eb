//! The checks that compare members' data, on a cluster in which one member's really differs.

use std::process::Command;

use quorate_harness::{Client, Cluster, Node, READY, command, eventually_ok};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{AlarmRequest, AlarmType};

use crate::{QUORATE, assert_refused};

/// The member whose data differs.
const ODD: usize = 2;

fn snapshot_command(dir_of: &Node, adjust: impl FnOnce(&mut Command) -> &mut Command) {
    let output = adjust(command(QUORATE).current_dir(dir_of.dir()).arg("snapshot")).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

/// A stopped member with `backup.db` in its directory, at revision 2.
async fn backed_up(color: &str) -> Node {
    let mut node = Node::single(QUORATE, &[]).await;
    node.client().put("color", color).await.unwrap();
    snapshot_command(&node, |it| it.args(["save", "--endpoints", &node.client_url, "backup.db"]));
    node.kill();
    node
}

/// Only the two that agree are running, so that there is always a majority to compare with.
async fn restored_from_two_backups(flags: &[&str]) -> Cluster {
    let (usual, odd) = tokio::join!(backed_up("teal"), backed_up("pink"));
    let mut cluster = Cluster::of(QUORATE).flags(flags).build();
    for (node, source) in cluster.iter().zip([&usual, &usual, &odd]) {
        snapshot_command(source, |it| {
            it.args(["restore", "backup.db", "--name", &node.name])
                .args(["--initial-advertise-peer-urls", &node.peer_url])
                .args(["--initial-cluster", &cluster.initial_cluster()])
                .arg("--data-dir")
                .arg(&node.data_dir)
        });
    }
    cluster[0].spawn();
    cluster[1].start().await;
    cluster[0].wait_until_ready().await;
    cluster
}

async fn alarms(client: &Client) -> Vec<(u64, AlarmType)> {
    let reply = client.maintenance().alarm(AlarmRequest::default()).await.unwrap();
    reply.get_ref().alarms.iter().map(|alarm| (alarm.member_id, alarm.alarm())).collect()
}

async fn assert_only_the_odd_one_is_blamed(cluster: &Cluster) {
    let client = cluster.client(0);
    let raised = eventually_ok("an alarm", async || {
        Some(alarms(&client).await).filter(|raised| !raised.is_empty()).ok_or("none")
    });
    assert_eq!(raised.await, [(cluster[ODD].id().await, AlarmType::Corrupt)]);
    assert_refused(client.put("color", "red").await, error::CORRUPT);
}

#[tokio::test]
async fn the_initial_check_stops_a_member_before_it_serves_other_data() {
    let mut cluster = restored_from_two_backups(&[]).await;
    for node in cluster.iter_mut() {
        node.set_flag("--feature-gates", "InitialCorruptCheck=true");
    }
    cluster[ODD].spawn();
    assert_eq!(cluster[ODD].wait_for_exit().await.code(), Some(1));
    let log = cluster[ODD].log();
    assert!(log.contains("found data inconsistency with peers") && !log.contains(READY), "{log}");

    cluster[1].restart().await;
    let passed = cluster[1].wait_for_log("initial corruption checking passed").await;
    assert!(passed.contains(r#""compared":1"#), "{passed}");
}

#[tokio::test]
async fn the_periodic_check_blames_the_follower_that_differs() {
    let mut cluster = restored_from_two_backups(&["--corrupt-check-time=200ms"]).await;
    assert_eq!(alarms(&cluster.client(0)).await, []);
    cluster[ODD].start().await;
    assert_only_the_odd_one_is_blamed(&cluster).await;
}

#[tokio::test]
async fn the_check_of_a_compaction_blames_even_the_leader_that_makes_it() {
    let flags = ["--feature-gates=CompactHashCheck=true", "--compact-hash-check-time=200ms"];
    let mut cluster = restored_from_two_backups(&flags).await;
    cluster[ODD].start().await;
    cluster.move_leader_to(ODD).await;
    // The compaction leaves all with the same data, so only the hash of what it dropped differs.
    let client = cluster.client(0);
    let revision = client.put("color", "gold").await.unwrap();
    for node in cluster.iter() {
        assert_eq!(alarms(&node.client()).await, []);
    }
    client.compact(revision).await.unwrap();
    assert_only_the_odd_one_is_blamed(&cluster).await;
}
