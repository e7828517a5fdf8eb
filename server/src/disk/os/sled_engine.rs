//! The sled engine: a directory with a log, and a file for each large value.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use crate::disk::engine::{Engine, Fill, Transaction, Visit};
use crate::disk::{DiskError, OnPath, Volume, never_retried, unless_missing};

const CACHE_BYTES: u64 = 4 << 20;
/// sled writes several times what a batch holds, and takes the disk a few segments at a time.
const WRITE_AMPLIFICATION: u64 = 8;
const SPARE_BYTES: u64 = 4 << 20;
/// Each of the 256 shards of sled's cache evicts only after 64 accesses. A scan makes about one
/// for each page, and so would keep gigabytes, unless it looks up its keys again.
const BYTES_PER_TOUCH: usize = 1 << 10;
const CLOSE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Sled {
    /// `None` after a failed write.
    database: Option<sled::Db>,
    volume: Volume,
    path: PathBuf,
    /// sled writes each of these files once, so one sync each is enough.
    synced_blobs: HashSet<PathBuf>,
}

impl Sled {
    pub(super) fn open(volume: Volume, path: &Path) -> Result<Self, DiskError> {
        volume.create_dir(path)?;
        // sled's threads keep its log locked for a moment after it is dropped.
        let (log, deadline) = (path.join("db"), Instant::now() + CLOSE_WAIT);
        while log.exists() && volume.lock(&log)?.is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        // Its periodic flush would swallow a failed sync.
        let config = sled::Config::new().cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let database = config.path(path).open();
        let mut engine = Self {
            database: Some(named(database, path)?),
            volume,
            path: path.into(),
            synced_blobs: HashSet::new(),
        };
        // A killed process may have left a commit that is visible but not yet durable.
        engine.sync().map(|_| engine)
    }

    fn database(&self) -> Result<&sled::Db, DiskError> {
        self.database
            .as_ref()
            .ok_or_else(|| io::Error::other("a write failed"))
            .on("use", &self.path)
    }

    /// sled never recovers from a failed write, so it should not be the one to find the disk full.
    fn require_room(&self, batch_bytes: u64) -> Result<(), DiskError> {
        let disk =
            rustix::fs::statvfs(&self.path).map_err(io::Error::from).on("measure", &self.path)?;
        let needed = batch_bytes * WRITE_AMPLIFICATION + SPARE_BYTES;
        // A file system that does not count its space reports no blocks at all.
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < needed {
            let reason = format!("sled needs {} MiB free", needed.div_ceil(1 << 20));
            return Err(io::Error::new(io::ErrorKind::StorageFull, reason)).on("use", &self.path);
        }
        Ok(())
    }

    /// On Linux, sled's own flush only calls `sync_file_range`, and skips blobs and directories.
    /// Gives the time of the slowest file, since their number grows with the commit.
    fn sync(&mut self) -> Result<Duration, DiskError> {
        let mut slowest = Duration::ZERO;
        let blobs: HashSet<_> = self.volume.list(&self.path.join("blobs"))?.into_iter().collect();
        for path in blobs.difference(&self.synced_blobs).chain(&self.volume.list(&self.path)?) {
            // sled removes files in the background.
            if let Some(file) = unless_missing(File::open(path)).on("open", path)? {
                let began = Instant::now();
                file.sync_all().map_err(never_retried).on("sync", path)?;
                slowest = slowest.max(began.elapsed());
            }
        }
        self.synced_blobs = blobs;
        self.volume.sync(&self.path).map(|()| slowest)
    }
}

impl Engine for Sled {
    fn scan(&self, visit: &mut Visit) -> Result<(), DiskError> {
        self.database()?.iter().try_for_each(|entry| {
            let (key, value) = named(entry, &self.path)?;
            for _ in 0..value.len() / BYTES_PER_TOUCH {
                named(self.database()?.contains_key(&key), &self.path)?;
            }
            visit(&key, &value)
        })
    }

    fn commit(&mut self, fill: &mut Fill) -> Result<Duration, DiskError> {
        let mut writing = Writing { engine: self, batch: sled::Batch::default(), bytes: 0 };
        fill(&mut writing)?;
        self.require_room(writing.bytes)?;
        let database = self.database()?;
        if let Err(error) = database.apply_batch(writing.batch).and_then(|()| database.flush()) {
            // Dropping it would wait forever for the write to finish.
            std::mem::forget(self.database.take());
            return Err(spent_by(error, &self.path));
        }
        self.sync()
    }

    fn survives_full_disk(&self) -> bool {
        true
    }
}

struct Writing<'a> {
    engine: &'a Sled,
    batch: sled::Batch,
    bytes: u64,
}

impl Transaction for Writing<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        Ok(named(self.engine.database()?.get(key), &self.engine.path)?.map(|value| value.to_vec()))
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        self.bytes += (key.len() + value.len()) as u64;
        self.batch.insert(key, value);
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError> {
        self.batch.remove(key);
        Ok(())
    }
}

fn spent_by(error: sled::Error, path: &Path) -> DiskError {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    match error {
        sled::Error::Io(source) if matches!(source.kind(), StorageFull | QuotaExceeded) => {
            DiskError::StoreSpent { path: path.into(), source }
        }
        error => {
            let reason = format!("{error}. sled cannot go on after that; restart the member");
            DiskError::io("write", path, io::Error::other(reason))
        }
    }
}

fn named<T>(result: sled::Result<T>, path: &Path) -> Result<T, DiskError> {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    result.map_err(|error| match error {
        sled::Error::Io(error)
            if !matches!(error.kind(), InvalidData | NotFound | UnexpectedEof) =>
        {
            DiskError::io("use", path, error)
        }
        error => DiskError::damaged(path, error),
    })
}
