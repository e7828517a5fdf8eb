//! The checkpoint store: the state as of one applied index, written behind the log. Values lie in
//! segments, and all else in the rows of an engine.
//!
//! A commit first syncs the segments, and then the rows that name their new bytes. A segment goes
//! only after a commit has stopped naming it.

mod assembly;
mod block;
mod encoding;
mod fresh;
mod opening;
mod panics;
mod retired;
mod rows;
mod segments;
mod shelves;
mod table;
mod workbench;

#[cfg(test)]
mod tests;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub(super) use assembly::{Assembly, Found};
pub(super) use encoding::{Listing, index_row};
pub(crate) use fresh::FreshStore;
use retired::Retired;
use rows::{Edit, RowStore};
use segments::{Effort, Segments};
use shelves::Urgency;
pub(super) use table::Table;
pub(crate) use workbench::Workbench;

use super::{COMMIT_BYTES, DataDir, DiskError, Manifest, Volume};
use crate::state::{Change, Record, Unreadable, View};
use crate::values::Segment;

/// The live store of a data directory.
pub(crate) struct CheckpointStore {
    rows: RowStore,
    segments: Segments,
    /// Their values have moved or died, and the next commit says so.
    outdated: Vec<Record>,
    retired: Retired,
    /// The number of the last commit that may have stopped naming a segment.
    last_retiring_commit: u64,
    manifest: Manifest,
    dir: Arc<DataDir>,
}

impl CheckpointStore {
    pub(crate) fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub(crate) fn note_log_exists(&mut self) -> Result<(), DiskError> {
        if !mem::replace(&mut self.manifest.has_log, true) {
            self.manifest.write(&self.dir.layout)?;
        }
        Ok(())
    }

    /// Applies `changes` atomically and durably. If the disk is full, call again later with the
    /// same changes, and any that followed them; but after `StoreSpent`, adopt a new index.
    /// Gives the time that the disk took to make the rows durable, once they were written.
    pub(crate) fn commit(&mut self, changes: &[Change]) -> Result<Duration, DiskError> {
        self.store_values(changes)?;
        let (mut records, mut others) = (Vec::from_iter(&self.outdated), Vec::<Edit>::new());
        for change in changes {
            match change {
                Change::PutRow(record) | Change::DeleteRow(record) => records.push(record),
                Change::Other(row) => {
                    let (bucket, key, value) = &**row;
                    others.push((
                        Table::Bucket(*bucket),
                        key.into(),
                        value.as_ref().map(Into::into),
                    ));
                }
            }
        }
        records.sort_unstable_by_key(|record| *record.row_key());
        records.dedup_by_key(|record| *record.row_key());
        // The sort is stable, so the last edit of a row comes first, and stays.
        others.reverse();
        others.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        others.dedup_by(|a, b| (a.0, &a.1) == (b.0, &b.1));
        others.extend(self.segments.shelves.edits(false));
        let index = records.into_iter().map(fresh::edit_of);
        let sync_time = self.rows.commit(others.into_iter().chain(index))?;
        self.note_committed();
        Ok(sync_time)
    }

