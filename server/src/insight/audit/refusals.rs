//! Anyone can be refused, so such lines get only a share of the files. Otherwise a caller with no
//! rights could push every older line out within minutes.

use std::time::{Duration, Instant};

/// They may fill so much of the files at once, and as much again in each `PERIOD`.
const SHARE: f64 = 0.25;
const PERIOD: Duration = Duration::from_secs(86_400);

/// The count of those left out takes a line too.
const MENTION_EVERY: Duration = Duration::from_secs(60);

pub(super) struct RefusalBudget {
    most_bytes: f64,
    bytes: f64,
    topped_up: Instant,
    /// How many were left out, and when the first was.
    unmentioned: Option<(u64, Instant)>,
}

impl RefusalBudget {
    pub(super) fn within(log_bytes: f64) -> Self {
        Self::new(log_bytes * SHARE, Instant::now())
    }

    fn new(most_bytes: f64, now: Instant) -> Self {
        Self { most_bytes, bytes: most_bytes, topped_up: now, unmentioned: None }
    }

    /// Counts the line as left out, if there is no room for it.
    pub(super) fn admits(&mut self, now: Instant) -> bool {
        let earned = self.most_bytes * (now - self.topped_up).div_duration_f64(PERIOD);
        (self.bytes, self.topped_up) = ((self.bytes + earned).min(self.most_bytes), now);
        if self.bytes <= 0.0 {
            self.unmentioned.get_or_insert((0, now)).0 += 1;
        }
        self.bytes > 0.0
    }

    pub(super) fn spend(&mut self, bytes: usize) {
        self.bytes -= bytes as f64;
    }

    /// How many were left out, if it is time to say so.
    pub(super) fn take_mention(&mut self, now: Instant, is_last_chance: bool) -> Option<u64> {
        let is_due =
            |(_, since): &mut (_, Instant)| is_last_chance || now - *since >= MENTION_EVERY;
        Some(self.unmentioned.take_if(is_due)?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_comes_back_with_time_but_is_not_saved_up() {
        let start = Instant::now();
        let mut budget = RefusalBudget::new(950.0, start);
        let mut admitted_at = |now| {
            (0..100).filter(|_| budget.admits(now).then(|| budget.spend(100)).is_some()).count()
        };
        assert_eq!(admitted_at(start), 10);
        assert_eq!(admitted_at(start + PERIOD / 2), 5);
        assert_eq!(admitted_at(start + PERIOD * 9), 10);
        assert_eq!(budget.take_mention(start + MENTION_EVERY / 2, false), None);
        assert_eq!(budget.take_mention(start + MENTION_EVERY, false), Some(275));
        assert_eq!(budget.take_mention(start + PERIOD, true), None);
    }
}
