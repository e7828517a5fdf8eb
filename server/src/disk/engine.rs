//! The little that the store asks of a storage engine.

use std::time::Duration;

use super::DiskError;

/// The size of commit that engines are sized for.
pub(crate) const COMMIT_BYTES: usize = 4 << 20;

/// Takes a key and its value.
pub(crate) type Visit<'a> = dyn FnMut(&[u8], &[u8]) -> Result<(), DiskError> + 'a;
/// Fills a transaction.
pub(crate) type Fill<'a> = dyn FnMut(&mut dyn Transaction) -> Result<(), DiskError> + 'a;

/// An ordered map of bytes on disk. It need not notice damage: the store checks all that it reads.
pub(crate) trait Engine: Send {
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

pub(crate) trait Transaction {
    /// The value of a key that this transaction has not changed.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, DiskError>;
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<(), DiskError>;
    fn remove(&mut self, key: &[u8]) -> Result<(), DiskError>;
}
