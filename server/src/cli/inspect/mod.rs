//! `quorate inspect`: what a stopped member's directory, or a snapshot, holds. It changes nothing.

mod prefixes;
mod report;

use std::path::Path;
use std::process::ExitCode;

use quorate_wal::Recovered;

use self::report::{Log, Report};
use super::{OFFLINE_RULES, print, sole_path};
use crate::bootstrap::{import, stored};
use crate::config::{Arguments, Command, Environment, Flag, Group, Kind};
use crate::disk::{self, DiskError, Layout, Manifest, Owner, Store, files, snapshot};
use crate::net::BoxError;
use crate::state::State;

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
        let _locks = layout.lock()?;
        if layout.existing_log()?.is_none() {
            stored::check_unused(&layout)?;
            return Err(format!("{} holds no member; name its --data-dir", path.display()).into());
        }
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
    (report.kind, report.disk_bytes) = ("snapshot", files::size(path));
    if !snapshot::verify_hash(path)? {
        report.integrity.notes.push("it has no SHA-256, so only its structure was checked".into());
    }
    Ok(snapshot::load(path, OFFLINE_RULES)?.state)
}

/// The state after the whole log: the commit index lags, so any entry may have been acknowledged.
fn read_member(layout: &Layout, report: &mut Report) -> Result<State, DiskError> {
    let log_dir = layout.existing_log()?.ok_or_else(|| layout.missing_log())?;
    let owner = layout.owner()?;
    let log_bytes = files::size(&layout.wal);
    report.kind =
        if owner == Owner::Etcd { "etcd data directory" } else { "quorate data directory" };
    report.disk_bytes = files::size(&layout.member());
    if !layout.wal.starts_with(layout.member()) {
        report.disk_bytes += log_bytes;
    }

    let log = quorate_wal::read(&*log_dir, 0)?;
    report.member_id = Some(report::hex(log.metadata.member_id));
    report.cluster_id = Some(report::hex(log.metadata.cluster_id));
    report.log = Some(Log::of(&log, log_bytes));
    if let Some(torn) = &log.torn_tail {
        let note =
            format!("{} ends in an interrupted write, which a start drops", torn.segment.display());
        report.integrity.notes.push(note);
    }

    let mut state = match owner {
        Owner::Etcd => import::read(layout, &*log_dir, OFFLINE_RULES)?.state,
        Owner::Quorate => read_checkpoint(layout, &log, report)?,
    };
    let applied = stored::applied(&state);
    let plan = stored::reconcile(layout, applied, &log)?;
    for entry in
        log.entries.iter().filter(|entry| entry.index > applied.index && !plan.restarts_log)
    {
        stored::apply_unobserved(&mut state, &stored::raft_entry(entry), layout)?;
    }
    let last = stored::applied(&state);
    let (last_index, last_term, commit_index) = (last.index, last.term, plan.hard_state.commit);
    report.log = Some(Log { last_index, last_term, commit_index, ..Log::of(&log, log_bytes) });
    Ok(state)
}

fn read_checkpoint(
    layout: &Layout,
    log: &Recovered,
    report: &mut Report,
) -> Result<State, DiskError> {
    let manifest = Manifest::read(layout)?.ok_or_else(|| layout.foreign_log())?;
    (report.format, report.backend) = (Some(manifest.format), Some(manifest.backend));
    manifest.check_owner(log.metadata, layout)?;
    let state = Store::read(layout, manifest, OFFLINE_RULES)?;
    match layout.accepted_snapshots()?.pop() {
        Some((index, path)) if index > state.view().applied_index() => {
            drop(state);
            disk::load_accepted(&path, OFFLINE_RULES)
        }
        _ => Ok(state),
    }
}
