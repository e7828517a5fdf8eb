//! `snapshot restore` from a stopped member's files.

use quorate_harness::{Cluster, Node, Process, Signal, eventually, free_port};
use quorate_proto::etcdserverpb::LeaseLeasesRequest;

use crate::*;

fn restore(source: &Path, target: &Node, flags: &[&str]) -> Result<String, String> {
    let (source, data_dir) = (source.to_str().unwrap(), target.data_dir.to_str().unwrap());
    let member = ["--name", &target.name, "--initial-advertise-peer-urls", &target.peer_url];
    let args = [&["snapshot", "restore", source, "--data-dir", data_dir], &member[..], flags];
    quorate(target.dir(), &args.concat())
}

#[tokio::test]
async fn a_killed_members_directory_gives_every_acknowledged_write_and_stays_as_it_is() {
    for backend in BACKENDS {
        let mut source = Node::single(QUORATE, &[backend, "--bcrypt-cost=4"]).await;
        let mut target = Node::new(QUORATE, "restored");
        assert!(restore(&source.data_dir, &target, &[]).unwrap_err().contains("is in use"));
        source.client().put("color", "teal").await.unwrap();
        source.stop().await;
        source.start().await;
        let lease = source.client().grant(1000).await.unwrap();
        source.client().enable_auth("secret").await.unwrap();
        let root = source.client().login("root", "secret").await.unwrap();
        root.compact(root.put("color", "red").await.unwrap()).await.unwrap();
        let revision = root.put("last", "acknowledged").await.unwrap();
        let hash = root.hash_kv(0).await.unwrap().hash;
        source.kill();

        let before = contents(&source.data_dir);
        let said = restore(&source.data_dir, &target, &[]).unwrap();
        assert!(said.starts_with(&format!("Restored revision {revision} ")), "{said}");
        assert!(said.contains("\nKeys: 2\n") && contents(&source.data_dir) == before, "{said}");
        target.start().await;
        assert!(target.client().get("last").await.is_err(), "auth is off");
        let root = target.client().login("root", "secret").await.unwrap();
        assert_eq!(root.value("last").await.unwrap().as_deref(), Some("acknowledged"));
        assert_eq!(root.hash_kv(0).await.unwrap().hash, hash);
        let leases = root.lease().lease_leases(LeaseLeasesRequest {}).await.unwrap().into_inner();
        assert_eq!(leases.leases[0].id, lease);
    }
}

#[tokio::test]
async fn a_separate_log_must_be_named_and_the_revision_can_be_raised() {
    let (mut source, target) = (Node::new(QUORATE, "a"), Node::new(QUORATE, "restored"));
    let log = source.dir().join("log").display().to_string();
    source.set_flag("--wal-dir", &log);
    source.start().await;
    source.client().put("color", "teal").await.unwrap();
    source.kill();
    assert!(restore(&source.data_dir, &target, &[]).unwrap_err().contains("--source-wal-dir"));
    let inner = restore(&source.data_dir.join("member/snap"), &target, &[]).unwrap_err();
    assert!(inner.contains("holds no member") && !target.data_dir.exists(), "{inner}");

    let flags = ["--source-wal-dir", &log, "--bump-revision=100", "--mark-compacted"];
    assert!(restore(&source.data_dir, &target, &flags).unwrap().contains("revision 102 "));
}

#[tokio::test]
async fn a_copy_of_member_snap_db_is_said_to_hold_no_data() {
    let mut source = Node::single(QUORATE, &[]).await;
    source.stop().await;
    let (copy, target) = (source.dir().join("backup.db"), Node::new(QUORATE, "restored"));
    fs::copy(source.data_dir.join("member/snap/db"), &copy).unwrap();
    for outcome in [
        restore(&copy, &target, &[]),
        restore(&copy, &target, &["--skip-hash-check"]),
        quorate(source.dir(), &["snapshot", "status", "backup.db"]),
        quorate(source.dir(), &["inspect", "backup.db"]),
    ] {
        let complaint = outcome.unwrap_err();
        assert!(complaint.contains("holds no data"), "{complaint}");
        assert!(complaint.contains("whole data directory"), "{complaint}");
    }
    assert!(!target.data_dir.exists());
}

