//! What the audit log says.

use std::time::Duration;

use quorate_harness::request::{Op, bytes, delete, prefix_end, put, txn, watch_prefix};
use quorate_harness::{Ca, Client, Cluster, Node, eventually};
use quorate_proto::etcdserverpb as pb;
use serde_json::{Value, json};

use super::{AS_ROOT, AUDIT_LOG, ask, audit_line, audit_lines, audit_text, root_and_alice};
use crate::{QUORATE, metric};

/// Each line's operation and first key, once the member has stopped.
async fn summary(node: &mut Node) -> Vec<String> {
    node.stop().await;
    let sum_up = |line: Value| {
        let words = [&line["operation"], &line["keys"][0]["key"]];
        words.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
    };
    audit_lines(node).into_iter().map(sum_up).collect()
}

#[tokio::test]
async fn a_txn_is_logged_with_who_sent_it_and_the_branches_that_it_took() {
    let (ca, mut node) = (Ca::new("ca"), Node::new(QUORATE, "solo"));
    node.secure_clients(&ca.issue("solo"), &ca.issue("laptop"));
    node.flags.extend([AUDIT_LOG.into(), "--bcrypt-cost=4".into()]);
    node.start().await;
    let (_, alice) = root_and_alice(&node).await;
    alice.put("team/\n\u{202e}", "v").await.unwrap();
    let exists = pb::Compare { key: bytes("team/x"), result: 1, ..Default::default() };
    let exists = pb::Compare { target_union: Some(pb::compare::TargetUnion::Version(0)), ..exists };
    let all = pb::DeleteRangeRequest { range_end: prefix_end("team/"), ..delete("team/") };
    let request = pb::TxnRequest {
        compare: vec![exists],
        success: vec![put("team/untaken", "v").op()],
        failure: vec![txn([all.op()]).op()],
    };
    let revision = alice.txn(request).await.unwrap().header.unwrap().revision;

    let mut line = audit_line(&node, "Txn", "ok").await;
    assert!(line["address"].take().as_str().unwrap().starts_with("127.0.0.1:"));
    line["time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "time": null, "member": "solo", "user": "alice", "certificate": "laptop", "address": null,
        "operation": "Txn", "details": {"succeeded": "false"}, "revision": revision, "result": "ok",
        "keys": [
            {"action": "compare", "key": "team/x"},
            {"action": "delete", "key": "team/", "rangeEnd": "team0", "deleted": 1},
        ],
    });
    assert_eq!(line, expected);
    assert_eq!(audit_line(&node, "Put", "ok").await["keys"][0]["key"], r"team/\x0a\xe2\x80\xae");
}

#[tokio::test]
async fn logins_admin_calls_and_denials_are_logged_and_no_secret_is() {
    let mut node = Node::single(QUORATE, &[AUDIT_LOG, "--audit-reads", "--bcrypt-cost=4"]).await;
    let (root, alice) = root_and_alice(&node).await;
    let token = node.client().authenticate("alice", "alice-s3cret").await.unwrap();
    node.client().authenticate("alice", "wrong-s3cret").await.unwrap_err();
    let value = Some(pb::compare::TargetUnion::Value(bytes("compared-s3cret")));
    let compare = vec![pb::Compare {
        key: bytes("team/k"),
        target: 3,
        target_union: value,
        ..Default::default()
    }];
    alice
        .txn(pb::TxnRequest { compare, ..txn([put("team/k", "value-s3cret").op()]) })
        .await
        .unwrap();
    alice.get("other").await.unwrap_err();
    alice.put("other", "value-s3cret").await.unwrap_err();
    assert!(alice.open_watch(watch_prefix("other")).await.unwrap().next().await.unwrap().canceled);
    let lease = root.grant(600).await.unwrap();
    root.kv().put(pb::PutRequest { lease, ..put("other", "") }).await.unwrap();
    alice.open_keep_alive(lease).await.unwrap().next().await.unwrap_err();
    let snapshot = alice.maintenance().snapshot(pb::SnapshotRequest {}).await;
    snapshot.unwrap().into_inner().message().await.unwrap_err();
    node.client().with_token("forged-s3cret.1").get("k").await.unwrap_err();
    let peer_ur_ls = vec!["http://user:url-s3cret@127.0.0.1:1".into()];
    root.cluster().member_add(pb::MemberAddRequest { peer_ur_ls, is_learner: true }).await.ok();
    let (name, password) = ("root".into(), "new-s3cret".into());
    let change = pb::AuthUserChangePasswordRequest { name, password, ..Default::default() };
    root.auth().user_change_password(change).await.unwrap();
    node.stop().await;

    for operation in ["Range", "Put", "Watch", "LeaseKeepAlive", "Snapshot"] {
        assert_eq!(audit_line(&node, operation, "denied").await["user"], "alice", "{operation}");
    }
    assert_eq!(audit_line(&node, "Authenticate", "ok").await["user"], "root");
    let failed = audit_line(&node, "Authenticate", "denied").await;
    assert_eq!((&failed["user"], &failed["details"]["login"]), (&Value::Null, &"alice".into()));
    assert_eq!(audit_line(&node, "UserChangePassword", "ok").await["user"], "root");
    assert_eq!(audit_line(&node, "RoleGrantPermission", "ok").await["keys"][0]["key"], "team/");
    let text = audit_text(&node);
    assert!(text.contains("MemberAdd") && text.contains("invalid auth token"), "{text}");
    assert!(!text.contains("s3cret") && !text.contains(&token) && !text.contains("$2"), "{text}");
}

