//! `quorate snapshot restore`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;
use std::thread::{self, JoinHandle};

use indicatif::ProgressBar;
use quorate_proto::MemberInfo;
use quorate_wal::Metadata;

use super::source::Source;
use crate::bootstrap::stored;
use crate::cli::{display, print, sole_path};
use crate::config::{
    self, Arguments, Command, ConfigError, Environment, Flag, Group, Kind, Values,
};
use crate::disk::files::Scratch;
use crate::disk::{DataDir, DirSettings, DiskError, Layout, snapshot};
use crate::net::BoxError;
use crate::replica::ids;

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
        Group {
            title: "Member",
            flags: &[
                Flag::new("name", Kind::Text, "default", "This member's name."),
                Flag::new(
                    "data-dir",
                    Kind::Path,
                    "",
                    "Where to restore to; <name>.etcd by default. It may exist, but not hold a member.",
                ),
                Flag::new("wal-dir", Kind::Path, "", "A separate directory for the log."),
                Flag::new(
                    "backend",
                    Kind::Choice(&["redb", "sled"]),
                    "redb",
                    "The checkpoint engine.",
                ),
                Flag::new(
                    "initial-advertise-peer-urls",
                    Kind::Urls,
                    "http://localhost:2380",
                    "This member's peer URLs.",
                ),
                Flag::new(
                    "initial-cluster",
                    Kind::Text,
                    "",
                    "Every member as name=URL; this one alone by default.",
                ),
                Flag::new(
                    "initial-cluster-token",
                    Kind::Text,
                    "etcd-cluster",
                    "Makes the new cluster's IDs unique.",
                ),
            ],
        },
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
    let (owner, founders) = new_cluster(values)?;
    let settings = DirSettings {
        data_dir: values.path("data-dir").unwrap_or_else(|| (values.text("name") + ".etcd").into()),
        wal_dir: values.path("wal-dir"),
        backend: Some(values.text("backend").parse()?),
        ..DirSettings::default()
    };
    let layout = settings.layout();
    refuse_a_member(&layout)?;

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

    let is_new =
        [&layout.root, &layout.wal, &layout.member()].map(|dir| (dir.clone(), !dir.exists()));
    let dir = DataDir::open(&settings)?;
    refuse_a_member(&layout)?;
    // Declared after the lock, so that a failure removes them while it is still held.
    let made: Vec<_> = is_new
        .into_iter()
        .filter_map(|(dir, is_new)| is_new.then(|| Scratch::new(&layout.volume, dir)))
        .collect();
    stored::restore(dir.clone(), state, |done| bar.set_position(done), owner, &founders)?;
    made.into_iter().for_each(Scratch::keep);

    drop(bar);
    print(&format!(
        "Restored revision {revision} to {} as member {:x} of cluster {:x}\n{}",
        layout.root.display(),
        owner.member_id,
        owner.cluster_id,
        source.notes
    ))
}

fn new_cluster(values: &Values) -> Result<(Metadata, Vec<MemberInfo>), ConfigError> {
    let (name, urls) = (values.text("name"), values.urls("initial-advertise-peer-urls"));
    let usage = |reason: String| ConfigError::Usage(format!("--initial-cluster: {reason}"));
    let cluster = match values.optional_text("initial-cluster") {
        Some(text) => config::parse_initial_cluster(&text).map_err(usage)?,
        None if urls.is_empty() => return Err(usage("no member is listed".into())),
        None => [(name.clone(), urls.clone())].into(),
    };
    let listed = cluster.get(&name).ok_or_else(|| usage(format!("it lacks --name {name:?}")))?;
    let as_set = |urls: &[_]| urls.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
    if values.is_given("initial-advertise-peer-urls") && as_set(listed) != as_set(&urls) {
        return Err(usage(format!(
            "it gives {name:?} the URLs {:?}, but --initial-advertise-peer-urls gives {:?}",
            as_set(listed),
            as_set(&urls)
        )));
    }
    let token = values.text("initial-cluster-token");
    let founders = ids::founders(&cluster, &token);
    let cluster_id = ids::cluster_id(founders.iter().map(|founder| founder.id));
    Ok((Metadata { member_id: ids::member_id(listed, &token), cluster_id }, founders))
}

fn refuse_a_member(layout: &Layout) -> Result<(), BoxError> {
    let holder = match layout.existing_log()? {
        Some(_) => &layout.wal,
        None if stored::check_unused(layout).is_err() => &layout.root,
        None => return Ok(()),
    };
    Err(format!(
        "{} already holds a member's data, which a restore never overwrites; move it aside, or \
         choose another directory",
        holder.display()
    )
    .into())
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
