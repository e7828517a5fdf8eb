//! `quorate backup restore`.

use std::fmt;
use std::process::ExitCode;

use super::{ARCHIVE, Session, report, run_with_stack, spans, target};
use crate::backup::TimelineId;
use crate::backup::read::{Checks, Rebuilt, Target};
use crate::cli::new_member::{self, NewMember};
use crate::cli::no_operands;
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind, Values};
use crate::disk::FreshStore;
use crate::net::BoxError;

/// The revision jumps by at least half of this: four months of 50,000 writes a second.
const JUMP: i64 = 1_000_000_000_000;

const HIGHEST_REVISION: i64 = i64::MAX / 4 * 3;

#[rustfmt::skip]
const DATA: Group = Group {
    title: "Data",
    flags: &[
        Flag::new("to-point", Kind::Text, "", "The exact point that the restore of another member printed."),
        Flag::new("bump-revision", Kind::Number(0, i64::MAX / 2), "", "Raise the revision by this much, instead of far past the old cluster's. 0 keeps the revision and the history."),
        Flag::new("mark-compacted", Kind::Bool, "true", "Compact at the raised revision. A revision is not raised without that."),
        Flag::new("skip-hash-check", Kind::Bool, "", "Accept a state that differs from the hash that a member recorded."),
        Flag::new("initial-memory-map-size", Kind::BYTES, "", "Accepted as etcdutl's, and not used."),
    ],
};

pub(in crate::cli) static COMMAND: Command = Command {
    name: "backup restore",
    operands: "",
    summary: "Make the data directory of one member of a new cluster from an archive. Without a \
        point, it gets the newest state. It prints the --to-point to give the other members.",
    examples: &[
        (
            "A cluster of one",
            "quorate backup restore --backup-url s3://backups/prod --data-dir /var/lib/quorate",
        ),
        (
            "The first of three, as it was ten minutes ago",
            "quorate backup restore --backup-url s3://backups/prod --to-time \"10m ago\" --name a \\\n  \
             --initial-cluster a=http://10.0.0.1:2380,b=http://10.0.0.2:2380,c=http://10.0.0.3:2380",
        ),
    ],
    groups: &[ARCHIVE, target::FLAGS, new_member::FLAGS, DATA],
};

/// All that decides the restored state, however the archive grows.
#[derive(Clone, Copy)]
struct Point {
    timeline: TimelineId,
    index: u64,
    /// The one that the new cluster starts with.
    revision: i64,
}

impl Point {
    fn parse(text: &str) -> Option<Self> {
        let [revision, index, timeline] =
            text.rsplitn(3, '/').collect::<Vec<_>>().try_into().ok()?;
        Some(Self {
            timeline: TimelineId::parse(timeline)?,
            index: index.parse().ok()?,
            revision: revision.parse().ok()?,
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}/{}", self.timeline, self.index, self.revision)
    }
}

enum Jump {
    Far,
    By(i64),
    To(Point),
}

impl Jump {
    fn read(values: &Values) -> Result<Self, ConfigError> {
        let usage = |reason: &str| Err(ConfigError::Usage(reason.into()));
        if values.is_given("to-point") {
            let rivals = ["to-revision", "to-time", "bump-revision", "mark-compacted"];
            return match Point::parse(values.text("to-point").trim()) {
                None => usage(
                    "--to-point takes what the first restore printed, such as cdf818194e3a8c32/1/4711/1000000004711",
                ),
                Some(_) if rivals.iter().any(|it| values.is_given(it)) => usage(
                    "--to-point settles the state and its revision; leave out --to-revision, --to-time, --bump-revision and --mark-compacted",
                ),
                Some(point) => Ok(Self::To(point)),
            };
        }
        match (values.number("bump-revision"), values.bool("mark-compacted")) {
            (1.., false) => usage("--bump-revision needs --mark-compacted"),
            (_, true) if !values.is_given("bump-revision") => Ok(Self::Far),
            (bump, _) => Ok(Self::By(bump)),
        }
    }

    /// A far one ends in the point's index. So members that were restored to different points
    /// begin at different revisions, and refuse each other.
    fn revision(&self, rebuilt: &Rebuilt, highest: i64) -> Result<i64, &'static str> {
        let (own, index) = (rebuilt.place.revision, rebuilt.place.index as i64);
        let revision = match self {
            Self::Far => (highest.max(own).saturating_add(JUMP / 2) / JUMP + 1)
                .saturating_mul(JUMP)
                .saturating_add(index),
            Self::By(bump) => own.saturating_add(*bump),
            Self::To(point) => point.revision,
        };
        match revision {
            HIGHEST_REVISION.. => {
                Err("the revision would be too high; give a lower --bump-revision")
            }
            _ if revision < own => {
                Err("--to-point has a revision below that of its state; copy it again")
            }
            _ => Ok(revision),
        }
    }
}

pub(in crate::cli) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    Session::read_url(&mut arguments.values, environment)?;
    let values = &arguments.values;
    let (target, jump, member) =
        (target::read(values)?, Jump::read(values)?, NewMember::plan(values)?);
    let checks = if values.bool("skip-hash-check") { Checks::None } else { Checks::Last };
    let (point, place, keys) = run_with_stack(async || {
        let session = Session::open(values).await?;
        let located = match jump {
            Jump::To(Point { timeline, .. })
                if !session.catalog.0.iter().any(|it| it.id == timeline) =>
            {
                return Err(
                    format!("--to-point: {} has no timeline {timeline}", session.url).into()
                );
            }
            Jump::To(point) => {
                session.locate(|it| it.id == point.timeline, Target::Index(point.index)).await?
            }
            _ => session.locate(|_| true, target).await?,
        };
        let site = member.begin()?;
        let rebuilt = session.rebuild(located, &site.dir, checks).await?;
        let revision = jump.revision(&rebuilt, session.highest_revision)?;
        let Rebuilt { mut state, workbench, place, .. } = rebuilt;
        session.bar.set_message("writing");
        if revision > place.revision {
            state.skip_to(revision);
            state.finish_trimming();
        }
        let keys = state.view().key_count();
        site.finish(state, |dir, view| FreshStore::build_on(dir, workbench, view))?;
        Ok((Point { timeline: located.0.id, index: place.index, revision }, place, keys))
    })?;

    let (member_id, cluster_id) =
        (format!("{:x}", member.owner.member_id), format!("{:x}", member.owner.cluster_id));
    let (data_dir, Point { timeline, revision, .. }) =
        (member.layout.root.display().to_string(), point);
    let text = format!(
        "Restored revision {} of timeline {timeline}, written at {}, with {keys} keys\n\
         to {data_dir} as member {member_id} of cluster {cluster_id}. It starts at revision {revision}.\n\
         Restore every other member with --to-point {point}\n",
        place.revision, place.time,
    );
    let mut json = spans::place_json(place);
    for (name, value) in [
        ("timeline", timeline.to_string()),
        ("point", point.to_string()),
        ("dataDir", data_dir),
        ("memberId", member_id),
        ("clusterId", cluster_id),
    ] {
        json[name] = value.into();
    }
    (json["keys"], json["startRevision"]) = (keys.into(), revision.into());
    report(values, json, &text)
}
