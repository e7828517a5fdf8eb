//! Starts that must fail, and leave the running member alone.

use std::os::unix::fs::PermissionsExt;

use quorate_harness::Node;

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
