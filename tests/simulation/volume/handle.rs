//! An open file or directory. A power cut closes it.

use std::fs::TryLockError;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::contents::Contents;
use super::device::{Device, Node, NodeId, Opened};
use crate::disk::Pace;
use crate::disk::file_system::File;

pub(super) struct Handle {
    device: Arc<Mutex<Device>>,
    number: u64,
    position: usize,
}

impl Handle {
    pub(super) fn open(shared: &Arc<Mutex<Device>>, path: &Path) -> io::Result<Self> {
        let mut device = shared.lock();
        let (node, number) = (device.find(path)?, device.next_number());
        device.handles.insert(number, Opened { node, holds_lock: false });
        Ok(Self { device: Arc::clone(shared), number, position: 0 })
    }

    pub(super) fn open_or_create(
        shared: &Arc<Mutex<Device>>,
        path: &Path,
        empty: Contents,
    ) -> io::Result<Self> {
        Self::open(shared, path).or_else(|_| {
            shared.lock().create(path, Node::File(empty))?;
            Self::open(shared, path)
        })
    }

    pub(super) fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        let (mut device, node) = self.node()?;
        Ok(read(device.file(node)?.bytes()))
    }

    /// Takes one step. `change` is told whether the disk has room.
    pub(super) fn change(
        &self,
        change: impl FnOnce(&mut Contents, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut device, node) = self.node()?;
        device.step()?;
        let has_room = device.has_room();
        change(device.file(node)?, has_room)
    }

    fn node(&self) -> io::Result<(MutexGuard<'_, Device>, NodeId)> {
        let device = self.device.lock();
        let node = device.handles.get(&self.number).map(|opened| opened.node);
        Ok((device, node.ok_or_else(|| io::Error::other("its process has ended"))?))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.device.lock().handles.remove(&self.number);
    }
}

impl Read for Handle {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len =
            self.with_bytes(|all| all.get(self.position..).unwrap_or_default().read(out))??;
        self.position += len;
        Ok(len)
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.change(|contents, has_room| contents.write(bytes, self.position, has_room))?;
        self.position += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl File for Handle {
    fn len(&self) -> io::Result<u64> {
        self.with_bytes(|all| all.len() as u64)
    }

    fn read_exact_at(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        self.with_bytes(|all| {
            all.get(offset as usize..).ok_or(ErrorKind::UnexpectedEof)?.read_exact(out)
        })?
    }

    fn write_paced(&self, bytes: &[u8], offset: u64, _: &Pace) -> io::Result<()> {
        self.change(|contents, has_room| contents.write(bytes, offset as usize, has_room))
    }

    fn cut_to(&self, len: u64) -> io::Result<()> {
        self.change(|contents, _| contents.resize(len as usize, true))
    }

    fn sync_data(&self) -> io::Result<()> {
        let (mut device, node) = self.node()?;
        device.sync(node)
    }

    fn sync_all(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self) -> Result<(), TryLockError> {
        let (mut device, node) = self.node().map_err(TryLockError::Error)?;
        if device.handles.values().any(|opened| opened.node == node && opened.holds_lock) {
            return Err(TryLockError::WouldBlock);
        }
        device.handles.insert(self.number, Opened { node, holds_lock: true });
        Ok(())
    }
}

impl quorate_wal::File for Handle {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.change(|contents, has_room| contents.write(bytes, offset as usize, has_room))
    }

    fn allocate(&mut self, len: u64) -> io::Result<()> {
        self.change(|contents, has_room| contents.grow_to(len as usize, has_room))
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        // A hole takes no room.
        self.change(|contents, _| contents.resize(len as usize, true))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
