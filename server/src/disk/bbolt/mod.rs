//! Reads and writes bbolt files whose buckets are not nested, as etcd's are. Little-endian only.

mod page;
mod reader;
mod writer;

#[cfg(test)]
mod tests;

pub(crate) use reader::{ReadError, Reader, StoredBucket};
pub(crate) use writer::{Source, size, write};
