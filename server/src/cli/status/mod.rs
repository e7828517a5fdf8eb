//! `quorate status`: is the cluster well?

mod member;
mod problems;
mod text;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::Serialize;

use self::member::MemberStatus;
use self::problems::{Problem, Severity};
use super::display::{WRITE_OUT, report};
use super::survey::{self, CONNECTION, Cluster, Operator};
use super::{no_operands, remote};
use crate::config::{Arguments, Command, Environment, Group};
use crate::net::BoxError;

pub(super) static COMMAND: Command = Command {
    name: "status",
    operands: "",
    summary: "Show each member of a quorate or etcd cluster, and then each problem with its fix. It \
        ends within --command-timeout, and exits with 1 if there is a fault. ETCDCTL_* variables \
        work for the connection.",
    examples: &[
        ("Is it well?", "quorate status --endpoints 10.0.0.1:2379"),
        ("For a script", "quorate status -w json | jq .problems"),
    ],
    groups: &[Group { title: "Output", flags: &[WRITE_OUT] }, CONNECTION, remote::SECURITY],
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    /// There is no fault, though there may be warnings.
    healthy: bool,
    cluster_id: Option<String>,
    revision: Option<i64>,
    members: Vec<MemberStatus>,
    problems: Vec<Problem>,
    /// What could not be found out, and why.
    notes: Vec<String>,
}

pub(super) fn run(
    mut arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    no_operands(&arguments, &COMMAND)?;
    arguments.values.read_environment("ETCDCTL", environment)?;
    let values = &arguments.values;
    let status = remote::block_on(async {
        let (operator, began) = (Operator::new(values)?, Instant::now());
        Ok(Status::of(&operator, &operator.survey().await, began).await)
    })?;
    report(values, &status, &status.to_text())?;
    Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Status {
    /// It ends within `--command-timeout` of `began`, which is when the survey began.
    pub(super) async fn of(
        operator: &Operator,
        survey: &Result<Cluster, String>,
        began: Instant,
    ) -> Self {
        let limit = operator.patience().map(|limit| (began, limit));
        let cluster = match survey {
            Ok(cluster) => cluster,
            Err(failure) => return Self::of_unlisted(operator, failure, limit).await,
        };
        let statuses = || cluster.running().map(|(_, running)| &running.status);
        let committed = statuses().map(|status| status.raft_index).max().unwrap_or(0);
        let members = cluster.members.iter().map(|it| MemberStatus::ask(it, committed, limit));
        let mut members = join_all(members).await;
        let alarms = member::share_out_alarms(&mut members);
        let problems = problems::of_cluster(&members, &alarms);
        let headers = || statuses().filter_map(|status| status.header);
        Self {
            healthy: problems.iter().all(|problem| problem.severity != Severity::Fault),
            cluster_id: headers().next().map(|header| format!("{:x}", header.cluster_id)),
            revision: headers().map(|header| header.revision).max(),
            notes: members.iter().filter_map(|member| member.note.clone()).collect(),
            members,
            problems,
        }
    }

    /// A login takes a quorum, and the metrics take no login. So they may tell why it failed.
    async fn of_unlisted(
        operator: &Operator,
        failure: &str,
        limit: Option<(Instant, Duration)>,
    ) -> Self {
        let has_leader = async |url| {
            let endpoint = operator.endpoint(operator.remote.channel(url));
            let page = survey::by(limit, url, endpoint.metrics()).await.ok()??;
            Some((url, page.gauge("etcd_server_has_leader")? > 0.0))
        };
        let running = join_all(operator.remote.endpoints.iter().map(has_leader)).await;
        let running = || running.iter().flatten();
        let logs_in = remote::logs_in(&operator.values);
        let stalled =
            running().filter(|(url, _)| logs_in && survey::tells_of_silence(failure, url));
        let stalled: Vec<_> = stalled.map(|(url, _)| url.to_string()).collect();
        let mut problems = Vec::new();
        if running().any(|(_, has_leader)| !has_leader) {
            problems.push(problems::of_unlisted_without_leader(logs_in));
        }
        if !stalled.is_empty() {
            problems.push(problems::of_stalled_login(&stalled));
        }
        problems.push(problems::of_failed_survey(failure));
        let (cluster_id, revision, members, notes) = Default::default();
        Self { healthy: false, cluster_id, revision, members, problems, notes }
    }
}
