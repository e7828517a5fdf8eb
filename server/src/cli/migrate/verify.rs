//! `quorate migrate verify`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quorate_proto::etcdserverpb::HashKvResponse;
use quorate_proto::{Code, RpcError};

use super::{CONNECTION, catch_up, with_cluster};
use crate::cli::survey::{Cluster, Member};
use crate::cli::{display, print, remote};
use crate::config::{Arguments, Command, Environment};
use crate::net::BoxError;

pub(in crate::cli) static COMMAND: Command = Command {
    name: "migrate verify",
    operands: "",
    summary: "Wait for all members to apply what is committed, and compare their HashKV. It exits \
        with 1 unless all catch up and agree. ETCDCTL_* variables work as they do for etcdctl.",
    examples: &[("Before a promotion", "quorate migrate verify --endpoints http://m1:2379")],
    groups: &[CONNECTION, remote::SECURITY],
};

/// Hashes compare only between members that have compacted to the same point.
const ATTEMPTS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(300);

/// How long a member that does not answer gets to come up, as one that was just started.
const GRACE: Duration = Duration::from_secs(3);

/// `None` for an etcd learner, which does not answer HashKV.
type Hashed = Option<Result<HashKvResponse, RpcError>>;

pub(in crate::cli) fn run(
    arguments: Arguments,
    environment: &Environment,
) -> Result<ExitCode, BoxError> {
    let began = Instant::now();
    with_cluster(arguments, environment, async |mut cluster, values| {
        let grace = values.optional_duration("command-timeout").unwrap_or(GRACE).min(GRACE);
        let mut attempts = 1;
        loop {
            let committed = catch_up::wait(&mut cluster, values, |_| true).await;
            let is_any_behind = cluster.members.iter().any(|member| member.is_behind(committed));
            let revisions = || cluster.running().map(|(_, running)| running.revision());
            let revision = revisions().min().unwrap_or(0);
            // An older etcd refuses to hash at a revision that it was compacted to, unless that is
            // asked for as its newest. Only an idle cluster stays there.
            let is_idle = revisions().all(|own| own == revision);
            let hashes = cluster.members.iter().map(|member| hash(member, revision, is_idle));
            let hashes = join_all(hashes).await;
            let agreement = agreement(&hashes);

            let next_would_end = began.elapsed() / attempts * (attempts + 1) + PAUSE;
            let is_hopeless = is_any_behind
                || !hashes.iter().all(|hashed| may_mend(hashed, next_would_end <= grace));
            if agreement.is_some() || attempts == ATTEMPTS || is_hopeless {
                let table = table(&cluster, committed, &hashes);
                print(&format!("{table}\n{}\n", verdict(agreement, is_any_behind, revision)))?;
                return Ok(ExitCode::from(u8::from(agreement != Some(true) || is_any_behind)));
            }
            tokio::time::sleep(PAUSE).await;
            cluster = Cluster::survey(values).await?;
            attempts += 1;
        }
    })
}

async fn hash(member: &Member, revision: i64, as_newest: bool) -> Hashed {
    let endpoint = match &member.running {
        Err(cause) => return Some(Err(RpcError::new(Code::Unavailable, cause.clone()))),
        Ok(_) if member.is_etcd() && member.listed.is_learner => return None,
        Ok(running) => &running.endpoint,
    };
    Some(match endpoint.hash(if as_newest { 0 } else { revision }).await {
        Ok(hashed) if as_newest && hashed.header.unwrap_or_default().revision != revision => {
            endpoint.hash(revision).await
        }
        hashed => hashed,
    })
}

fn may_mend(hashed: &Hashed, is_in_grace: bool) -> bool {
    let Some(Err(error)) = hashed else { return true };
    match error.code {
        // A compaction has passed the revision.
        Code::OutOfRange => true,
        Code::Unavailable | Code::DeadlineExceeded => is_in_grace,
        _ => false,
    }
}

fn verdict(agreement: Option<bool>, is_any_behind: bool, revision: i64) -> String {
    match agreement {
        Some(true) | None if is_any_behind => {
            "Not all members have caught up. Wait for those that are behind, and verify again."
                .into()
        }
        Some(true) => format!("The members hold the same history up to revision {revision}."),
        Some(false) => {
            format!("The members DIFFER at revision {revision}. Replace those in the minority.")
        }
        None => "The members could not all be compared.".into(),
    }
}

/// `None` if the hashes cannot be compared.
fn agreement(hashes: &[Hashed]) -> Option<bool> {
    let hashes =
        hashes.iter().flatten().map(|hashed| hashed.as_ref().ok()).collect::<Option<Vec<_>>>()?;
    let compactions: BTreeSet<_> = hashes.iter().map(|hashed| hashed.compact_revision).collect();
    (compactions.len() == 1).then(|| hashes.iter().all(|hashed| hashed.hash == hashes[0].hash))
}

fn table(cluster: &Cluster, committed: u64, hashes: &[Hashed]) -> String {
    let rows = cluster.members.iter().zip(hashes).map(|(member, hashed)| {
        let running = member.running.as_ref().ok();
        let hash = match hashed {
            None => "not compared: etcd's learners give none".into(),
            Some(Ok(hashed)) => hashed.hash.to_string(),
            Some(Err(cause)) => cause.message.escape_debug().to_string(),
        };
        let program = running.map(|running| running.release()).unwrap_or_default();
        [
            member.label(),
            program,
            member.role().into(),
            member.lag(committed).map(|lag| lag.to_string()).unwrap_or_default(),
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
    fn a_refusal_is_not_asked_for_again() {
        let outlook = |code| {
            let hashed = Some(Err(RpcError::new(code, "no")));
            [may_mend(&hashed, true), may_mend(&hashed, false)]
        };
        assert_eq!(outlook(Code::OutOfRange), [true, true]);
        assert_eq!(outlook(Code::Unavailable), [true, false]);
        assert_eq!(outlook(Code::PermissionDenied), [false, false]);
        assert_eq!(outlook(Code::Unknown), [false, false]);
    }

    #[test]
    fn only_hashes_with_one_compaction_are_compared() {
        let of = |hash, compact_revision| {
            Some(Ok(HashKvResponse { hash, compact_revision, ..Default::default() }))
        };
        assert_eq!(agreement(&[of(1, 5), of(1, 5), None]), Some(true));
        assert_eq!(agreement(&[of(1, 5), of(2, 5)]), Some(false));
        assert_eq!(agreement(&[of(1, 5), of(2, 6)]), None);
        assert_eq!(agreement(&[of(1, 5), Some(Err(quorate_proto::error::NO_LEADER))]), None);
    }
}
