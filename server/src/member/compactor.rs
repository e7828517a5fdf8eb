//! `--auto-compaction-mode` and `--auto-compaction-retention`. Only the leader compacts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quorate_proto::error;
use quorate_proto::etcdserverpb::CompactionRequest;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use tracing::warn;

use super::Member;
use crate::config::AutoCompaction;

const LONGEST_PERIOD: Duration = Duration::from_secs(60 * 60);
const SAMPLES_PER_PERIOD: u32 = 10;

/// etcd looks every five minutes. History costs memory here, so it is looked at sooner.
const REVISION_INTERVAL: Duration = Duration::from_secs(5);

/// Decides from samples of the revision when to compact, and to where.
struct Schedule {
    policy: AutoCompaction,
    samples: VecDeque<(Instant, i64)>,
    last_compaction: Option<Instant>,
}

impl Schedule {
    fn sample_interval(&self) -> Duration {
        match self.policy {
            AutoCompaction::Periodic(kept) => kept.min(LONGEST_PERIOD) / SAMPLES_PER_PERIOD,
            AutoCompaction::Revisions(_) => REVISION_INTERVAL,
        }
    }

    fn target(&mut self, revision: i64, compacted: i64, now: Instant) -> Option<i64> {
        let target = match self.policy {
            // Each compaction hashes the store, so it waits until it is worth that.
            AutoCompaction::Revisions(kept) => {
                Some(revision - kept).filter(|target| target - compacted.max(0) >= kept / 10)
            }
            AutoCompaction::Periodic(kept) => {
                self.samples.push_back((now, revision));
                let mut target = None;
                while let Some((_, old)) = self.samples.pop_front_if(|(at, _)| now - *at >= kept) {
                    target = Some(old);
                }
                let period = kept.min(LONGEST_PERIOD);
                target.filter(|_| self.last_compaction.is_none_or(|last| now - last >= period))
            }
        };
        target.filter(|&target| target > compacted.max(0))
    }
}

impl Member {
    pub(super) async fn compact_automatically(self: Arc<Self>, policy: AutoCompaction) {
        let mut schedule = Schedule { policy, samples: VecDeque::new(), last_compaction: None };
        loop {
            let (view, now) = (self.views.current().await, Instant::now());
            let target = schedule.target(view.revision(), view.compact_revision(), now);
            drop(view);
            if let Some(revision) = target.filter(|_| self.is_leader()) {
                let request = CompactionRequest { revision, physical: false };
                match self.propose_own(None, Operation::Compaction(request)).await {
                    Err(error) if error != error::COMPACTED => {
                        warn!(revision, %error, "automatic compaction failed, and will be retried");
                    }
                    _ => schedule.last_compaction = Some(now),
                }
            }
            tokio::time::sleep(schedule.sample_interval()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(policy: AutoCompaction) -> Schedule {
        Schedule { policy, samples: VecDeque::new(), last_compaction: None }
    }

    #[test]
    fn periodic_mode_keeps_the_whole_retention() {
        let start = Instant::now();
        let mut schedule = schedule(AutoCompaction::Periodic(Duration::from_secs(10)));
        let mut at = |second: u64| {
            schedule.target(100 + second as i64, -1, start + Duration::from_secs(second))
        };
        assert!((0..10).all(|second| at(second).is_none()));
        assert_eq!([at(10), at(11)], [Some(100), Some(101)]);
    }

    #[test]
    fn revision_mode_keeps_that_many_revisions() {
        let (mut schedule, now) = (schedule(AutoCompaction::Revisions(100)), Instant::now());
        assert_eq!(schedule.target(90, -1, now), None);
        assert_eq!(schedule.target(150, -1, now), Some(50));
        assert_eq!(schedule.target(150, 50, now), None);
    }
}
