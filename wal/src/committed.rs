//! Reads committed entries whose terms the caller does not know.

use std::ops::RangeInclusive;

use prost::Message;

use crate::frame::Kind;
use crate::messages::EntryHead;
use crate::{Entry, Error, Position, Reader};

/// It learns the terms by scanning ahead, which it repeats only after an election or a snapshot.
pub struct CommittedReader {
    reader: Reader,
    /// Entries that lead up to a committed one without a break, by term.
    runs: Vec<(RangeInclusive<u64>, u64)>,
}

impl CommittedReader {
    pub fn new(reader: Reader) -> Self {
        Self { reader, runs: Vec::new() }
    }

    /// Entries of one term from `first` on, until their records fill `enough_bytes`. None lies
    /// after `committed`, which must be synced, and no earlier than `first`.
    pub fn read(
        &mut self,
        first: u64,
        committed: Position,
        enough_bytes: usize,
    ) -> Result<Vec<Entry>, Error> {
        if let Some((run, _)) = self.runs.last_mut().filter(|(_, term)| *term == committed.term) {
            *run = *run.start()..=committed.index.max(*run.end());
        }
        if self.run_of(first).is_none() || self.run_of(committed.index).is_none() {
            self.learn_terms(first, committed)?;
        }
        let (last, term) = self.run_of(first).ok_or_else(|| self.reader.lacks(first))?;
        self.reader.read(first..=last.min(committed.index), term, enough_bytes)
    }

    /// Its last index, and its term.
    fn run_of(&self, index: u64) -> Option<(u64, u64)> {
        let run = self.runs.iter().find(|(run, _)| run.contains(&index));
        run.map(|(run, term)| (*run.end(), *term))
    }

    /// Whatever stands in the log when `committed` is appended is committed too.
    fn learn_terms(&mut self, first: u64, committed: Position) -> Result<(), Error> {
        self.runs.clear();
        let mut runs: Vec<(RangeInclusive<u64>, u64)> = Vec::new();
        let mut scan = self.reader.scan_from(first)?;
        loop {
            let record = scan.next()?.ok_or_else(|| self.reader.lacks(first))?;
            let at = match record.kind {
                Kind::Entry => EntryHead::decode(record.data)
                    .map(|it| Position { index: it.index, term: it.term }),
                Kind::Marker => Position::decode(record.data),
                _ => continue,
            };
            let Position { index, term } = at.map_err(|_| self.reader.lacks(first))?;
            if record.kind == Kind::Marker {
                let agrees = runs.iter().any(|(run, its)| run.contains(&index) && *its == term);
                if !agrees && runs.first().is_some_and(|(run, _)| *run.start() <= index) {
                    runs.clear();
                }
                continue;
            }
            runs.retain(|(run, _)| *run.start() < index);
            if let Some((run, _)) = runs.last_mut() {
                *run = *run.start()..=(index - 1).min(*run.end());
            }
            match runs.last_mut() {
                Some((run, _)) if run.end() + 1 != index => runs = vec![(index..=index, term)],
                Some((run, its)) if *its == term => *run = *run.start()..=index,
                _ => runs.push((index..=index, term)),
            }
            if (index, term) == (committed.index, committed.term) {
                self.runs = runs;
                return Ok(());
            }
        }
    }
}
