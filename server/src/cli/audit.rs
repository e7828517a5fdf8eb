//! `quorate audit`: who changed this key?

use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::quoratepb::{ChangersRequest, ChangersResponse};
use serde::Serialize;

use super::display::{WRITE_OUT, notes, report, table};
use super::endpoint::explain_admin_refusal;
use super::remote;
use super::survey::{CONNECTION, Cluster, Member, Operator, Running};
use crate::config::{Arguments, Command, ConfigError, Environment, Flag, Group, Kind};
use crate::insight::audit::{Action, Line, Verdict};
use crate::insight::text;
use crate::logging::escape_controls;
use crate::net::BoxError;
use crate::v2;

/// A member may have gigabytes of lines to read.
const LEAST_PATIENCE: Duration = Duration::from_secs(120);

#[rustfmt::skip]
const SEARCH: Group = Group {
    title: "Search",
    flags: &[
        Flag::new("last", Kind::Number(1, 1000), "20", "How many changes to list."),
        Flag::new("escaped", Kind::Bool, "", "Read \\xNN in the key as that byte, and \\\\ as a backslash."),
        WRITE_OUT,
    ],
};

pub(super) static COMMAND: Command = Command {
    name: "audit",
    operands: "<key>",
    summary: "Search every member's --audit-log for who put or deleted a key, also within a txn, a \
        range or a lease. It exits with 1 if no member has a log to search. ETCDCTL_* variables \
        work for the connection.",
    examples: &[("Who deleted this key?", "quorate audit /config/database")],
    groups: &[SEARCH, CONNECTION, remote::SECURITY],
};

#[derive(Default, Serialize)]
pub(super) struct Changers {
    /// Lines of the logs, oldest first. Each names only what covers the key.
    changes: Vec<Line>,
    #[serde(skip_serializing_if = "Option::is_none")]
    v2: Option<NodeChanges>,
    /// The members whose logs were searched.
    searched: Vec<Searched>,
    /// Which changes could be missing, and why.
    notes: Vec<String>,
}

/// Of the v2 node whose path is the key.
#[derive(Serialize)]
struct NodeChanges {
    /// Its name in v3.
    key: String,
    changes: Vec<Line>,
}

#[derive(Serialize)]
struct Searched {
    member: String,
    since: String,
}

pub(super) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    arguments.values.read_environment("ETCDCTL", environment)?;
    let (values, usage) = (&arguments.values, |reason: &str| ConfigError::Usage(reason.into()));
    let key = match &arguments.operands[..] {
        [key] if values.bool("escaped") => text::bytes_of(key)
            .ok_or(usage("with --escaped, a backslash must begin \\xNN or be doubled"))?,
        [key] if !key.is_empty() => key.clone().into(),
        _ => return Err(usage("audit takes one <key>").into()),
    };
    let found = remote::block_on(async {
        let cluster = Operator::new(values)?.survey().await?;
        Ok(Changers::of_key_or_v2_path(&cluster, key.into(), values.count("last") as u32).await)
    })?;
    if found.searched.is_empty() {
        return Err(found.notes.join("; ").into());
    }
    report(values, &found, &found.to_text())
}

impl Changers {
    /// The same text can name a v3 key and a v2 node, which have nothing to do with each other.
    async fn of_key_or_v2_path(cluster: &Cluster, key: Bytes, limit: u32) -> Self {
        let mut found = Self::of(cluster, key.clone(), limit).await;
        let may_be_v2 = !found.searched.is_empty() && key.starts_with(b"/");
        let Some(stored) = v2::stored_key(&key).filter(|_| may_be_v2) else { return found };
        let Self { changes, mut notes, .. } = Self::of(cluster, stored.clone(), limit).await;
        let of_nodes = text::show(&v2::stored_prefix(b""));
        // A delete of every key covers both, and is no sign that there was a node.
        if changes.iter().flat_map(|line| &line.keys).any(|it| it.key.starts_with(&of_nodes)) {
            notes.retain(|note| !found.notes.contains(note));
            found.notes.extend(notes);
            found.v2 = Some(NodeChanges { key: text::show(&stored), changes });
        }
        found
    }

    /// A member logs only the calls that it took, so all are asked.
    pub(super) async fn of(cluster: &Cluster, key: Bytes, limit: u32) -> Self {
        let ask = async |(member, running): (&Member, &Running)| {
            if member.is_etcd() {
                return Err("it is etcd, which has no audit log".into());
            }
            let endpoint = running.endpoint.with_patience(LEAST_PATIENCE);
            let request = ChangersRequest { key: key.clone(), limit };
            match endpoint.call_admin(endpoint.admin().changers(request)).await {
                Ok(answer) if answer.blind_spot.is_empty() => Ok(answer),
                Ok(answer) => Err(answer.blind_spot),
                Err(refusal) => Err(explain_admin_refusal(&refusal)),
            }
        };
        let answers = join_all(cluster.running().map(ask)).await;
        let mut found = Self { notes: cluster.absences(), ..Self::default() };
        for (member, answer) in cluster.running().map(|(member, _)| member.label()).zip(answers) {
            match answer {
                Ok(answer) => found.add(member, answer),
                Err(why) => {
                    found.notes.push(format!("changes through {member} are not known: {why}"))
                }
            }
        }
        found.put_in_order();
        found.changes.drain(..found.changes.len().saturating_sub(limit as usize));
        found
    }

