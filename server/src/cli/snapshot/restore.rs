//! `quorate snapshot restore`.

use std::path::Path;
use std::process::ExitCode;
use std::thread::{self, JoinHandle};

use indicatif::ProgressBar;

use super::source::Source;
use crate::cli::new_member::{self, NewMember};
use crate::cli::{display, print, sole_path};
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind};
use crate::disk::{DiskError, FreshStore, snapshot};
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "snapshot restore",
    operands: "<file or data-dir>",
    summary: "Make the data directory of one member of a new cluster from a quorate or etcd \
        snapshot, or from a stopped member's directory, which it leaves as it is. Run it for each \
        member, with the same source and --initial-cluster.",
    examples: &[
        ("A cluster of one", "quorate snapshot restore backup.db --data-dir /var/lib/quorate"),
        ("From a stopped member", "quorate snapshot restore /var/lib/old --data-dir /var/lib/new"),
        (
            "For Kubernetes, whose caches must never see the revision fall",
            "quorate snapshot restore backup.db --bump-revision 1000000000 --mark-compacted",
        ),
    ],
    groups: &[
        new_member::FLAGS,
        Group {
            title: "Data",
            flags: &[
                Flag::new(
                    "bump-revision",
                    Kind::Number(0, i64::MAX / 2),
                    "",
                    "Raise the revision by this much. Needs --mark-compacted.",
                ),
                Flag::new(
                    "mark-compacted",
                    Kind::Bool,
                    "",
                    "Compact at the raised revision, so that every watcher starts over.",
                ),
                Flag::new(
                    "skip-hash-check",
                    Kind::Bool,
                    "",
                    "Accept a file without a valid hash, such as a copy of etcd's member/snap/db.",
                ),
                Flag::new(
                    "source-wal-dir",
                    Kind::Path,
                    "",
                    "The stopped member's separate log directory, if it has one.",
                ),
                Flag::new(
                    "initial-memory-map-size",
                    Kind::BYTES,
                    "",
                    "Accepted as etcdutl's, and not used.",
                ),
            ],
        },
    ],
};

pub(in crate::cli) fn run(arguments: Arguments, _: &Environment) -> Result<ExitCode, BoxError> {
    let (path, values) = (sole_path(&arguments, &COMMAND)?, &arguments.values);
    let bump = values.number("bump-revision");
    if (bump > 0) != values.bool("mark-compacted") {
        let reason = "--bump-revision and --mark-compacted must be given together";
        return Err(ConfigError::Usage(reason.into()).into());
    }
    let member = NewMember::plan(values)?;
    let NewMember { layout, owner, .. } = &member;
    let mut source = Source::open(path, values.path("source-wal-dir"))?;
    let bar = display::progress("reading", layout.volume.size(path));
    let hash = HashCheck::start(path, values.bool("skip-hash-check") || !source.is_file());
    let mut state = hash.conclude(source.load(counter(&bar)))?;
    if bump > 0 {
        let raised = state.view().revision().checked_add(bump).filter(|it| *it < i64::MAX / 4 * 3);
        let too_high = || DiskError::bad_snapshot(path, "its revision is too high to raise");
        state.skip_to(raised.ok_or_else(too_high)?);
    }
    state.finish_trimming();
    let revision = state.view().revision();
    bar.set_length(state.view().retained_bytes());
    bar.reset();
    bar.set_message("writing");

    member.begin()?.finish(state, |dir, view| {
        FreshStore::build_first(dir, view, |done| bar.set_position(done))
    })?;

    drop(bar);
    print(&format!(
        "Restored revision {revision} to {} as member {:x} of cluster {:x}\n{}",
        layout.root.display(),
        owner.member_id,
        owner.cluster_id,
        source.notes
    ))
}

/// Checks the file's hash on another thread, while its rows are read.
struct HashCheck<'a> {
    path: &'a Path,
    hashing: Option<JoinHandle<Result<bool, DiskError>>>,
}

impl<'a> HashCheck<'a> {
    fn start(path: &'a Path, is_skipped: bool) -> Self {
        let owned = path.to_owned();
        let hashing = (!is_skipped).then(|| thread::spawn(move || snapshot::verify_hash(&owned)));
        Self { path, hashing }
    }

    /// A wrong hash explains any other fault best; a missing one is explained by any other fault.
    fn conclude<T>(self, outcome: Result<T, DiskError>) -> Result<T, DiskError> {
        let hashed = self.hashing.map(|thread| thread.join().expect("hashing does not panic"));
        let (has_hash, outcome) = (hashed.unwrap_or(Ok(true))?, outcome?);
        let reason = "it does not end in a SHA-256. If it was copied from etcd's data directory, \
            pass --skip-hash-check; otherwise it is truncated";
        if has_hash { Ok(outcome) } else { Err(DiskError::bad_snapshot(self.path, reason)) }
    }
}

/// Moves the bar a megabyte at a time, because doing so for every row is slow.
fn counter(bar: &ProgressBar) -> impl FnMut(usize) {
    let mut unreported = 0;
    move |bytes| {
        unreported += bytes;
        if unreported >= 1 << 20 {
            bar.inc(std::mem::take(&mut unreported) as u64);
        }
    }
}
