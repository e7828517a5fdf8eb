//! Puts a state together from a store's rows, in memory that does not grow with its values.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_proto::Bucket;

use super::encoding::{Listing, parse_index_row};
use super::segments::{Effort, Segments};
use super::table::Table;
use crate::disk::segment_dir::SegmentDir;
use crate::disk::{COMMIT_BYTES, DiskError};
use crate::state::{Loader, LocalRules, Record, State};
use crate::values::{Dictionary, Segment};

/// Where the files of the listed segments come from.
pub(in crate::disk) enum Found {
    Existing(Arc<Segment>),
    /// It is removed again unless the store comes into use.
    New(Arc<Segment>),
}

pub(in crate::disk) struct Assembly {
    /// Names the source in errors.
    source: PathBuf,
    loader: Loader,
    segments: Segments,
    dictionaries: BTreeMap<u64, Arc<Dictionary>>,
    /// By the numbers that the rows use, which may be another member's.
    listed: BTreeMap<u64, Arc<Segment>>,
    /// Records that came with their values, and how large those are.
    unstored: (Vec<Record>, usize),
}

impl Assembly {
    pub(in crate::disk) fn new(source: &Path, dir: SegmentDir, rules: LocalRules) -> Self {
        let (dictionaries, listed, unstored) = Default::default();
        let (loader, segments) = (Loader::new(rules), Segments::new(dir));
        Self { source: source.into(), loader, segments, dictionaries, listed, unstored }
    }

    /// A row may refer only to those before it.
    pub(in crate::disk) fn add(
        &mut self,
        (table, key, value): (Table, &[u8], &[u8]),
        find: impl FnOnce(Listing, Option<Arc<Dictionary>>) -> Result<Found, DiskError>,
    ) -> Result<(), DiskError> {
        let malformed = || {
            let reason = format!("a row of its table {:?} is malformed", table.name());
            DiskError::bad_snapshot(&self.source, reason)
        };
        match table {
            Table::Index => {
                let record =
                    parse_index_row(key, value, |number| self.listed.get(&number).cloned());
                self.loader.add_record(record.ok_or_else(malformed)?).map_err(|_| malformed())
            }
            Table::Dictionaries => {
                let dictionary = Dictionary::new(value.into()).ok_or_else(malformed)?;
                self.dictionaries.insert(dictionary.id, dictionary);
                Ok(())
            }
            Table::Segments => {
                let listing = Listing::parse(key, value)
                    .filter(|listing| !self.listed.contains_key(&listing.number))
                    .ok_or_else(malformed)?;
                let dictionary = match listing.dictionary {
                    0 => None,
                    id => Some(self.dictionaries.get(&id).ok_or_else(malformed)?.clone()),
                };
                let found = find(listing, dictionary)?;
                let (Found::Existing(segment) | Found::New(segment)) = &found;
                self.listed.insert(listing.number, segment.clone());
                match found {
                    Found::Existing(segment) => self.segments.shelves.add(segment),
                    Found::New(segment) => self.segments.add_new(segment),
                }
                Ok(())
            }
            Table::Bucket(bucket) => {
                let added = self.loader.add(bucket, key, value);
                added.map_err(|error| DiskError::bad_snapshot(&self.source, error))?;
                if bucket == Bucket::Key { self.note_unstored() } else { Ok(()) }
            }
        }
    }

    pub(in crate::disk) fn last_record(&self) -> Option<&Record> {
        self.loader.records().last()
    }

    fn note_unstored(&mut self) -> Result<(), DiskError> {
        let (records, bytes) = &mut self.unstored;
        let last = self.loader.records().last().filter(|record| record.value().len() > 0);
        records.extend(last.inspect(|record| *bytes += record.encoded_len()).cloned());
        if *bytes >= COMMIT_BYTES { self.store_values() } else { Ok(()) }
    }

    fn store_values(&mut self) -> Result<(), DiskError> {
        let (records, _) = std::mem::take(&mut self.unstored);
        self.segments.store(&records, Effort::Compress, evict).map(drop)
    }

    pub(super) fn finish(mut self) -> Result<(Segments, State), DiskError> {
        self.store_values()?;
        let state = self.loader.finish();
        self.segments.shelves.recount(state.view());
        self.segments.shelves.note_loaded(self.dictionaries.into_keys());
        Ok((self.segments, state))
    }
}

pub(super) fn evict(records: &[Record]) {
    records.iter().for_each(|record| record.value().evict());
}
