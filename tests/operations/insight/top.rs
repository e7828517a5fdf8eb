use quorate_harness::request::{Op, put, txn, watch_prefix};
use quorate_harness::{Ca, Cluster, Node, eventually, eventually_ok};
use quorate_proto::quoratepb::admin_client::AdminClient;
use quorate_proto::{Code, error, etcdserverpb as pb, quoratepb};
use serde_json::Value;

use super::{AS_ROOT, AUDIT_LOG, ask, audit_line, named, root_and_alice};
use crate::{QUORATE, assert_refused};

async fn top(node: &Node, flags: &[&str]) -> Value {
    ask(node, &[&["top", "-w", "json"], flags].concat()).await.json()
}

#[tokio::test]
async fn calls_through_all_members_add_up_by_client_method_prefix_and_key() {
    let cluster = Cluster::of(QUORATE).size(2).calm().flag("--bcrypt-cost=4").start().await;
    let (root, alice) = root_and_alice(&cluster[0]).await;
    let token = cluster.client(0).authenticate("alice", "alice-s3cret").await.unwrap();
    for _ in 0..15 {
        alice.put("team/a/hot", "v").await.unwrap();
        let both = txn([put("team/a/hot", "v").op(), put("team/a/\x1b[2J", "v").op()]);
        cluster.client(1).with_token(&token).txn(both).await.unwrap();
    }
    root.put("/big/one", vec![0; 1_000_000]).await.unwrap();
    assert_refused(alice.put("other", "v").await, error::PERMISSION_DENIED);
    let lease = alice.grant(600).await.unwrap();
    alice.open_keep_alive(lease).await.unwrap().next().await.unwrap();
    alice.kv().put(pb::PutRequest { lease, ..put("team/leased", "") }).await.unwrap();

    let sample = top(&cluster[1], &[AS_ROOT]).await;
    assert_eq!(
        (&sample["clients"][0]["name"], &sample["clients"][0]["requests"]),
        (&"alice".into(), &34.into())
    );
    assert_eq!(named(&sample["methods"], "name", "Txn")["requests"], 15);
    assert_eq!(named(&sample["prefixes"], "name", "team/a/")["requests"], 30);
    assert_eq!(named(&sample["keys"], "name", "team/a/hot")["requests"], 30);
    assert_eq!(named(&sample["keys"], "name", "team/a/\\x1b[2J")["requests"], 15);
    assert!(sample["keys"][0]["seconds"].as_f64() > Some(0.0));
    assert_eq!(
        named(&sample["refusals"], "client", "alice")["reason"],
        *error::PERMISSION_DENIED.message
    );
    let leases = &sample["leases"];
    assert_eq!(
        leases["clients"][0],
        serde_json::json!({"client": "alice", "grants": 1, "renewals": 1})
    );
    assert_eq!(
        (&leases["count"], &leases["largest"][0]["firstKey"]),
        (&1.into(), &"team/leased".into())
    );
    let by_bytes = top(&cluster[1], &[AS_ROOT, "--sort=bytes"]).await;
    assert_eq!(
        [&by_bytes["clients"][0]["name"], &by_bytes["keys"][0]["name"]],
        ["root", "/big/one"]
    );
    assert!(!ask(&cluster[0], &["top", AS_ROOT]).await.text.contains('\x1b'));
}

#[tokio::test]
async fn every_admin_call_needs_root_and_is_audited() {
    let node = Node::single(QUORATE, &["--bcrypt-cost=4", AUDIT_LOG]).await;
    let (root, alice) = root_and_alice(&node).await;
    let service = quorate_proto::SCHEMA.get_service_by_name("quoratepb.Admin").unwrap();
    for method in service.methods() {
        let path = format!("/{}/{}", service.full_name(), method.name());
        let call = async |client: quorate_harness::Client| {
            let mut grpc = tonic::client::Grpc::new(client.connection());
            grpc.ready().await.unwrap();
            let codec = tonic_prost::ProstCodec::<(), ()>::default();
            grpc.unary(tonic::Request::new(()), path.parse().unwrap(), codec).await
        };
        assert_refused(call(node.client()).await, error::USER_EMPTY);
        assert_refused(call(node.client().with_token("forged.1")).await, error::INVALID_AUTH_TOKEN);
        assert_refused(call(alice.clone()).await, error::PERMISSION_DENIED);
        call(root.clone()).await.unwrap();
        let operation = format!("Admin{}", method.name());
        assert_eq!(audit_line(&node, &operation, "ok").await["user"], "root");
        audit_line(&node, &operation, "denied").await;
    }
    let outcome = ask(&node, &["top", "--user=alice:alice-s3cret"]).await;
    outcome.assert_says(false, "this takes the root role");
}

