//! Where logs go, and what happens when they cannot.

use std::fs;
use std::process::{Child, Stdio};

use quorate_harness::{Node, READY, eventually, eventually_ok};

use crate::QUORATE;

#[tokio::test]
async fn every_line_is_json_with_etcds_fields() {
    let mut node = Node::single(QUORATE, &["--backend-batch-limit=5", "--log-level=debug"]).await;
    assert!(node.stop().await.success());
    let log = node.log();
    for line in log.lines() {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(["level", "caller", "msg"].iter().all(|field| line[field].is_string()), "{line}");
        line["ts"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    assert_eq!(log.matches("--backend-batch-limit tunes only etcd").count(), 1);
}

#[tokio::test]
async fn a_file_gets_the_lines_and_stderr_only_the_reason_for_an_exit() {
    let mut node = Node::new(QUORATE, "a");
    node.flags.extend(["--log-outputs=etcd.log", "--log-format=console"].map(String::from));
    let file = node.dir().join("etcd.log");
    let logged = || fs::read_to_string(&file).unwrap_or_default();
    node.set_flag("--initial-cluster", format!("b={}", node.peer_url));
    node.spawn();
    assert_eq!(node.wait_for_exit().await.code(), Some(1));
    assert!(node.log().starts_with("quorate: couldn't find local name"), "{}", node.log());
    assert!(logged().contains("Z fatal couldn't find local name"));

    node.set_flag("--initial-cluster", format!("a={}", node.peer_url));
    node.spawn();
    eventually("readiness in the file", async || logged().contains(READY)).await;
    assert!(logged().contains("Z fatal"), "the file was truncated");
    assert_eq!(node.log(), "");
}

#[tokio::test]
async fn a_level_hides_what_is_below_it() {
    let mut node = Node::new(QUORATE, "a");
    node.flags.extend(["--log-level=warn", "--enable-pprof"].map(String::from));
    node.spawn();
    eventually_ok("a put", async || node.client().put("k", "v").await).await;
    node.stop().await;
    assert!(node.log().contains("--enable-pprof has no effect"));
    assert!(!node.log().contains(r#""level":"info""#));
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[tokio::test]
async fn a_closed_or_unread_stderr_does_not_stop_the_member() {
    for is_closed in [true, false] {
        let node = Node::new(QUORATE, "a");
        let (reader, writer) = std::io::pipe().unwrap();
        let _unread = (!is_closed).then_some(reader);
        // The warnings about these overfill a pipe.
        let unknown = (0..20).map(|n| (format!("ETCD_{n}{}", "X".repeat(8000)), "1"));
        let child = node.command().envs(unknown).stdout(Stdio::null()).stderr(writer).spawn();
        let _member = KilledOnDrop(child.unwrap());
        eventually_ok("a put", async || node.client().put("k", "v").await).await;
    }
}
