//! Requests that get etcd's errors and change nothing.

use quorate_harness::Node;
use quorate_harness::request::{Op, delete, get, put, txn};
use quorate_proto::etcdserverpb::{PutRequest, RangeRequest};
use quorate_proto::{Code, error};

use crate::{QUORATE, assert_refused};

#[tokio::test]
async fn bad_requests_change_nothing() {
    let node = Node::single(QUORATE, &["--max-request-bytes=10000", "--max-txn-ops=4"]).await;
    let client = node.client();
    let puts = |count| (0..count).map(|n| put(format!("k{n}"), "v").op());
    client.txn(txn(puts(4))).await.unwrap();
    let revision = client.put("k", [0; 9900]).await.unwrap();
    client.compact(revision).await.unwrap();
    let before = client.hash_kv(0).await.unwrap();

    assert_refused(client.put("k", [0; 10_000]).await, error::REQUEST_TOO_LARGE);
    let far_too_large = client.put("k", vec![0; 600_000]).await;
    assert_eq!(far_too_large.unwrap_err().code(), Code::ResourceExhausted);
    assert_refused(client.put("", "v").await, error::EMPTY_KEY);
    assert_refused(client.get("").await, error::EMPTY_KEY);
    assert_refused(client.kv().delete_range(delete("")).await, error::EMPTY_KEY);
    assert_refused(client.compact(revision).await, error::COMPACTED);
    assert_refused(client.compact(revision + 1).await, error::FUTURE_REVISION);

    let at = |revision| RangeRequest { revision, ..get("k") };
    assert_refused(client.range(at(revision - 1)).await, error::COMPACTED);
    assert_refused(client.range(at(revision + 1)).await, error::FUTURE_REVISION);

    // Each follows a good put, which must not happen either.
    for (bad, expected) in [
        (txn(puts(3)).op(), error::TOO_MANY_OPS),
        (put("", "v").op(), error::EMPTY_KEY),
        (put("good", "again").op(), error::DUPLICATE_KEY),
        (delete("good").op(), error::DUPLICATE_KEY),
        (txn([put("good", "nested").op()]).op(), error::DUPLICATE_KEY),
        (at(revision - 1).op(), error::COMPACTED),
        (at(revision + 1).op(), error::FUTURE_REVISION),
        (PutRequest { lease: 7, ..put("k", "v") }.op(), error::LEASE_NOT_FOUND),
        (PutRequest { ignore_value: true, ..put("absent", "") }.op(), error::KEY_NOT_FOUND),
    ] {
        assert_refused(client.txn(txn([put("good", "v").op(), bad])).await, expected);
    }
    assert_refused(client.txn(txn(puts(5))).await, error::TOO_MANY_OPS);

    assert_eq!(client.hash_kv(0).await.unwrap(), before);
}
