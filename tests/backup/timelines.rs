//! Clusters that have one ID, and must not share a timeline.

use quorate_harness::Cluster;

use crate::*;

fn copy_tree(from: &Path, to: &Path) {
    assert!(command("cp").arg("-a").args([from, to]).status().unwrap().success());
}

async fn names_of_keys(archive: &Archive, timeline: &Value) -> Vec<String> {
    let node = archive
        .restored(&[&format!("--timeline={}", timeline["timeline"].as_str().unwrap())])
        .await;
    all_keys(&node.client())
        .await
        .iter()
        .map(|it| String::from_utf8_lossy(&it.key).into())
        .collect()
}

#[tokio::test]
async fn a_restored_cluster_begins_a_timeline_which_is_then_the_default() {
    let archive = Archive::new();
    let mut node = archive.member(&[]).await;
    archive.wait_for(node.client().put("old", "").await.unwrap()).await;
    let mut revisions = Vec::new();
    for key in ["second", "third"] {
        node.wipe();
        archive.restore_into(&node, &[]).unwrap();
        node.start().await;
        archive.wait_for(*revisions.push_mut(node.client().put(key, "").await.unwrap())).await;
    }
    assert!(revisions[1] - revisions[0] > 500_000_000_000, "{revisions:?}");
    assert_eq!(all_keys(&node.client()).await.len(), 3);
    assert_eq!(archive.timelines().len(), 3);
    assert_eq!(archive.json(&["backup", "export", "x.db", "--to-revision=2"])["keys"], 1);
}

#[tokio::test]
async fn a_cluster_that_began_again_without_its_data_does_not_hide_the_old_one() {
    let archive = Archive::new();
    let mut node = archive.member(&[]).await;
    archive.wait_for(node.client().put("precious", "").await.unwrap()).await;
    node.wipe();
    node.start().await;
    node.wait_for_log("archived a base").await;
    assert_says(archive.run(&["backup", "export", "x.db"]), "choose one with --timeline");
    assert_eq!(names_of_keys(&archive, &archive.timelines()[0]).await, ["precious"]);
}

#[tokio::test]
async fn a_member_on_an_older_copy_of_its_disk_leaves_the_timeline() {
    // With few writes its log ends before the archive's, and with many after it.
    for writes_in_the_dark in [1, 30] {
        let archive = Archive::new();
        let (mut node, copy) = (archive.member(&[]).await, archive.0.path().join("copy"));
        node.client().put("common", "").await.unwrap();
        node.stop().await;
        copy_tree(&node.data_dir, &copy);
        node.start().await;
        for _ in 0..10 {
            node.client().put("lost", "").await.unwrap();
        }
        node.stop().await;

        archive.set_available(false);
        node.data_dir = copy;
        node.start().await;
        for _ in 0..writes_in_the_dark {
            node.client().put("other", "").await.unwrap();
        }
        archive.set_available(true);
        node.wait_for_log("archived a base").await;
        let timelines = archive.timelines();
        assert_eq!(names_of_keys(&archive, &timelines[0]).await, ["common", "lost"]);
        assert_eq!(names_of_keys(&archive, &timelines[1]).await, ["common", "other"]);
    }
}

#[tokio::test]
async fn a_member_that_gets_the_flag_later_joins_the_timeline_and_takes_it_over() {
    let archive = Archive::new();
    let mut cluster = Cluster::of(QUORATE).size(3).build();
    cluster[0].flags.extend(archive.member_flags());
    cluster.start().await;
    archive.wait_for(cluster.client(0).put("first", "").await.unwrap()).await;
    cluster[1].flags.extend(archive.member_flags());
    cluster[1].restart().await;
    cluster[1].wait_for_log("backing up").await;
    cluster[0].stop().await;
    let client = cluster.client(1);
    archive
        .wait_for(
            quorate_harness::eventually_ok("a put", async || client.put("second", "").await).await,
        )
        .await;
    assert_eq!((archive.timelines().len(), archive.objects("bases").len()), (1, 1));
}

#[tokio::test]
async fn a_copy_that_writes_to_the_timeline_is_noticed_and_never_restored_in_its_place() {
    let archive = Archive::new();
    let mut node = archive.member(&["--backup-interval=1h"]).await;
    node.stop().await;
    let mut copy = Node::new(QUORATE, "solo");
    copy_tree(&node.data_dir, &copy.data_dir);
    // Each writes to an archive of its own, so that neither can step aside, and these are then merged.
    let other = Archive::new();
    copy_tree(&archive.root().join("."), &other.root().join("."));
    copy.flags.push(other.url_flag());
    for (member, key, count) in [(&mut copy, "copy's", 3), (&mut node, "own", 9)] {
        member.start().await;
        for _ in 0..count {
            member.client().put(key, "").await.unwrap();
        }
        member.stop().await;
    }
    copy_tree(&other.root().join("."), &archive.root().join("."));
    assert_says(
        archive.run(&["backup", "export", "x.db", "--to-revision=3"]),
        "two clusters wrote",
    );

    node.flags.pop();
    node.start().await;
    node.wait_for_log("moving to a new timeline").await;
    node.wait_for_log("archived a base").await;
    assert_eq!(names_of_keys(&archive, &archive.timelines()[1]).await, ["own"]);

    // When the second timeline is spoilt too, it does not go back to the first.
    archive.wait_for(node.client().put("own", "").await.unwrap()).await;
    node.stop().await;
    let last = archive.objects("log").pop().unwrap();
    let mut fields: Vec<_> = last.file_name().unwrap().to_str().unwrap().split('-').collect();
    (fields[2], fields[6]) = ("00000001", "00000000");
    fs::copy(&last, last.with_file_name(fields.join("-"))).unwrap();
    node.start().await;
    node.wait_for_log("archived a base").await;
    assert_eq!(archive.timelines().len(), 3);
}

#[tokio::test]
async fn members_agree_on_a_timeline_that_begins_at_an_election() {
    let archive = Archive::new();
    archive.set_available(false);
    let mut cluster = Cluster::of(QUORATE).size(3).flags(archive.member_flags()).start().await;
    cluster.move_leader_to(cluster.follower().await).await;
    cluster.assert_converges().await;
    archive.set_available(true);
    for index in 0..3 {
        cluster[index].wait_for_log("backing up").await;
    }
    assert_eq!(archive.timelines().len(), 1);
}
