//! Starts that must fail and leave the running member alone, and a start without all founders.

use std::os::unix::fs::PermissionsExt;

use quorate_harness::{Cluster, Http, Node, Target, eventually};

use crate::QUORATE;

async fn assert_exits_naming(mut node: Node, cause: &str) {
    assert_eq!(node.spawn().wait_for_exit().await.code(), Some(1));
    assert!(node.log().contains(cause), "the log does not name {cause}");
}

#[tokio::test]
async fn a_second_process_on_a_directory_or_a_port_exits_and_names_it() {
    let mut first = Node::single(QUORATE, &[]).await;
    first.client().put("k", "v").await.unwrap();
    assert_eq!(first.data_dir.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let address = |url: &str| url.replace("http://", "");

    let mut second = Node::new(QUORATE, &first.name);
    second.data_dir = first.data_dir.clone();
    assert_exits_naming(second, first.data_dir.to_str().unwrap()).await;

    let mut second = Node::new(QUORATE, "second");
    second.client_url = first.client_url.clone();
    assert_exits_naming(second, &address(&first.client_url)).await;

    let mut second = Node::new(QUORATE, "second");
    second.peer_url = first.peer_url.clone();
    assert_exits_naming(second, &address(&first.peer_url)).await;

    first.restart().await;
    assert_eq!(first.client().value("k").await.unwrap().as_deref(), Some("v"));
}

#[tokio::test]
async fn the_version_is_not_decided_until_every_founder_has_answered() {
    let mut cluster = Cluster::of(QUORATE).build();
    cluster[0].spawn();
    cluster[1].spawn();
    cluster[0].wait_until_ready().await;
    cluster[1].wait_until_ready().await;
    cluster[0].client().put("color", "teal").await.unwrap();
    let peer = Http::new(Target::new(&cluster[0].peer_url, None));
    let version = async || peer.get("/version").await.json()["etcdcluster"].clone();
    assert_eq!(version().await, "not_decided");

    cluster.start().await;
    eventually("the version", async || version().await == "3.7.0").await;
}
