use std::fs;
use std::io::Read;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::line::{Line, Severity};
use super::output::Output;
use super::queue::{MAX_BACKLOG_BYTES, Queue};
use super::rotation::LogFile;
use super::settings::{LogConfig, LogFormat, LogOutput, LogRotation};

fn line(message: &str, key: &str) -> Line {
    let mut line = Line::new(Severity::Warn, "server/src/member/apply.rs", 7, message.into());
    line.time = "2026-01-02T03:04:05.5Z".parse().unwrap();
    line.add("first_key", key.into());
    line.add("count", 3.into());
    line
}

#[test]
fn json_has_etcds_fields_in_etcds_order() {
    assert_eq!(
        line("slow", "a\"\n").render(LogFormat::Json),
        r#"{"level":"warn","ts":"2026-01-02T03:04:05.500000Z","caller":"member/apply.rs:7","#
            .to_owned()
            + r#""msg":"slow","first-key":"a\"\n","count":3}"#
            + "\n"
    );
}

#[test]
fn text_escapes_whatever_would_steer_a_terminal() {
    assert_eq!(
        line("a\nb\x1b[2J\u{202e}", "x \u{9b}\r").render(LogFormat::Console),
        r#"2026-01-02T03:04:05.500Z warn  a\nb\u{1b}[2J\u{202e} first-key="x \u{9b}\r" count=3"#
            .to_owned()
            + "\n"
    );
}

#[test]
fn long_text_is_cut_between_characters() {
    let huge = "€".repeat(100_000);
    assert!(line(&huge, &huge).render(LogFormat::Json).len() < 40_000);
}

#[test]
fn a_stalled_output_costs_lines_but_not_the_fatal_one() {
    let queue = Queue::default();
    for _ in 0..10 {
        queue.push(Severity::Info, "x".repeat(MAX_BACKLOG_BYTES / 4));
    }
    queue.push(Severity::Fatal, "the end".into());
    let mut written = Vec::new();
    queue.drain(LogFormat::Console, |_, line| written.push(line.to_owned()));
    assert_eq!(written.len(), 6);
    assert_eq!(written[4], "the end");
    assert!(written[5].ends_with("too slow count=6\n"), "{}", written[5]);
}

#[test]
fn the_journal_gets_the_priority_and_the_line() {
    let dir = tempfile::tempdir().unwrap();
    let journal = UnixDatagram::bind(dir.path().join("journal")).unwrap();
    Output::journal(&dir.path().join("journal")).unwrap().write(Severity::Warn, "careful\n");
    let mut entry = [0; 100];
    let length = journal.recv(&mut entry).unwrap();
    assert_eq!(&entry[..length], b"PRIORITY=4\nSYSLOG_IDENTIFIER=quorate\nMESSAGE=careful\n");
}

/// Logs five lines, of which two fit a file, and returns every file's name and text.
fn rotate(dir: &Path, change: impl FnOnce(&mut LogRotation)) -> Vec<(String, String)> {
    let mut rotation =
        LogRotation { max_bytes: 4, max_age: None, max_backups: None, compress: false };
    change(&mut rotation);
    let mut file = LogFile::open(&dir.join("etcd.log"), Some(rotation)).unwrap();
    (1..=5).for_each(|n| file.append(format!("{n}\n").as_bytes()).unwrap());
    file.finish_tidying();
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let (mut file, mut text) = (fs::File::open(dir.join(&name)).unwrap(), String::new());
        if name.ends_with(".gz") {
            flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
        } else {
            file.read_to_string(&mut text).unwrap();
        }
        (name, text)
    };
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(read).collect();
    files.sort();
    files
}

fn texts(files: &[(String, String)]) -> Vec<&str> {
    files.iter().map(|(_, text)| text.as_str()).collect()
}

#[test]
fn rotation_loses_no_line() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(texts(&rotate(dir.path(), |_| {})), ["1\n2\n", "3\n4\n", "5\n"]);
}

#[test]
fn rotation_keeps_the_newest_backups_compressed() {
    let dir = tempfile::tempdir().unwrap();
    let files = rotate(dir.path(), |rotation| {
        rotation.max_backups = Some(1);
        rotation.compress = true;
    });
    assert_eq!(texts(&files), ["3\n4\n", "5\n"]);
    assert!(files[0].0.starts_with("etcd-2") && files[0].0.ends_with(".log.gz"), "{files:?}");
}

#[test]
fn rotation_deletes_aged_backups_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("etcd-2020-01-01T00-00-00.000.log"), "old").unwrap();
    fs::write(dir.path().join("etcd-audit.log"), "another's").unwrap();
    let files = rotate(dir.path(), |rotation| rotation.max_age = Some(Duration::from_secs(86_400)));
    assert_eq!(texts(&files), ["1\n2\n", "3\n4\n", "another's", "5\n"]);
}

#[test]
fn a_panic_on_any_thread_is_logged_and_aborts() {
    const IN_CHILD: &str = "QUORATE_TEST_PANIC";
    if std::env::var_os(IN_CHILD).is_some() {
        let outputs = vec![LogOutput::Stderr];
        super::start(&LogConfig { level: LevelFilter::OFF, format: None, outputs, rotation: None })
            .unwrap();
        super::abort_on_panic();
        std::thread::spawn(|| panic!("broken invariant")).join().unwrap_err();
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "logging::tests::a_panic_on_any_thread_is_logged_and_aborts"])
        .envs([(IN_CHILD, "1"), ("RUST_BACKTRACE", "0")])
        .current_dir(&dir)
        .output()
        .unwrap();
    assert_eq!(child.status.signal(), Some(rustix::process::Signal::ABORT.as_raw()));
    let line: serde_json::Value = serde_json::from_slice(&child.stderr).unwrap();
    assert_eq!(line["level"], "fatal");
    assert!(line["msg"].as_str().unwrap().ends_with("broken invariant"), "{line}");
}
