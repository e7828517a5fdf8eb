//! `quorate migrate verify`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::{HashKvRequest, HashKvResponse};

use super::survey::{Cluster, Member};
use super::{CONNECTION, with_cluster};
use crate::cli::{display, print, remote};
use crate::config::{Arguments, Command, Environment};
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "migrate verify",
    operands: "",
    summary: "Compare HashKV on all members at one revision, and show how far each lags. It exits \
        with 1 unless all agree. ETCDCTL_* variables work as they do for etcdctl.",
    examples: &[("Before a promotion", "quorate migrate verify --endpoints http://m1:2379")],
    groups: &[CONNECTION, remote::SECURITY],
};

/// Hashes compare only between members that have compacted to the same point.
const ATTEMPTS: usize = 10;
const PAUSE: Duration = Duration::from_millis(300);

/// `None` for an etcd learner, which does not answer HashKV.
type Hashed = Option<Result<HashKvResponse, String>>;

pub(in crate::cli) fn run(
    arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    with_cluster(arguments, environment, async |mut cluster, values| {
        for attempts_left in (0..ATTEMPTS).rev() {
            let revision =
                cluster.running().map(|(_, running)| running.revision()).min().unwrap_or(0);
            let hashes =
                join_all(cluster.members.iter().map(|member| hash(member, revision))).await;
            let agreement = agreement(&hashes);
            if agreement.is_none() && attempts_left > 0 {
                tokio::time::sleep(PAUSE).await;
                cluster = Cluster::survey(values).await?;
                continue;
            }
            let verdict = match agreement {
                Some(true) => {
                    format!("The members hold the same history up to revision {revision}.")
                }
                Some(false) => format!(
                    "The members DIFFER at revision {revision}. Replace those in the minority."
                ),
                None => "The members could not all be compared.".into(),
            };
            print(&format!("{}\n{verdict}\n", table(&cluster, &hashes)))?;
            if agreement == Some(true) {
                return Ok(ExitCode::SUCCESS);
            }
            break;
        }
        Ok(ExitCode::FAILURE)
    })
}

async fn hash(member: &Member, revision: i64) -> Hashed {
    match &member.running {
        Err(cause) => Some(Err(cause.clone())),
        Ok(_) if member.is_etcd() && member.listed.is_learner => None,
        Ok(running) => {
            let hashed = running.endpoint.call(Method::HashKV, &HashKvRequest { revision }).await;
            Some(hashed.map_err(|error| error.to_string()))
        }
    }
}

/// `None` if the hashes cannot be compared.
fn agreement(hashes: &[Hashed]) -> Option<bool> {
    let hashes =
        hashes.iter().flatten().map(|hashed| hashed.as_ref().ok()).collect::<Option<Vec<_>>>()?;
    let compactions: BTreeSet<_> = hashes.iter().map(|hashed| hashed.compact_revision).collect();
    (compactions.len() == 1).then(|| hashes.iter().all(|hashed| hashed.hash == hashes[0].hash))
}

fn table(cluster: &Cluster, hashes: &[Hashed]) -> String {
    let newest = cluster.running().map(|(_, running)| running.status.raft_index).max().unwrap_or(0);
    let rows = cluster.members.iter().zip(hashes).map(|(member, hashed)| {
        let running = member.running.as_ref().ok();
        let lag = running.map(|running| newest.saturating_sub(running.status.raft_applied_index));
        let hash = match hashed {
            None => "not compared: etcd's learners give none".into(),
            Some(Ok(hashed)) => hashed.hash.to_string(),
            Some(Err(cause)) => cause.escape_debug().to_string(),
        };
        let program = running.map(|running| running.program()).unwrap_or_default();
        [
            member.label(),
            program,
            member.role().into(),
            lag.map(|lag| lag.to_string()).unwrap_or_default(),
            hash,
        ]
    });
    let titles = ["MEMBER", "PROGRAM", "ROLE", "ENTRIES BEHIND", "HASH"].map(String::from);
    display::table([titles].into_iter().chain(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hashes_with_one_compaction_are_compared() {
        let of = |hash, compact_revision| {
            Some(Ok(HashKvResponse { hash, compact_revision, ..Default::default() }))
        };
        assert_eq!(agreement(&[of(1, 5), of(1, 5), None]), Some(true));
        assert_eq!(agreement(&[of(1, 5), of(2, 5)]), Some(false));
        assert_eq!(agreement(&[of(1, 5), of(2, 6)]), None);
        assert_eq!(agreement(&[of(1, 5), Some(Err("down".into()))]), None);
    }
}
