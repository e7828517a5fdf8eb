//! A directory of the volume, as the log sees it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use quorate_wal::Directory;

use super::contents::Contents;
use super::device::Device;
use super::handle::Handle;
use crate::disk::file_system::File;

pub(super) struct LogDirectory {
    device: Arc<Mutex<Device>>,
    path: PathBuf,
    handle: Handle,
}

impl LogDirectory {
    pub(super) fn open(device: &Arc<Mutex<Device>>, path: &Path) -> io::Result<Self> {
        let handle = Handle::open(device, path)?;
        Ok(Self { device: Arc::clone(device), path: path.into(), handle })
    }
}

impl Directory for LogDirectory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.device.lock().list(&self.path)?.cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        Handle::open(&self.device, &self.path.join(name))?.with_bytes(<[u8]>::to_vec)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn quorate_wal::File>> {
        let path = self.path.join(name);
        Ok(Box::new(Handle::open_or_create(&self.device, &path, Contents::default())?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.device.lock().rename(&self.path.join(from), &self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.device.lock().remove(&self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }
}
