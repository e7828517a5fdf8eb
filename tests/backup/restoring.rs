//! `backup restore` and `backup export`.

use quorate_harness::request::{Op, put, txn};
use quorate_harness::{Cluster, Process, Signal};
use quorate_proto::etcdserverpb::{LeaseTimeToLiveRequest, PutRequest};

use crate::*;

#[tokio::test]
async fn keys_leases_and_auth_come_back_at_a_revision_far_ahead_and_compacted() {
    let archive = Archive::new();
    let mut node = archive.member(&["--bcrypt-cost=4", "--election-timeout=3000"]).await;
    let client = node.client();
    let lease = client.grant(600).await.unwrap();
    client.kv().put(PutRequest { lease, ..put("leased", "v") }).await.unwrap();
    client.put("color", "red").await.unwrap();
    client.put("color", "teal").await.unwrap();
    let keys = all_keys(&client).await;
    client.enable_auth("secret").await.unwrap();
    // The member's own least TTL applies, and not that of whoever restores.
    let short = client.login("root", "secret").await.unwrap().grant(1).await.unwrap();
    node.stop().await;

    let restored = archive.restored(&[]).await;
    assert!(restored.client().get("color").await.is_err());
    let root = restored.client().login("root", "secret").await.unwrap();
    for (id, ttl, keys) in [(short, 5, 0), (lease, 600, 1)] {
        let found = root
            .lease()
            .lease_time_to_live(LeaseTimeToLiveRequest { id, keys: true })
            .await
            .unwrap()
            .into_inner();
        assert_eq!((found.granted_ttl, found.keys.len()), (ttl, keys));
    }
    assert_eq!(all_keys(&root).await, keys);
    assert!(root.put("next", "").await.unwrap() > 1_000_000_000_000);
    let old = root.range(RangeRequest { revision: 4, ..get("color") }).await;
    assert!(old.unwrap_err().message().contains("compacted"));
}

