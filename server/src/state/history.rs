//! Every retained revision of every key, indexed by key and by revision.

use std::sync::Arc;

use quorate_proto::error;

use super::key_range::Span;
use super::key_sort::{of_each_key, sorted_by_key};
use super::record::{Record, RowKey};
use super::tree::{Heads, Item, Tree, Unguided};
use super::{Effort, RpcResult};

/// The compaction revision of a store that has never been compacted.
pub(super) const NEVER_COMPACTED: i64 = -1;

/// What a row takes beside its value in a snapshot file: its key and its leaf element.
const ROW_OVERHEAD_BYTES: u64 = 17 + 16;

/// The most that a tombstone's row holds beside its key.
const TOMBSTONE_FRAMING_BYTES: u64 = 8;

#[derive(Clone)]
pub(super) struct History {
    index: Tree<KeyHistory>,
    log: Tree<Record>,
    pub revision: i64,
    /// Reads below this fail, whether or not the records are gone yet.
    pub compacted: i64,
    pub bytes: u64,
    /// No record that it holds is larger.
    pub largest_record: u64,
    /// Deleting every key would add no more than this.
    pub deletion_bytes: u64,
}

#[derive(Clone)]
struct KeyHistory {
    latest: Record,
    older: Tree<Record>,
}

impl Item for Record {
    type Key = RowKey;
    type Separator = RowKey;
    type Guide = Unguided;

    fn key(&self) -> &RowKey {
        self.row_key()
    }

    fn separator(&self) -> RowKey {
        *self.row_key()
    }
}

impl Item for KeyHistory {
    type Key = [u8];
    type Separator = Arc<[u8]>;
    type Guide = Heads;

    fn key(&self) -> &[u8] {
        self.latest.key()
    }

    fn separator(&self) -> Arc<[u8]> {
        self.latest.key().into()
    }

    fn prefetch(&self) {
        self.latest.prefetch();
    }

    fn weight(&self) -> usize {
        usize::from(!self.latest.is_tombstone())
    }
}

impl KeyHistory {
    fn last_before(&self, is_before: impl Fn(&RowKey) -> bool) -> Option<&Record> {
        if is_before(self.latest.row_key()) {
            Some(&self.latest)
        } else {
            self.older.last_before(is_before)
        }
    }

    fn live_at(&self, revision: i64) -> Option<&Record> {
        self.last_before(|row| row.revision <= revision).filter(|record| !record.is_tombstone())
    }
}

impl Default for History {
    fn default() -> Self {
        Self {
            index: Tree::default(),
            log: Tree::default(),
            revision: 1,
            compacted: NEVER_COMPACTED,
            bytes: 0,
            largest_record: 0,
            deletion_bytes: 0,
        }
    }
}

impl History {
    /// Builds the history of `records`, which are in order, as trimming would leave it. Also gives
    /// the records that it leaves out.
    pub(super) fn of(mut records: Vec<Record>, compacted: i64) -> (Self, Vec<Record>) {
        let revision = records.last().map_or(1, Record::mod_revision).max(compacted).max(1);
        let mut history = Self { revision, compacted, ..Self::default() };
        let (by_key, mut obsolete) = (sorted_by_key(&records), Vec::new());
        let keys = of_each_key(&by_key).filter_map(|mut kept| {
            while let [first, rest @ ..] = kept
                && (rest.first().is_some_and(|next| next.mod_revision() <= compacted)
                    || first.is_tombstone() && first.mod_revision() < compacted)
            {
                obsolete.push((*first).clone());
                kept = rest;
            }
            for record in kept {
                history.bytes += stored_bytes(record);
                history.largest_record = history.largest_record.max(stored_bytes(record));
            }
            let (&latest, older) = kept.split_last()?;
            history.deletion_bytes +=
                if latest.is_tombstone() { 0 } else { deletion_bytes(latest.key()) };
            let older = Tree::from_sorted(older.iter().copied().cloned());
            Some(KeyHistory { latest: latest.clone(), older })
        });
        history.index = Tree::from_sorted(keys);
        drop(by_key);
        obsolete.sort_unstable_by_key(|record| *record.row_key());
        let mut unwanted = obsolete.iter().peekable();
        records.retain(|record| unwanted.next_if(|it| it.row_key() == record.row_key()).is_none());
        history.log = Tree::from_sorted(records.into_iter());
        (history, obsolete)
    }

    /// Adds the record that `make` derives from the key's live one, and returns both, new first.
    /// The new record must come after every other.
    pub(super) fn append(
        &mut self,
        key: &[u8],
        make: impl FnOnce(Option<&Record>) -> Record,
    ) -> (Record, Option<Record>) {
        let mut made = None;
        self.index.update(key, |history| {
            let live = history.as_ref().and_then(|history| history.live_at(i64::MAX)).cloned();
            let latest = make(live.as_ref());
            made = Some((latest.clone(), live));
            let older = history.map_or_else(Tree::default, |KeyHistory { latest, mut older }| {
                push(&mut older, latest);
                older
            });
            Some(KeyHistory { latest, older })
        });
        let (record, replaced) = made.expect("an update always calls its edit");
        self.revision = self.revision.max(record.mod_revision());
        self.bytes += stored_bytes(&record);
        self.largest_record = self.largest_record.max(stored_bytes(&record));
        let tombstone = deletion_bytes(key);
        self.deletion_bytes += if record.is_tombstone() { 0 } else { tombstone };
        self.deletion_bytes -= if replaced.is_some() { tombstone } else { 0 };
        push(&mut self.log, record.clone());
        (record, replaced)
    }

