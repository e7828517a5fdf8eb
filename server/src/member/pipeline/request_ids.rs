//! Deals out request IDs to all threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::replica::request_ids::{compose, first_sequence, sequence};

pub(super) struct RequestIds {
    prefix: AtomicU64,
    first: u64,
    next: AtomicU64,
}

impl RequestIds {
    pub(super) fn new(member_id: u64, random: u64) -> Self {
        let first = first_sequence(random);
        Self { prefix: member_id.into(), first, next: first.into() }
    }

    pub(super) fn next(&self) -> u64 {
        compose(self.prefix.load(Relaxed), self.next.fetch_add(1, Relaxed))
    }

    /// False for nearly all IDs of other members, and for none of this run's.
    pub(super) fn may_be_own(&self, id: u64) -> bool {
        (self.first..self.next.load(Relaxed)).contains(&sequence(id))
    }

    pub(super) fn set_prefix(&self, prefix: u64) {
        self.prefix.store(prefix, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_its_members_own_when_the_prefix_moves() {
        let ids = RequestIds::new(7, u64::MAX);
        let before = ids.next();
        ids.set_prefix(0);
        let after = ids.next();
        assert!(ids.may_be_own(before) && ids.may_be_own(after) && !ids.may_be_own(after + 1));
        assert_eq!(sequence(after), sequence(before) + 1);
    }
}