#[tokio::test]
async fn each_revision_and_each_moment_restores_to_what_was_there() {
    let archive = Archive::new();
    let mut node = archive.member(&[]).await;
    let (client, mut points) = (node.client(), Vec::new());
    for n in 0..4 {
        let revision = client.put(format!("k{}", n % 3), format!("v{n}")).await.unwrap();
        points.push((revision, jiff::Timestamp::now(), all_keys(&client).await));
    }
    let deep = (0..100).fold(txn([put("deep", "").op()]), |inner, _| txn([inner.op()]));
    let _reply_is_too_deep_to_decode = client.txn(deep).await;
    client.compact(delete_prefix(&client, "k").await).await.unwrap();
    node.stop().await;

    for (n, (revision, time, keys)) in points.into_iter().enumerate() {
        let point = if n % 2 == 0 {
            format!("--to-revision={revision}")
        } else {
            format!("--to-time={time}")
        };
        let restored = archive.restored(&[&point, "--bump-revision=0", "--backend=sled"]).await;
        assert_eq!(all_keys(&restored.client()).await, keys, "{point}");
        let first =
            restored.client().range(RangeRequest { revision: 2, ..get("k0") }).await.unwrap();
        assert_eq!(
            (first.header.unwrap().revision, &first.kvs[0].value[..]),
            (revision, &b"v0"[..])
        );
    }
    archive.run(&["backup", "export", "newest.db"]).unwrap();
    let status =
        quorate(archive.0.path(), &["snapshot", "status", "newest.db", "-w", "json"]).unwrap();
    assert!(status.contains(r#""totalKey":1,"#), "{status}");
}

#[tokio::test]
async fn the_printed_point_gives_every_member_the_same_state_while_the_archive_grows() {
    let archive = Archive::new();
    let source = archive.member(&[]).await;
    archive.wait_for(source.client().put("first", "").await.unwrap()).await;
    let mut cluster = Cluster::of(QUORATE).size(3).build();
    cluster.use_token("restored");
    let flags = [
        format!("--initial-cluster={}", cluster.initial_cluster()),
        "--initial-cluster-token=restored".into(),
    ];
    let said = archive.restore_into(&cluster[0], &[&flags[0], &flags[1]]).unwrap();
    let point = format!("--to-point={}", said.split_whitespace().last().unwrap());
    for index in 1..3 {
        archive.wait_for(source.client().put("later", "").await.unwrap()).await;
        archive.restore_into(&cluster[index], &[&flags[0], &flags[1], &point]).unwrap();
    }
    cluster.start().await;
    cluster.client(0).put("new", "").await.unwrap();
    cluster.assert_converges().await;
    assert_eq!(all_keys(&cluster.client(2)).await.len(), 2);
}

#[tokio::test]
async fn a_mistake_is_named_and_leaves_no_directory() {
    let archive = Archive::new();
    let target = Node::new(QUORATE, "target");
    assert_says(archive.restore_into(&target, &[]), "holds no archive");
    let mut node = archive.member(&[]).await;
    node.client().put("a", "b").await.unwrap();
    node.stop().await;
    for (flags, words) in [
        (&["--to-time=1h ago"][..], "before the archive's oldest state"),
        (
            &["--to-time=2999-01-01T00:00:00Z"],
            "after the archive's last write, which is revision 2",
        ),
        (&["--to-time=2030-01-01T00:00:00"], "with its zone"),
        (&["--to-time=10m", "ago"], "in quotes"),
        (&["--to-revision=3"], "after the archive's last write"),
        (&["--to-revision=2", "--to-time=1s ago"], "not both"),
        (&["--to-point=ab/1/2/3"], "has no timeline ab/1"),
        (&["--timeline=ab"], "the archive has no \"ab\""),
        (&["--bump-revision=5", "--mark-compacted=false"], "needs --mark-compacted"),
    ] {
        assert_says(archive.restore_into(&target, flags), words);
        assert!(!target.data_dir.exists());
    }
    assert_says(archive.restore_into(&node, &[]), "already holds a member's data");
    let list = |url| quorate(archive.0.path(), &["backup", "list", "--backup-url", url]);
    assert_says(list("file:///no/such/archive"), "No such file or directory");
    assert_says(list("archive"), "file:///an/absolute/path");
}

#[tokio::test]
async fn an_interrupted_restore_leaves_no_member_and_can_be_repeated() {
    let archive = Archive::new();
    let mut node = archive.member(&[]).await;
    for n in 0..40 {
        node.client().put(format!("k{n}"), vec![n; 1 << 20]).await.unwrap();
    }
    node.stop().await;
    let mut target = Node::new(QUORATE, "default");
    let args = [
        "backup",
        "restore",
        &archive.url_flag(),
        &format!("--data-dir={}", target.data_dir.display()),
    ];
    for signal in [Signal::INT, Signal::KILL] {
        let mut restore = Process::spawn(command(QUORATE).args(args));
        while !target.data_dir.join("restore.tmp").exists() {
            assert!(restore.exit_status().is_none(), "{}", restore.log());
            tokio::task::yield_now().await;
        }
        restore.signal(signal);
        assert!(!restore.wait_for_exit().await.success());
        assert!(!target.data_dir.join("member").exists());
        assert_eq!(target.data_dir.exists(), signal == Signal::KILL);
    }
    target.spawn();
    assert!(!target.wait_for_exit().await.success() && target.log().contains("a killed restore"));
    quorate(archive.0.path(), &args).unwrap();
    assert!(!target.data_dir.join("restore.tmp").exists());
    target.start().await;
    assert_eq!(target.client().get("k39").await.unwrap().unwrap().value, vec![39; 1 << 20]);
}

#[tokio::test]
async fn what_is_in_the_way_of_a_new_member_is_kept_and_used() {
    let archive = Archive::new();
    let mut source = archive.member(&[]).await;
    source.client().put("a", "b").await.unwrap();
    source.stop().await;
    for is_linked in [false, true] {
        let mut target = Node::new(QUORATE, "target");
        let (member, elsewhere) = (target.data_dir.join("member"), target.dir().join("elsewhere"));
        if is_linked {
            fs::create_dir(&target.data_dir).unwrap();
            fs::create_dir(&elsewhere).unwrap();
            fs::write(elsewhere.join("mine"), "").unwrap();
            symlink(&elsewhere, &member).unwrap();
        }
        let wal_dir = format!("--wal-dir={}", member.join("wal").display());
        archive.restore_into(&target, &[&wal_dir]).unwrap();
        assert_eq!(
            [elsewhere.join("mine").exists(), elsewhere.join("wal").exists()],
            [is_linked; 2]
        );
        target.start().await;
        assert_eq!(target.client().value("a").await.unwrap().unwrap(), "b");
    }
}
