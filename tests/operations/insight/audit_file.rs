//! The audit log's files, when they fill, move, or take no writes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use quorate_harness::request::{Op, delete, put, txn};
use quorate_harness::{Client, Node, command, eventually};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::{Value, json};

use super::{AS_ROOT, AUDIT_LOG, ask, audit_line, audit_lines, audit_text, root_and_alice};
use crate::{QUORATE, metric};

const DROPPED: &str = "quorate_audit_dropped_lines_total";

/// Its line takes about 400 kB.
async fn write_long_keys(client: &Client, round: usize) {
    let puts = (0..100).map(|number| put(format!("{round}/{number:04000}"), "").op());
    client.txn(txn(puts)).await.unwrap();
}

#[tokio::test]
async fn full_files_are_set_aside_and_searched_until_the_oldest_go() {
    let limits = ["--audit-log-max-bytes=1MiB", "--audit-log-max-files=2"];
    let node = Node::single(QUORATE, &[&[AUDIT_LOG], &limits[..]].concat()).await;
    for round in 0..10 {
        write_long_keys(&node.client(), round).await;
        node.client().put("k", "v").await.unwrap();
    }
    let files = || {
        let all = fs::read_dir(node.dir()).unwrap().map(Result::unwrap);
        all.filter(|it| it.file_name().to_string_lossy().starts_with("audit")).collect::<Vec<_>>()
    };
    eventually("all to be written", async || {
        metric(&node, "quorate_audit_lines_total").await == 21
    })
    .await;
    eventually("the oldest to go", async || files().len() == 3).await;
    assert!(files().iter().all(|file| file.metadata().unwrap().len() <= 1 << 20));
    let found = ask(&node, &["audit", "k", "-w", "json"]).await.json();
    let changes = found["changes"].as_array().unwrap().iter();
    let revisions: Vec<_> = changes.map(|it| it["revision"].as_i64().unwrap()).collect();
    // Each file has two rounds. A round's put may be in the file after its txn's.
    assert!(
        [9, 11].iter().any(|first| (*first..=21).step_by(2).eq(revisions.clone())),
        "{revisions:?}"
    );
}

#[tokio::test]
async fn refused_calls_push_no_change_out_and_each_is_written_or_counted() {
    let flags =
        [AUDIT_LOG, "--audit-log-max-bytes=1MiB", "--audit-log-max-files=1", "--bcrypt-cost=4"];
    let mut node = Node::single(QUORATE, &flags).await;
    let (root, alice) = root_and_alice(&node).await;
    root.put("k", "before").await.unwrap();
    // Each line takes 10 kB.
    let denied = txn((0..8).map(|number| put(vec![0xf0 + number; 256], "").op()));
    for _ in 0..300 {
        alice.txn(denied.clone()).await.unwrap_err();
    }
    root.put("k", "after").await.unwrap();
    let found = ask(&node, &["audit", "k", AS_ROOT, "-w", "json"]).await.json();
    assert_eq!(found["changes"].as_array().unwrap().len(), 2, "{found}");
    assert_eq!(found["notes"], json!([]));
    node.wait_for_log("dropped audit lines of refused calls").await;

    let dropped = metric(&node, DROPPED).await as usize;
    node.stop().await;
    let written = audit_lines(&node).iter().filter(|line| line["result"] == "denied").count();
    assert_eq!(written + dropped, 300);
    assert!((45..55).contains(&written), "{written}");
    let mention = audit_line(&node, "AuditDropped", "ok").await;
    assert_eq!(mention["details"]["refusals"], dropped.to_string());
}

