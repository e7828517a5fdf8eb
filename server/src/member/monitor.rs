//! Turns what the pipeline reports into logs, metrics and signals.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use tracing::{error, info, warn};

use super::Member;
use crate::metrics;

const GAUGE_INTERVAL: Duration = Duration::from_millis(100);

impl Member {
    pub(super) async fn follow_leader(self: Arc<Self>) {
        let mut changes = self.raft_status();
        let mut last_leader = 0;
        loop {
            let status = *changes.borrow_and_update();
            metrics::HAS_LEADER.set((status.leader != 0).into());
            metrics::IS_LEADER.set((status.leader == self.id).into());
            if status.leader == 0 {
                // A call that requires a leader rides out a quick election, but not a lost quorum.
                let elected = changes.wait_for(|status| status.leader != 0);
                let patience = self.config.raft.election_timeout;
                if tokio::time::timeout(patience, elected).await.is_err() {
                    warn!("this member has no leader; a majority of the members must be reachable");
                    self.is_leaderless.send_replace(true);
                    let _ = changes.wait_for(|status| status.leader != 0).await;
                    self.is_leaderless.send_replace(false);
                }
                continue;
            }
            if std::mem::replace(&mut last_leader, status.leader) != status.leader {
                let leader = format!("{:x}", status.leader);
                info!(
                    leader,
                    term = status.term,
                    is_local = status.leader == self.id,
                    "elected leader"
                );
                metrics::LEADER_CHANGES.inc();
                *self.leader_since.lock() = SystemTime::now();
            }
            if status.leader != self.id {
                self.hand_over_leases(status).await;
            }
            let _ = changes.changed().await;
        }
    }

    pub(super) async fn follow_gauges(self: Arc<Self>) {
        metrics::SERVER_ID.with_label_values(&[format!("{:x}", self.id)]).set(1);
        // With no quota, -1 would be one that every size has passed.
        metrics::QUOTA_BYTES.set(self.config.storage.quota_bytes.try_into().unwrap_or(i64::MAX));
        let (gauges, mut had_fault) = (&self.pipeline.gauges, false);
        loop {
            let (size, in_use) = self.db_sizes();
            metrics::STORE_SIZE_BYTES.set(size);
            // Alerts compare this one with the quota, which does not count the store's free space.
            metrics::DB_SIZE_BYTES.set(in_use);
            metrics::DB_SIZE_IN_USE_BYTES.set(in_use);
            metrics::PROPOSALS_COMMITTED.set(gauges.commit_index.load(Relaxed) as i64);
            metrics::PROPOSALS_APPLIED.set(gauges.applied_index.load(Relaxed) as i64);
            let fault = self.disk_fault();
            match (&fault, had_fault) {
                (Some(fault), false) => {
                    error!("{fault}; this member is not ready until it recovers")
                }
                (None, true) => info!("the disk responds again"),
                _ => {}
            }
            had_fault = fault.is_some();
            tokio::time::sleep(GAUGE_INTERVAL).await;
        }
    }
}
