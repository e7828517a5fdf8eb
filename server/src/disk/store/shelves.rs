//! The segments of one store, and which of their values are still needed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::encoding::Listing;
use super::rows::Edit;
use super::table::Table;
use crate::state::{Record, View};
use crate::values::{Dictionary, Place, Segment};

/// Dead values may take this share of what the live ones do. While a compaction is being trimmed
/// they may take as much, since segments that would be rewritten are about to die whole.
const DEAD_SHARE: u64 = 4;

/// Each start begins a segment. Past this many small ones, they are joined.
const MOST_SMALL: usize = 16;

/// Reasons to put up with more waste for now.
#[derive(Clone, Copy)]
pub(super) struct Urgency {
    pub is_trimming: bool,
    /// Checkpoints are behind.
    pub is_hurried: bool,
}

struct Shelf {
    segment: Arc<Segment>,
    /// Those with a value here, and `gone` others that have died or moved.
    records: Vec<Record>,
    gone: usize,
    live_bytes: u64,
    /// About what compressing its values would save. A restart forgets it.
    slack_bytes: u64,
    /// As the store's rows have it.
    listed_len: Option<u32>,
    /// All that is left in it is damaged.
    is_stuck: bool,
}

impl Shelf {
    /// What its values would take once they had been moved.
    fn needed_bytes(&self, urgency: Urgency) -> u64 {
        let len = u64::from(self.segment.len()).max(1);
        let slack = if urgency.is_hurried { 0 } else { self.slack_bytes };
        self.live_bytes - self.live_bytes * slack / len
    }

    fn wasted_bytes(&self, urgency: Urgency) -> u64 {
        u64::from(self.segment.len()).saturating_sub(self.needed_bytes(urgency))
    }

    fn is_home_of(segment: &Arc<Segment>, record: &Record) -> bool {
        let value = record.value();
        !value.is_dead() && value.place().is_some_and(|place| Arc::ptr_eq(&place.segment, segment))
    }
}

#[derive(Default)]
pub(super) struct Shelves {
    by_number: BTreeMap<u64, Shelf>,
    listed_dictionaries: BTreeSet<u64>,
}

impl Shelves {
    pub(super) fn add(&mut self, segment: Arc<Segment>) {
        let (records, gone, live_bytes, slack_bytes, listed_len, is_stuck) = Default::default();
        let shelf = Shelf { segment, records, gone, live_bytes, slack_bytes, listed_len, is_stuck };
        self.by_number.insert(shelf.segment.number, shelf);
    }

    pub(super) fn segments(&self) -> impl DoubleEndedIterator<Item = &Arc<Segment>> {
        self.by_number.values().map(|shelf| &shelf.segment)
    }

    pub(super) fn last_records(&self, wanted: impl Fn(&Segment) -> bool) -> Vec<Record> {
        let shelves = self.by_number.values().filter(|shelf| wanted(&shelf.segment));
        shelves
            .filter_map(|shelf| {
                shelf
                    .records
                    .iter()
                    .max_by_key(|it| it.value().place().map(|at| at.offset))
                    .cloned()
            })
            .collect()
    }

    pub(super) fn len_of(&self, number: u64) -> Option<u32> {
        self.by_number.get(&number).map(|shelf| shelf.segment.len())
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.by_number.values().map(|shelf| shelf.live_bytes).sum()
    }

    /// Whether the value has a place in one of these segments.
    pub(super) fn holds(&self, record: &Record) -> bool {
        record.value().place().is_some_and(|Place { segment, .. }| {
            self.by_number.get(&segment.number).is_some_and(|it| Arc::ptr_eq(&it.segment, &segment))
        })
    }

    fn shelf_of(&mut self, place: &Place) -> Option<&mut Shelf> {
        let shelf = self.by_number.get_mut(&place.segment.number);
        shelf.filter(|shelf| Arc::ptr_eq(&shelf.segment, &place.segment))
    }

    pub(super) fn count(&mut self, record: &Record, place: &Place) {
        if let Some(shelf) = self.shelf_of(place) {
            shelf.live_bytes += u64::from(place.stored_len);
            shelf.records.push(record.clone());
        }
    }

    pub(super) fn note_slack(&mut self, number: u64, bytes: u64) {
        self.by_number.get_mut(&number).into_iter().for_each(|shelf| shelf.slack_bytes += bytes);
    }

    /// The value that was there has just died or moved.
    pub(super) fn discount(&mut self, place: &Place) {
        let Some(shelf) = self.shelf_of(place) else { return };
        shelf.live_bytes -= u64::from(place.stored_len);
        (shelf.gone, shelf.is_stuck) = (shelf.gone + 1, false);
    }

