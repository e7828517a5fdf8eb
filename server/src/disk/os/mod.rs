//! The operating system's file system, and the engines that run on it.

mod redb_engine;
mod sled_engine;

use std::fs::{self, DirBuilder, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_wal::{Directory, OsDirectory};

use self::redb_engine::Redb;
use self::sled_engine::Sled;
use super::engine::Engine;
use super::file_system::{File, FileSystem, Stat};
use super::{Backend, DiskError, OnPath, Pace, Volume, files, never_retried};

/// The unit in which the system counts a file's blocks.
const BLOCK_BYTES: u64 = 512;

static MAKING_DIRECTORIES: parking_lot::RwLock<()> = parking_lot::RwLock::new(());

/// For a process that removes its files before it exits: no other thread can make their folders again.
pub(crate) fn stop_making_directories() {
    std::mem::forget(MAKING_DIRECTORIES.write());
}

pub(crate) fn volume() -> Volume {
    Volume::new(Os)
}

impl Default for Volume {
    fn default() -> Self {
        volume()
    }
}

/// Copies a file or a tree, durably.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<(), DiskError> {
    let volume = volume();
    if from.is_dir() {
        volume.create_dir(to)?;
        volume.list(from)?.iter().try_for_each(|path| copy(path, &to.join(files::name(path))))?;
    } else {
        fs::copy(from, to).on("copy", from)?;
    }
    volume.sync(to)
}

#[derive(Debug)]
struct Os;

impl FileSystem for Os {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::options().write(true).create_new(true).mode(0o600).open(path)?))
    }

    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        Ok(Box::new(options.open(path)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let _unless_exiting = MAKING_DIRECTORIES.read();
        DirBuilder::new().mode(0o700).recursive(true).create(path)
    }

    fn make_private(&self, dir: &Path) -> io::Result<()> {
        fs::set_permissions(dir, Permissions::from_mode(0o700))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn shrink(&self, path: &Path, pace: &Pace) -> io::Result<()> {
        if path.is_dir() {
            return fs::read_dir(path)?.try_for_each(|entry| self.shrink(&entry?.path(), pace));
        }
        let file = fs::File::options().write(true).open(path)?;
        let mut len = file.metadata()?.len();
        while len > 0 {
            let blocks = file.metadata()?.blocks();
            len = len.saturating_sub(pace.step_bytes() as u64);
            file.set_len(len)?;
            // A hole costs the disk nothing.
            let freed = blocks.saturating_sub(file.metadata()?.blocks()) * BLOCK_BYTES;
            if freed > 0 {
                file.sync_data()?;
                pace.rest_after(freed as usize);
            }
        }
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        Ok(match fs::metadata(path)? {
            dir if dir.is_dir() => Stat::Directory,
            file if file.is_file() => {
                Stat::File { disk_bytes: file.len().min(file.blocks() * BLOCK_BYTES) }
            }
            _ => Stat::Other,
        })
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        rustix::fs::statvfs(dir).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }

    fn open_log(&self, dir: &Path) -> io::Result<Arc<dyn Directory>> {
        Ok(Arc::new(OsDirectory::open(dir)?))
    }

    fn open_engine(
        &self,
        path: &Path,
        backend: Backend,
        pace: &Pace,
    ) -> Result<Box<dyn Engine>, DiskError> {
        Ok(match backend {
            Backend::Redb => Box::new(Redb::open(path, pace.clone())?),
            Backend::Sled => Box::new(Sled::open(volume(), path)?),
        })
    }
}

impl File for fs::File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, out, offset)
    }

    fn write_paced(&self, mut bytes: &[u8], mut offset: u64, pace: &Pace) -> io::Result<()> {
        while let Some(step) = bytes.split_off(..pace.step_bytes()) {
            self.write_all_at(step, offset)?;
            offset += step.len() as u64;
            fs::File::sync_data(self).map_err(never_retried)?;
            pace.rest_after(step.len());
        }
        self.write_all_at(bytes, offset)
    }

    fn cut_to(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync_data(&self) -> io::Result<()> {
        fs::File::sync_data(self)
    }

    fn sync_all(&self) -> io::Result<()> {
        fs::File::sync_all(self)
    }

    fn try_lock(&self) -> Result<(), TryLockError> {
        fs::File::try_lock(self)
    }
}