    /// Drops a record, which must be the oldest of its key.
    pub(super) fn forget(&mut self, record: &Record) {
        self.index.update(record.key(), |history| {
            let mut history = history?;
            history.older.remove(record.row_key()).map(|_| history)
        });
        self.log.remove(record.row_key());
        self.bytes -= stored_bytes(record);
    }

    /// The revision at which a request for `revision` reads.
    pub(super) fn readable(&self, revision: i64) -> RpcResult<i64> {
        match revision {
            ..=0 => Ok(self.revision),
            _ if revision > self.revision => Err(error::FUTURE_REVISION),
            _ if revision < self.compacted => Err(error::COMPACTED),
            _ => Ok(revision),
        }
    }

    pub(super) fn prefetch(&self, keys: &[&[u8]]) {
        self.index.prefetch(keys);
    }

    pub(super) fn get(&self, key: &[u8], revision: i64) -> Option<&Record> {
        self.index.get(key)?.live_at(revision)
    }

    /// The keys of `span` that exist at `revision`, in key order or its reverse.
    pub(super) fn live<'a>(
        &'a self,
        span: Span<'_>,
        revision: i64,
        is_reversed: bool,
    ) -> impl Iterator<Item = &'a Record> {
        self.live_while(span, revision, is_reversed, || true)
    }

    /// `may_step` is asked at each key of a range, whether or not that exists at `revision`.
    pub(super) fn live_while<'a>(
        &'a self,
        span: Span<'_>,
        revision: i64,
        is_reversed: bool,
        may_step: impl Fn() -> bool,
    ) -> impl Iterator<Item = &'a Record> {
        let single = span.is_single().then(|| self.get(span.start, revision)).flatten();
        let many = (!span.is_single()).then(|| {
            let keys = if is_reversed {
                self.index.iter_before(|key| span.reaches(key))
            } else {
                self.index.iter_after(|key| span.starts_after(key))
            };
            keys.skip_weightless(revision >= self.revision)
                .take_while(move |history| match is_reversed {
                    true => !span.starts_after(history.latest.key()),
                    false => span.reaches(history.latest.key()),
                })
                .take_while(move |_| may_step())
                .filter_map(move |history| history.live_at(revision))
        });
        single.into_iter().chain(many.into_iter().flatten())
    }

    pub(super) fn key_count(&self) -> usize {
        self.index.weight()
    }

    pub(super) fn count_now(&self, span: Span<'_>) -> usize {
        let up_to_end = self.index.weight_before(|key| span.reaches(key));
        up_to_end.saturating_sub(self.index.weight_before(|key| span.starts_after(key)))
    }

    pub(super) fn count_events_after(&self, revision: i64) -> usize {
        self.log.weight() - self.log.weight_before(|row| row.revision <= revision)
    }

    /// How many keys of `span` exist at `revision`.
    pub(super) fn count(&self, span: Span<'_>, revision: i64, effort: &Effort) -> usize {
        let (now, later) = (self.count_now(span), self.count_events_after(revision));
        effort.foresee(now.min(later));
        if later > now {
            return self.live_while(span, revision, false, || effort.spend(1)).count();
        }
        let undo = |event: &Record| match event.is_tombstone() {
            true => 1,
            false => -isize::from(event.version() == 1),
        };
        let is_old = |row: &RowKey| row.revision <= revision;
        let events = self.log.iter_after(is_old).take_while(|_| effort.spend(1));
        now.saturating_add_signed(events.filter(|it| span.contains(it.key())).map(undo).sum())
    }

    pub(super) fn events_from(&self, first: RowKey) -> impl Iterator<Item = &Record> {
        self.log.iter_after(|row| *row < first)
    }

    pub(super) fn key_events_from<'a>(
        &'a self,
        key: &[u8],
        revision: i64,
    ) -> impl Iterator<Item = &'a Record> + use<'a> {
        let history = self.index.get(key).filter(|it| it.latest.mod_revision() >= revision);
        history.into_iter().flat_map(move |history| {
            history.older.iter_after(|row| row.revision < revision).chain([&history.latest])
        })
    }

    pub(super) fn last_change_before(&self, key: &[u8], revision: i64) -> Option<&Record> {
        self.index.get(key)?.last_before(|row| row.revision < revision)
    }

    /// The record of the same key that `record` took the place of, tombstone or not.
    pub(super) fn predecessor(&self, record: &Record) -> Option<&Record> {
        self.index.get(record.key())?.last_before(|row| row < record.row_key())
    }
}

fn push(records: &mut Tree<Record>, record: Record) {
    let row = *record.row_key();
    records.update(&row, |_| Some(record));
}

fn deletion_bytes(key: &[u8]) -> u64 {
    ROW_OVERHEAD_BYTES + TOMBSTONE_FRAMING_BYTES + key.len() as u64
}

pub(super) fn stored_bytes(record: &Record) -> u64 {
    ROW_OVERHEAD_BYTES + record.row_len() as u64
}