    /// Lets go of the records that are no longer here, where they have become many.
    pub(super) fn purge(&mut self) {
        for Shelf { segment, records, gone, .. } in self.by_number.values_mut() {
            if *gone > records.len() / 8 {
                records.retain(|record| Shelf::is_home_of(segment, record));
                records.shrink_to_fit();
                *gone = 0;
            }
        }
    }

    /// From now on, the values of `view` are those that are needed.
    pub(super) fn recount(&mut self, view: &View) {
        for shelf in self.by_number.values_mut() {
            (shelf.records, shelf.gone, shelf.live_bytes) = Default::default();
        }
        for record in view.events_from(0) {
            record.value().place().iter().for_each(|place| self.count(record, place));
        }
        self.by_number.values_mut().for_each(|shelf| shelf.records.shrink_to_fit());
    }

    /// The segment whose values should move next, if any should.
    pub(super) fn sparsest(&self, least_bytes: u32, urgency: Urgency) -> Option<u64> {
        let movable = || self.by_number.values().filter(|shelf| !shelf.is_stuck);
        let small_bytes = least_bytes / 4;
        let needed: u64 = self.by_number.values().map(|it| it.needed_bytes(urgency)).sum();
        let allowed = needed / if urgency.is_trimming { 1 } else { DEAD_SHARE };
        let wasted = |shelf: &Shelf| shelf.wasted_bytes(urgency);
        let chosen = if movable().map(wasted).sum::<u64>() > allowed + u64::from(small_bytes) {
            movable().max_by_key(|it| (wasted(it) << 16) / u64::from(it.segment.len()).max(1))
        } else {
            let small = || movable().filter(|shelf| shelf.segment.len() < small_bytes);
            small().next().filter(|_| small().count() > MOST_SMALL)
        };
        chosen.map(|shelf| shelf.segment.number)
    }

    /// The first of a segment's values that can be read, up to about `bytes` of them.
    pub(super) fn next_to_move(&mut self, number: u64, bytes: usize) -> Vec<Record> {
        let Some(Shelf { segment, records, is_stuck, .. }) = self.by_number.get_mut(&number) else {
            return Vec::new();
        };
        let movable =
            records.iter().filter(|it| Shelf::is_home_of(segment, it) && !it.value().is_lost());
        let mut taken = 0;
        let fits = |record: &&Record| {
            let has_room = taken < bytes;
            taken += record.encoded_len();
            has_room
        };
        let batch: Vec<_> = movable.take_while(fits).cloned().collect();
        *is_stuck = batch.is_empty();
        batch
    }

    fn dictionaries(&self) -> BTreeMap<u64, &Dictionary> {
        let needed = self.by_number.values().filter(|shelf| shelf.live_bytes > 0);
        needed.filter_map(|it| it.segment.dictionary.as_deref()).map(|it| (it.id, it)).collect()
    }

    /// What a store's rows need in order to list the segments in use: the whole list if it `is_new`.
    pub(super) fn edits(&self, is_new: bool) -> Vec<Edit<'_>> {
        let (needed, listed) = (self.dictionaries(), &self.listed_dictionaries);
        let ids: BTreeSet<_> = needed.keys().chain(listed).collect();
        let dictionaries = ids.into_iter().filter_map(|id| {
            let bytes = needed.get(id).map(|dictionary| dictionary.bytes[..].into());
            let is_listed = !is_new && listed.contains(id);
            let key = id.to_be_bytes().to_vec().into();
            (bytes.is_some() != is_listed).then_some((Table::Dictionaries, key, bytes))
        });
        let segments = self.by_number.values().filter_map(|shelf| {
            let listing = Listing::of(&shelf.segment);
            let len = (shelf.live_bytes > 0).then_some(listing.len);
            let value = len.map(|_| listing.value().into());
            (len != shelf.listed_len.filter(|_| !is_new))
                .then(|| (Table::Segments, listing.key().to_vec().into(), value))
        });
        dictionaries.chain(segments).collect()
    }

    /// The rows list all that has been added.
    pub(super) fn note_loaded(&mut self, dictionaries: impl Iterator<Item = u64>) {
        self.listed_dictionaries = dictionaries.collect();
        self.by_number.values_mut().for_each(|it| it.listed_len = Some(it.segment.len()));
    }

    /// The `edits` are durable. Gives the segments that they do not list.
    pub(super) fn note_committed(&mut self) -> Vec<Arc<Segment>> {
        let unlisted = self.by_number.extract_if(.., |_, shelf| shelf.live_bytes == 0);
        let unlisted = unlisted.map(|(_, shelf)| shelf.segment).collect();
        self.note_loaded(self.dictionaries().into_keys().collect::<Vec<_>>().into_iter());
        unlisted
    }

    pub(super) fn into_parts(self) -> impl Iterator<Item = (Arc<Segment>, Vec<Record>)> {
        self.by_number.into_values().map(|shelf| (shelf.segment, shelf.records))
    }
}
