//! The part of the log that has left memory, but that a follower still needs from the WAL.

use std::collections::VecDeque;

/// Only its terms are held, since raft cannot wait for those.
pub(super) struct Shelf {
    /// The index just before its first entry. The term there is known too.
    base: u64,
    /// The last index of each term, and that term, from `base` on. Never empty.
    runs: VecDeque<(u64, u64)>,
}

impl Shelf {
    pub(super) fn empty_after(index: u64, term: u64) -> Self {
        Self { base: index, runs: [(index, term)].into() }
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    /// Its last index, or the base if it is empty.
    pub(super) fn end(&self) -> u64 {
        self.runs.back().map_or(self.base, |&(last, _)| last)
    }

    pub(super) fn push(&mut self, index: u64, term: u64) {
        self.runs.pop_back_if(|(_, last_term)| *last_term == term);
        self.runs.push_back((index, term));
    }

    pub(super) fn drop_through(&mut self, index: u64) {
        self.base = index.clamp(self.base, self.end());
        while self.runs.pop_front_if(|(last, _)| *last < self.base).is_some() {}
    }

    /// The last index here that has the same term as `index`, and that term.
    pub(super) fn run_at(&self, index: u64) -> Option<(u64, u64)> {
        let run = self.runs.get(self.runs.partition_point(|&(last, _)| last < index));
        run.copied().filter(|_| index >= self.base)
    }
}
