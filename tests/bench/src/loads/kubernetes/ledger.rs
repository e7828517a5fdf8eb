//! What was written to one resource, to hold against what its watchers saw.

use std::collections::HashSet;

use super::resource::Stamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Change {
    pub(super) revision: i64,
    /// The object's revision before, or 0 if it is new.
    pub(super) previous: i64,
    pub(super) object: u64,
    pub(super) stamp: Stamp,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Since the last audit.
    pub(super) acknowledged: Vec<Change>,
    /// Writes that failed, and so may take effect or not.
    pub(super) in_doubt: HashSet<Stamp>,
}

impl Ledger {
    pub(super) fn last_revision(&self) -> i64 {
        self.acknowledged.iter().map(|change| change.revision).max().unwrap_or(0)
    }

    /// Checks that each watcher saw every acknowledged write once and in order, and forgets them.
    pub(super) fn audit(&mut self, watchers: impl IntoIterator<Item = Vec<Change>>) {
        self.acknowledged.sort_by_key(|change| change.revision);
        for mut seen in watchers {
            seen.retain(|change| !self.in_doubt.contains(&change.stamp));
            for (seen, written) in seen.iter().zip(&self.acknowledged) {
                assert_eq!(seen, written, "a watcher saw another change than was written");
            }
            assert_eq!(seen.len(), self.acknowledged.len(), "a watcher's count of events");
        }
        self.acknowledged.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    fn change(revision: i64) -> Change {
        Change { revision, previous: revision - 1, object: 0, stamp: revision as Stamp }
    }

    #[test]
    fn a_watcher_may_differ_only_by_writes_in_doubt() {
        let passes = |seen: Vec<Change>| {
            let mut ledger =
                Ledger { acknowledged: vec![change(4), change(2)], in_doubt: [3].into() };
            catch_unwind(move || ledger.audit([seen])).is_ok()
        };
        let passes_with =
            |revisions: &[i64]| passes(revisions.iter().copied().map(change).collect());
        assert!(passes_with(&[2, 4]) && passes_with(&[2, 3, 4]));
        for wrong in [&[2][..], &[4], &[4, 2], &[2, 4, 4], &[2, 4, 5]] {
            assert!(!passes_with(wrong), "{wrong:?}");
        }
        assert!(!passes(vec![change(2), Change { previous: 0, ..change(4) }]));
    }
}