    /// The first half of a commit. By itself it only frees memory, while the rows cannot be written.
    pub(crate) fn store_values(&mut self, changes: &[Change]) -> Result<(), DiskError> {
        let (mut new, mut dead) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::PutRow(record) if record.value().len() == 0 || record.value().is_dead() => {
                }
                Change::PutRow(record) if !self.segments.shelves.holds(record) => {
                    new.push(record.clone());
                }
                Change::DeleteRow(record) => dead.push(record.clone()),
                _ => {}
            }
        }
        let effort = if self.dir.pace.is_hurried() { Effort::CopyOnly } else { Effort::Compress };
        if let Some(unreadable) =
            self.segments.store(&new, effort, |new| self.dir.cache.keep(new))?
        {
            return Err(unreadable.into());
        }
        for value in dead.iter().map(Record::value).filter(|value| value.mark_dead()) {
            value.place().iter().for_each(|place| self.segments.shelves.discount(place));
        }
        self.dir.cache.release(&dead);
        self.segments.shelves.purge();
        Ok(())
    }

    fn note_committed(&mut self) {
        self.outdated = Vec::new();
        for segment in self.segments.shelves.note_committed() {
            self.segments.seal(segment.number);
            self.retired.0.push(segment);
            self.last_retiring_commit = self.rows.commits();
        }
    }

    /// Whether dead values take so much space that `collect` has work.
    pub(crate) fn is_sparse(&self, is_trimming: bool) -> bool {
        self.sparsest(is_trimming).is_some()
    }

    fn sparsest(&self, is_trimming: bool) -> Option<u64> {
        let urgency = Urgency { is_trimming, is_hurried: self.dir.pace.is_hurried() };
        self.segments.shelves.sparsest(*self.segments.dir.segment_bytes.start(), urgency)
    }

    /// Moves some values out of the segment with the fewest left. Gives one that it could not read.
    pub(crate) fn collect(&mut self, is_trimming: bool) -> Result<Option<Unreadable>, DiskError> {
        let Some(number) = self.sparsest(is_trimming) else { return Ok(None) };
        self.segments.seal(number);
        let records = self.segments.shelves.next_to_move(number, COMMIT_BYTES);
        self.move_values(&records)
    }

    /// Stores those values again whose stored copies are damaged, and which are in memory.
    pub(crate) fn mend(&mut self, mut records: Vec<Record>) -> Result<(), DiskError> {
        records.sort_unstable_by_key(|record| *record.row_key());
        records.retain(|record| {
            let value = record.value();
            let is_mendable = value.is_damaged() && value.is_in_memory() && !value.is_dead();
            is_mendable && self.segments.shelves.holds(record)
        });
        records.dedup_by_key(|record| *record.row_key());
        // The file may have been cut short or removed.
        let damaged = records.iter().filter_map(|record| record.value().place());
        damaged.for_each(|place| self.segments.seal(place.segment.number));
        self.move_values(&records).map(drop)
    }

    fn move_values(&mut self, records: &[Record]) -> Result<Option<Unreadable>, DiskError> {
        let unreadable = self.segments.store(records, Effort::Compress, |moved| {
            self.dir.cache.keep(moved);
            self.outdated.extend_from_slice(moved);
        })?;
        self.commit(&[]).map(|_| unreadable)
    }

    /// Removes the segments that nothing needs any more. True while others are still being read.
    pub(crate) fn free_segments(&mut self) -> Result<bool, DiskError> {
        self.raise_floor()?;
        self.retired.free(&self.dir.layout.volume, &self.dir.cache)?;
        self.raise_floor()?;
        Ok(!self.retired.0.is_empty())
    }

    /// Comes before a segment is removed. On a full disk it can only follow.
    fn raise_floor(&mut self) -> Result<(), DiskError> {
        let Manifest { generation, backend, least_commits, .. } = self.manifest;
        let is_named = self.dir.layout.store(generation, backend) == self.rows.path();
        if !is_named || least_commits >= self.last_retiring_commit {
            return Ok(());
        }
        let manifest = Manifest { least_commits: self.last_retiring_commit, ..self.manifest };
        match manifest.write(&self.dir.layout) {
            Err(error) if error.is_out_of_space() => Ok(()),
            written => written.map(|()| self.manifest = manifest),
        }
    }

    /// The last value of each segment whose file is missing or too short.
    pub(crate) fn cut_off_values(&self) -> Vec<Record> {
        let is_short = |it: &Segment| {
            let len = self.volume().open(&it.path).ok().and_then(|file| file.len().ok());
            len.unwrap_or(0) < it.len().into()
        };
        self.segments.shelves.last_records(is_short)
    }

    /// The disk space that it takes.
    pub(crate) fn size(&self) -> u64 {
        let segments = self.segments.shelves.segments().map(|segment| u64::from(segment.len()));
        self.volume().size(self.rows.path()) + segments.sum::<u64>() + self.retired.bytes()
    }

    /// Whether so many rows have gone that a new index would give back much space.
    pub(crate) fn has_shrunk(&self) -> bool {
        self.rows.has_shrunk()
    }

    /// Builds rows for `view` with no free space among them, around the segments that are there.
    /// The store has been given all changes that lead to the view, or else none of those since its
    /// last commit.
    pub(crate) fn reindex(&mut self, view: &View) -> Result<FreshStore, DiskError> {
        fresh::take_in(&mut self.segments, view, |new| self.dir.cache.keep(new), |_| ())?;
        FreshStore::index(&self.dir, &self.segments, view)
    }

    /// Swaps `fresh` in atomically, then removes the old store and the snapshots that it covers.
    pub(crate) fn adopt(&mut self, mut fresh: FreshStore) -> Result<(), DiskError> {
        let written = self.name_in_manifest(fresh.generation);
        // Any other failure may have come after the rename, when the manifest already names it.
        if !written.as_ref().is_err_and(DiskError::is_out_of_space) {
            fresh.keep();
        }
        written?;
        self.dir.layout.forget_snapshots_up_to(fresh.applied_index)?;
        mem::swap(&mut self.rows, &mut fresh.rows);
        self.last_retiring_commit = 0;
        fresh.segments.iter_mut().for_each(|new| mem::swap(&mut self.segments, new));
        self.note_committed();
        self.discard(fresh)
    }

    /// Adopts the store that came with the leader's snapshot at `index`, and drops any before it.
    /// If the disk is full, call again later.
    pub(crate) fn adopt_snapshot(&mut self, index: u64) -> Result<(), DiskError> {
        let dir = self.dir.clone();
        let newest = dir.accepted.lock().iter().map(FreshStore::position).rfind(|it| it.0 == index);
        let (_, generation) = newest.ok_or_else(|| {
            DiskError::damaged(&dir.layout.checkpoints(), "the store of a snapshot is missing")
        })?;
        self.name_in_manifest(generation)?;
        let mut covered: Vec<_> =
            dir.accepted.lock().extract_if(.., |it| it.applied_index <= index).collect();
        covered.pop().into_iter().try_for_each(|fresh| self.adopt(fresh))?;
        covered.into_iter().try_for_each(|skipped| self.discard(skipped))
    }

    fn name_in_manifest(&mut self, generation: u64) -> Result<(), DiskError> {
        if (Manifest::FORMAT, generation) != (self.manifest.format, self.manifest.generation) {
            let (format, least_commits) = (Manifest::FORMAT, 0);
            let manifest = Manifest { format, generation, least_commits, ..self.manifest };
            manifest.write(&self.dir.layout)?;
            self.manifest = manifest;
        }
        Ok(())
    }

    fn discard(&mut self, unused: FreshStore) -> Result<(), DiskError> {
        let path = unused.rows.path().to_owned();
        for (segment, records) in unused.segments.into_iter().flat_map(|it| it.shelves.into_parts())
        {
            // Not those that have moved to the new store.
            let dead: Vec<_> =
                records.into_iter().filter(|it| !self.segments.shelves.holds(it)).collect();
            dead.iter().for_each(|record| _ = record.value().mark_dead());
            self.dir.cache.release(&dead);
            self.retired.0.push(segment);
        }
        drop(unused.rows);
        self.volume().remove_gradually(&path, &self.dir.pace)
    }

    fn volume(&self) -> &Volume {
        &self.dir.layout.volume
    }
}
