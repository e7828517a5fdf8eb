//! Files that appear whole or not at all.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::file_system::File;
use super::{DiskError, OnPath, Volume, never_retried};

/// A large file is synced this often as it is written. Otherwise its last sync would keep the
/// disk busy for seconds, and the log's syncs would wait behind it.
const SYNC_EVERY_BYTES: usize = 8 << 20;

/// The path's last component, or nothing if that is not text.
pub(crate) fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Replaces a small file, so that a crash leaves either the old contents or the new.
pub(crate) fn write_atomically(
    volume: &Volume,
    path: &Path,
    bytes: &[u8],
) -> Result<(), DiskError> {
    let mut file = PendingFile::create(volume, path.with_added_extension("tmp"))?;
    file.write_all(bytes).on("write", path)?;
    file.finish(path)
}

/// A file or tree that is removed when this is dropped, unless it is kept.
pub(crate) struct Scratch {
    volume: Volume,
    path: PathBuf,
    is_kept: bool,
}

impl Scratch {
    pub(crate) fn new(volume: &Volume, path: PathBuf) -> Self {
        Self { volume: volume.clone(), path, is_kept: false }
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
            && let Err(error) = self.volume.remove(&self.path)
        {
            tracing::warn!(%error, "cannot remove a temporary file");
        }
    }
}

/// A private file that gets its real name only once it is whole and durable.
pub(crate) struct PendingFile {
    out: BufWriter<Box<dyn File>>,
    unsynced: usize,
    scratch: Scratch,
}

impl PendingFile {
    pub(crate) fn create(volume: &Volume, temporary: PathBuf) -> Result<Self, DiskError> {
        volume.remove(&temporary)?;
        let file = volume.file_system().create(&temporary);
        let out = BufWriter::with_capacity(256 << 10, file.on("create", &temporary)?);
        Ok(Self { out, unsynced: 0, scratch: Scratch::new(volume, temporary) })
    }

    pub(crate) fn path(&self) -> &Path {
        self.scratch.path()
    }

    pub(crate) fn finish(mut self, path: &Path) -> Result<(), DiskError> {
        self.sync().on("write", self.path())?;
        self.scratch.volume.rename(self.path(), path)?;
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
