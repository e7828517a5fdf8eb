//! Whether to believe peers that say that this member has been removed. One alone may have been
//! forced into a cluster of its own, and must not stop those that go on without it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Time enough for the others to elect a leader, in election timeouts.
const PATIENCE: u32 = 5;

struct Notices {
    first: Instant,
    last: Instant,
    /// A leader went on counting this member in, long after the first.
    are_refuted: bool,
}

pub(super) struct RemovalNotices {
    patience: Duration,
    voters: Vec<u64>,
    /// A peer says so at every dial.
    by_peer: BTreeMap<u64, Notices>,
    /// The first notice since this member last had a leader's word that it belongs.
    undisputed_since: Option<Instant>,
}

impl RemovalNotices {
    pub(super) fn new(election_timeout: Duration) -> Self {
        let patience = election_timeout * PATIENCE;
        Self { patience, voters: Vec::new(), by_peer: BTreeMap::new(), undisputed_since: None }
    }

    pub(super) fn follow_voters(&mut self, voters: Vec<u64>) {
        self.voters = voters;
    }

    /// This member leads, or a leader has sent it a heartbeat.
    pub(super) fn note_leader(&mut self) {
        self.undisputed_since = None;
        for notices in self.by_peer.values_mut() {
            notices.are_refuted |= notices.last - notices.first > self.patience;
        }
    }

    /// True if the voters that do not say so are no majority, or have long been without a leader.
    pub(super) fn is_convinced_by(&mut self, peer: u64, now: Instant) -> bool {
        self.by_peer.retain(|_, notices| now - notices.last < self.patience);
        if self.by_peer.is_empty() {
            self.undisputed_since = None;
        }
        let first = Notices { first: now, last: now, are_refuted: false };
        let notices = self.by_peer.entry(peer).or_insert(first);
        notices.last = now;
        let is_credible = !notices.are_refuted;
        let others = self.voters.iter().filter(|id| !self.by_peer.contains_key(id)).count();
        others <= self.voters.len() / 2
            || is_credible && now - *self.undisputed_since.get_or_insert(now) > self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among_three() -> RemovalNotices {
        let mut notices = RemovalNotices::new(Duration::from_secs(1));
        notices.follow_voters(vec![1, 2, 3]);
        notices
    }

    /// The second at which one peer's notices convince, with a leader up to `leader_until`.
    fn convinced_at(leader_until: u64) -> Option<u64> {
        let (mut notices, start) = (among_three(), Instant::now());
        (0..60).find(|&second| {
            if second <= leader_until {
                notices.note_leader();
            }
            notices.is_convinced_by(2, start + Duration::from_secs(second))
        })
    }

    #[test]
    fn one_peer_is_believed_only_after_a_long_time_without_a_leader() {
        assert_eq!(convinced_at(3), Some(9));
    }

    #[test]
    fn one_peer_that_a_leader_has_long_contradicted_is_never_believed() {
        assert_eq!(convinced_at(11), None);
    }

    #[test]
    fn a_majority_is_believed_at_once() {
        let (mut notices, now) = (among_three(), Instant::now());
        assert!(!notices.is_convinced_by(2, now));
        assert!(notices.is_convinced_by(3, now));
    }
}
