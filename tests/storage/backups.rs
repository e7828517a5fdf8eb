use quorate_harness::request::get;
use quorate_harness::{Cluster, Node, free_port};
use quorate_proto::etcdserverpb::RangeRequest;

use crate::*;

/// A stopped member with `backup.db` in its directory, at revision 4. Also returns its HashKV.
async fn backed_up() -> (Node, u32) {
    let mut node = Node::single(QUORATE, &[]).await;
    for (key, value) in [("color", "teal"), ("color", "Vermilion"), ("shape", "round")] {
        node.client().put(key, value).await.unwrap();
    }
    assert_eq!(save(&node, "backup.db").unwrap(), "Snapshot saved at backup.db\n");
    let hash = node.client().hash_kv(0).await.unwrap().hash;
    node.kill();
    (node, hash)
}

fn restore(source: &Node, target: &Node, flags: &[&str]) -> Result<String, String> {
    let data_dir = target.data_dir.to_str().unwrap();
    let member = [
        "--name",
        &target.name,
        "--initial-advertise-peer-urls",
        &target.peer_url,
        "--data-dir",
        data_dir,
    ];
    quorate(source.dir(), &[&["snapshot", "restore", "backup.db"], &member[..], flags].concat())
}

#[tokio::test]
async fn a_restored_cluster_serves_the_backup_and_gives_it_to_a_new_member() {
    let (source, hash) = backed_up().await;
    let status = quorate(source.dir(), &["snapshot", "status", "backup.db", "-w", "json"]).unwrap();
    assert!(status.contains(r#""revision":4,"totalKey":2"#), "{status}");

    let mut cluster = Cluster::of(QUORATE).size(2).flag("--strict-reconfig-check=false").build();
    for (index, backend) in BACKENDS.into_iter().enumerate() {
        fs::create_dir_all(cluster[index].data_dir.join("lost+found")).unwrap();
        let flags = ["--initial-cluster", &cluster.initial_cluster(), backend];
        restore(&source, &cluster[index], &flags).unwrap();
    }
    cluster.start().await;
    let (_, joiner) = cluster.add_member(QUORATE, false).await;
    cluster[joiner].start().await;
    assert_eq!(cluster.assert_converges().await, 4);
    assert_eq!(cluster[joiner].client().hash_kv(0).await.unwrap().hash, hash);
    assert_eq!(cluster[0].client().members().await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_bumped_revision_is_compacted_and_outlasts_a_restart() {
    let (source, _) = backed_up().await;
    let mut node = Node::new(QUORATE, "restored");
    assert!(
        restore(&source, &node, &["--bump-revision=1000"])
            .unwrap_err()
            .contains("--mark-compacted")
    );
    restore(&source, &node, &["--bump-revision=1000", "--mark-compacted"]).unwrap();
    node.start().await;
    node.restart().await;
    let client = node.client();
    let old = client.range(RangeRequest { revision: 1003, ..get("color") }).await;
    assert!(old.unwrap_err().message().contains("compacted"));
    assert_eq!(client.value("color").await.unwrap().unwrap(), "Vermilion");
    assert_eq!(client.put("next", "").await.unwrap(), 1005);
}

#[tokio::test]
async fn a_restore_never_overwrites_a_member() {
    let (source, _) = backed_up().await;
    let before = contents(&source.data_dir);
    assert!(restore(&source, &source, &[]).unwrap_err().contains("never overwrites"));
    let its_log = format!("--wal-dir={}/member/wal", source.data_dir.display());
    assert!(
        restore(&source, &Node::new(QUORATE, "other"), &[&its_log])
            .unwrap_err()
            .contains("never overwrites")
    );
    let other_log = restore(&source, &source, &["--wal-dir=elsewhere"]);
    assert!(other_log.unwrap_err().contains("never overwrites"));
    assert!(contents(&source.data_dir) == before);
}

#[tokio::test]
async fn a_damaged_truncated_or_foreign_file_is_refused_with_the_reason_and_leaves_nothing() {
    let (source, _) = backed_up().await;
    let (path, target) = (source.dir().join("backup.db"), Node::new(QUORATE, "restored"));
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.windows(9).position(|bytes| bytes == b"Vermilion").unwrap()] ^= 1;
    for (bytes, reason) in [
        (&flipped[..], "does not match the SHA-256"),
        (&whole[..whole.len() - 5000], "truncated"),
        (&b"{\"not\": \"a snapshot\"}"[..], "does not begin as a bbolt file"),
        (&[], "it is empty"),
    ] {
        fs::write(&path, bytes).unwrap();
        let status = quorate(source.dir(), &["snapshot", "status", "backup.db"]);
        for complaint in [restore(&source, &target, &[]), status].map(Result::unwrap_err) {
            assert!(complaint.contains("backup.db") && complaint.contains(reason), "{complaint}");
        }
        assert!(!target.data_dir.exists());
    }

    fs::write(&path, &whole[..whole.len() - 32]).unwrap();
    assert!(restore(&source, &target, &[]).unwrap_err().contains("--skip-hash-check"));
    restore(&source, &target, &["--skip-hash-check"]).unwrap();
}

#[tokio::test]
async fn a_failed_save_keeps_the_earlier_file_and_names_a_tls_port() {
    let mut node = Node::new(QUORATE, "secure");
    fs::create_dir(node.dir().join("out")).unwrap();
    fs::write(node.dir().join("out/backup.db"), "yesterday").unwrap();
    let before = contents(&node.dir().join("out"));
    assert!(save(&node, "out/backup.db").unwrap_err().contains(&node.client_url));

    let address = format!("127.0.0.1:{}", free_port());
    node.client_url = format!("https://{address}");
    node.set_flag("--auto-tls", true);
    node.start().await;
    let save = |flag| {
        quorate(node.dir(), &["snapshot", "save", "--endpoints", &address, flag, "out/backup.db"])
    };
    let complaint = save("--dial-timeout=60s").unwrap_err();
    assert!(complaint.contains("is a TLS port: use https://"), "{complaint}");
    assert_eq!(contents(&node.dir().join("out")), before);

    save("--insecure-skip-tls-verify").unwrap();
    quorate(node.dir(), &["snapshot", "status", "out/backup.db"]).unwrap();
    assert_eq!(contents(&node.dir().join("out")).len(), 1);
}
