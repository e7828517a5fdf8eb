//! Large reads that are left unread, or abandoned.

use std::time::Duration;

use futures_util::future::join_all;
use h2::{Reason, RecvStream};
use quorate_harness::{eventually, in_time};
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::{RangeRequest, TxnRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::*;

const LIMITED: &str = "quorate_client_limited_total";

fn everything() -> RangeRequest {
    request::get_prefix("k")
}

fn all_keys_times(times: usize) -> TxnRequest {
    request::txn(vec![RangeRequest { keys_only: true, ..everything() }.op(); times])
}

/// The rest of a reply is read and dropped. Gives the reason, if its stream is reset.
async fn end_of(mut body: RecvStream) -> Option<Reason> {
    loop {
        match body.data().await? {
            Ok(data) => body.flow_control().release_capacity(data.len()).ok()?,
            Err(error) => return error.reason(),
        }
    }
}

async fn begin_json_list(node: &Node, client: &str) -> impl Sized + use<> {
    let body = r#"{"key":"aw==","range_end":"bA=="}"#;
    let mut socket = node.target().connect("http/1.1").await.unwrap();
    let head = format!("POST /v3/kv/range HTTP/1.1\r\nHost: test\r\n{CLIENT_HEADER}: 1 {client}");
    let request = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).await.unwrap();
    in_time("the reply to begin", socket.read_u8()).await.unwrap();
    socket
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
    let _unread = begin_json_list(&node, "noisy").await;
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

    let broken = [LIMITED, "client=\"noisy\"", "limit=\"lists-budget\"", "action=\"broken-off\""];
    assert_eq!(metric(&node, &broken).await, 1.0);
    let ends = [first, second].map(|it| timeout(Duration::from_secs(1), end_of(it.into_body())));
    assert!(join_all(ends).await.contains(&Ok(Some(Reason::INTERNAL_ERROR))));
}

#[tokio::test]
async fn small_unread_replies_give_way_too() {
    let node = Node::single(QUORATE, &[TRUST_LOOPBACK]).await;
    fill(&node.client(), "k", 10, 60_000).await;
    let (connection, one) = (Narrow::with_window(&node, 1).await, request::get("k000000"));
    // Each in turn takes most of what is left.
    let mut unread = Vec::new();
    for (client, gets) in [("1 a", 1700), ("1 b", 350), ("1 c", 100), ("1 d", 100), ("1 e", 100)] {
        let calls =
            (0..gets).map(|_| connection.call(Method::Range, &[(CLIENT_HEADER, client)], &one));
        unread.push(in_time("the replies to begin", join_all(calls)).await);
    }
    assert_eq!(as_client(&node, "quiet").range(everything()).await.unwrap().kvs.len(), 10);
    assert!(metric(&node, &[LIMITED, "client=\"a\"", "pages-budget", "broken-off"]).await > 0.0);
}

#[tokio::test]
async fn an_unread_json_list_gives_way_by_losing_its_connection() {
    let node = Node::single(QUORATE, &[TRUST_LOOPBACK]).await;
    fill(&node.client(), "k", 20, 1_000_000).await;
    let mut unread = Vec::new();
    // Each counts 2 MB, and one client gets 112 MiB.
    for client in ["noisy"; 50].into_iter().chain(["other"; 12]) {
        unread.push(begin_json_list(&node, client).await);
    }
    assert!(
        metric(&node, &[LIMITED, "client=\"noisy\"", "pages-budget", "broken-off"]).await > 0.0
    );
    assert_eq!(metric(&node, &[LIMITED, "client=\"other\""]).await, 0.0);
}

#[tokio::test]
async fn a_reply_that_is_unread_at_its_deadline_is_dropped() {
    let node = Node::single(QUORATE, &[]).await;
    fill(&node.client(), "k", 100, 50_000).await;
    let late =
        Narrow::to(&node).await.call(Method::Range, &[("grpc-timeout", "3S")], &everything());
    let body = late.await.unwrap().into_body();
    sleep(Duration::from_secs(4)).await;
    assert_eq!(end_of(body).await, Some(Reason::CANCEL));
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
