//! Keeps rows in an engine as checksummed blocks.
//!
//! Each commit also stores a summary of all blocks: their number and the sum of their checksums.
//! So a block that is altered, lost, stale or brought back is caught, whatever the engine does.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::block::{self, Block, Packer};
use super::panics::blame_file;
use super::table::Table;
use crate::disk::engine::{COMMIT_BYTES, Engine, Transaction};
use crate::disk::{Backend, DiskError, Pace, Volume};

/// No block has this key, because it holds no zero.
const SUMMARY_KEY: &[u8] = b"summary";

/// An engine keeps the space of deleted rows. It is worth a new one once half have gone, and this much.
const SHRUNK_BY_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Default)]
struct Summary {
    blocks: u64,
    checksums: u64,
    /// Since the store was created. Format 1 does not count them.
    commits: u64,
    /// Not stored.
    bytes: u64,
}

impl Summary {
    fn add(&mut self, checksum: u32, bytes: usize) {
        self.bytes += bytes as u64;
        self.blocks += 1;
        self.checksums += u64::from(checksum);
    }

    fn subtract(&mut self, checksum: u32, bytes: usize) {
        self.bytes -= bytes as u64;
        self.blocks -= 1;
        self.checksums -= u64::from(checksum);
    }

    fn encode(self) -> Vec<u8> {
        // Twice, since it cannot be checked against the blocks.
        let counted = (self.commits > 0).then_some([self.commits; 2]).into_iter().flatten();
        [self.blocks, self.checksums]
            .into_iter()
            .chain(counted)
            .flat_map(u64::to_le_bytes)
            .collect()
    }
}

pub(super) struct RowStore {
    volume: Volume,
    path: PathBuf,
    backend: Backend,
    pace: Pace,
    /// `None` after a failed commit that leaves it unusable until it is reopened.
    pub(super) engine: Option<Box<dyn Engine>>,
    /// Each block's key and checksum.
    blocks: BTreeMap<Vec<u8>, u32>,
    summary: Summary,
    most_bytes: u64,
}

/// The table and key of a row, and its new value. Edits come in ascending order, one for each row.
pub(super) type Edit<'a> = (Table, Cow<'a, [u8]>, Option<Cow<'a, [u8]>>);

impl RowStore {
    fn new(volume: &Volume, path: &Path, backend: Backend, pace: &Pace) -> Self {
        Self {
            volume: volume.clone(),
            path: path.into(),
            backend,
            pace: pace.clone(),
            engine: None,
            blocks: BTreeMap::new(),
            summary: Summary::default(),
            most_bytes: 0,
        }
    }

