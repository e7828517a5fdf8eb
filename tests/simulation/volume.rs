//! A volume in memory that fails and loses power as a disk does, for the real data directory.

mod contents;
mod device;
mod engine;
mod handle;
mod log;
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use quorate_wal::{Directory, Fault};

use self::contents::Contents;
use self::device::{Device, Node};
use self::engine::MapEngine;
use self::handle::Handle;
use self::log::LogDirectory;
use crate::disk::engine::Engine;
use crate::disk::file_system::{File, FileSystem, Stat};
use crate::disk::{Backend, DirSettings, DiskError, OnPath, Pace, Volume};

const DATA_DIR: &str = "/data";
const SEGMENT_BYTES: u64 = 2 << 10;
const VALUE_SEGMENT_BYTES: u32 = 128;
/// Room for a few values.
const CACHE_BYTES: usize = 700;

/// Clones share the same files.
#[derive(Clone, Debug, Default)]
pub(crate) struct SimulatedVolume(Arc<Mutex<Device>>);

impl SimulatedVolume {
    /// A data directory on this volume, whose log has tiny segments and no thread.
    pub(crate) fn settings(&self) -> DirSettings {
        DirSettings {
            volume: Volume::new(self.clone()),
            data_dir: DATA_DIR.into(),
            wal_dir: None,
            // It only sets the size of blocks here, and small ones split sooner.
            backend: Some(Backend::Sled),
            wal_options: quorate_wal::Options {
                first_segment_bytes: SEGMENT_BYTES,
                segment_bytes: SEGMENT_BYTES,
                background: false,
                unsafe_no_fsync: false,
            },
            cache_bytes: CACHE_BYTES,
            segment_bytes: Some(VALUE_SEGMENT_BYTES),
        }
    }

    /// `StopAfter` counts every change and sync on the volume. Reads always succeed.
    pub(crate) fn set_fault(&self, fault: Option<Fault>) {
        self.0.lock().fault = fault;
    }

    /// The disk is full after that many more changes and syncs.
    pub(crate) fn fill_after(&self, steps: i64) {
        let mut device = self.0.lock();
        device.full_at_step = Some(device.steps + steps + 1);
    }

    /// The fault in force. `StopAfter` gives the steps that are left.
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.0.lock().fault
    }

    /// Cuts the power, and clears any fault. `survives` decides the fate of each unsynced sector,
    /// length, change of a name, and commit of an engine.
    ///
    /// Drop the member first, and under `StopAfter(0)`, or its destructors will tidy up its files.
    pub(crate) fn crash(&self, survives: impl FnMut() -> bool) {
        self.0.lock().crash(survives);
    }

    /// As the end of a process does, however long its memory lives on here.
    pub(crate) fn close_files(&self) {
        self.0.lock().handles.clear();
    }

    /// An independent volume with the same files, synced and unsynced, but no fault and no locks.
    pub(crate) fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().copy())))
    }

    /// The path and length of each file under `dir` that is not empty, in order.
    pub(crate) fn files(&self, dir: &Path) -> Vec<(PathBuf, usize)> {
        let files_at = |path: PathBuf| match self.stat(&path) {
            Ok(Stat::File { disk_bytes: len @ 1.. }) => vec![(path, len as usize)],
            _ => self.files(&path),
        };
        self.list(dir).into_iter().flatten().flat_map(files_at).collect()
    }

    /// Inverts one byte of a file, for good.
    pub(crate) fn damage(&self, path: &Path, offset: usize) {
        let mut device = self.0.lock();
        device.find(path).and_then(|id| device.file(id)).expect("no such file").damage(offset);
    }
}

impl FileSystem for SimulatedVolume {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Handle::open(&self.0, path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.0.lock().create(path, Node::File(Contents::default()))?;
        self.open(path)
    }

    fn open_to_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Handle::open_or_create(&self.0, path, Contents::default())?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.lock().create(path, Node::Directory(Default::default()))
    }

    fn make_private(&self, dir: &Path) -> io::Result<()> {
        self.0.lock().find(dir).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.lock().rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().remove(path)
    }

    fn shrink(&self, path: &Path, _: &Pace) -> io::Result<()> {
        let file = Handle::open(&self.0, path)?;
        file.change(|contents, _| contents.resize(0, true))?;
        file.sync_data()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(self.0.lock().list(dir)?.map(|name| dir.join(name)).collect())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let mut device = self.0.lock();
        let id = device.find(path)?;
        let of_file = |file: &mut Contents| Stat::File { disk_bytes: file.bytes().len() as u64 };
        Ok(device.file(id).map_or(Stat::Directory, of_file))
    }

    fn free_bytes(&self, _: &Path) -> Option<u64> {
        None
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.0.lock().find(path).map(|_| path.into())
    }

    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_secs(self.0.lock().steps)
    }

    fn open_log(&self, dir: &Path) -> io::Result<Arc<dyn Directory>> {
        Ok(Arc::new(LogDirectory::open(&self.0, dir)?))
    }

    fn open_engine(&self, path: &Path, _: Backend, _: &Pace) -> Result<Box<dyn Engine>, DiskError> {
        let file = Handle::open_or_create(&self.0, path, Contents::atomic()).on("open", path)?;
        Ok(Box::new(MapEngine::open(file, path)?))
    }
}
