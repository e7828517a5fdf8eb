//! Keeps rows in an engine as checksummed blocks.
//!
//! Each commit also stores a summary of all blocks: their number and the sum of their checksums.
//! So a block that is altered, lost, stale or brought back is caught, whatever the engine does.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_proto::Bucket;

use super::block::{self, Block, Packer, Row};
use super::panics::blame_file;
use crate::disk::engine::{COMMIT_BYTES, Engine, Transaction, Visit};
use crate::disk::{Backend, DiskError, Pace, Volume};
use crate::state::Change;

/// No block has this key, because it holds no zero.
const SUMMARY_KEY: &[u8] = b"summary";

#[derive(Clone, Copy, Default)]
struct Summary {
    blocks: u64,
    checksums: u64,
}

impl Summary {
    fn add(&mut self, checksum: u32) {
        self.blocks += 1;
        self.checksums += u64::from(checksum);
    }

    fn subtract(&mut self, checksum: u32) {
        self.blocks -= 1;
        self.checksums -= u64::from(checksum);
    }

    fn encode(self) -> Vec<u8> {
        [self.blocks, self.checksums].map(u64::to_le_bytes).concat()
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
}

/// A change in the form that sorts: the bucket and key of a row, and its new value.
type Edit<'a> = ((Bucket, &'a [u8]), Option<&'a [u8]>);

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
        }
    }

    /// Creates a store of the rows that `source` gives for each bucket, in ascending order.
    pub(super) fn create(
        volume: &Volume,
        path: &Path,
        backend: Backend,
        pace: &Pace,
        source: impl Fn(Bucket, &mut Visit) -> Result<(), DiskError>,
    ) -> Result<Self, DiskError> {
        let mut store = Self::new(volume, path, backend, pace);
        let mut engine = volume.file_system().open_engine(path, backend, pace)?;
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for bucket in Bucket::ALL {
            let mut packer = Packer::new(bucket, block::key(bucket, &[]), backend.block_bytes());
            source(bucket, &mut |key, value| {
                batch.extend(packer.add((key, value)));
                batch_bytes += key.len() + value.len();
                if batch_bytes >= COMMIT_BYTES {
                    batch_bytes = 0;
                    store.append(&mut *engine, std::mem::take(&mut batch))?;
                }
                Ok(())
            })?;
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
        mut visit: impl FnMut(Bucket, &[u8], &[u8]) -> Result<(), DiskError>,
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
                let ((bucket, _), (checksum, rows)) = block.ok_or_else(|| bad_block(path))?;
                store.blocks.insert(key.into(), checksum);
                store.summary.add(checksum);
                rows.into_iter().try_for_each(|(key, value)| visit(bucket, key, value))
            })?;
            Ok(engine)
        })?;
        if stated != Some(store.summary.encode()) {
            return Err(DiskError::damaged(path, "some of its rows are missing or out of date"));
        }
        Ok(Self { engine: Some(engine), ..store })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn commit(&mut self, changes: &[Change]) -> Result<Duration, DiskError> {
        let Some(mut engine) = self.engine.take() else {
            *self =
                Self::open(&self.volume, &self.path, self.backend, &self.pace, |_, _, _| Ok(()))?;
            return self.commit(changes);
        };
        let keys: Vec<_> = changes.iter().map(Change::key).collect();
        let rows = changes.iter().zip(&keys);
        let mut edits: Vec<Edit> =
            rows.map(|(change, key)| ((change.bucket(), key.as_ref()), change.value())).collect();
        // The sort is stable, so the last edit of a row ends its run.
        edits.sort_by_key(|(row, _)| *row);
        edits.dedup_by(|later, kept| {
            let is_same_row = later.0 == kept.0;
            if is_same_row {
                *kept = *later;
            }
            is_same_row
        });
        let committed = self.transact(&mut *engine, |store, rewrite| {
            let mut rest = &edits[..];
            while !rest.is_empty() {
                rest = store.edit_block(rest, rewrite)?;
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

    /// Rewrites the block that the first edit falls in, and returns the edits beyond that block.
    fn edit_block<'a>(
        &self,
        edits: &'a [Edit<'a>],
        rewrite: &mut Rewrite,
    ) -> Result<&'a [Edit<'a>], DiskError> {
        let ((bucket, first), _) = edits[0];
        let (bucket_start, first) = (block::key(bucket, &[]), block::key(bucket, first));
        let existing = self.blocks.range::<Vec<u8>, _>(&bucket_start..=&first).next_back();
        let mut later =
            self.blocks.range::<Vec<u8>, _>((Bound::Excluded(&first), Bound::Unbounded));
        let end = later.next().and_then(|(key, _)| key.strip_prefix(&bucket_start[..]));
        let (edits, rest) = edits.split_at(edits.partition_point(|&((other, key), _)| {
            other == bucket && end.is_none_or(|end| key < end)
        }));

        let stored;
        let mut old_rows = Vec::new();
        if let Some((key, &checksum)) = existing {
            stored = rewrite.transaction.get(key)?.unwrap_or_default();
            let intact = block::decode(key, &stored).filter(|(found, _)| *found == checksum);
            old_rows = intact.ok_or_else(|| bad_block(&self.path))?.1;
            rewrite.summary.subtract(checksum);
        }
        let key = existing.map_or(&bucket_start, |(key, _)| key);
        let mut packer = Packer::new(bucket, key.clone(), self.backend.block_bytes());
        for row in merge(old_rows, edits) {
            packer.add(row).map_or(Ok(()), |full| rewrite.put(&full))?;
        }
        match packer.finish() {
            Some(last) => rewrite.put(&last)?,
            None => rewrite.remove(key)?,
        }
        Ok(rest)
    }

    /// Commits what `fill` does along with the new summary, and only then updates the index.
    fn transact(
        &mut self,
        engine: &mut dyn Engine,
        fill: impl Fn(&Self, &mut Rewrite) -> Result<(), DiskError>,
    ) -> Result<Duration, DiskError> {
        let (mut summary, mut changed) = (self.summary, Vec::new());
        let sync_time = engine.commit(&mut |transaction| {
            let (pace, changed) = (&self.pace, &mut changed);
            fill(self, &mut Rewrite { transaction, pace, summary: &mut summary, changed })?;
            transaction.put(SUMMARY_KEY, &summary.encode())
        })?;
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
        self.summary.add(block.checksum);
        self.changed.push((block.key.clone(), Some(block.checksum)));
        self.transaction.put(&block.key, &block.value)
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError> {
        self.pace.give_way();
        self.changed.push((key.into(), None));
        self.transaction.remove(key)
    }
}

/// The rows that remain after `edits`. Both are ascending, and so is the result.
fn merge<'a>(rows: Vec<Row<'a>>, edits: &[Edit<'a>]) -> Vec<Row<'a>> {
    let mut merged = Vec::with_capacity(rows.len() + edits.len());
    let mut rows = rows.into_iter().peekable();
    for &((_, key), value) in edits {
        while let Some(row) = rows.next_if(|(old, _)| *old <= key) {
            merged.extend((row.0 != key).then_some(row));
        }
        merged.extend(value.map(|value| (key, value)));
    }
    merged.extend(rows);
    merged
}

fn bad_block(path: &Path) -> DiskError {
    DiskError::damaged(path, "a block of its rows fails its checksum")
}