#[tokio::test]
async fn another_log_than_the_members_own_is_refused_and_a_torn_one_is_noted() {
    let (mut source, target) = (Node::single(QUORATE, &[]).await, Node::new(QUORATE, "restored"));
    source.client().put("color", "teal").await.unwrap();
    source.kill();
    let refused = restore(&source.data_dir, &target, &["--source-wal-dir=."]).unwrap_err();
    assert!(refused.contains("leave out --source-wal-dir"), "{refused}");

    let log = source.data_dir.join("member/wal");
    let is_segment = |(path, _): &(PathBuf, _)| path.extension().is_some_and(|it| it == "wal");
    let (segment, bytes) = contents(&log).into_iter().rfind(is_segment).unwrap();
    let end = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    fs::write(segment, &bytes[..end]).unwrap();
    let said =
        restore(&source.data_dir, &target, &["--source-wal-dir", log.to_str().unwrap()]).unwrap();
    assert!(said.contains("\nKeys: ") && said.contains("ends in an interrupted write"), "{said}");
}

#[tokio::test]
async fn an_interrupted_restore_leaves_no_copy_of_the_store() {
    let mut source = Node::single(QUORATE, &[]).await;
    source.stop().await;
    // The copy of the store waits for this pipe to be opened.
    let mut store = contents(&source.data_dir).into_iter().map(|(path, _)| path);
    let store = store.find(|it| it.extension().is_some_and(|it| it == "redb")).unwrap();
    fs::remove_file(&store).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &store, rustix::fs::Mode::RWXU).unwrap();
    let temporary = source.dir().join("tmp");
    fs::create_dir(&temporary).unwrap();
    let entries = || fs::read_dir(&temporary).unwrap().count();
    for signal in [Signal::INT, Signal::TERM] {
        let mut restore = command(QUORATE);
        restore.current_dir(source.dir()).env("TMPDIR", &temporary);
        let mut restore = Process::spawn(restore.args(["snapshot", "restore", "data"]));
        eventually("the copy to begin", async || entries() == 1).await;
        restore.signal(signal);
        assert_eq!((restore.wait_for_exit().await.code(), entries()), (Some(1), 0));
    }
}

#[tokio::test]
async fn a_member_that_has_applied_nothing_is_refused() {
    let flags = ["--snapshot-count=10", "--snapshot-catchup-entries=5"];
    let mut cluster = Cluster::of(QUORATE).size(1).flags(flags).start().await;
    for _ in 0..40 {
        cluster.client(0).put("color", "teal").await.unwrap();
    }
    // The snapshot that it needs is sent to a port where it does not listen.
    let (_, learner) = cluster.add_member(QUORATE, true).await;
    let learner = &mut cluster[learner];
    learner.set_flag("--listen-peer-urls", format!("http://127.0.0.1:{}", free_port()));
    learner.spawn().wait_for_log("elected leader").await;
    learner.kill();
    let refused = restore(&learner.data_dir, &Node::new(QUORATE, "restored"), &[]).unwrap_err();
    assert!(refused.contains("never received its cluster's data"), "{refused}");
}

#[tokio::test]
async fn a_log_that_was_copied_to_another_disk_is_taken_over_the_one_left_behind() {
    let (mut source, target) = (Node::single(QUORATE, &[]).await, Node::new(QUORATE, "restored"));
    source.client().put("before", "").await.unwrap();
    source.stop().await;
    let (own, moved) = (source.data_dir.join("member/wal"), source.dir().join("moved"));
    copy_log(&own, &moved);
    source.set_flag("--wal-dir", moved.display());
    source.start().await;
    source.client().put("checkpointed", "").await.unwrap();
    source.stop().await;
    source.start().await;
    source.client().put("after", "").await.unwrap();
    source.kill();
    let flags = ["--source-wal-dir", moved.to_str().unwrap()];
    let said = restore(&source.data_dir, &target, &flags).unwrap();
    assert!(said.contains("Keys: 3") && !said.contains("old copy"), "{said}");

    let said = restore(&source.data_dir, &Node::new(QUORATE, "stale"), &[]).unwrap();
    assert!(said.contains("old copy") && said.contains("--source-wal-dir"), "{said}");
    assert!(quorate(source.dir(), &["inspect", "data"]).unwrap().contains("old copy"));

    let mut stranger = Node::single(QUORATE, &[]).await;
    stranger.stop().await;
    let left_behind = source.dir().join("left-behind");
    fs::rename(&own, &left_behind).unwrap();
    copy_log(&stranger.data_dir.join("member/wal"), &own);
    let said = restore(&source.data_dir, &Node::new(QUORATE, "beside"), &flags).unwrap();
    assert!(said.contains("Keys: 3"), "{said}");

    fs::remove_dir_all(&own).unwrap();
    source.set_flag("--wal-dir", left_behind.display());
    source.spawn().wait_for_log("this is an old copy").await;
}

fn copy_log(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for (path, bytes) in contents(from) {
        fs::write(to.join(path.file_name().unwrap()), bytes).unwrap();
    }
}
