//! A write-ahead log in etcd's format. It knows files and records, and nothing of keys.
//!
//! The log is a directory of segments named `<sequence>-<first index>.wal`. [`Wal`] appends to
//! the last one; [`read`] recovers the log, and tells a torn write from damage by the table in
//! `docs/storage.md`. A [`Reader`] fetches entries while the log is open.

mod committed;
mod error;
mod files;
mod frame;
mod memory;
mod messages;
mod reader;
mod recovery;
mod scan;
mod segment;
mod spare;
mod tail;
mod writer;

#[cfg(test)]
mod tests;

pub use committed::CommittedReader;
pub use error::{Error, RECOVERY_ADVICE};
pub use files::{Directory, File, OsDirectory};
pub use memory::{Fault, MemoryDirectory};
pub use messages::{Entry, HardState, Metadata, Position};
pub use reader::Reader;
pub use recovery::{Recovered, TornTail, read, read_keeping};
pub use segment::exists;
pub use writer::{Options, Wal};
