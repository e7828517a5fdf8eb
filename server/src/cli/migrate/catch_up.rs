//! Waits for members to apply what the cluster has committed.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::cli::say;
use crate::cli::survey::{Cluster, Member};
use crate::config::Values;

const PAUSE: Duration = Duration::from_millis(100);
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// Gives the highest commit index in the survey, once the `awaited` members that answer have
/// applied it or `--command-timeout` has passed. Each member's status is then newer than that index.
pub(super) async fn wait(
    cluster: &mut Cluster,
    values: &Values,
    awaited: impl Fn(&Member) -> bool,
) -> u64 {
    let committed = cluster.running().map(|(_, it)| it.status.raft_index).max().unwrap_or(0);
    let (began, limit) = (Instant::now(), values.optional_duration("command-timeout"));
    let mut has_said = false;
    loop {
        join_all(cluster.members.iter_mut().map(refresh)).await;
        let is_late = |member: &&Member| awaited(member) && member.is_behind(committed);
        let late: Vec<_> = cluster.members.iter().filter(is_late).map(Member::label).collect();
        if late.is_empty() || limit.is_some_and(|limit| began.elapsed() >= limit) {
            return committed;
        }
        if began.elapsed() >= QUIET_WAIT && !std::mem::replace(&mut has_said, true) {
            let late = late.join(", ");
            say(&format!("Waiting for {late} to catch up, for as long as --command-timeout."));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn refresh(member: &mut Member) {
    let Ok(running) = &mut member.running else { return };
    match running.endpoint.status().await {
        Ok(status) => running.status = status,
        Err(error) => member.running = Err(error.to_string()),
    }
}
