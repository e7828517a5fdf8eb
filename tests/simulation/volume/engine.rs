//! An engine that keeps its whole map in one file, and replaces that file atomically.
//!
//! Each key and each value follows its length, a u32. Like a real engine, it has no checksums that
//! the store could rely on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::handle::Handle;
use crate::disk::engine::{Engine, Fill, Transaction, Visit};
use crate::disk::file_system::File;
use crate::disk::{DiskError, OnPath, never_retried};

pub(super) struct MapEngine {
    file: Handle,
    path: PathBuf,
}

impl MapEngine {
    /// Like redb, it makes durable what it finds.
    pub(super) fn open(file: Handle, path: &Path) -> Result<Self, DiskError> {
        let engine = Self { file, path: path.into() };
        engine.sync().map(|()| engine)
    }

    fn load(&self) -> Result<Map, DiskError> {
        let map = self.file.with_bytes(Map::decode).on("use", &self.path)?;
        map.ok_or_else(|| DiskError::damaged(&self.path, "a length is out of range"))
    }

    fn sync(&self) -> Result<(), DiskError> {
        self.file.sync_data().map_err(never_retried).on("use", &self.path)
    }
}

impl Engine for MapEngine {
    fn scan(&self, visit: &mut Visit) -> Result<(), DiskError> {
        self.load()?.0.iter().try_for_each(|(key, value)| visit(key, value))
    }

    fn commit(&mut self, fill: &mut Fill) -> Result<Duration, DiskError> {
        let mut map = self.load()?;
        fill(&mut map)?;
        let written = self.file.change(|file, has_room| file.replace(map.encode(), has_room));
        written.on("use", &self.path)?;
        self.sync().map(|()| Duration::ZERO)
    }
}

struct Map(BTreeMap<Vec<u8>, Vec<u8>>);

impl Map {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for field in self.0.iter().flat_map(|(key, value)| [key, value]) {
            bytes.extend_from_slice(&(field.len() as u32).to_le_bytes());
            bytes.extend_from_slice(field);
        }
        bytes
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut map = BTreeMap::new();
        while !bytes.is_empty() {
            map.insert(take_field(&mut bytes)?, take_field(&mut bytes)?);
        }
        Some(Self(map))
    }
}

fn take_field(bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let len = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
    bytes.split_off(..len as usize).map(<[u8]>::to_vec)
}

impl Transaction for Map {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError> {
        Ok(self.0.get(key).cloned())
    }

    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError> {
        self.0.insert(key.into(), value.into());
        Ok(())
    }

    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError> {
        self.0.remove(key);
        Ok(())
    }
}
