//! The redb engine: one file, one table.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, Table, TableDefinition};

use crate::disk::engine::{COMMIT_BYTES, Engine, Fill, Transaction, Visit};
use crate::disk::{DiskError, OnPath, Pace, never_retried};

const BLOCKS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("blocks");
/// redb writes a page twice if its commit outgrows half of the cache. Reads need none of it.
const CACHE_BYTES: usize = 3 * COMMIT_BYTES;

pub(super) struct Redb {
    database: Database,
    path: PathBuf,
    sync_time: Arc<Mutex<Duration>>,
}

impl Redb {
    pub(super) fn open(path: &Path, pace: Pace) -> Result<Self, DiskError> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path);
        let sync_time = Arc::<Mutex<Duration>>::default();
        // Without the check, redb trusts its record of free pages, and might overwrite live ones.
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(true)
            .create_with_backend(Storage {
                file: file.on("open", path)?,
                unsynced: AtomicUsize::new(0),
                pace,
                sync_time: sync_time.clone(),
            });
        Ok(Self { database: named(database, path)?, path: path.into(), sync_time })
    }
}

impl Engine for Redb {
    fn scan(&self, visit: &mut Visit) -> Result<(), DiskError> {
        let path = &self.path;
        let table = named(named(self.database.begin_read(), path)?.open_table(BLOCKS), path)?;
        for entry in named(table.iter(), path)? {
            let (key, value) = named(entry, path)?;
            visit(key.value(), value.value())?;
        }
        Ok(())
    }

    fn commit(&mut self, fill: &mut Fill) -> Result<Duration, DiskError> {
        let path = &self.path;
        let transaction = named(self.database.begin_write(), path)?;
        fill(&mut Writing { table: named(transaction.open_table(BLOCKS), path)?, path })?;
        *self.sync_time.lock() = Duration::ZERO;
        named(transaction.commit(), path)?;
        Ok(*self.sync_time.lock())
    }
}

struct Writing<'a> {
    table: Table<'a, &'static [u8], &'static [u8]>,
    path: &'a Path,
}

impl Transaction for Writing<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        Ok(named(self.table.get(key), self.path)?.map(|value| value.value().to_vec()))
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        named(self.table.insert(key, value), self.path).map(drop)
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError> {
        named(self.table.remove(key), self.path).map(drop)
    }
}

fn named<T>(result: Result<T, impl Into<redb::Error>>, path: &Path) -> Result<T, DiskError> {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    result.map_err(|error| match error.into() {
        redb::Error::Io(error)
            if !matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) =>
        {
            DiskError::io("use", path, error)
        }
        error => DiskError::damaged(path, error),
    })
}

/// A plain file. Unlike redb's own, it lets a failed sync be told from a failed write.
#[derive(Debug)]
struct Storage {
    file: File,
    unsynced: AtomicUsize,
    pace: Pace,
    /// Spent in the syncs that redb asks for, and not in those between paced steps.
    sync_time: Arc<Mutex<Duration>>,
}

impl Storage {
    fn sync(&self) -> Result<(), BackendError> {
        self.unsynced.store(0, Relaxed);
        Ok(self.file.sync_data().map_err(never_retried)?)
    }
}

impl redb::StorageBackend for Storage {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.file.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let began = Instant::now();
        self.sync()?;
        *self.sync_time.lock() += began.elapsed();
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let unsynced = self.unsynced.load(Relaxed);
        if unsynced >= self.pace.step_bytes() {
            self.sync()?;
            self.pace.rest_after(unsynced);
        }
        self.unsynced.fetch_add(data.len(), Relaxed);
        Ok(self.file.write_all_at(data, offset)?)
    }
}
