//! Private, durable and atomic file operations.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{DiskError, OnPath, Pace};

/// A large file is synced this often as it is written. Otherwise its last sync would keep the
/// disk busy for seconds, and the log's syncs would wait behind it.
const SYNC_EVERY_BYTES: usize = 8 << 20;

/// Creates a directory and its missing parents, for the owner alone.
pub(crate) fn create_dir(path: &Path) -> Result<(), DiskError> {
    if path.is_dir() {
        return Ok(());
    }
    create_dir(parent(path))?;
    DirBuilder::new().mode(0o700).recursive(true).create(path).on("create the directory", path)?;
    sync(parent(path))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a file's bytes, or a directory's names, durable.
pub(crate) fn sync(path: &Path) -> Result<(), DiskError> {
    File::open(path).on("open", path)?.sync_all().map_err(never_retried).on("sync", path)
}

/// After a failed sync the system may have dropped the data, so that a second would succeed
/// falsely. This hides the error's kind, so that no caller takes it for a disk that is merely full.
pub(super) fn never_retried(error: io::Error) -> io::Error {
    io::Error::other(format!("fsync failed: {error}"))
}

pub(crate) fn rename(from: &Path, to: &Path) -> Result<(), DiskError> {
    fs::rename(from, to).on("create", to)?;
    sync(parent(to))
}

/// Removes a file or a tree, if it is there.
pub(crate) fn remove(path: &Path) -> Result<(), DiskError> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    unless_missing(removed).on("remove", path).map(drop)
}

/// Freeing a large file at once would hold up the log's syncs, which share the disk's journal.
/// This also frees the space of a file that is still open.
pub(crate) fn remove_gradually(path: &Path, pace: &Pace) -> Result<(), DiskError> {
    let _only_for_speed = shrink(path, pace);
    remove(path)
}

fn shrink(path: &Path, pace: &Pace) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| shrink(&entry?.path(), pace));
    }
    let file = File::options().write(true).open(path)?;
    let mut len = file.metadata()?.len();
    while len > 0 {
        let blocks = file.metadata()?.blocks();
        len = len.saturating_sub(pace.step_bytes() as u64);
        file.set_len(len)?;
        // A hole costs the disk nothing.
        let freed = blocks.saturating_sub(file.metadata()?.blocks()) * 512;
        if freed > 0 {
            file.sync_data()?;
            pace.rest_after(freed as usize);
        }
    }
    Ok(())
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The paths in a directory, sorted. A missing directory has none.
pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>, DiskError> {
    let entries = unless_missing(fs::read_dir(dir)).on("list", dir)?.into_iter().flatten();
    let mut paths =
        entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>().on("list", dir)?;
    paths.sort();
    Ok(paths)
}

/// The path's last component, or nothing if that is not text.
pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Copies a file or a tree, durably.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), DiskError> {
    if from.is_dir() {
        create_dir(to)?;
        list(from)?.iter().try_for_each(|path| copy(path, &to.join(name(path))))?;
    } else {
        fs::copy(from, to).on("copy", from)?;
    }
    sync(to)
}

/// The disk space that a file or a tree takes. What vanishes meanwhile counts as nothing.
pub(crate) fn size(path: &Path) -> u64 {
    match fs::metadata(path) {
        Ok(dir) if dir.is_dir() => list(path).iter().flatten().map(|path| size(path)).sum(),
        Ok(file) => file.len().min(file.blocks() * 512),
        Err(_) => 0,
    }
}

/// Locks a file or directory until the handle is dropped. `None` if another process has it.
pub(crate) fn lock(path: &Path) -> Result<Option<File>, DiskError> {
    let handle = File::open(path).on("open", path)?;
    match handle.try_lock() {
        Ok(()) => Ok(Some(handle)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(DiskError::io("lock", path, error)),
    }
}

/// Replaces a small file, so that a crash leaves either the old contents or the new.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), DiskError> {
    let mut file = PendingFile::create(path.with_added_extension("tmp"))?;
    file.write_all(bytes).on("write", path)?;
    file.finish(path)
}

/// A file or tree that is removed when this is dropped, unless it is kept.
pub(crate) struct Scratch {
    path: PathBuf,
    is_kept: bool,
}

impl Scratch {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, is_kept: false }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn keep(mut self) {
        self.is_kept = true;
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if !self.is_kept
            && let Err(error) = remove(&self.path)
        {
            tracing::warn!(%error, "cannot remove a temporary file");
        }
    }
}

/// A private file that gets its real name only once it is whole and durable.
pub(crate) struct PendingFile {
    out: BufWriter<File>,
    unsynced: usize,
    scratch: Scratch,
}

impl PendingFile {
    pub(crate) fn create(temporary: PathBuf) -> Result<Self, DiskError> {
        remove(&temporary)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&temporary);
        let out = BufWriter::with_capacity(256 << 10, file.on("create", &temporary)?);
        Ok(Self { out, unsynced: 0, scratch: Scratch::new(temporary) })
    }

    pub(crate) fn path(&self) -> &Path {
        self.scratch.path()
    }

    pub(crate) fn finish(mut self, path: &Path) -> Result<(), DiskError> {
        self.sync().on("write", self.path())?;
        rename(self.path(), path)?;
        self.scratch.keep();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.out.flush()?;
        self.unsynced = 0;
        self.out.get_ref().sync_data().map_err(never_retried)
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY_BYTES {
            self.sync()?;
        }
        let written = self.out.write(bytes)?;
        self.unsynced += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
