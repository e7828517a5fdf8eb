//! `--initial-cluster-state=auto`.

use std::fs;
use std::path::{Path, PathBuf};

use quorate_harness::{Ca, Cluster, ClusterBuilder, Node, eventually_ok};

use crate::{QUORATE, put_many};

fn auto() -> ClusterBuilder {
    Cluster::of(QUORATE).flags(["--initial-cluster-state=auto", "--bcrypt-cost=4"])
}

async fn assert_voters(cluster: &mut Cluster, count: usize) {
    cluster.assert_converges().await;
    let members = cluster.client(0).members().await.unwrap();
    assert_eq!(
        members.iter().map(|member| member.is_learner).collect::<Vec<_>>(),
        vec![false; count]
    );
}

/// Its last member has logged a color, and some kilobytes after that.
async fn with_data(builder: ClusterBuilder) -> Cluster {
    // That shortens the wait for steady connections, but a busy machine may then lose a leader.
    let cluster = builder.flag("--election-timeout=500").start().await;
    for (key, value) in [("color", "teal"), ("filler", &"v".repeat(4000)), ("last", "")] {
        eventually_ok("a write", async || cluster[2].client().put(key, value).await).await;
    }
    cluster
}

/// The one `damaged-<time>` in `dir`.
fn set_aside_in(dir: &Path) -> PathBuf {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let is_aside =
        |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("damaged-");
    let [aside] = paths.filter(is_aside).collect::<Vec<_>>().try_into().unwrap();
    aside
}

/// Starts the last member, which must come back with the data under another ID.
async fn assert_replaces(cluster: &mut Cluster, former: u64) {
    cluster[2].start().await;
    assert_ne!(cluster[2].id().await, former);
    let color = eventually_ok("a read", async || cluster[2].client().value("color").await).await;
    assert_eq!(color.unwrap(), "teal");
    assert_voters(cluster, 3).await;
}

#[tokio::test]
async fn no_cluster_forms_until_every_member_is_there_and_empty() {
    let mut cluster = auto().build();
    cluster[0].spawn();
    cluster[1].spawn();
    for member in 0..2 {
        cluster[member].wait_for_log("m2 (").await;
        assert!(!cluster[member].log().contains("founding"));
    }
    cluster.start().await;
    assert!(cluster.iter().all(|node| node.log().contains("founding a new cluster")));
    assert_voters(&mut cluster, 3).await;
}

#[tokio::test]
async fn a_wiped_member_replaces_itself_and_a_restarted_one_does_not() {
    let mut cluster = auto().start().await;
    cluster[0].client().put("color", "teal").await.unwrap();
    for member in 0..3 {
        let former = cluster[member].id().await;
        cluster[member].wipe();
        cluster[member].start().await;
        let id = cluster[member].id().await;
        assert_ne!(id, former);
        cluster[member].restart().await;
        assert_eq!(cluster[member].id().await, id);
    }
    assert_eq!(cluster[2].client().value("color").await.unwrap().unwrap(), "teal");
    assert_voters(&mut cluster, 3).await;
}

#[tokio::test]
async fn wiped_members_wait_rather_than_outvote_the_survivor() {
    let mut cluster = auto().start().await;
    cluster[0].client().put("color", "teal").await.unwrap();
    cluster.kill();
    for member in 1..3 {
        cluster[member].wipe();
        cluster[member].spawn();
    }
    cluster[1].wait_for_log("m0 (").await;
    cluster[0].set_flag("--force-new-cluster", true);
    cluster.start().await;
    assert_eq!(cluster[2].client().value("color").await.unwrap().unwrap(), "teal");
    assert_voters(&mut cluster, 3).await;
}

