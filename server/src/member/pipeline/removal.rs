//! Whether to believe peers that say that this member has been removed. One alone may have been
//! forced into a cluster of its own, and must not stop those that go on without it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Time enough for the others to elect a leader, in election timeouts.
const PATIENCE: u32 = 5;

pub(super) struct RemovalNotices {
    patience: Duration,
    /// When each peer last said so. It does at every dial.
    told_by: BTreeMap<u64, Instant>,
    /// The first notice since this member last had a leader's word that it belongs.
    undisputed_since: Option<Instant>,
}

impl RemovalNotices {
    pub(super) fn new(election_timeout: Duration) -> Self {
        let patience = election_timeout * PATIENCE;
        Self { patience, told_by: BTreeMap::new(), undisputed_since: None }
    }

    /// This member leads, or a leader has sent it a heartbeat.
    pub(super) fn note_leader(&mut self) {
        self.undisputed_since = None;
    }

    /// True if the voters that do not say so are no majority, or have long been without a leader.
    pub(super) fn is_convinced_by(&mut self, peer: u64, voters: &[u64], now: Instant) -> bool {
        self.told_by.retain(|_, at| now - *at < self.patience);
        if self.told_by.is_empty() {
            self.undisputed_since = None;
        }
        self.told_by.insert(peer, now);
        let others = voters.iter().filter(|id| !self.told_by.contains_key(id)).count();
        others <= voters.len() / 2
            || now - *self.undisputed_since.get_or_insert(now) > self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VOTERS: [u64; 3] = [1, 2, 3];

    #[test]
    fn one_peer_is_believed_only_after_a_long_time_without_a_leader() {
        let (mut notices, start) = (RemovalNotices::new(Duration::from_secs(1)), Instant::now());
        for second in 0..=17 {
            if second <= 11 {
                notices.note_leader();
            }
            let now = start + Duration::from_secs(second);
            assert_eq!(notices.is_convinced_by(2, &VOTERS, now), second == 17, "{second}");
        }
    }

    #[test]
    fn a_majority_is_believed_at_once() {
        let (mut notices, now) = (RemovalNotices::new(Duration::from_secs(1)), Instant::now());
        assert!(!notices.is_convinced_by(2, &VOTERS, now));
        assert!(notices.is_convinced_by(3, &VOTERS, now));
    }
}
