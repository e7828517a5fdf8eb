//! `quorate undo`.

use quorate_harness::request::{put, watch_prefix};
use quorate_proto::etcdserverpb::{LeaseRevokeRequest, PutRequest};

use crate::*;

fn undo(node: &Node, flags: &[&str]) -> Result<String, String> {
    quorate(node.dir(), &[&["undo", "--endpoints", &node.client_url], flags].concat())
}

async fn pairs(client: &Client) -> Vec<String> {
    let pair = |it: &KeyValue| format!("{}={}", it.key.escape_ascii(), it.value.escape_ascii());
    all_keys(client).await.iter().map(pair).collect()
}

/// At revision 5, all is as it should be.
async fn make_a_mess(client: &Client) {
    for key in ["p/changed", "p/deleted", "p/same", "q"] {
        client.put(key, "old").await.unwrap();
    }
    for key in ["p/changed", "p/new\x1b[2J", "q"] {
        client.put(key, "new").await.unwrap();
    }
    delete_prefix(client, "p/deleted").await;
}

#[tokio::test]
async fn it_shows_its_plan_and_writes_only_the_difference_and_only_when_told() {
    let node = Node::single(QUORATE, &[]).await;
    let client = node.client();
    make_a_mess(&client).await;
    let (messy, flags) = (pairs(&client).await, ["--prefix=p/", "--to-revision=5"]);
    let mut told_by_variable = command(QUORATE);
    told_by_variable.env("ETCDCTL_YES", "true").env("ETCDCTL_ENDPOINTS", &node.client_url);
    let plan = String::from_utf8(told_by_variable.arg("undo").args(flags).output().unwrap().stdout)
        .unwrap();
    for line in [
        "change  p/changed\n",
        "create  p/deleted\n",
        "delete  p/new\\x1b[2J\n",
        "--planned-at 9 --yes",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
    assert_eq!(pairs(&client).await, messy);

    let mut watch = client.open_watch(watch_prefix("p/")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    undo(&node, &[&flags[..], &["--yes"]].concat()).unwrap();
    assert_eq!(pairs(&client).await, ["p/changed=old", "p/deleted=old", "p/same=old", "q=new"]);
    assert_eq!(watch.next().await.unwrap().events.len(), 3);
    assert!(undo(&node, &flags).unwrap().contains("nothing to write"));
    undo(&node, &["--key=q", "--to-revision=5", "--yes"]).unwrap();
    assert_eq!(client.value("q").await.unwrap().unwrap(), "old");
}

#[tokio::test]
async fn it_leaves_alone_what_changed_after_the_plan_and_can_be_run_again() {
    let archive = Archive::new();
    let node = archive.member(&["--max-txn-ops=2"]).await;
    let client = node.client();
    make_a_mess(&client).await;
    archive.wait_for(client.put("p/deleted", "someone's").await.unwrap()).await;
    for is_compacted in [false, false, true] {
        if is_compacted {
            client.compact(12).await.unwrap();
        }
        let said = undo(
            &node,
            &["--prefix=p/", "--to-revision=5", "--planned-at=9", "--yes", &archive.url_flag()],
        );
        assert_says(said, "skip    p/deleted  (it has changed since the plan)");
        assert_eq!(
            pairs(&client).await,
            ["p/changed=old", "p/deleted=someone\\'s", "p/same=old", "q=new"]
        );
        assert_eq!(client.status().await.unwrap().header.unwrap().revision, 12);
    }
}

#[tokio::test]
async fn a_key_gets_its_lease_back_or_is_reported() {
    let node = Node::single(QUORATE, &[]).await;
    let client = node.client();
    let [kept, gone] = [client.grant(600).await.unwrap(), client.grant(600).await.unwrap()];
    for (key, lease) in [("p/kept", kept), ("p/gone", gone)] {
        client.kv().put(PutRequest { lease, ..put(key, "v") }).await.unwrap();
    }
    delete_prefix(&client, "p/").await;
    client.lease().lease_revoke(LeaseRevokeRequest { id: gone }).await.unwrap();
    let leases = async || all_keys(&client).await.iter().map(|it| it.lease).collect::<Vec<_>>();

    let said = undo(&node, &["--all-keys", "--to-revision=3", "--yes"]).unwrap();
    assert!(said.contains(&format!("skip    p/gone  (its lease {gone:x} has gone)")), "{said}");
    assert_eq!(leases().await, [kept]);
    undo(&node, &["--all-keys", "--to-revision=3", "--yes", "--without-gone-leases"]).unwrap();
    assert_eq!(leases().await, [0, kept]);
}

#[tokio::test]
async fn it_reads_the_archive_only_where_the_history_is_compacted() {
    let archive = Archive::new();
    let node = archive.member(&[]).await;
    let client = node.client();
    for n in 0..600 {
        client.put(format!("p/{n:03}"), vec![n as u8; 3000]).await.unwrap();
    }
    let (before, time) = (all_keys(&client).await, format!("--to-time={}", jiff::Timestamp::now()));
    delete_prefix(&client, "p/").await;
    client.put("p/000", "newer").await.unwrap();
    let revision = client.put("p/newer", "").await.unwrap();
    archive.wait_for(revision).await;
    let flags = ["undo", "--endpoints", &node.client_url, "--prefix=p/", "--only-deleted", &time];
    let by_revision = [&flags[..5], &["--to-revision=601"]].concat();
    assert_eq!(archive.json(&by_revision)["source"], "history");

    client.compact(revision).await.unwrap();
    assert_says(undo(&node, &["--prefix=p/", "--to-revision=601"]), "name an archive that has it");
    assert_says(undo(&node, &["--prefix=p/", &time]), "has no times");
    let done = archive.json(&[&flags[..], &["--yes"]].concat());
    assert_eq!(
        (&done["source"], &done["revision"], &done["create"]),
        (&"archive".into(), &601.into(), &599.into())
    );
    let after = all_keys(&client).await;
    assert_eq!((after.len(), &after[0].value[..]), (601, &b"newer"[..]));
    assert!(
        before
            .iter()
            .zip(&after)
            .skip(1)
            .all(|(was, is)| (&was.key, &was.value) == (&is.key, &is.value))
    );

    let stranger = Node::single(QUORATE, &[]).await;
    assert_says(
        undo(&stranger, &["--prefix=p/", &time, &archive.url_flag()]),
        "has no backup of this cluster",
    );
}

#[tokio::test]
async fn it_refuses_a_scope_that_may_be_a_slip() {
    let node = Node::single(QUORATE, &[]).await;
    for (flags, words) in [
        (&["--prefix=", "--to-revision=1"][..], "pass --all-keys"),
        (&["--to-revision=1"], "give one of --prefix"),
        (&["--prefix=a", "--key=b", "--to-revision=1"], "give one of --prefix"),
        (&["--prefix=a", "--prefix=b", "--to-revision=1"], "run it once for each"),
        (&["--key=a", "--cert=c", "--to-revision=1"], "in --cert-key"),
        (&["--prefix=a"], "give --to-revision or --to-time"),
        (&["--prefix=a", "--to-revision=0"], "the least is 1"),
        (&["--prefix=a", "--to-revision=9"], "lies ahead"),
    ] {
        assert_says(undo(&node, flags), words);
    }
}

#[tokio::test]
async fn a_key_that_cannot_be_written_does_not_hold_up_the_rest() {
    let node = Node::single(QUORATE, &["--max-request-bytes=1000"]).await;
    let (client, mut len) = (node.client(), 1000);
    while client.put("p/large", vec![7; len]).await.is_err() {
        len -= 1;
    }
    client.put("p/small", "").await.unwrap();
    delete_prefix(&client, "p/").await;
    let said = undo(&node, &["--prefix=p/", "--to-revision=3", "--yes"]);
    assert_says(said.clone(), "skip    p/large  (too large)");
    assert_says(said, "interrupted, run it again with --to-revision 3 --planned-at 4 --yes");
    assert_eq!(pairs(&client).await, ["p/small="]);
}
