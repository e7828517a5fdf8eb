//! What an operator does over a cluster's life, on real processes.

mod corruption;
mod insight;
mod leadership;
mod maintenance;
mod membership;
mod self_join;
mod shutdown;
mod snapshots;

use quorate_harness::{Client, Node};
use quorate_proto::RpcError;

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

/// Makes a member that misses a few dozen entries need a snapshot.
const SHORT_LOG: [&str; 2] = ["--snapshot-count=10", "--snapshot-catchup-entries=5"];

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, tonic::Status>, expected: RpcError) {
    let status = result.unwrap_err();
    assert_eq!((status.code(), status.message()), (expected.code, &*expected.message));
}

/// Returns the last revision.
async fn put_many(client: &Client, count: usize, value_bytes: usize) -> i64 {
    let mut revision = 0;
    for number in 0..count {
        revision = client.put(format!("key-{number}"), vec![b'v'; value_bytes]).await.unwrap();
    }
    revision
}

/// The value of a metric that has no labels and is a whole number.
async fn metric(node: &Node, name: &str) -> u64 {
    let page = node.http().get("/metrics").await.text();
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
}
