//! `--auto-compaction-mode` and `--auto-compaction-retention`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const LONGEST_PERIOD: Duration = Duration::from_secs(60 * 60);
const SAMPLES_PER_PERIOD: u32 = 10;

/// etcd looks every five minutes. History costs memory here, so it is looked at sooner.
const REVISION_INTERVAL: Duration = Duration::from_secs(5);

/// How much history automatic compaction keeps. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AutoCompaction {
    Periodic(Duration),
    Revisions(i64),
}

/// Decides from samples of the revision when to compact, and to where.
pub(crate) struct Schedule {
    policy: AutoCompaction,
    samples: VecDeque<(Instant, i64)>,
    last_compaction: Option<Instant>,
}

impl Schedule {
    pub(crate) fn new(policy: AutoCompaction) -> Self {
        Self { policy, samples: VecDeque::new(), last_compaction: None }
    }

    pub(crate) fn compacted(&mut self, at: Instant) {
        self.last_compaction = Some(at);
    }

    pub(crate) fn sample_interval(&self) -> Duration {
        match self.policy {
            AutoCompaction::Periodic(kept) => kept.min(LONGEST_PERIOD) / SAMPLES_PER_PERIOD,
            AutoCompaction::Revisions(_) => REVISION_INTERVAL,
        }
    }

    pub(crate) fn target(&mut self, revision: i64, compacted: i64, now: Instant) -> Option<i64> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periodic_mode_keeps_the_whole_retention() {
        let start = Instant::now();
        let mut schedule = Schedule::new(AutoCompaction::Periodic(Duration::from_secs(10)));
        let mut at = |second: u64| {
            schedule.target(100 + second as i64, -1, start + Duration::from_secs(second))
        };
        assert!((0..10).all(|second| at(second).is_none()));
        assert_eq!([at(10), at(11)], [Some(100), Some(101)]);
    }

    #[test]
    fn revision_mode_keeps_that_many_revisions() {
        let (mut schedule, now) = (Schedule::new(AutoCompaction::Revisions(100)), Instant::now());
        assert_eq!(schedule.target(90, -1, now), None);
        assert_eq!(schedule.target(150, -1, now), Some(50));
        assert_eq!(schedule.target(150, 50, now), None);
    }
}
