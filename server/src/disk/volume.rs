//! Durable operations on a file system, with errors that name the file.

use std::fs::TryLockError;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file_system::{File, FileSystem, Stat};
use super::{DiskError, OnPath, Pace, never_retried, unless_missing};

/// Where a member's files are. Clones share one file system, by default the operating system's.
#[derive(Clone, Debug)]
pub(crate) struct Volume(Arc<dyn FileSystem>);

/// Held until it is dropped.
pub(crate) struct Lock {
    _handle: Box<dyn File>,
}

impl Volume {
    pub(crate) fn new(file_system: impl FileSystem + 'static) -> Self {
        Self(Arc::new(file_system))
    }

    pub(super) fn file_system(&self) -> &dyn FileSystem {
        &*self.0
    }

    pub(crate) fn exists(&self, path: &Path) -> bool {
        self.0.stat(path).is_ok()
    }

    pub(super) fn is_dir(&self, path: &Path) -> bool {
        matches!(self.0.stat(path), Ok(Stat::Directory))
    }

    pub(super) fn is_file(&self, path: &Path) -> bool {
        matches!(self.0.stat(path), Ok(Stat::File { .. }))
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Box<dyn File>, DiskError> {
        self.0.open(path).on("open", path)
    }

    pub(crate) fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.0.open(path)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The paths in a directory, sorted. A missing directory has none.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<PathBuf>, DiskError> {
        let mut paths = unless_missing(self.0.list(dir)).on("list", dir)?.unwrap_or_default();
        paths.sort();
        Ok(paths)
    }

    /// The disk space that a file or a tree takes. What vanishes meanwhile counts as nothing.
    pub(crate) fn size(&self, path: &Path) -> u64 {
        match self.0.stat(path) {
            Ok(Stat::Directory) => self.list(path).iter().flatten().map(|it| self.size(it)).sum(),
            Ok(Stat::File { disk_bytes }) => disk_bytes,
            Ok(Stat::Other) | Err(_) => 0,
        }
    }

    pub(crate) fn free_bytes(&self, dir: &Path) -> Option<u64> {
        self.0.free_bytes(dir)
    }

    /// Creates a directory and its missing parents, for the owner alone.
    pub(crate) fn create_dir(&self, path: &Path) -> Result<(), DiskError> {
        if self.is_dir(path) {
            return Ok(());
        }
        self.create_dir(parent(path))?;
        self.0.create_dir(path).on("create the directory", path)?;
        self.sync(parent(path))
    }

    /// Makes a file's bytes, or a directory's names, durable.
    pub(crate) fn sync(&self, path: &Path) -> Result<(), DiskError> {
        self.open(path)?.sync_all().map_err(never_retried).on("sync", path)
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<(), DiskError> {
        self.0.rename(from, to).on("create", to)?;
        self.sync(parent(to))
    }

    /// Removes a file or a tree, if it is there.
    pub(crate) fn remove(&self, path: &Path) -> Result<(), DiskError> {
        unless_missing(self.0.remove(path)).on("remove", path).map(drop)
    }

    /// Freeing a large file at once would hold up the log's syncs, which share the disk's journal.
    /// This also frees the space of a file that is still open.
    pub(super) fn remove_gradually(&self, path: &Path, pace: &Pace) -> Result<(), DiskError> {
        let _only_for_speed = self.0.shrink(path, pace);
        self.remove(path)
    }

    /// Locks a file or directory. `None` if another process has it.
    pub(crate) fn lock(&self, path: &Path) -> Result<Option<Lock>, DiskError> {
        let handle = self.open(path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Some(Lock { _handle: handle })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(DiskError::io("lock", path, error)),
        }
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
