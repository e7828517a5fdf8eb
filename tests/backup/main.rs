//! Continuous backup, its commands and undo, with real processes and an archive in a directory.

mod damage;
mod fixtures;
mod restoring;
mod secrets;
mod timelines;
mod undo;
mod writing;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use quorate_harness::request::{delete, get, prefix_end};
use quorate_harness::{Client, Node, command, eventually};
use quorate_proto::etcdserverpb::{DeleteRangeRequest, RangeRequest};
use quorate_proto::mvccpb::KeyValue;
use serde_json::Value;
use tempfile::TempDir;

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

/// A directory with an archive in it, in which commands run.
struct Archive(TempDir);

impl Archive {
    fn new() -> Self {
        let archive = Self(TempDir::with_prefix("quorate-test-").unwrap());
        fs::create_dir(archive.0.path().join("objects")).unwrap();
        archive.set_available(true);
        archive
    }

    fn root(&self) -> PathBuf {
        self.0.path().join("archive")
    }

    fn url_flag(&self) -> String {
        format!("--backup-url=file://{}", self.root().display())
    }

    fn member_flags(&self) -> [String; 2] {
        [self.url_flag(), "--backup-interval=100ms".into()]
    }

    /// A running cluster of one whose first base is in the archive.
    async fn member(&self, flags: &[&str]) -> Node {
        let mut node = Node::new(QUORATE, "solo");
        node.flags
            .extend(self.member_flags().into_iter().chain(flags.iter().map(|it| it.to_string())));
        node.start().await;
        node.wait_for_log("archived a base").await;
        node
    }

    /// Gives the command's output if it succeeds, and all that it said if it fails.
    fn run(&self, args: &[&str]) -> Result<String, String> {
        quorate(self.0.path(), &[args, &[&self.url_flag()]].concat())
    }

    fn json(&self, args: &[&str]) -> Value {
        let said = self.run(&[args, &["--write-out=json"]].concat()).unwrap();
        serde_json::from_str(said.lines().next().unwrap()).unwrap()
    }

    fn timelines(&self) -> Vec<Value> {
        self.json(&["backup", "list"])["timelines"].as_array().unwrap().clone()
    }

    async fn wait_for(&self, revision: i64) {
        eventually("the archive to have the revision", async || {
            let Ok(list) = self.run(&["backup", "list", "-w", "json"]) else { return false };
            let list: Value = serde_json::from_str(&list).unwrap();
            let spans = list["timelines"].as_array().unwrap().last().unwrap()["spans"].as_array();
            spans.unwrap().last().is_some_and(|it| it["to"]["revision"].as_i64() >= Some(revision))
        })
        .await;
    }

    /// The objects in folders of that name, in the order of the log.
    fn objects(&self, folder: &str) -> Vec<PathBuf> {
        let is_inside = |path: &PathBuf| path.components().any(|it| it.as_os_str() == folder);
        files(&self.root()).into_iter().filter(is_inside).collect()
    }

    fn restore_into(&self, node: &Node, flags: &[&str]) -> Result<String, String> {
        let own = [
            format!("--name={}", node.name),
            format!("--data-dir={}", node.data_dir.display()),
            format!("--initial-advertise-peer-urls={}", node.peer_url),
        ];
        self.run(&[&["backup", "restore"], &own.each_ref().map(String::as_str)[..], flags].concat())
    }

    async fn restored(&self, flags: &[&str]) -> Node {
        let mut node = Node::new(QUORATE, "restored");
        self.restore_into(&node, flags).unwrap();
        node.start().await;
        node
    }

    /// The root is a link, so that it can lead to a file from one moment to the next.
    fn set_available(&self, is_available: bool) {
        let next = self.0.path().join("next");
        symlink(if is_available { "objects" } else { "/dev/null" }, &next).unwrap();
        fs::rename(next, self.root()).unwrap();
    }
}

fn quorate(dir: &Path, args: &[&str]) -> Result<String, String> {
    let output = command(QUORATE).current_dir(dir).args(args).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.code().is_some() && !err.contains("panicked"), "{args:?} crashed: {err}");
    if output.status.success() { Ok(out + &err) } else { Err(out + &err) }
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> =
        paths.flat_map(|it| if it.is_dir() { files(&it) } else { vec![it] }).collect();
    found.sort();
    found
}

async fn all_keys(client: &Client) -> Vec<KeyValue> {
    client.range(RangeRequest { range_end: vec![0].into(), ..get([0]) }).await.unwrap().kvs
}

async fn delete_prefix(client: &Client, prefix: &str) -> i64 {
    let request = DeleteRangeRequest { range_end: prefix_end(prefix), ..delete(prefix) };
    client.kv().delete_range(request).await.unwrap().into_inner().header.unwrap().revision
}

async fn metric(node: &Node, name: &str) -> f64 {
    let page = node.http().get("/metrics").await.text();
    page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

#[track_caller]
fn assert_says(outcome: Result<String, String>, words: &str) {
    let complaint = outcome.expect_err(words);
    assert!(complaint.contains(words), "{complaint:?} lacks {words:?}");
}
