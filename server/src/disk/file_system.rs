//! All that a data directory asks of the machine, so that a simulation can stand in for it.

use std::fmt::Debug;
use std::fs::TryLockError;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::engine::Engine;
use super::{Backend, DiskError, Pace};

/// Single steps, each durable only once its file or directory has been synced.
pub(crate) trait FileSystem: Debug + Send + Sync {
    /// Opens a file or a directory for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Creates a new file for writing, for the owner alone.
    fn create(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Opens a file for reading and writing, and creates it in that way if need be.
    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn File>>;
    /// Creates a directory for the owner alone.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// Closes a directory to other users.
    fn make_private(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file or a tree.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Empties a file, or each file of a tree, in synced steps.
    fn shrink(&self, path: &Path, pace: &Pace) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>>;
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// How much more may be written there, if that is known.
    fn free_bytes(&self, dir: &Path) -> Option<u64>;
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;
    /// The time, for use in names.
    fn now(&self) -> jiff::Timestamp;
    fn open_log(&self, dir: &Path) -> io::Result<Arc<dyn quorate_wal::Directory>>;
    /// Opens an engine's files, or creates them.
    fn open_engine(
        &self,
        path: &Path,
        backend: Backend,
        pace: &Pace,
    ) -> Result<Box<dyn Engine>, DiskError>;
}

/// What a path leads to.
pub(crate) enum Stat {
    Directory,
    /// `disk_bytes` leaves out its holes.
    File {
        disk_bytes: u64,
    },
    Other,
}

/// An open file or directory. The methods are those of `std::fs::File`.
pub(crate) trait File: Read + Write + Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()>;
    /// It may sync and rest along the way. On failure, any part may have been written.
    fn write_paced(&self, bytes: &[u8], offset: u64, pace: &Pace) -> io::Result<()>;
    fn cut_to(&self, len: u64) -> io::Result<()>;
    fn sync_data(&self) -> io::Result<()>;
    fn sync_all(&self) -> io::Result<()>;
    fn try_lock(&self) -> Result<(), TryLockError>;
}
