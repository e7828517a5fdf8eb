//! Request IDs, by which a member finds its own entries in the log. They have etcd's form: 16 bits
//! for the member, then a counter.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const COUNTER_BITS: u32 = 48;

/// A lease's ID is a request ID without its top bit, so prefixes must differ in the other 15.
const PREFIXES: u64 = 1 << 15;

pub(super) struct RequestIds {
    member_id: u64,
    prefix: AtomicU64,
    first: u64,
    next: AtomicU64,
}

impl RequestIds {
    /// etcd starts counting at the time of day, which a restart may repeat. `random` does not.
    pub(super) fn new(member_id: u64, random: u64) -> Self {
        // The upper half is left to count in.
        let first = 1 + (random >> (u64::BITS - COUNTER_BITS + 1));
        Self { member_id, prefix: member_id.into(), first, next: first.into() }
    }

    pub(super) fn next(&self) -> u64 {
        self.prefix.load(Relaxed) << COUNTER_BITS | self.next.fetch_add(1, Relaxed)
    }

    /// False for nearly all IDs of other members, and for none of this run's.
    pub(super) fn may_be_own(&self, id: u64) -> bool {
        (self.first..self.next.load(Relaxed)).contains(&sequence(id))
    }

    /// etcd always takes the low bits of its ID. Members that share those each move to a prefix
    /// that nobody has, in the order of their IDs.
    pub(super) fn follow_members(&self, ids: &[u64]) {
        let is_shared =
            |id: &&u64| ids.iter().filter(|it| *it % PREFIXES == *id % PREFIXES).count() > 1;
        let taken: BTreeSet<_> = ids.iter().map(|id| id % PREFIXES).collect();
        let free = (0..PREFIXES).filter(|prefix| !taken.contains(prefix));
        let moved = ids.iter().filter(is_shared).zip(free).find(|(id, _)| **id == self.member_id);
        self.prefix.store(moved.map_or(self.member_id, |(_, prefix)| prefix), Relaxed);
    }
}

/// Orders the IDs of one run.
pub(super) fn sequence(id: u64) -> u64 {
    id % (1 << COUNTER_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_whose_counters_meet_still_differ_in_request_and_lease_ids() {
        let members = [0x1_0000, 0x1_0007, 0x2_0007, 0x3_8007, 0x4_0001];
        let first_ids = members.map(|id| {
            let ids = RequestIds::new(id, 0);
            ids.follow_members(&members);
            ids.next()
        });
        assert_eq!(first_ids.map(|id| id >> COUNTER_BITS), [0, 2, 3, 4, 1]);
    }

    #[test]
    fn an_id_stays_its_members_own_when_the_prefix_moves() {
        let ids = RequestIds::new(7, u64::MAX);
        let before = ids.next();
        ids.follow_members(&[7, 0x1_0007]);
        let after = ids.next();
        assert!(ids.may_be_own(before) && ids.may_be_own(after) && !ids.may_be_own(after + 1));
        assert_eq!(sequence(after), sequence(before) + 1);
    }
}
