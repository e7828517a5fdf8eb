//! What gets into the archive, and what leaves it.

use std::time::Duration;

use quorate_harness::{Cluster, eventually_ok};

use crate::*;

#[tokio::test]
async fn no_write_is_missed_through_a_killed_leader_restarts_and_compaction() {
    let archive = Archive::new();
    let mut cluster = Cluster::of(QUORATE).size(3).flags(archive.member_flags()).start().await;
    let mut revision = 0;
    for round in 0..3 {
        let leader = cluster.leader().await;
        let client = cluster.client((leader + 1) % 3);
        for n in 0..40 {
            if n == 20 {
                cluster[leader].kill();
            }
            revision =
                eventually_ok("a put", async || client.put(format!("{round}/{n}"), "v").await)
                    .await;
        }
        client.compact(revision).await.unwrap();
        cluster[leader].start().await;
    }
    archive.wait_for(revision).await;
    let timelines = archive.timelines();
    assert_eq!(
        (timelines.len(), &timelines[0]["gaps"]),
        (1, &Value::Array(vec![])),
        "{timelines:?}"
    );
    archive.run(&["backup", "verify"]).unwrap();
    assert_eq!(
        all_keys(&archive.restored(&[]).await.client()).await,
        all_keys(&cluster.client(0)).await
    );
}

#[tokio::test]
async fn a_clean_stop_flushes_and_a_start_makes_up_for_a_kill() {
    let archive = Archive::new();
    let mut node = archive.member(&["--backup-interval=1h"]).await;
    let before_the_kill = node.client().put("killed", "").await.unwrap();
    node.restart().await;
    let last = node.client().put("stopped", "").await.unwrap();
    assert!(node.stop().await.success());
    let timelines = archive.timelines();
    assert_eq!(
        (timelines.len(), timelines[0]["spans"][0]["to"]["revision"].as_i64()),
        (1, Some(last))
    );
    let restored = archive.restored(&[&format!("--to-revision={before_the_kill}")]).await;
    assert_eq!(all_keys(&restored.client()).await.len(), 1);
}

#[tokio::test]
async fn an_idle_member_uploads_nothing() {
    let archive = Archive::new();
    let node = archive.member(&["--backup-interval=10ms"]).await;
    archive.wait_for(node.client().put("a", "b").await.unwrap()).await;
    let objects = files(&archive.root());
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(files(&archive.root()), objects);
    assert_eq!(metric(&node, "quorate_backup_lag_seconds").await, 0.0);
    assert_eq!(metric(&node, "quorate_backup_revision").await, 2.0);
}

#[tokio::test]
async fn an_outage_is_reported_and_made_up_for_with_its_times_even_across_a_restart() {
    let archive = Archive::new();
    let mut node = archive.member(&["--max-wals=1"]).await;
    archive.set_available(false);
    let client = node.client();
    client.put("early", "").await.unwrap();
    let between = jiff::Timestamp::now();
    // More than a segment of the WAL, which would be purged but for the backup.
    let mut revision = 0;
    for _ in 0..80 {
        revision = client.put("large", vec![7; 1 << 20]).await.unwrap();
    }
    assert!(node.wait_for_log("backup failed").await.contains("cannot use file://"));
    eventually("the lag to show", async || metric(&node, "quorate_backup_lag_seconds").await > 1.0)
        .await;
    assert!(node.stop().await.success());
    assert!(node.log().contains("stopping with writes that are not archived"));

    node.start().await;
    archive.set_available(true);
    archive.wait_for(revision).await;
    assert_eq!(archive.timelines()[0]["gaps"], Value::Array(vec![]));
    let then = archive.json(&["backup", "export", "then.db", &format!("--to-time={between}")]);
    assert_eq!((&then["revision"], &then["keys"]), (&2.into(), &1.into()));
}

#[tokio::test]
async fn entries_that_have_left_the_log_become_a_recorded_gap_and_a_new_base() {
    let archive = Archive::new();
    let mut node = archive.member(&["--max-wals=1"]).await;
    archive.wait_for(node.client().put("before", "").await.unwrap()).await;
    node.stop().await;
    let flags = std::mem::replace(&mut node.flags, vec!["--max-wals=1".into()]);
    node.start().await;
    let first_segment = files(&node.data_dir.join("member/wal")).remove(0);
    eventually("the log to move on", async || {
        node.client().put("large", vec![7; 1 << 20]).await.unwrap();
        !first_segment.exists()
    })
    .await;
    node.flags = flags;
    node.restart().await;
    archive.wait_for(node.client().put("after", "").await.unwrap()).await;

    assert_eq!(metric(&node, "quorate_backup_gaps_total").await, 1.0);
    let timelines = archive.timelines();
    assert_eq!((timelines.len(), timelines[0]["spans"].as_array().unwrap().len()), (1, 2));
    assert_eq!(timelines[0]["gaps"][0]["cause"], "backup fell behind");
    archive.run(&["backup", "verify"]).unwrap();
    assert_says(archive.run(&["backup", "export", "x.db", "--to-revision=3"]), "lies in a gap");
    assert_eq!(archive.json(&["backup", "export", "x.db", "--to-revision=2"])["keys"], 1);
}

#[tokio::test]
async fn retention_leaves_the_last_state_and_all_that_is_not_this_timelines() {
    let archive = Archive::new();
    archive.member(&[]).await.stop().await;
    let mut foreign = files(&archive.root());
    let node = archive.member(&["--backup-retention=1s"]).await;
    let first_base = archive.objects("bases").into_iter().find(|it| !foreign.contains(it)).unwrap();
    for stray in [first_base.with_file_name("notes.txt"), first_base.with_added_extension("bak")] {
        fs::write(foreign.push_mut(stray), "mine").unwrap();
    }
    let revision = node.client().put("kept", "value").await.unwrap();
    eventually("the first base to go", async || !first_base.exists()).await;
    let timeline = format!(
        "--timeline={:x}",
        node.client().status().await.unwrap().header.unwrap().cluster_id
    );
    archive.run(&["backup", "verify"]).unwrap();
    assert_eq!(archive.json(&["backup", "export", "x.db", &timeline])["revision"], revision);
    assert_says(
        archive.run(&["backup", "export", "x.db", &timeline, "--to-revision=1"]),
        "before the archive's oldest",
    );
    assert!(foreign.iter().all(|path| path.exists()));
}

#[tokio::test]
async fn an_archive_that_is_emptied_gets_a_new_base() {
    let archive = Archive::new();
    let node = archive.member(&["--backup-retention=4s"]).await;
    archive.wait_for(node.client().put("a", "b").await.unwrap()).await;
    let cluster = fs::read_dir(archive.root()).unwrap().next().unwrap().unwrap().path();
    fs::rename(cluster, archive.0.path().join("removed")).unwrap();
    archive.wait_for(2).await;
    assert_eq!(archive.restored(&[]).await.client().value("a").await.unwrap().unwrap(), "b");
}

#[tokio::test]
async fn a_chunk_that_did_not_stay_in_the_store_is_uploaded_again() {
    let archive = Archive::new();
    let mut node = archive.member(&["--backup-interval=6s"]).await;
    // After its second chunk, a writer that is alone does not look for five intervals or more.
    for _ in 0..2 {
        archive.wait_for(node.client().put("first", "").await.unwrap()).await;
    }
    fs::remove_file(archive.objects("log").pop().unwrap()).unwrap();
    node.client().put("second", "").await.unwrap();
    node.stop().await;
    archive.run(&["backup", "verify"]).unwrap();
    assert_eq!(archive.json(&["backup", "export", "x.db", "--to-revision=3"])["keys"], 1);
}
