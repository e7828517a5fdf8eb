//! Configuration, logging and the first start, on real processes.

mod discovery;
mod first_start;
mod logs;
mod peer_urls;
mod service;
mod settings;

use quorate_harness::Node;

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

/// Starts a node that must exit with an error which holds all of `expected`.
async fn assert_start_fails(node: &mut Node, expected: &[&str]) {
    node.spawn();
    assert_eq!(node.wait_for_exit().await.code(), Some(1));
    let reason = node.wait_for_log(r#""level":"fatal""#).await;
    for text in expected {
        assert!(reason.contains(text), "{reason} lacks {text:?}");
    }
}

fn port_of(url: &str) -> u16 {
    url.rsplit_once(':').unwrap().1.parse().unwrap()
}

/// Keeps the node listening on its address, but has it advertise `host` to its peers.
fn advertise_as(node: &mut Node, host: &str) {
    node.set_flag("--listen-peer-urls", node.peer_url.clone());
    node.peer_url = node.peer_url.replace("127.0.0.1", host);
}