    fn add(&mut self, member: String, answer: ChangersResponse) {
        let ChangersResponse { since, lines, dropped_lines, unwritten_lines, .. } = answer;
        self.changes.extend(lines.iter().flat_map(|line| serde_json::from_str(line)));
        if dropped_lines > 0 {
            self.notes.push(format!("{member} has dropped {dropped_lines} lines since {since}"));
        }
        if unwritten_lines > 0 {
            self.notes.push(format!("{member} has {unwritten_lines} lines that wait for its disk"));
        }
        if let Some(last) = answer.starts_after_crashes.iter().max() {
            let others = match answer.starts_after_crashes.len() - 1 {
                0 => String::new(),
                1 => " It had crashed once before.".into(),
                count => format!(" It had crashed {count} times before."),
            };
            self.notes.push(format!(
                "{member} crashed, and started again at {last}.{others} Changes from just before a \
                 crash may be missing"
            ));
        }
        self.searched.push(Searched { member, since });
    }

    /// Revisions decide, since the members' clocks differ. A line without one stays by its time.
    fn put_in_order(&mut self) {
        self.changes.sort_by(|a, b| a.time.cmp(&b.time));
        let mut revised: Vec<_> =
            self.changes.iter().filter(|it| it.revision.is_some()).cloned().collect();
        revised.sort_by_key(|line| line.revision);
        let places = self.changes.iter_mut().filter(|it| it.revision.is_some());
        places.zip(revised).for_each(|(place, line)| *place = line);
    }

    fn to_text(&self) -> String {
        let of_node = |NodeChanges { key, changes }: &NodeChanges| {
            format!("As a path of the v2 API, whose key in v3 is {key}:\n{}", table_of(changes))
        };
        let text = match (&self.changes[..], &self.v2) {
            ([], None) => {
                let since = self.searched.iter().map(|it| &*it.since).max().unwrap_or_default();
                let since = escape_controls(since);
                format!("The logs, which go back to {since}, hold no change of this key.\n")
            }
            ([], Some(node)) => of_node(node),
            (changes, None) => table_of(changes),
            (changes, Some(node)) => {
                format!("As a v3 key:\n{}\n{}", table_of(changes), of_node(node))
            }
        };
        text + &notes(&self.notes)
    }
}

fn table_of(changes: &[Line]) -> String {
    let titles = ["TIME", "REVISION", "USER", "ADDRESS", "MEMBER", "CHANGE"].map(String::from);
    let before = [None].into_iter().chain(changes.iter().map(Some));
    let rows = changes.iter().zip(before).map(|(line, before)| row(line, before));
    table([titles].into_iter().chain(rows))
}

fn row(line: &Line, before: Option<&Line>) -> [String; 6] {
    let time =
        line.time.split_once('.').map_or(line.time.clone(), |(seconds, _)| format!("{seconds}Z"));
    let revision = line.revision.map_or("-".into(), |revision| revision.to_string());
    let (who, address) = (line.who().unwrap_or("-"), line.address.as_deref().unwrap_or("-"));
    let address =
        line.claimed_address.as_ref().map_or(address.into(), |it| format!("{it} via {address}"));
    [&*time, &revision, who, &address, &line.member, &describe(line, before)]
        .map(|it| escape_controls(it).into())
}

fn describe(line: &Line, before: Option<&Line>) -> String {
    let has_deleted = |line: &Line| {
        line.result == Verdict::Ok && line.keys.last().is_some_and(|it| it.action == Action::Delete)
    };
    let lease = line.details.get("lease").map_or("", String::as_str);
    let what = match (&*line.operation, line.keys.last()) {
        ("LeaseExpire", _) => format!("deleted when lease {lease} expired"),
        ("LeaseRevoke", _) => format!("deleted by revoking lease {lease}"),
        (_, Some(it)) if it.action == Action::Put => "put".into(),
        (_, Some(it)) if !it.range_end.is_empty() => {
            let keys = match it.deleted {
                Some(1) => "1 key".into(),
                Some(count) => format!("{count} keys"),
                None => "the keys".into(),
            };
            // A line names the range, and not each key that it held.
            let was_gone = before.is_some_and(has_deleted);
            let aside = if was_gone { " (this key seems to have gone before)" } else { "" };
            format!("deleted {keys} from {} to {}{aside}", it.key, it.range_end)
        }
        _ => "deleted".into(),
    };
    let how = if line.operation == "Txn" { ", in a txn" } else { "" };
    let doubt =
        if line.result == Verdict::Unknown { " (it may not have taken effect)" } else { "" };
    format!("{what}{how}{doubt}")
}
