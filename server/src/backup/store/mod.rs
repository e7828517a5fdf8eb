//! Where an archive's objects are kept.

mod directory;
mod location;
mod objects;

use async_trait::async_trait;
use bytes::Bytes;

pub(crate) use location::Location;
pub(crate) use objects::Purpose;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct StoreError(pub String);

/// Paths begin below the archive's URL. An object appears whole, and is durable by then.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn put(&self, path: &str, bytes: Bytes) -> Result<(), StoreError>;
    /// `None` if it is not there.
    async fn get(&self, path: &str) -> Result<Option<Bytes>, StoreError>;
    /// The path and size of each object in `folder` that sorts after `after`, in any order.
    async fn list(&self, folder: &str, after: &str) -> Result<Vec<(String, u64)>, StoreError>;
    /// The names of the folders in it, in any order.
    async fn folders(&self, folder: &str) -> Result<Vec<String>, StoreError>;
    /// It is no fault if some are gone already.
    async fn delete(&self, paths: Vec<String>) -> Result<(), StoreError>;
}
