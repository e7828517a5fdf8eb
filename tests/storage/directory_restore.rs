//! `snapshot restore` from a stopped member's files.

use quorate_harness::Node;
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
        assert!(contents(&source.data_dir) == before);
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
