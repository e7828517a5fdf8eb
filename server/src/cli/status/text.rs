//! The status, for people.

use super::Status;
use super::member::MemberStatus;
use super::problems::{Problem, Severity};
use crate::cli::display::{notes, size, span, table};

const TITLES: [&str; 9] =
    ["NAME", "ROLE", "SERVER", "LAG", "FSYNC P99", "SPACE", "ALARMS", "CERT EXPIRES", "BACKUP LAG"];

impl Status {
    pub(super) fn to_text(&self) -> String {
        let mut parts = Vec::new();
        if !self.members.is_empty() {
            parts.push(table(
                [TITLES.map(String::from)].into_iter().chain(self.members.iter().map(row)),
            ));
        }
        parts.extend(self.problems.iter().map(paragraph));
        parts.push(match (self.healthy, self.problems.len()) {
            (true, 0) => "The cluster is well.\n".into(),
            (true, _) => "The cluster works, but needs attention.\n".into(),
            (false, 1) if self.members.is_empty() => {
                "Whether the cluster is well is not known.\n".into()
            }
            (false, _) => "The cluster is unwell.\n".into(),
        });
        parts.join("\n") + &notes(&self.notes)
    }
}

fn row(member: &MemberStatus) -> [String; 9] {
    let server = match (member.server, &member.version, &member.etcd_version) {
        (Some(server), Some(version), _) => format!("{server} {version}"),
        (server, _, Some(version)) => format!("{} as {version}", server.unwrap_or("unknown")),
        _ => "NO ANSWER".into(),
    };
    let space = member.data_bytes.map(|data| match member.quota_bytes {
        Some(quota) => format!("{} of {}", size(data), size(quota)),
        None => size(data),
    });
    let day = |time: &String| time.split('T').next().unwrap_or_default().to_owned();
    [
        Some(member.name.clone()),
        Some(member.role.into()),
        Some(server),
        member.lag_entries.map(|entries| entries.to_string()),
        member.fsync_p99_seconds.map(span),
        space,
        (!member.alarms.is_empty()).then(|| member.alarms.join(",")),
        member.certificate_expires.as_ref().map(day),
        member
            .backup_lag_seconds
            .map(|seconds| if seconds < 120.0 { format!("{seconds:.1} s") } else { span(seconds) }),
    ]
    .map(|cell| cell.unwrap_or("-".into()))
}

fn paragraph(Problem { severity, text, fix, .. }: &Problem) -> String {
    let label = if *severity == Severity::Fault { "FAULT" } else { "WARNING" };
    format!("{label}: {text}\n  Fix: {fix}\n")
}
