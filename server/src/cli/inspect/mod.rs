//! `quorate inspect`: what a stopped member's directory, or a snapshot, holds. It changes nothing.

mod prefixes;
mod report;

use std::path::Path;
use std::process::ExitCode;

use self::report::{Log, Report};
use super::{print, sole_path, stopped_member};
use crate::bootstrap::replay;
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind};
use crate::disk::{DiskError, Layout, Manifest, Owner, os, snapshot};
use crate::net::BoxError;
use crate::state::{LocalRules, State, no_pause};

pub(super) static COMMAND: Command = Command {
    name: "inspect",
    operands: "<data-dir or snapshot>",
    summary: "Verify and describe a snapshot, or the directory of a stopped quorate or etcd member. \
        Of several survivors, the freshest has the highest last term, then the highest last index.",
    examples: &[
        ("Why is it so big?", "quorate inspect --depth 3 backup.db"),
        ("Which survivor is freshest?", "quorate inspect -w json /var/lib/quorate | jq .log"),
    ],
    groups: &[Group {
        title: "Inspection",
        flags: &[
            Flag::new(
                "wal-dir",
                Kind::Path,
                "",
                "The member's separate log directory, if it has one.",
            ),
            Flag::new(
                "depth",
                Kind::Number(1, 64),
                "2",
                "How many /-separated parts of a key make its prefix.",
            ),
            Flag::new("top", Kind::Number(1, 1_000_000), "10", "How many prefixes to list."),
            Flag::new(
                "write-out",
                Kind::Choice(&["table", "simple", "json"]),
                "table",
                "The format of the output.",
            )
            .aliases(&["w"]),
        ],
    }],
};

pub(super) fn run(arguments: Arguments, _: &Environment) -> Result<ExitCode, BoxError> {
    let (path, values) = (sole_path(&arguments, &COMMAND)?, &arguments.values);
    let mut report = Report::default();
    let read = if path.is_dir() {
        let layout = Layout::new(path, values.path("wal-dir").as_deref());
        let _locks = stopped_member::lock(&layout)?;
        read_member(&layout, &mut report)
    } else {
        read_snapshot(path, &mut report)
    };
    match read {
        Ok(state) => report.describe(
            state.view(),
            values.count("depth") as usize,
            values.count("top") as usize,
        ),
        Err(error) if error.is_damage() || matches!(error, DiskError::BadSnapshot { .. }) => {
            report.integrity.problem = Some(error.to_string());
        }
        Err(error) => return Err(error.into()),
    }
    report.integrity.ok = report.integrity.problem.is_none();
    let is_json = values.text("write-out") == "json";
    print(&if is_json { serde_json::to_string(&report)? + "\n" } else { report.to_tables() })?;
    Ok(if report.integrity.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read_snapshot(path: &Path, report: &mut Report) -> Result<State, DiskError> {
    (report.kind, report.disk_bytes) = ("snapshot", os::volume().size(path));
    if !snapshot::verify_hash(path)? {
        report.integrity.notes.push("it has no SHA-256, so only its structure was checked".into());
    }
    Ok(snapshot::load(&os::volume(), path, LocalRules::OFFLINE)?.state)
}

fn read_member(layout: &Layout, report: &mut Report) -> Result<State, DiskError> {
    let owner = layout.owner()?;
    let log_bytes = layout.volume.size(&layout.wal);
    report.kind =
        if owner == Owner::Etcd { "etcd data directory" } else { "quorate data directory" };
    report.disk_bytes = layout.volume.size(&layout.member());
    if !layout.wal.starts_with(layout.member()) {
        report.disk_bytes += log_bytes;
    }

    let log = stopped_member::read_log(layout)?;
    report.member_id = Some(report::hex(log.metadata.member_id));
    report.cluster_id = Some(report::hex(log.metadata.cluster_id));
    report.log = Some(Log::of(&log, log_bytes));
    report.integrity.notes.extend(stopped_member::torn_tail_note(&log));

    if owner == Owner::Quorate
        && let Some(manifest) = Manifest::read(layout)?
    {
        (report.format, report.backend) = (Some(manifest.format), Some(manifest.backend));
    }
    let stopped_member::Replayed { state, commit_index, short_log_note } =
        stopped_member::replay(layout, &log)?;
    report.integrity.notes.extend(short_log_note);
    let last = replay::applied(&state);
    let (last_index, last_term) = (last.index, last.term);
    report.log = Some(Log { last_index, last_term, commit_index, ..Log::of(&log, log_bytes) });
    let mut scratch = Vec::new();
    state.view().retained_records(no_pause).try_for_each(|record| record.verify(&mut scratch))?;
    Ok(state)
}
