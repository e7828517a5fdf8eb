//! `--client-limits-file` on a running member.

use std::time::{Duration, Instant};

use quorate_harness::{Cluster, eventually, eventually_ok};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{LeaseRevokeRequest, WatchCancelRequest, WatchRequest};

use super::*;

const BLOCKED: &str = "clients:\n  127.0.0.1:\n    requests-per-second: 0\n";

async fn start(limits: &str) -> (Node, PathBuf) {
    let (mut node, file) = with_limits(Node::new(QUORATE, "solo"), limits);
    node.flags.push(TRUST_LOOPBACK.into());
    node.start().await;
    (node, file)
}

#[tokio::test]
async fn a_refusal_is_etcds_on_every_api_and_names_the_client_and_the_limit() {
    let (mut node, _) = start(BLOCKED).await;
    let lease = as_client(&node, "other").grant(60).await.unwrap();
    let (client, http) = (node.client(), node.http());
    assert!(is_too_many(&client.put("k", "").await));
    assert!(is_too_many(&client.open_watch(request::watch_prefix("k")).await));
    for reply in [http.post("/v3/kv/put", r#"{"key":"aw=="}"#).await, http.get("/v2/keys/k").await]
    {
        assert_eq!(
            (reply.status.as_u16(), &reply.json()["message"]),
            (429, &"etcdserver: too many requests".into())
        );
    }
    assert_eq!(as_client(&node, "other").get("k").await.unwrap(), None);
    assert_eq!(client.open_keep_alive(lease).await.unwrap().next().await.unwrap().ttl, 60);
    assert!(http.get("/readyz").await.status.is_success());

    let line = node.wait_for_log("a client has reached a limit").await;
    assert!(line.contains(r#""client":"127.0.0.1","limit":"requests-per-second""#), "{line}");
    let series = r#"{action="refused",client="127.0.0.1",limit="requests-per-second"}"#;
    assert_eq!(metric(&node, &[series]).await, 4.0);
}

#[tokio::test]
async fn the_file_is_followed_and_a_bad_one_changes_nothing() {
    let (mut node, file) = start("").await;
    let client = node.client();
    client.put("k", "").await.unwrap();
    std::fs::write(&file, BLOCKED).unwrap();
    eventually("the limit", async || is_too_many(&client.put("k", "").await)).await;

    std::fs::write(&file, "clients:\n  127.0.0.1:\n    requests: 9\n").unwrap();
    let line = node.wait_for_log("cannot reload --client-limits-file").await;
    assert!(
        line.contains("line 3") && line.contains("did you mean requests-per-second?"),
        "{line}"
    );
    assert!(is_too_many(&client.put("k", "").await));
    assert_eq!(metric(&node, &["quorate_client_limits_file_ok"]).await, 0.0);

    std::fs::write(&file, format!("log-only: true\n{BLOCKED}")).unwrap();
    eventually_ok("a put", async || client.put("k", "").await).await;
    assert_eq!(metric(&node, &["action=\"logged\""]).await, 1.0);
    assert_eq!(metric(&node, &["quorate_client_limits_file_ok"]).await, 1.0);
}

#[tokio::test]
async fn a_bad_file_stops_the_start() {
    let (mut node, _) =
        with_limits(Node::new(QUORATE, "solo"), "everyone-else:\n  watches: many\n");
    node.spawn();
    assert!(!node.wait_for_exit().await.success());
    assert!(node.log().contains("limits.yml, line 2"), "{}", node.log());
}

#[tokio::test]
async fn replies_count_as_bytes_and_a_watch_over_the_limit_is_slowed_but_whole() {
    let (node, _) = start("everyone-else: {bytes-per-second: 200KB}\nclients: {free: }").await;
    let mut watch =
        as_client(&node, "watcher").open_watch(request::watch_prefix("k")).await.unwrap();
    assert!(watch.next().await.unwrap().created);
    let (free, began) = (as_client(&node, "free"), Instant::now());
    for number in 0..5 {
        free.put(format!("k{number}"), vec![0; 200_000]).await.unwrap();
    }
    let mut events = 0;
    while events < 5 {
        events += watch.next().await.unwrap().events.len();
    }
    assert!(began.elapsed() > Duration::from_secs(2));

    let reader = as_client(&node, "reader");
    reader.range(request::get_prefix("k")).await.unwrap();
    assert!(is_too_many(&reader.get("none").await));
    eventually_ok("its debt to be paid", async || reader.get("none").await).await;
}

#[tokio::test]
async fn lists_that_begin_together_do_not_all_pass_a_limit_on_bytes() {
    let (node, _) = start("everyone-else: {bytes-per-second: 10KB}\nclients: {free: }").await;
    for number in 0..5 {
        as_client(&node, "free").put(format!("k{number}"), vec![0; 200_000]).await.unwrap();
    }
    let reader = as_client(&node, "reader");
    let lists = (0..20).map(|_| reader.range(request::get_prefix("k")));
    let replies = futures_util::future::join_all(lists).await;
    assert_eq!(replies.iter().filter(|it| it.is_ok()).count(), 1);
    assert_eq!(replies.iter().filter(|it| is_too_many(it)).count(), 19);
}

#[tokio::test]
async fn open_watches_are_counted_on_a_member_and_on_a_proxy() {
    let cluster = Cluster::of(QUORATE).size(1).start().await;
    let limits = "everyone-else: {watches: 2}";
    for node in [Node::new(QUORATE, "solo"), cluster.proxy(QUORATE)] {
        let (mut node, _) = with_limits(node, limits);
        node.start().await;
        let open = async || {
            let client = node.client();
            let mut watch = eventually_ok("a stream", async || {
                client.open_watch(request::watch_prefix("k")).await
            })
            .await;
            let created = watch.next().await.unwrap();
            (watch, created.cancel_reason)
        };
        let (mut first, second) = (open().await.0, open().await.0);
        assert_eq!(open().await.1, "etcdserver: too many requests");

        let cancel = RequestUnion::CancelRequest(WatchCancelRequest { watch_id: 0 });
        first.send(WatchRequest { request_union: Some(cancel) });
        assert!(first.next().await.unwrap().canceled);
        let third = open().await;
        assert_eq!(third.1, "");
        drop(second);
        eventually("the place of a closed stream", async || open().await.1.is_empty()).await;
    }
}

#[tokio::test]
async fn a_lease_counts_until_it_is_revoked_or_expires() {
    let (node, _) = start("everyone-else: {leases: 2}").await;
    assert!(!is_too_many(&node.client().grant(i64::MAX).await));
    let id = node.client().grant(600).await.unwrap();
    node.client().grant(3).await.unwrap();
    assert!(is_too_many(&node.client().grant(600).await));
    as_client(&node, "other").grant(600).await.unwrap();

    eventually_ok("an expiry", async || node.client().grant(600).await).await;
    assert!(is_too_many(&node.client().grant(600).await));
    as_client(&node, "other").lease().lease_revoke(LeaseRevokeRequest { id }).await.unwrap();
    node.client().grant(600).await.unwrap();
}

#[tokio::test]
async fn what_gives_a_lock_back_or_opens_a_watch_waits_and_is_not_refused() {
    let (node, _) = start("everyone-else: {requests-per-second: 2}").await;
    let (client, free) = (node.client(), as_client(&node, "(quorate)"));
    let use_up =
        async || eventually("a refusal", async || is_too_many(&client.get("k").await)).await;
    for _ in 0..10 {
        free.put("lock/1", "").await.unwrap();
    }
    use_up().await;
    let deleted = client.kv().delete_range(request::delete("lock/1")).await.unwrap();
    assert_eq!(deleted.into_inner().deleted, 1);
    use_up().await;
    client.txn(request::txn([request::delete("lock/1").op()])).await.unwrap();
    use_up().await;
    let mut watch = client.open_watch(request::watch_prefix("k")).await.unwrap();
    assert!(!watch.next().await.unwrap().canceled);
    assert!(metric(&node, &["action=\"delayed\""]).await > 0.0);
}
