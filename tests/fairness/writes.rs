//! Writes that keep the apply thread busy.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quorate_harness::eventually;
use quorate_proto::etcdserverpb::compare::CompareResult;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::{Compare, TxnRequest};

use super::*;

const KEYS: usize = 20_000;

#[tokio::test]
async fn a_put_passes_the_heavy_txns_of_another_client() {
    const TXNS: usize = 12;
    let node = Node::single(QUORATE, &[TRUST_LOOPBACK]).await;
    let (quiet, noisy) = (as_client(&node, "quiet"), as_client(&node, "noisy"));
    fill(&quiet, "k", KEYS, 0).await;
    let all_exist = Compare {
        key: request::bytes("k"),
        range_end: request::prefix_end("k"),
        result: CompareResult::Greater.into(),
        ..Compare::default()
    };
    let txn = TxnRequest {
        compare: vec![all_exist; 64],
        ..request::txn([request::put("heavy", "").op()])
    };
    let heavy =
        tokio::spawn(async move { join_all((0..TXNS).map(|_| noisy.txn(txn.clone()))).await });
    let started = ["grpc_server_started_total", "\"Txn\""];
    eventually("the txns", async || metric(&node, &started).await as usize == KEYS / 100 + TXNS)
        .await;

    let put = quiet.put("quiet", "").await.unwrap();
    let revisions = heavy.await.unwrap().into_iter().map(|it| it.unwrap().header.unwrap().revision);
    assert!(revisions.filter(|revision| *revision > put).count() > TXNS / 2);
}

#[tokio::test]
async fn a_flood_is_held_back_only_when_another_client_is_about() {
    let node = Node::single(QUORATE, &[TRUST_LOOPBACK]).await;
    let (quiet, noisy) = (as_client(&node, "quiet"), as_client(&node, "noisy"));
    let value = vec![b'v'; 8 << 10];
    let flood_for = async |time| {
        let until = Instant::now() + time;
        let write = async |_| {
            while Instant::now() < until {
                noisy.put("flood", &value).await.unwrap();
            }
        };
        join_all((0..200).map(write)).await
    };
    let held_back = async || metric(&node, &["quorate_writes_held_back_total"]).await;
    // The member's own upkeep makes several calls in this time.
    flood_for(Duration::from_secs(2)).await;
    assert_eq!(held_back().await, 0.0);

    eventually("a write to be held back", async || {
        let write_little = async {
            for _ in 0..5 {
                quiet.put("quiet", "").await.unwrap();
            }
        };
        tokio::join!(flood_for(Duration::from_millis(500)), write_little);
        held_back().await > 0.0
    })
    .await;
}

#[tokio::test]
async fn the_large_ranges_of_a_write_show_its_moment_whatever_follows() {
    let node = Node::single(QUORATE, &[]).await;
    let client = node.client();
    fill(&client, "k", KEYS, 0).await;
    let write = async |number: usize| {
        let all = || request::get_prefix("k").op();
        client
            .txn(request::txn([all(), request::put(format!("k+{number}"), "").op(), all()]))
            .await
            .unwrap()
    };
    let mut replies = join_all((0..8).map(write)).await;
    replies.sort_by_key(|reply| reply.header.unwrap().revision);
    for (earlier, reply) in replies.iter().enumerate() {
        let sizes = reply.responses.iter().filter_map(|op| match op.response.as_ref()? {
            Response::ResponseRange(range) => Some(range.kvs.len() - KEYS),
            _ => None,
        });
        assert_eq!(Vec::from_iter(sizes), [earlier, earlier + 1]);
    }
}
