//! `quorate inspect`: what a cluster, a stopped member or a snapshot holds. It changes nothing.

pub(super) mod live;
mod prefixes;
mod report;

use std::path::Path;
use std::process::ExitCode;

use quorate_proto::quoratepb::SpaceRequest;

use self::report::{Log, Report};
use super::display::{self, WRITE_OUT};
use super::survey::CONNECTION;
use super::{remote, sole_path, stopped_member};
use crate::bootstrap::replay;
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind, Values};
use crate::disk::{DiskError, Layout, Manifest, Owner, os, snapshot};
use crate::net::BoxError;
use crate::state::{LocalRules, State, no_pause};

#[rustfmt::skip]
const INSPECTION: Group = Group {
    title: "Inspection",
    flags: &[
        Flag::new("wal-dir", Kind::Path, "", "The member's separate log directory, if it has one."),
        Flag::new("prefix", Kind::Text, "", "Count only the keys that begin with this."),
        Flag::new("depth", Kind::Number(1, 64), "2", "How many /-separated parts of a key, after --prefix, make its prefix."),
        Flag::new("top", Kind::Number(1, 1_000_000), "10", "How many prefixes to list."),
        WRITE_OUT,
    ],
};

pub(super) static COMMAND: Command = Command {
    name: "inspect",
    operands: "<data-dir or snapshot>",
    summary: "Verify and describe a snapshot, or the directory of a stopped quorate or etcd member. \
        Of several survivors, the freshest has the highest last term, then the highest last index. \
        With --endpoints in place of a path, show which prefixes take a live cluster's space.",
    examples: &[
        ("Why is it so big?", "quorate inspect --endpoints 10.0.0.1:2379"),
        ("The same, of a snapshot", "quorate inspect --depth 3 backup.db"),
        ("Which survivor is freshest?", "quorate inspect -w json /var/lib/quorate | jq .log"),
    ],
    groups: &[INSPECTION, CONNECTION, remote::SECURITY],
};

pub(super) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    if arguments.operands.is_empty() {
        arguments.values.read_environment("ETCDCTL", environment)?;
    }
    let values = &arguments.values;
    let usage = |reason: &str| Err(ConfigError::Usage(format!("inspect takes {reason}")).into());
    match (values.is_given("endpoints"), arguments.operands.len()) {
        (true, 0) => remote::block_on(live::run(values, space_request(values))),
        (true, _) => usage("a path or --endpoints, not both"),
        (false, 0) => usage("one <data-dir or snapshot>, or --endpoints for a live cluster"),
        (false, _) => inspect_files(sole_path(&arguments, &COMMAND)?, values),
    }
}

fn space_request(values: &Values) -> SpaceRequest {
    let (depth, limit) = (values.count("depth") as u32, values.count("top") as u32);
    SpaceRequest { under: values.text("prefix").into(), depth, limit }
}

fn inspect_files(path: &Path, values: &Values) -> Result<ExitCode, BoxError> {
    let mut report = Report::default();
    let read = if path.is_dir() {
        let layout = Layout::new(path, values.path("wal-dir").as_deref());
        let _locks = stopped_member::lock(&layout)?;
        read_member(&layout, &mut report)
    } else {
        read_snapshot(path, &mut report)
    };
    match read {
        Ok(state) => report.describe(state.view(), space_request(values)),
        Err(error) if error.is_damage() || matches!(error, DiskError::BadSnapshot { .. }) => {
            report.integrity.problem = Some(error.to_string());
        }
        Err(error) => return Err(error.into()),
    }
    report.integrity.ok = report.integrity.problem.is_none();
    display::report(values, &report, &report.to_tables())?;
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
