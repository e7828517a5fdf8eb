//! The little that the store asks of a storage engine.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::redb_engine::Redb;
use super::sled_engine::Sled;
use crate::disk::{DiskError, Pace};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Backend {
    #[default]
    Redb,
    Sled,
}

/// The size of commit that engines are sized for.
pub(crate) const COMMIT_BYTES: usize = 4 << 20;

impl Backend {
    /// Opens the engine's files at `path`, or creates them.
    pub(super) fn open(self, path: &Path, pace: &Pace) -> Result<Box<dyn Engine>, DiskError> {
        Ok(match self {
            Self::Redb => Box::new(Redb::open(path, pace.clone())?),
            Self::Sled => Box::new(Sled::open(path)?),
        })
    }

    /// The size of value that the engine stores most cheaply.
    pub(super) fn block_bytes(self) -> usize {
        match self {
            // With its key and redb's header, a block then fills eight pages.
            Self::Redb => (32 << 10) - 128,
            // sled rewrites a whole node of values at a time, and gives a large one its own file.
            Self::Sled => 4 << 10,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Redb => "redb",
            Self::Sled => "sled",
        })
    }
}

impl FromStr for Backend {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = [Self::Redb, Self::Sled].into_iter().find(|known| known.to_string() == name);
        known.ok_or("use redb or sled")
    }
}

/// Takes a key and its value.
pub(crate) type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<(), DiskError> + 'a;
/// Fills a transaction.
pub(super) type Fill<'a> = dyn FnMut(&mut dyn Transaction) -> Result<(), DiskError> + 'a;

/// An ordered map of bytes on disk. It need not notice damage: the store checks all that it reads.
pub(super) trait Engine: Send {
    /// Visits every entry in key order.
    fn scan(&self, visit: &mut Visit) -> Result<(), DiskError>;
    /// Applies all that `fill` does, or none of it, and returns once that is durable. Gives the
    /// time that the disk took for the last step, which is the same however the rest was paced.
    fn commit(&mut self, fill: &mut Fill) -> Result<Duration, DiskError>;
    /// Whether it can be used again, without reopening, after a commit found the disk full.
    fn survives_full_disk(&self) -> bool {
        false
    }
}

pub(super) trait Transaction {
    /// The value of a key that this transaction has not changed.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError>;
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError>;
    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError>;
}
