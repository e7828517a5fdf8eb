//! A file's bytes, as they read now and as they were last synced.

use std::io;

const SECTOR: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// Whether a power cut keeps all of the unsynced changes or none.
    is_atomic: bool,
}

impl Contents {
    pub(super) fn atomic() -> Self {
        Self { is_atomic: true, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn resize(&mut self, len: usize, has_room: bool) -> io::Result<()> {
        if len > self.bytes.len() && !has_room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes.resize(len, 0);
        Ok(())
    }

    pub(super) fn grow_to(&mut self, len: usize, has_room: bool) -> io::Result<()> {
        self.resize(len.max(self.bytes.len()), has_room)
    }

    /// On a full disk, it keeps the part that fits.
    pub(super) fn write(&mut self, bytes: &[u8], offset: usize, has_room: bool) -> io::Result<()> {
        let grown = self.grow_to(offset + bytes.len(), has_room);
        let room = self.bytes.get_mut(offset..).unwrap_or_default();
        let len = room.len().min(bytes.len());
        room[..len].copy_from_slice(&bytes[..len]);
        grown
    }

    /// As with copy on write, this needs room even if the file does not grow.
    pub(super) fn replace(&mut self, bytes: Vec<u8>, has_room: bool) -> io::Result<()> {
        if !has_room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.bytes = bytes;
        Ok(())
    }

    pub(super) fn sync(&mut self) {
        self.synced.clone_from(&self.bytes);
    }

    pub(super) fn crash(&mut self, mut survives: impl FnMut() -> bool) {
        if self.bytes == self.synced {
            return;
        }
        if !self.is_atomic {
            self.sync_some_sectors(survives);
        } else if survives() {
            self.sync();
        }
        self.bytes.clone_from(&self.synced);
    }

    fn sync_some_sectors(&mut self, mut survives: impl FnMut() -> bool) {
        if self.bytes.len() != self.synced.len() && survives() {
            self.synced.resize(self.bytes.len(), 0);
        }
        for (old, new) in self.synced.chunks_mut(SECTOR).zip(self.bytes.chunks(SECTOR)) {
            let len = old.len().min(new.len());
            if old[..len] != new[..len] && survives() {
                old[..len].copy_from_slice(&new[..len]);
            }
        }
    }

    pub(super) fn damage(&mut self, offset: usize) {
        self.bytes[offset] ^= 0xff;
        if let Some(synced) = self.synced.get_mut(offset) {
            *synced ^= 0xff;
        }
    }
}
