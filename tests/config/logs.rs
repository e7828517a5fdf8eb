//! Where logs go, and what happens when they cannot.

use std::fs;
use std::io::read_to_string;
use std::process::{Child, Stdio};

use flate2::read::GzDecoder;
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
async fn a_full_file_is_set_aside_and_compressed_and_the_oldest_goes() {
    let mut node = Node::new(QUORATE, "a");
    node.flags.extend(["--log-outputs=logs/etcd.log", "--enable-log-rotation"].map(String::from));
    node.set_flag("--log-rotation-config-json", r#"{"maxsize":1,"maxbackups":1,"compress":true}"#);
    let dir = node.dir().join("logs");
    let (file, oldest) = (dir.join("etcd.log"), dir.join("etcd-2020-01-01T00-00-00.000.log"));
    // It leaves room for the first few lines.
    let earlier = "x".repeat((1 << 20) - 600) + "\n";
    fs::create_dir(&dir).unwrap();
    fs::write(&file, &earlier).unwrap();
    fs::write(&oldest, "").unwrap();
    node.spawn();
    eventually_ok("a put", async || node.client().put("k", "v").await).await;
    eventually("the backup to be compressed", async || {
        let mut paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        paths.all(|path| path == file || path.extension().is_some_and(|kind| kind == "gz"))
    })
    .await;
    assert!(node.stop().await.success());

    let paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
    let [backup] = Vec::from_iter(paths.filter(|path| *path != file)).try_into().unwrap();
    assert!(backup.to_str().unwrap().ends_with(".log.gz"), "{backup:?}");
    let old = read_to_string(GzDecoder::new(fs::File::open(backup).unwrap())).unwrap();
    let new = fs::read_to_string(&file).unwrap();
    assert!(old.starts_with(&earlier) && old.len() <= 1 << 20);
    assert!(new.contains(READY), "{new}");
    for line in old[earlier.len()..].lines().chain(new.lines()) {
        assert!(serde_json::from_str::<serde_json::Value>(line).is_ok(), "{line} was split");
    }
}

#[tokio::test]
async fn a_level_hides_what_is_below_it() {
    let mut node = Node::new(QUORATE, "a");
    node.flags.extend(["--log-level=warn", "--log-package-levels=a"].map(String::from));
    node.spawn();
    eventually_ok("a put", async || node.client().put("k", "v").await).await;
    node.stop().await;
    assert!(node.log().contains("--log-package-levels has no effect"));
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
