//! What etcd's stock alerts read says that a healthy member is healthy, and a sick one sick.

use std::time::{Duration, Instant};

use prost::Message;
use quorate_harness::request::{bytes, create_watch, delete, get_prefix, put, watch_prefix};
use quorate_harness::{Client, Cluster, Node, command, eventually};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::{CompactionRequest, HashRequest};
use quorate_proto::v3electionpb::CampaignRequest;
use quorate_proto::v3lockpb::{LockRequest, UnlockRequest};

use crate::QUORATE;
use crate::metrics::{expect, read};

/// The codes that `etcdHighNumberOfFailedGRPCRequests` counts.
const FAILURES: [&str; 7] = [
    "Unknown",
    "FailedPrecondition",
    "ResourceExhausted",
    "Internal",
    "Unavailable",
    "DataLoss",
    "DeadlineExceeded",
];

async fn assert_no_call_failed(node: &Node) {
    for code in FAILURES {
        let failed = read(node, &format!(r#"grpc_server_handled_total grpc_code="{code}""#)).await;
        assert_eq!(failed, Some(0.0), "{code} on {}", node.name);
    }
}

async fn lock(client: &Client) -> Result<bytes::Bytes, quorate_harness::Status> {
    let request = LockRequest { name: bytes("job"), lease: 0 };
    Ok(client.lock().lock(request).await?.into_inner().key)
}

#[tokio::test]
async fn waiting_for_a_lock_is_not_slow_on_a_member_or_on_a_proxy() {
    const WAIT: Duration = Duration::from_secs(1);
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let mut proxy = cluster.proxy(QUORATE);
    proxy.start().await;
    let (client, began) = (proxy.client(), Instant::now());
    let key = lock(&client).await.unwrap();
    let release = async {
        let line = async || client.range(get_prefix("job/")).await.unwrap().count;
        eventually("a waiter", async || line().await == 2).await;
        tokio::time::sleep(2 * WAIT).await;
        client.lock().unlock(UnlockRequest { key }).await.unwrap();
    };
    tokio::join!(lock(&client), release).0.unwrap();
    let at_most = (began.elapsed() - WAIT).as_secs_f64();
    for node in [&cluster[0], &proxy] {
        expect(node, r#"grpc_server_handling_seconds_count "Lock""#, |calls| calls == 2.0).await;
        let counted = read(node, r#"grpc_server_handling_seconds_sum "Lock""#).await.unwrap();
        assert!(counted < at_most, "{counted} s on {}", node.name);
    }
}

#[tokio::test]
async fn hashing_and_trimming_are_counted_apart() {
    let node = Node::single(QUORATE, &["--bcrypt-cost=4"]).await;
    let client = node.client();
    let revision = client.put("color", "teal").await.unwrap();
    client.hash_kv(0).await.unwrap();
    client.maintenance().hash(HashRequest {}).await.unwrap();
    client.kv().compact(CompactionRequest { revision, physical: true }).await.unwrap();
    client.enable_auth("secret").await.unwrap();
    client.authenticate("root", "secret").await.unwrap();
    for method in ["HashKV", "Hash", "Compact", "UserAdd", "Authenticate"] {
        let paused = read(&node, &format!(r#"quorate_grpc_paused_seconds_total "{method}""#)).await;
        assert!(paused.is_some_and(|seconds| seconds > 0.0), "{method}");
    }
}

/// Unlike tonic, this does not hang up at its deadline, so it is the member that ends the call.
async fn call_until(node: &Node, deadline: &str, method: Method, request: impl Message) {
    let (mut calls, connection) =
        h2::client::handshake(node.target().connect("h2").await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let head = http::Request::post(format!("{}{}", node.client_url, method.path()))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", deadline);
    let (reply, mut body) = calls.send_request(head.body(()).unwrap(), false).unwrap();
    let length = (request.encoded_len() as u32).to_be_bytes();
    body.send_data([&[0], &length[..], &request.encode_to_vec()].concat().into(), true).unwrap();
    let mut reply = reply.await.unwrap().into_body();
    while reply.data().await.is_some() {}
}

#[tokio::test]
async fn a_deadline_on_an_endless_wait_is_no_failure_but_one_on_a_put_is() {
    let mut cluster = Cluster::of(QUORATE).size(2).calm().start().await;
    let (node, name) = (&cluster[0], bytes("job"));
    lock(&node.client()).await.unwrap();
    let campaign = CampaignRequest { name: name.clone(), ..Default::default() };
    tokio::join!(
        call_until(node, "4S", Method::Lock, LockRequest { name, lease: 0 }),
        call_until(node, "4S", Method::Campaign, campaign),
        call_until(node, "4S", Method::Watch, create_watch(watch_prefix("a")))
    );
    for method in ["Lock", "Campaign", "Watch"] {
        let query = format!(r#"grpc_server_handled_total "{method}" "Canceled""#);
        expect(node, &query, |calls| calls == 1.0).await;
    }
    assert_no_call_failed(node).await;

    cluster[1].kill();
    call_until(&cluster[0], "100m", Method::Put, put("color", "teal")).await;
    let late_puts = r#"grpc_server_handled_total "Put" "DeadlineExceeded""#;
    expect(&cluster[0], late_puts, |calls| calls == 1.0).await;
}

#[tokio::test]
async fn the_migrate_commands_make_no_call_that_fails() {
    let node = Node::single(QUORATE, &[]).await;
    for subcommand in ["check", "verify", "raise-version"] {
        let mut migrate = command(QUORATE);
        let output =
            migrate.args(["migrate", subcommand, "--endpoints", &node.client_url]).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }
    assert_no_call_failed(&node).await;
}

#[tokio::test]
async fn commit_time_leaves_out_the_pacing() {
    let node = Node::single(QUORATE, &[]).await;
    let client = node.client();
    let seconds = async |name| read(&node, &format!("{name}_duration_seconds_sum")).await.unwrap();
    eventually("checkpoints that rested", async || {
        client.put("large", vec![7; 1 << 20]).await.unwrap();
        let whole = seconds("quorate_checkpoint").await;
        let commit = seconds("etcd_disk_backend_commit").await;
        commit > 0.0 && whole - commit > 0.2
    })
    .await;
}

#[tokio::test]
async fn the_size_that_alerts_compare_with_the_quota_is_what_the_quota_counts() {
    const QUOTA: f64 = 4e6;
    let node = Node::single(QUORATE, &[&format!("--quota-backend-bytes={QUOTA}")]).await;
    let (client, size) = (node.client(), "etcd_mvcc_db_total_size_in_bytes");
    while client.put("large", vec![7; 100_000]).await.is_ok() {}
    expect(&node, size, |bytes| bytes > 0.95 * QUOTA).await;
    expect(&node, "quorate_store_size_bytes", |bytes| bytes > 0.95 * QUOTA).await;
    expect(&node, "quorate_store_disk_bytes", |bytes| (1.0..0.5 * QUOTA).contains(&bytes)).await;

    let deleted = client.kv().delete_range(delete("large")).await.unwrap().into_inner();
    client.compact(deleted.header.unwrap().revision).await.unwrap();
    expect(&node, size, |bytes| bytes < 0.1 * QUOTA).await;
}

#[tokio::test]
async fn no_quota_is_never_about_to_be_reached() {
    let node = Node::single(QUORATE, &["--quota-backend-bytes=-1"]).await;
    expect(&node, "etcd_server_quota_backend_bytes", |bytes| bytes > 1e18).await;
}
