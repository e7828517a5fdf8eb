//! Large reads that are left unread, or abandoned.

use std::time::Duration;

use futures_util::future::join_all;
use h2::RecvStream;
use quorate_harness::{eventually, in_time};
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::{RangeRequest, TxnRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;

use super::*;

const LIMITED: &str = "quorate_client_limited_total";

fn everything() -> RangeRequest {
    request::get_prefix("k")
}

fn all_keys_times(times: usize) -> TxnRequest {
    request::txn(vec![RangeRequest { keys_only: true, ..everything() }.op(); times])
}

/// The rest of a reply is read and dropped. Gives its gRPC status and message.
async fn status_of(mut body: RecvStream) -> Result<(String, String), h2::Error> {
    while let Some(data) = body.data().await {
        body.flow_control().release_capacity(data?.len())?;
    }
    let trailers = body.trailers().await?.unwrap();
    let text = |name| trailers.get(name).map_or("", |it| it.to_str().unwrap()).to_owned();
    Ok((text("grpc-status"), text("grpc-message")))
}

/// Whether it has used next to no processor time in half a second.
async fn is_idle(node: &Node) -> bool {
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", node.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = ticks();
    sleep(Duration::from_millis(500)).await;
    ticks() - before < 3
}

#[tokio::test]
async fn a_json_list_that_is_never_read_holds_up_no_other() {
    let node = Node::single(QUORATE, &[]).await;
    fill(&node.client(), "k", 70, 1_000_000).await;
    fill(&node.client(), "s", 300, 1000).await;
    let body = r#"{"key":"aw==","range_end":"bA=="}"#;
    let mut unread = node.target().connect("http/1.1").await.unwrap();
    let head =
        format!("POST /v3/kv/range HTTP/1.1\r\nHost: test\r\nContent-Length: {}", body.len());
    unread.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    in_time("the reply to begin", unread.read_u8()).await.unwrap();

    let small = node.http().post("/v3/kv/range", r#"{"key":"cw==","range_end":"dA=="}"#).await;
    assert_eq!(small.json()["kvs"].as_array().unwrap().len(), 300);
    assert_eq!(metric(&node, &[LIMITED]).await, 0.0);
}

#[tokio::test]
async fn lists_that_are_unread_or_abandoned_keep_nobody_from_reading() {
    const KEYS: usize = 200_000;
    let node = Node::single(QUORATE, &[]).await;
    let (quiet, noisy) = (node.client(), Narrow::to(&node).await);
    fill(&quiet, "k", KEYS, 0).await;

    let unread = join_all((0..45).map(|_| noisy.call(Method::Range, &[], &everything()))).await;
    assert!(unread.iter().all(|it| !it.as_ref().unwrap().headers().contains_key("grpc-status")));
    assert_eq!(quiet.range(everything()).await.unwrap().kvs.len(), KEYS);
    assert_eq!(metric(&node, &[LIMITED]).await, 0.0);
    drop(unread);

    // Minutes of work each.
    let (sort_target, sort_order) = (SortTarget::Mod.into(), SortOrder::Descend.into());
    let sorted = RangeRequest { limit: 10, sort_target, sort_order, ..everything() };
    let txn = request::txn(vec![sorted.op(); 128]);
    let connections = join_all((0..8).map(|_| Narrow::to(&node))).await;
    let abandoned = Vec::from_iter(connections.iter().map(|it| it.call(Method::Txn, &[], &txn)));
    for _ in 0..10 {
        let page = quiet.range(RangeRequest { limit: 10_000, ..everything() }).await.unwrap();
        assert_eq!((page.kvs.len(), page.count), (10_000, KEYS as i64));
    }
    let finished = ["grpc_server_handled_total", "\"Txn\"", "\"OK\""];
    assert_eq!(metric(&node, &finished).await, (KEYS / 100) as f64);
    drop(abandoned);
    eventually("the work to stop", async || is_idle(&node).await).await;

    let late = noisy.call(Method::Txn, &[("grpc-timeout", "300m")], &txn).await.unwrap();
    assert_eq!(late.headers()["grpc-status"], "4");
    eventually("the work to stop", async || is_idle(&node).await).await;
}

#[tokio::test]
async fn an_unread_reply_gives_way_to_a_client_that_needs_its_room() {
    let node = Node::single(QUORATE, &[TRUST_LOOPBACK]).await;
    fill(&node.client(), "k", 50_000, 0).await;
    // Each reply points to 49 MiB of keys. The budget takes two, so the third has to wait.
    let connection = Narrow::to(&node).await;
    let ask =
        |client| connection.call(Method::Txn, &[(CLIENT_HEADER, client)], &all_keys_times(128));
    let first = in_time("a reply", ask("1 noisy")).await.unwrap();
    let second = in_time("a reply", ask("1 noisy")).await.unwrap();
    let third = in_time("a reply", ask("1 quiet")).await.unwrap();
    assert!(!third.headers().contains_key("grpc-status"));

    let (code, message) = status_of(first.into_body()).await.unwrap();
    assert!(code == "14" && message.contains("left unread"), "{code} {message}");
    let broken = [LIMITED, "client=\"noisy\"", "limit=\"lists-budget\"", "action=\"broken-off\""];
    assert_eq!(metric(&node, &broken).await, 1.0);
    drop(second);
}

#[tokio::test]
async fn a_reply_that_is_unread_at_its_deadline_is_dropped() {
    let node = Node::single(QUORATE, &[]).await;
    fill(&node.client(), "k", 100, 50_000).await;
    let late =
        Narrow::to(&node).await.call(Method::Range, &[("grpc-timeout", "3S")], &everything());
    let body = late.await.unwrap().into_body();
    sleep(Duration::from_secs(4)).await;
    assert_eq!(status_of(body).await.unwrap_err().reason(), Some(h2::Reason::CANCEL));
}

#[tokio::test]
async fn a_v2_listing_of_many_pages_is_whole() {
    let node = Node::single(QUORATE, &[]).await;
    let http = node.http().with_header("content-type", "application/x-www-form-urlencoded");
    let put = async |number: usize| {
        let path = format!("/v2/keys/top/d{}/k{number}", number % 3);
        assert!(
            http.send("PUT", &path, format!("value={}", "v".repeat(300))).await.status.is_success()
        );
    };
    stream::iter(0..1500).for_each_concurrent(8, put).await;
    let listing = http.get("/v2/keys/top?recursive=true").await;
    assert_eq!(listing.header("content-length").unwrap(), listing.text().len().to_string());
    let listing = listing.json();
    let sizes = listing["node"]["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["nodes"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(sizes), [500; 3]);
}
