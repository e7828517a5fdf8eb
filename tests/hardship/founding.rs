//! Clusters that were founded separately with the same flags.

use std::fs;

use quorate_harness::{Cluster, Node, READY, command, eventually};

use crate::{auto, failed_start, members, read, server, store};

async fn cluster_id(node: &Node) -> u64 {
    node.client().status().await.unwrap().header.unwrap().cluster_id
}

/// All stop. The first loses its disk, starts alone and takes a write. The others return.
async fn assert_a_second_founding_stays_apart(cluster: &mut Cluster) {
    store(&cluster.client(0), "founding", "first").await;
    cluster.kill();
    cluster[0].wipe();
    cluster[0].start().await;
    store(&cluster.client(0), "founding", "second").await;
    cluster.start().await;
    for (member, founding) in [(2, "first"), (1, "first"), (0, "second")] {
        store(&cluster.client(member), founding, "").await;
        assert_eq!(read(&cluster.client(member), "founding").await.unwrap(), founding);
        cluster[member].wait_for_log("founded separately").await;
    }
    assert_eq!(read(&cluster.client(0), "first").await, None);
}

async fn grown_from_one() -> Cluster {
    let mut cluster = members().size(1).flag("--strict-reconfig-check=false").start().await;
    for _ in 0..2 {
        let (_, added) = cluster.add_member(server(), false).await;
        cluster[added].start().await;
    }
    cluster
}

#[tokio::test]
async fn with_auto_each_founding_has_its_own_cluster_id() {
    let mut cluster = auto().flag("--strict-reconfig-check=false").build();
    let founder = format!("m0={}", cluster[0].peer_url);
    for node in cluster.iter_mut() {
        node.set_flag("--initial-cluster", &founder);
        node.start().await;
    }
    assert_a_second_founding_stays_apart(&mut cluster).await;
    assert_ne!(cluster_id(&cluster[0]).await, cluster_id(&cluster[1]).await);
}

#[tokio::test]
async fn with_new_the_ids_stay_etcds_and_the_clusters_stay_apart() {
    let mut cluster = grown_from_one().await;
    assert_a_second_founding_stays_apart(&mut cluster).await;
    assert_eq!(cluster_id(&cluster[0]).await, cluster_id(&cluster[1]).await);
}

#[tokio::test]
async fn a_wiped_lone_founder_does_not_found_again_beside_the_members_that_it_gained() {
    let mut cluster = grown_from_one().await;
    // It listens only briefly, and a busy machine may hold the others up for longer.
    eventually("a refusal", async || {
        cluster[0].wipe();
        cluster[0].spawn();
        eventually("its decision", async || {
            !cluster[0].is_running() || cluster[0].log().contains(READY)
        })
        .await;
        cluster[0].log().contains("has already been bootstrapped")
    })
    .await;
    store(&cluster.client(1), "founding", "first").await;
}

#[tokio::test]
async fn a_cluster_from_before_marks_keeps_its_id_and_gets_one() {
    let mut cluster = grown_from_one().await;
    let id = cluster_id(&cluster[0]).await;
    cluster.kill();
    let note = |node: &Node| node.data_dir.join("member/notes/founding");
    cluster.iter().for_each(|node| drop(fs::remove_file(note(node))));
    cluster.start().await;
    eventually("a mark on each", async || cluster.iter().all(|node| note(node).exists())).await;
    assert_eq!(cluster_id(&cluster[2]).await, id);
    assert_a_second_founding_stays_apart(&mut cluster).await;
}

fn snapshot(cluster: &Cluster, verb: &str, flags: &[String]) {
    let backup = cluster[0].dir().join("backup.db");
    let output = command(server()).args(["snapshot", verb]).arg(backup).args(flags).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

async fn backed_up() -> Cluster {
    let cluster = members().start().await;
    store(&cluster.client(0), "founding", "second").await;
    snapshot(&cluster, "save", &[format!("--endpoints={}", cluster[0].client_url)]);
    cluster
}

fn restore(cluster: &mut Cluster, members: std::ops::Range<usize>) {
    for member in members {
        cluster[member].wipe();
        let node = &cluster[member];
        let flags = [
            format!("--name={}", node.name),
            format!("--data-dir={}", node.data_dir.display()),
            format!("--initial-cluster={}", cluster.initial_cluster()),
            format!("--initial-advertise-peer-urls={}", node.peer_url),
        ];
        snapshot(cluster, "restore", &flags);
    }
}

#[tokio::test]
async fn a_member_that_missed_the_second_restore_of_one_backup_does_not_undo_it() {
    let mut cluster = backed_up().await;
    restore(&mut cluster, 0..3);
    cluster.start().await;
    store(&cluster.client(2), "founding", "first").await;
    restore(&mut cluster, 0..2);
    assert!(failed_start(&mut cluster[0]).await.contains("stop that member and restore it too"));

    restore(&mut cluster, 2..3);
    cluster.start().await;
    assert_eq!(read(&cluster.client(0), "founding").await.unwrap(), "second");
}

#[tokio::test]
async fn a_restored_member_is_not_barred_by_a_forced_one_that_dropped_its_id() {
    let mut cluster = backed_up().await;
    cluster.kill();
    cluster[0].set_flag("--force-new-cluster", true);
    cluster[0].start().await;
    restore(&mut cluster, 1..3);
    cluster[1].spawn();
    cluster[1].wait_for_exit().await;

    restore(&mut cluster, 0..1);
    cluster[0].set_flag("--force-new-cluster", false);
    cluster.start().await;
    assert_eq!(read(&cluster.client(1), "founding").await.unwrap(), "second");
}

#[tokio::test]
async fn a_member_that_missed_a_restore_does_not_lead_the_restored_ones() {
    let mut cluster = backed_up().await;
    store(&cluster.client(2), "founding", "first").await;
    restore(&mut cluster, 0..2);

    // Alone, it could only follow the old member.
    cluster[0].spawn();
    cluster[0].wait_for_log("founded separately").await;
    cluster[1].start().await;
    cluster[0].wait_until_ready().await;
    assert_eq!(read(&cluster.client(0), "founding").await.unwrap(), "second");
}
