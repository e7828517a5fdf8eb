//! Whether a new quorate member has the memory for a cluster's data.

use futures_util::future::join_all;
use quorate_proto::etcdserverpb::StatusResponse;

use crate::cli::metrics_page::MetricsPage;
use crate::cli::report::Section;
use crate::cli::survey::{Cluster, Running};
use crate::config::Values;
use crate::memory::{ASSUMED_KEY_BYTES, Available, Need};

/// No revision takes less of a member's database.
const LEAST_ROW_BYTES: u64 = 36;

pub(super) async fn check(cluster: &Cluster, values: &Values, mut section: Section<'_>) {
    let counts = join_all(cluster.running().map(|(_, running)| count_revisions(running))).await;
    let revisions = counts.into_iter().flatten().max();
    let need = Need {
        cache_bytes: values.count("cache-bytes"),
        revisions: revisions.unwrap_or(0),
        key_bytes: ASSUMED_KEY_BYTES,
    };
    let given = || Available { bytes: values.count("memory-bytes"), cgroup: None };
    let Some(available) = values.is_given("memory-bytes").then(given).or_else(Available::here)
    else {
        return section.warning(format!("{need}; give --memory-bytes to compare"));
    };
    match (need.shortage(&available), revisions) {
        (Some(shortage), _) => section.fault(shortage),
        (None, Some(_)) => section.ok(format!("{need}, and {available}")),
        (None, None) => section.warning(format!(
            "no member's /metrics gives its number of keys; {available}, so make sure that the \
             cluster retains fewer than {} revisions",
            need.room_in(&available)
        )),
    }
}

/// From its metrics, since counting keys takes a permission that the caller may lack.
async fn count_revisions(member: &Running) -> Option<u64> {
    revisions(&member.endpoint.metrics().await?, &member.status)
}

/// One for each key, and one for each revision since the last compaction.
fn revisions(metrics: &MetricsPage, status: &StatusResponse) -> Option<u64> {
    let gauge = |name| metrics.gauge(name).map(|value| value as u64);
    let keys = gauge("etcd_debugging_mvcc_keys_total")?;
    let compacted = gauge("etcd_debugging_mvcc_compact_revision").unwrap_or(0);
    let history = (status.header?.revision.max(0) as u64).saturating_sub(compacted);
    // A restore may have raised the revision by any amount.
    Some(keys.saturating_add(history).min(status.db_size_in_use.max(0) as u64 / LEAST_ROW_BYTES))
}

#[cfg(test)]
mod tests {
    use quorate_proto::etcdserverpb::ResponseHeader;

    use super::*;

    #[test]
    fn revisions_are_keys_and_history_as_far_as_the_database_can_hold_them() {
        let status = |revision, db_size_in_use| StatusResponse {
            header: Some(ResponseHeader { revision, ..Default::default() }),
            db_size_in_use,
            ..Default::default()
        };
        let metrics = |compacted| {
            MetricsPage(format!(
                "# TYPE etcd_debugging_mvcc_keys_total gauge\n\
                 etcd_debugging_mvcc_keys_total 1.5e+06\n\
                 etcd_debugging_mvcc_compact_revision {compacted}\n"
            ))
        };
        assert_eq!(revisions(&metrics("2e+06"), &status(2_000_007, 1 << 30)), Some(1_500_007));
        assert_eq!(revisions(&metrics("-1"), &status(7, 1 << 30)), Some(1_500_007));
        assert_eq!(revisions(&metrics("-1"), &status(1 << 40, 72_000_000)), Some(2_000_000));
        assert_eq!(revisions(&MetricsPage("404 page not found".into()), &status(7, 1 << 30)), None);
    }
}
