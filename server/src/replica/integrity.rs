//! Compares members' hashes, and decides whom to blame for a difference.

use quorate_proto::etcdserverpb::HashKvResponse;

use crate::state::KvHash;

/// A member that has compacted to another point is counted on neither side.
#[derive(Default)]
pub(crate) struct Comparison {
    pub agreeing: usize,
    /// Each with its hash.
    pub differing: Vec<(u64, u32)>,
}

impl Comparison {
    pub(crate) fn of(own: &KvHash, others: impl Iterator<Item = (u64, HashKvResponse)>) -> Self {
        let mut comparison = Self::default();
        for (id, theirs) in others.filter(|(_, it)| it.compact_revision == own.compact_revision) {
            if [own.hash, own.alternative].contains(&theirs.hash) {
                comparison.agreeing += 1;
            } else {
                comparison.differing.push((id, theirs.hash));
            }
        }
        comparison
    }

    /// Those who differ from a majority. Without one, 0, which stands for the whole cluster.
    pub(crate) fn culprits(&self, own_id: u64, members: usize) -> Vec<u64> {
        let Self { agreeing, differing } = self;
        let is_majority = |count: usize| count > members / 2;
        let held_by = |hash: u32| differing.iter().filter(|(_, other)| *other == hash).count();
        let others_than = |hash: Option<u32>| {
            differing.iter().filter(move |(_, other)| Some(*other) != hash).map(|(id, _)| *id)
        };
        if differing.is_empty() || is_majority(agreeing + 1) {
            return others_than(None).collect();
        }
        match differing.iter().find(|(_, hash)| is_majority(held_by(*hash))) {
            Some((_, right)) => others_than(Some(*right)).chain([own_id]).collect(),
            None => vec![0],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Member 1 has the hash 6, or else 5. Each of the others gives a hash and a compaction.
    fn culprits(others: &[(u32, i64)]) -> Vec<u64> {
        let reply = |&(hash, compact_revision)| HashKvResponse {
            hash,
            compact_revision,
            ..Default::default()
        };
        let own = KvHash { hash: 6, alternative: 5, compact_revision: 0, revision: 1 };
        Comparison::of(&own, (2..).zip(others.iter().map(reply))).culprits(1, others.len() + 1)
    }

    #[test]
    fn the_minority_is_blamed() {
        assert_eq!(culprits(&[(7, 1), (8, 1)]), [0; 0]);
        assert_eq!(culprits(&[(5, 0), (6, 0)]), [0; 0]);
        assert_eq!(culprits(&[(6, 0), (7, 0)]), [3]);
        assert_eq!(culprits(&[(7, 0), (7, 0)]), [1]);
        assert_eq!(culprits(&[(7, 0), (8, 0)]), [0]);
        assert_eq!(culprits(&[(6, 0), (7, 0), (7, 0)]), [0]);
        assert_eq!(culprits(&[(7, 0), (8, 0), (7, 0), (7, 0)]), [3, 1]);
    }
}