#[tokio::test]
async fn a_member_that_is_not_listed_adds_itself_and_keeps_a_wiped_founder_from_founding() {
    let mut cluster = auto().size(1).start().await;
    let mut extra = Node::new(QUORATE, "extra");
    extra.set_flag("--initial-cluster", cluster.initial_cluster());
    extra.set_flag("--initial-cluster-state", "auto");
    extra.start().await;
    extra.client().put("color", "teal").await.unwrap();
    assert_eq!(cluster[0].client().members().await.unwrap().len(), 2);

    cluster[0].wipe();
    cluster[0].spawn();
    cluster[0].process().wait_for_log("does not list is running").await;
}

#[tokio::test]
async fn damaged_files_are_set_aside_only_once_the_others_have_quorum() {
    let mut cluster = auto().start().await;
    put_many(&cluster[0].client(), 20, 100).await;
    cluster.assert_converges().await;
    cluster.kill();
    let segment = cluster[2].data_dir.join("member/wal/0000000000000000-0000000000000000.wal");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[1500] ^= 0xff;
    fs::write(&segment, &bytes).unwrap();

    cluster[2].spawn();
    cluster[2].wait_for_log("the damaged files stay in place").await;
    assert_eq!(fs::read(&segment).unwrap(), bytes);
    cluster.start().await;
    assert!(cluster[2].log().contains("set the damaged files aside"));
    assert_voters(&mut cluster, 3).await;
}

#[tokio::test]
async fn a_damaged_checkpoint_is_set_aside_too() {
    let mut cluster = with_data(auto()).await;
    let former = cluster[2].id().await;
    cluster[2].stop().await;
    let store = cluster[2].data_dir.join("member/checkpoints/1.redb");
    let garbage = vec![0x55; fs::read(&store).unwrap().len()];
    fs::write(&store, &garbage).unwrap();

    assert_replaces(&mut cluster, former).await;
    let kept = set_aside_in(&cluster[2].data_dir).join("checkpoints/1.redb");
    assert!(fs::read(kept).unwrap() == garbage);
}

#[tokio::test]
async fn a_separate_log_is_set_aside_where_it_is_and_never_taken_for_lost() {
    const SEGMENT: &str = "0000000000000000-0000000000000000.wal";
    let mut cluster = with_data(auto().flag("--wal-dir=log")).await;
    let (former, log) = (cluster[2].id().await, cluster[2].dir().join("log"));
    cluster[2].kill();

    // Either may only be a volume that is not mounted.
    for half in [log.clone(), cluster[2].data_dir.clone()] {
        let away = half.with_extension("away");
        fs::rename(&half, &away).unwrap();
        cluster[2].spawn();
        assert_eq!(cluster[2].wait_for_exit().await.code(), Some(1));
        assert!(cluster[2].log().contains("--wal-dir"), "{}", cluster[2].log());
        fs::remove_dir_all(&half).ok();
        fs::rename(&away, &half).unwrap();
    }

    let mut bytes = fs::read(log.join(SEGMENT)).unwrap();
    bytes[1500] ^= 0xff;
    fs::write(log.join(SEGMENT), &bytes).unwrap();
    assert_replaces(&mut cluster, former).await;
    assert!(fs::read(set_aside_in(&log).join(SEGMENT)).unwrap() == bytes);
    assert!(set_aside_in(&cluster[2].data_dir).join("checkpoints").is_dir());

    let id = cluster[2].id().await;
    cluster[2].restart().await;
    assert_eq!(cluster[2].id().await, id);
}

#[tokio::test]
async fn with_auth_on_joining_takes_a_peer_certificate() {
    let authority = Ca::new("peers");
    for has_certificate in [false, true] {
        let mut cluster =
            if has_certificate { auto().peer_tls(authority.issue("member")) } else { auto() }
                .start()
                .await;
        cluster[0].client().enable_auth("pw").await.unwrap();

        cluster[2].wipe();
        cluster[2].spawn();
        if has_certificate {
            let client = cluster[2].client();
            cluster[2].wait_until_ready().await;
            eventually_ok("a login", async || client.login("root", "pw").await).await;
        } else {
            cluster[2].wait_for_log("joining takes a peer certificate").await;
        }
    }
}
