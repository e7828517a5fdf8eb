//! A member's files, other than the log's own: the data directory, the checkpoint store and
//! snapshots. `docs/storage.md` gives the formats.

pub(crate) mod bbolt;
mod data_dir;
mod error;
pub(crate) mod files;
mod incoming;
mod layout;
mod manifest;
mod pace;
mod set_aside;
pub(crate) mod snapshot;
mod store;

pub(crate) use data_dir::{DataDir, DirSettings};
pub(crate) use error::{DiskError, OnPath};
pub(crate) use incoming::{IncomingSnapshot, load_accepted};
pub(crate) use layout::{Layout, Owner};
pub(crate) use manifest::Manifest;
pub(crate) use pace::Pace;
pub(crate) use store::{Backend, COMMIT_BYTES, CheckpointStore, Visit};
