//! Request IDs, by which a member finds its own entries in the log. They have etcd's form: 16 bits
//! for the member, then a counter.

use std::collections::BTreeSet;

const COUNTER_BITS: u32 = 48;

/// A lease's ID is a request ID without its top bit, so prefixes must differ in the other 15.
const PREFIXES: u64 = 1 << 15;

/// etcd starts counting at the time of day, which a restart may repeat. `random` does not.
pub(crate) fn first_sequence(random: u64) -> u64 {
    // The upper half is left to count in.
    1 + (random >> (u64::BITS - COUNTER_BITS + 1))
}

/// etcd always takes the low bits of its ID. Members that share those each move to a prefix that
/// nobody has, in the order of their IDs.
pub(super) fn prefix_among(own_id: u64, ids: &[u64]) -> u64 {
    let is_shared =
        |id: &&u64| ids.iter().filter(|it| *it % PREFIXES == *id % PREFIXES).count() > 1;
    let taken: BTreeSet<_> = ids.iter().map(|id| id % PREFIXES).collect();
    let free = (0..PREFIXES).filter(|prefix| !taken.contains(prefix));
    let moved = ids.iter().filter(is_shared).zip(free).find(|(id, _)| **id == own_id);
    moved.map_or(own_id, |(_, prefix)| prefix)
}

pub(crate) fn compose(prefix: u64, sequence: u64) -> u64 {
    prefix << COUNTER_BITS | sequence
}

/// Orders the IDs of one run.
pub(crate) fn sequence(id: u64) -> u64 {
    id % (1 << COUNTER_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_whose_counters_meet_still_differ_in_request_and_lease_ids() {
        let members = [0x1_0000, 0x1_0007, 0x2_0007, 0x3_8007, 0x4_0001];
        let first_ids = members.map(|id| compose(prefix_among(id, &members), first_sequence(0)));
        assert_eq!(first_ids.map(|id| id >> COUNTER_BITS), [0, 2, 3, 4, 1]);
    }

    #[test]
    fn the_highest_start_leaves_half_of_the_counter() {
        let first = first_sequence(u64::MAX);
        assert_eq!((first, sequence(compose(u64::MAX, first))), (1 << 47, 1 << 47));
    }
}
