//! The guarantees on a bad day, on real processes. `HARDSHIP_SERVER` names another binary to try.

mod founding;
mod leases;
mod lost_entries;
mod members;
mod quota;
mod repeats;
mod self_join;

use std::path::PathBuf;

use quorate_harness::{Client, Cluster, ClusterBuilder, Node, eventually_ok};

fn server() -> PathBuf {
    std::env::var_os("HARDSHIP_SERVER").unwrap_or(env!("CARGO_BIN_EXE_quorate").into()).into()
}

fn members() -> ClusterBuilder {
    Cluster::of(server())
}

fn auto() -> ClusterBuilder {
    members().flag("--initial-cluster-state=auto")
}

/// Through any election that is under way.
async fn store(client: &Client, key: &str, value: &str) {
    eventually_ok("a write", async || client.put(key, value).await).await;
}

async fn read(client: &Client, key: &str) -> Option<String> {
    eventually_ok("a read", async || client.value(key).await).await
}

/// Starts a process that must fail, and gives its log.
async fn failed_start(node: &mut Node) -> String {
    node.spawn();
    assert_eq!(node.wait_for_exit().await.code(), Some(1));
    node.log()
}