#[tokio::test]
async fn a_client_behind_a_proxy_is_itself_and_is_hearsay_unless_the_proxy_is_trusted() {
    for (trusted, name) in [("127.0.0.1", "Zoë & co"), ("10.0.0.0/8", "Zoë & co via 127.0.0.1")] {
        let flags = [&format!("--trusted-proxies={trusted}"), AUDIT_LOG];
        let cluster = Cluster::of(QUORATE).size(1).flags(flags).start().await;
        let (ca, mut proxy) = (Ca::new("ca"), cluster.proxy(QUORATE));
        proxy.secure_clients(&ca.issue("proxy"), &ca.issue("Zoë & co"));
        proxy.start().await;
        eventually_ok("the proxy to forward", async || proxy.client().get("k").await).await;
        proxy.client().put("k", "v").await.unwrap();
        let sample = top(&cluster[0], &[]).await;
        assert_eq!(named(&sample["clients"], "name", name)["requests"], 2);
        assert_eq!(sample["refusals"], serde_json::json!([]), "the proxy's checks are none");

        let line = audit_line(&cluster[0], "Put", "ok").await;
        let (is_trusted, has) = (trusted == "127.0.0.1", |field: &str| line[field].is_string());
        assert_eq!([has("proxy"), !has("claimedAddress")], [is_trusted; 2], "{line}");
        assert_eq!(line["certificate"].as_str(), is_trusted.then_some("Zoë & co"));
        assert_ne!(line["address"], line[if is_trusted { "proxy" } else { "claimedAddress" }]);

        let mut admin = AdminClient::new(proxy.client().connection());
        let refusal = admin.top(quoratepb::TopRequest::default()).await.unwrap_err();
        assert_eq!(refusal.code(), Code::Unimplemented);
    }
}

#[tokio::test]
async fn a_watcher_is_listed_while_it_does_not_read() {
    let node = Node::single(QUORATE, &[]).await;
    let mut idle = node.client().open_watch(watch_prefix("quiet/")).await.unwrap();
    let mut slow = node.client().open_watch(watch_prefix("busy/")).await.unwrap();
    assert!(idle.next().await.unwrap().created && slow.next().await.unwrap().created);
    let writer = node.client();
    for _ in 0..40 {
        writer.put("busy/k", vec![0; 500_000]).await.unwrap();
    }
    let listed = async || top(&node, &[]).await["slowWatchers"].as_array().unwrap().clone();
    eventually("it to be listed", async || !listed().await.is_empty()).await;
    let [watcher] = &listed().await[..] else { panic!("the idle one is listed too") };
    assert_eq!([&watcher["key"], &watcher["rangeEnd"]], ["busy/", "busy0"]);
    assert!(watcher["revisionsBehind"].as_i64() > Some(10), "{watcher}");

    let mut events = 0;
    while events < 40 {
        events += slow.next().await.unwrap().events.len();
    }
    eventually("it to leave the list", async || listed().await.is_empty()).await;
}

#[tokio::test]
async fn a_slow_txn_is_logged_with_its_keys() {
    let mut node = Node::single(QUORATE, &["--warning-unary-request-duration=1ns"]).await;
    node.client().txn(txn([put("first", "v").op(), put("second", "v").op()])).await.unwrap();
    node.wait_for_log(r#""keys":"first second""#).await;
}
