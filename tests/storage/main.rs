//! A member's files, and the commands that work on them, with real processes.

mod backups;
mod directory_restore;
mod fixtures;
mod inspect;
mod restarts;
mod values;

use std::fs;
use std::path::{Path, PathBuf};

use quorate_harness::{Node, command};

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");
const BACKENDS: [&str; 2] = ["--backend=redb", "--backend=sled"];

/// Runs a subcommand in `dir`, and returns its output if it succeeds or its complaint if it fails.
fn quorate(dir: &Path, args: &[&str]) -> Result<String, String> {
    let output = command(QUORATE).current_dir(dir).args(args).output().unwrap();
    let (out, err) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.code().is_some() && !err.contains("panicked"), "{args:?} crashed: {err}");
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

fn save(node: &Node, file: &str) -> Result<String, String> {
    quorate(node.dir(), &["snapshot", "save", "--endpoints", &node.client_url, file])
}

/// Every file under `dir`, with its contents.
fn contents(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut found = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => found.extend(contents(&path)),
            false => found.push((path.clone(), fs::read(path).unwrap())),
        }
    }
    found.sort();
    found
}

/// Flips a bit wherever a file under `dir` holds `text`.
fn damage(dir: &Path, text: &str) {
    let mut flips = 0;
    for (path, mut bytes) in contents(dir) {
        for at in 0..bytes.len() {
            if bytes[at] == text.as_bytes()[0] && bytes[at..].starts_with(text.as_bytes()) {
                bytes[at] ^= 1;
                flips += 1;
            }
        }
        fs::write(path, bytes).unwrap();
    }
    assert!(flips > 0, "nothing under {dir:?} holds {text:?}");
}

/// Starts a node that must exit by itself, and returns its log.
async fn failed_start(node: &mut Node) -> String {
    node.spawn();
    assert_eq!(node.wait_for_exit().await.code(), Some(1));
    node.log()
}