    pub(super) fn create<'a>(
        volume: &Volume,
        path: &Path,
        backend: Backend,
        pace: &Pace,
        rows: impl Iterator<Item = Edit<'a>>,
    ) -> Result<Self, DiskError> {
        let mut store = Self::new(volume, path, backend, pace);
        let mut engine = volume.file_system().open_engine(path, backend, pace)?;
        let (mut rows, mut batch, mut batch_bytes) = (rows.peekable(), Vec::new(), 0);
        while let Some(&(table, ..)) = rows.peek() {
            let mut packer = Packer::new(table, block::key(table, &[]), backend.block_bytes());
            while let Some((_, key, value)) = rows.next_if(|row| row.0 == table) {
                let Some(value) = value else { continue };
                pace.give_way();
                batch.extend(packer.add((&key, &value)));
                batch_bytes += key.len() + value.len();
                if batch_bytes >= COMMIT_BYTES {
                    batch_bytes = 0;
                    store.append(&mut *engine, std::mem::take(&mut batch))?;
                }
            }
            batch.extend(packer.finish());
        }
        store.append(&mut *engine, batch)?;
        Ok(Self { engine: Some(engine), ..store })
    }

    fn append(&mut self, engine: &mut dyn Engine, blocks: Vec<Block>) -> Result<(), DiskError> {
        self.transact(engine, |_, rewrite| blocks.iter().try_for_each(|block| rewrite.put(block)))
            .map(drop)
    }

    /// Opens a store and visits its rows. They are to be trusted only if this succeeds.
    pub(super) fn open(
        volume: &Volume,
        path: &Path,
        backend: Backend,
        pace: &Pace,
        mut visit: impl FnMut(Table, &[u8], &[u8]) -> Result<(), DiskError>,
    ) -> Result<Self, DiskError> {
        if !volume.exists(path) {
            return Err(DiskError::damaged(path, "it is missing"));
        }
        let (mut store, mut stated) = (Self::new(volume, path, backend, pace), None);
        let engine = blame_file(path, || {
            let engine = volume.file_system().open_engine(path, backend, pace)?;
            engine.scan(&mut |key, value| {
                if key == SUMMARY_KEY {
                    stated = Some(value.to_vec());
                    return Ok(());
                }
                let block = block::split_key(key).zip(block::decode(key, value));
                let ((table, _), (checksum, rows)) = block.ok_or_else(|| bad_block(path))?;
                store.blocks.insert(key.into(), checksum);
                store.summary.add(checksum, value.len());
                rows.into_iter().try_for_each(|(key, value)| visit(table, key, value))
            })?;
            Ok(engine)
        })?;
        let commits = stated.as_ref().and_then(|it| it.get(16..24)?.try_into().ok());
        store.summary.commits = commits.map_or(0, u64::from_le_bytes);
        if stated != Some(store.summary.encode()) {
            return Err(DiskError::damaged(path, "some of its rows are missing or out of date"));
        }
        Ok(Self { engine: Some(engine), ..store })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn commits(&self) -> u64 {
        self.summary.commits
    }

    pub(super) fn has_shrunk(&self) -> bool {
        self.most_bytes > 2 * self.summary.bytes + SHRUNK_BY_BYTES
    }

    pub(super) fn commit<'a>(
        &mut self,
        edits: impl Iterator<Item = Edit<'a>>,
    ) -> Result<Duration, DiskError> {
        let Some(mut engine) = self.engine.take() else {
            *self =
                Self::open(&self.volume, &self.path, self.backend, &self.pace, |_, _, _| Ok(()))?;
            return self.commit(edits);
        };
        let mut edits = edits.peekable();
        let committed = self.transact(&mut *engine, |store, rewrite| {
            rewrite.summary.commits += 1;
            while let Some((table, first, _)) = edits.peek() {
                let (table, first) = (*table, block::key(*table, first));
                store.edit_block(table, &first, &mut edits, rewrite)?;
            }
            Ok(())
        });
        let is_usable = committed
            .as_ref()
            .err()
            .is_none_or(|error| error.is_out_of_space() && engine.survives_full_disk());
        self.engine = is_usable.then_some(engine);
        committed
    }

    /// Rewrites the block that `first` falls in, and takes the edits that belong in it.
    fn edit_block<'a>(
        &self,
        table: Table,
        first: &Vec<u8>,
        edits: &mut Peekable<impl Iterator<Item = Edit<'a>>>,
        rewrite: &mut Rewrite,
    ) -> Result<(), DiskError> {
        let table_start = block::key(table, &[]);
        let existing = self.blocks.range::<Vec<u8>, _>(&table_start..=first).next_back();
        let mut later = self.blocks.range::<Vec<u8>, _>((Bound::Excluded(first), Bound::Unbounded));
        let end = later.next().and_then(|(key, _)| key.strip_prefix(&table_start[..]));
        let belongs = |edit: &Edit| edit.0 == table && end.is_none_or(|end| *edit.1 < *end);

        let stored;
        let mut old_rows = Vec::new();
        if let Some((key, &checksum)) = existing {
            stored = rewrite.transaction.get(key)?.unwrap_or_default();
            let intact = block::decode(key, &stored).filter(|(found, _)| *found == checksum);
            old_rows = intact.ok_or_else(|| bad_block(&self.path))?.1;
            rewrite.summary.subtract(checksum, stored.len());
        }
        let key = existing.map_or(&table_start, |(key, _)| key);
        let mut packer = Packer::new(table, key.clone(), self.backend.block_bytes());
        let mut add = |row: block::Row| packer.add(row).map_or(Ok(()), |full| rewrite.put(&full));
        let mut old_rows = old_rows.into_iter().peekable();
        while let Some((_, key, value)) = edits.next_if(belongs) {
            while let Some(row) = old_rows.next_if(|(old, _)| **old <= *key) {
                if *row.0 != *key {
                    add(row)?;
                }
            }
            value.map_or(Ok(()), |value| add((&key, &value)))?;
        }
        old_rows.try_for_each(add)?;
        match packer.finish() {
            Some(last) => rewrite.put(&last),
            None => rewrite.remove(key),
        }
    }

    /// Commits what `fill` does along with the new summary, and only then updates the index.
    fn transact(
        &mut self,
        engine: &mut dyn Engine,
        mut fill: impl FnMut(&Self, &mut Rewrite) -> Result<(), DiskError>,
    ) -> Result<Duration, DiskError> {
        let (mut summary, mut changed) = (self.summary, Vec::new());
        let sync_time = engine.commit(&mut |transaction| {
            let (pace, changed) = (&self.pace, &mut changed);
            fill(self, &mut Rewrite { transaction, pace, summary: &mut summary, changed })?;
            transaction.put(SUMMARY_KEY, &summary.encode())
        })?;
        self.most_bytes = self.most_bytes.max(self.summary.bytes);
        self.summary = summary;
        for (key, checksum) in changed {
            match checksum {
                Some(checksum) => self.blocks.insert(key, checksum),
                None => self.blocks.remove(&key),
            };
        }
        Ok(sync_time)
    }
}

/// A transaction, and what it will do to the index and the summary if it commits.
struct Rewrite<'a> {
    transaction: &'a mut dyn Transaction,
    pace: &'a Pace,
    summary: &'a mut Summary,
    changed: &'a mut Vec<(Vec<u8>, Option<u32>)>,
}

impl Rewrite<'_> {
    fn put(&mut self, block: &Block) -> Result<(), DiskError> {
        self.pace.give_way();
        self.summary.add(block.checksum, block.value.len());
        self.changed.push((block.key.clone(), Some(block.checksum)));
        self.transaction.put(&block.key, &block.value)
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError> {
        self.pace.give_way();
        self.changed.push((key.into(), None));
        self.transaction.remove(key)
    }
}

fn bad_block(path: &Path) -> DiskError {
    DiskError::damaged(path, "a block of its rows fails its checksum")
}
