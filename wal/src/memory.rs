//! A directory in memory that fails and crashes as a disk does, for tests and simulation.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Directory, File};

const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No file can grow. A write keeps the part that fits.
    DiskFull,
    /// Every sync fails.
    SyncFails,
    /// This many more changes and syncs succeed; then all fail, as if the power were gone.
    StopAfter(usize),
}

/// Clones share the same files.
#[derive(Clone, Default)]
pub struct MemoryDirectory(Arc<Mutex<Disk>>);

#[derive(Default)]
struct Disk {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    fault: Option<Fault>,
}

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

impl MemoryDirectory {
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.disk().fault = fault;
    }

    /// Cuts the power, and clears any fault. `survives` decides the fate of each unsynced sector,
    /// of each file's unsynced length, and of the directory's unsynced names.
    pub fn crash(&self, mut survives: impl FnMut() -> bool) {
        let disk = &mut *self.disk();
        disk.fault = None;
        if disk.names != disk.synced_names && survives() {
            disk.synced_names = disk.names.clone();
        }
        disk.names = disk.synced_names.clone();
        for Inode { bytes, synced } in &mut disk.inodes {
            if bytes.len() != synced.len() && survives() {
                synced.resize(bytes.len(), 0);
            }
            for (old, new) in synced.chunks_mut(SECTOR).zip(bytes.chunks(SECTOR)) {
                let len = old.len().min(new.len());
                if old[..len] != new[..len] && survives() {
                    old[..len].copy_from_slice(&new[..len]);
                }
            }
            bytes.clone_from(synced);
        }
    }

    fn disk(&self) -> MutexGuard<'_, Disk> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The disk, if it will take one more change.
    fn change(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.disk();
        if let Some(Fault::StopAfter(left)) = &mut disk.fault {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is gone"))?;
        }
        Ok(disk)
    }

    fn begin_sync(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let disk = self.change()?;
        if disk.fault == Some(Fault::SyncFails) {
            return Err(io::Error::other("the device failed"));
        }
        Ok(disk)
    }
}

impl Directory for MemoryDirectory {
    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.disk().names.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let disk = self.disk();
        Ok(disk.inodes[*disk.names.get(name).ok_or(io::ErrorKind::NotFound)?].bytes.clone())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let Disk { inodes, names, .. } = &mut *self.change()?;
        let inode = *names.entry(name.into()).or_insert_with(|| {
            inodes.push(Inode::default());
            inodes.len() - 1
        });
        Ok(Box::new(MemoryFile { dir: self.clone(), inode }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut disk = self.change()?;
        let inode = disk.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        disk.names.insert(to.into(), inode);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change()?.names.remove(name).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync(&self) -> io::Result<()> {
        let disk = &mut *self.begin_sync()?;
        disk.synced_names = disk.names.clone();
        Ok(())
    }
}

struct MemoryFile {
    dir: MemoryDirectory,
    inode: usize,
}

impl File for MemoryFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let grown = self.allocate(offset + bytes.len() as u64);
        if grown.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::StorageFull) {
            return grown;
        }
        let mut disk = self.dir.disk();
        let room = disk.inodes[self.inode].bytes.get_mut(offset as usize..).unwrap_or_default();
        let len = room.len().min(bytes.len());
        room[..len].copy_from_slice(&bytes[..len]);
        grown
    }

    fn allocate(&mut self, len: u64) -> io::Result<()> {
        let mut disk = self.dir.change()?;
        if disk.inodes[self.inode].bytes.len() < len as usize {
            if disk.fault == Some(Fault::DiskFull) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            disk.inodes[self.inode].bytes.resize(len as usize, 0);
        }
        Ok(())
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        self.dir.change()?.inodes[self.inode].bytes.resize(len as usize, 0);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let Inode { bytes, synced } = &mut self.dir.begin_sync()?.inodes[self.inode];
        synced.clone_from(bytes);
        Ok(())
    }
}