#[tokio::test]
async fn a_delete_is_logged_with_its_revision_though_its_caller_has_hung_up() {
    let cluster = Cluster::of(QUORATE).size(2).flags([AUDIT_LOG, "--election-timeout=20000"]);
    let mut cluster = cluster.start().await;
    let leader = cluster.leader().await;
    let revision = cluster.client(leader).put("k", "v").await.unwrap();
    cluster[1 - leader].pause();
    let mut hasty = Client::with_timeout(cluster[leader].target(), Duration::from_secs(2)).kv();
    hasty.delete_range(delete("k")).await.unwrap_err();
    assert_eq!(metric(&cluster[leader], "etcd_server_proposals_pending").await, 1);
    cluster[1 - leader].resume();
    assert_eq!(audit_line(&cluster[leader], "DeleteRange", "ok").await["revision"], revision + 1);
}

#[tokio::test]
async fn a_write_that_times_out_is_logged_as_unknown_with_the_keys_at_stake() {
    let mut cluster = Cluster::of(QUORATE).size(2).flag(AUDIT_LOG).start().await;
    let client = cluster.client(0);
    let lease = client.grant(600).await.unwrap();
    client.kv().put(pb::PutRequest { lease, ..put("leased", "v") }).await.unwrap();
    cluster[1].kill();
    let mut leases = client.lease();
    let (put, revoke) = tokio::join!(
        client.put("k", "v"),
        leases.lease_revoke(pb::LeaseRevokeRequest { id: lease })
    );
    assert!(put.is_err() && revoke.is_err());
    assert_eq!(audit_line(&cluster[0], "Put", "unknown").await["keys"][0]["key"], "k");
    assert_eq!(audit_line(&cluster[0], "LeaseRevoke", "unknown").await["keys"][0]["key"], "leased");
}

#[tokio::test]
async fn who_deleted_a_key_is_found_through_any_member_a_range_or_a_lease() {
    let cluster =
        Cluster::of(QUORATE).size(2).calm().flags([AUDIT_LOG, "--bcrypt-cost=4"]).start().await;
    let (root, _) = root_and_alice(&cluster[0]).await;
    let alice = cluster.client(1).login("alice", "alice-s3cret").await.unwrap();
    root.put("team/ü", "v").await.unwrap();
    let all = pb::DeleteRangeRequest { range_end: prefix_end("team/"), ..delete("team/") };
    alice.kv().delete_range(all.clone()).await.unwrap();
    root.kv().delete_range(all).await.unwrap();
    let lease = root.grant(600).await.unwrap();
    for first in (0..1500).step_by(100) {
        let leased = |number| pb::PutRequest { lease, ..put(format!("team/{number}"), "") }.op();
        root.txn(txn((first..first + 100).map(leased))).await.unwrap();
    }
    root.kv().put(pb::PutRequest { lease, ..put("team/ü", "") }).await.unwrap();
    alice.lease().lease_revoke(pb::LeaseRevokeRequest { id: lease }).await.unwrap();

    let found = ask(&cluster[0], &["audit", "team/ü", AS_ROOT, "-w", "json"]).await.json();
    let changes = found["changes"].as_array().unwrap().iter();
    let changes: Vec<_> = changes.map(|it| [&it["user"], &it["operation"]]).collect();
    let expected =
        [["root", "Put"], ["alice", "DeleteRange"], ["root", "Put"], ["alice", "LeaseRevoke"]];
    assert_eq!(changes, expected);
    let parts =
        audit_lines(&cluster[1]).into_iter().filter(|line| line["operation"] == "LeaseRevoke");
    assert_eq!(
        parts.map(|it| it["keys"].as_array().unwrap().len()).collect::<Vec<_>>(),
        [1000, 501]
    );
    let outcome =
        ask(&cluster[0], &["audit", "--escaped", r"team/\xc3\xbc", "--last=1", AS_ROOT]).await;
    outcome.assert_says(true, &format!("deleted by revoking lease {lease:x}"));
    assert_eq!(outcome.text.lines().count(), 2);
    ask(&cluster[0], &["audit", "elsewhere", AS_ROOT]).await.assert_says(true, "hold no change");
}