#[tokio::test]
async fn a_file_that_was_moved_away_or_left_torn_loses_no_later_line() {
    let mut node = Node::single(QUORATE, &[AUDIT_LOG]).await;
    let path = node.dir().join("audit.log");
    audit_line(&node, "AuditStart", "ok").await;
    fs::rename(&path, node.dir().join("elsewhere")).unwrap();
    node.client().put("k", "v").await.unwrap();
    audit_line(&node, "Put", "ok").await;

    node.kill();
    fs::write(&path, audit_text(&node) + r#"{"time":"20"#).unwrap();
    node.start().await;
    node.client().put("k", "v").await.unwrap();
    let found = ask(&node, &["audit", "k", "-w", "json"]).await.json();
    assert_eq!(found["changes"].as_array().unwrap().len(), 2);
    assert!(audit_text(&node).lines().nth(2).unwrap().contains("AuditStart"));
    assert!(found["notes"][0].as_str().unwrap().contains("solo crashed"), "{found}");

    node.stop().await;
    node.start().await;
    assert_eq!(ask(&node, &["audit", "k", "-w", "json"]).await.json()["notes"], found["notes"]);
}

#[tokio::test]
async fn lines_that_cannot_be_written_are_counted_and_the_file_says_so_later() {
    let mut node = Node::new(QUORATE, "solo");
    let dir = node.dir().join("logs");
    node.set_flag("--audit-log", dir.join("audit.log").display());
    node.start().await;
    eventually("the first line", async || metric(&node, "quorate_audit_lines_total").await == 1)
        .await;
    // Nothing can be made under a plain file.
    fs::remove_dir_all(&dir).and_then(|()| fs::write(&dir, "")).unwrap();
    for _ in 0..5 {
        node.client().put("k", "v").await.unwrap();
    }
    eventually("the count", async || metric(&node, DROPPED).await == 5).await;
    node.wait_for_log("dropped audit lines").await;

    fs::remove_file(&dir).unwrap();
    let note = r#""operation":"AuditDropped","details":{"lines":"5"}"#;
    let has_note =
        async || fs::read_to_string(dir.join("audit.log")).is_ok_and(|it| it.contains(note));
    eventually("the file to say so", has_note).await;
    assert!(ask(&node, &["status"]).await.text.contains("solo has dropped 5 audit lines"));
    ask(&node, &["audit", "k"]).await.assert_says(true, "solo has dropped 5 lines");
}

#[tokio::test]
async fn a_file_that_hangs_holds_up_no_write_and_every_line_is_written_or_counted() {
    let mut node = Node::new(QUORATE, "solo");
    let pipe = node.dir().join("pipe");
    mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
    std::os::unix::fs::symlink(&pipe, node.dir().join("link")).unwrap();
    node.set_flag("--audit-log", "link");
    node.start().await;
    let (client, mut lines) = (node.client(), 1);
    while metric(&node, DROPPED).await < 3 {
        // Deletes of absent keys fill the queue, and not the store.
        let deletes = (0..120).map(|number| delete(format!("{number:04000}")).op());
        client.txn(txn(deletes)).await.unwrap();
        lines += 1;
    }
    let dropped = metric(&node, DROPPED).await;
    node.wait_for_log("audit lines wait").await;
    assert!(ask(&node, &["status"]).await.text.contains("solo's audit log has taken no lines"));
    let reader = fs::File::open(&pipe).unwrap();
    let (mut written, mut mentioned) = (0, 0);
    let mut text = BufReader::new(reader).lines();
    while mentioned < dropped {
        let line = text.next().unwrap().unwrap();
        if line.len() < 1000 && line.contains("AuditDropped") {
            let line: Value = serde_json::from_str(&line).unwrap();
            mentioned += line["details"]["lines"].as_str().unwrap().parse::<u64>().unwrap();
        } else {
            written += 1;
        }
    }
    // Status's own call has a line too.
    assert_eq!((written, mentioned), (lines - dropped + 1, dropped));
}

#[test]
fn standard_output_may_be_a_socket_as_under_systemd() {
    let mut node = Node::new(QUORATE, "solo");
    node.set_flag("--audit-log", "/dev/stdout");
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut member = node.command().stdout(OwnedFd::from(theirs)).spawn().unwrap();
    let first = BufReader::new(ours).lines().next();
    member.kill().and_then(|()| member.wait()).unwrap();
    assert!(first.unwrap().unwrap().contains("AuditStart"));
}

#[tokio::test]
async fn a_file_that_cannot_be_opened_stops_the_start_and_none_makes_the_search_fail() {
    let mut node = Node::new(QUORATE, "solo");
    node.set_flag("--audit-log", ".");
    assert!(!node.spawn().wait_for_exit().await.success());
    assert!(node.log().contains("cannot write to . (--audit-log)"), "{}", node.log());
    let examine = |path| {
        let mut doctor = command(QUORATE);
        let output = doctor.current_dir(node.dir()).arg("doctor").args(node.command().get_args());
        String::from_utf8(output.args(["--audit-log", path]).output().unwrap().stdout).unwrap()
    };
    assert!(examine(".").contains(". is a directory; name a file in it"));
    assert!(examine("new/audit.log").contains("new/audit.log can be written"));
    node.flags.clear();
    node.start().await;
    ask(&node, &["audit", "k"]).await.assert_says(false, "it has no --audit-log");
    assert!(audit_lines(&node).is_empty());
}