#[tokio::test]
async fn what_the_member_does_unasked_is_logged_as_its_own() {
    let compaction = ["--auto-compaction-mode=periodic", "--auto-compaction-retention=1s"];
    let node = Node::single(QUORATE, &[&[AUDIT_LOG], &compaction[..]].concat()).await;
    let client = node.client();
    let has_key = async || {
        let lease = client.grant(2).await.unwrap();
        client.kv().put(pb::PutRequest { lease, ..put("k", "v") }).await.is_ok()
    };
    eventually("a put in time for its lease", has_key).await;
    let has_expired =
        |line: &Value| line["operation"] == "LeaseExpire" && line["keys"][0]["key"] == "k";
    eventually("the expiry", async || audit_lines(&node).iter().any(has_expired)).await;
    for operation in ["LeaseExpire", "Compact"] {
        assert_eq!(audit_line(&node, operation, "ok").await["user"], "(quorate)");
    }
}

#[tokio::test]
async fn json_v2_and_locks_are_logged_like_any_write() {
    let mut node = Node::single(QUORATE, &[AUDIT_LOG]).await;
    assert_eq!(node.http().post("/v3/kv/put", r#"{"key":"anNvbg=="}"#).await.status, 200);
    assert_eq!(node.http().send("PUT", "/v2/keys/old?value=s3cret", "").await.status, 201);
    let lock = quorate_proto::v3lockpb::LockRequest { name: bytes("door"), lease: 0 };
    node.client().lock().lock(lock).await.unwrap();
    let lines = summary(&mut node).await.join("\n");
    assert!(["Put json", "old", "Txn door/"].iter().all(|it| lines.contains(it)), "{lines}");
    assert!(!audit_text(&node).contains("s3cret"));
}

#[tokio::test]
async fn a_v2_path_serves_as_a_prefix_and_as_the_key_to_look_for() {
    let node = Node::single(QUORATE, &[AUDIT_LOG, "--audit-prefix=/sec/"]).await;
    for (method, path) in [("PUT", "open/a?value=v"), ("PUT", "sec/a?value=v"), ("DELETE", "sec/a")]
    {
        assert!(
            node.http().send(method, &format!("/v2/keys/{path}"), "").await.status.is_success()
        );
    }
    let found = ask(&node, &["audit", "/sec/a"]).await;
    for words in ["put, in a txn", "deleted", "a path of the v2 API"] {
        found.assert_says(true, words);
    }
    assert!(!audit_text(&node).contains("open"));

    // This range covers the path's text, but not the node.
    node.client().put("/sec/x", "v").await.unwrap();
    let all = pb::DeleteRangeRequest { range_end: prefix_end("/sec/"), ..delete("/sec/") };
    node.client().txn(txn([all.op()])).await.unwrap();
    let found = ask(&node, &["audit", "/sec/a", "-w", "json"]).await.json();
    let count = |changes: &Value| changes.as_array().unwrap().len();
    assert_eq!((count(&found["changes"]), count(&found["v2"]["changes"])), (1, 2), "{found}");
    assert_eq!(ask(&node, &["audit", "/sec/x", "-w", "json"]).await.json()["v2"], Value::Null);
}

#[tokio::test]
async fn a_refused_txn_takes_one_short_line_however_large_it_is() {
    let node = Node::single(QUORATE, &[AUDIT_LOG]).await;
    let deletes = (0..1500).map(|number| delete(format!("{number:0500}")).op());
    node.client().txn(txn(deletes)).await.unwrap_err();
    let line = audit_line(&node, "Txn", "failed").await;
    assert_eq!(line["keys"].as_array().unwrap().len(), 8);
    assert_eq!(line["keys"][0]["key"].as_str().unwrap().len(), 256);
    assert_eq!(
        (&line["keys"][0]["cut"], &line["details"]["moreKeys"]),
        (&json!(true), &json!("1492"))
    );
}

#[tokio::test]
async fn it_is_narrowed_by_prefix_and_widened_to_reads() {
    let changes = [
        "AuditStart",
        "Put a/1",
        "Txn b/2",
        "LeaseRevoke a/2",
        "DeleteRange \\x00",
        "Defragment",
        "AuditStop",
    ];
    let with_reads = [&changes[..2], &["Range a/1", "Watch a"], &changes[2..]].concat();
    for (flag, expected) in [("--audit-reads=false", &changes[..]), ("--audit-reads", &with_reads)]
    {
        let mut node = Node::single(QUORATE, &[AUDIT_LOG, "--audit-prefix=a/,c/", flag]).await;
        let client = node.client();
        for key in ["a/1", "b/1"] {
            client.put(key, "v").await.unwrap();
            client.get(key).await.unwrap();
            client.open_watch(watch_prefix(&key[..1])).await.unwrap().next().await.unwrap();
        }
        for keys in [["b/2", "a/2"], ["b/3", "b/4"]] {
            let lease = client.grant(600).await.unwrap();
            client
                .txn(txn(keys.map(|key| pb::PutRequest { lease, ..put(key, "") }.op())))
                .await
                .unwrap();
            client.lease().lease_revoke(pb::LeaseRevokeRequest { id: lease }).await.unwrap();
        }
        let all = pb::DeleteRangeRequest { range_end: bytes([0]), ..delete([0]) };
        client.kv().delete_range(all).await.unwrap();
        client.maintenance().defragment(pb::DefragmentRequest {}).await.unwrap();
        assert_eq!(summary(&mut node).await, expected);
    }
}
