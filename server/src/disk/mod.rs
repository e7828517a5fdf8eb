//! A member's files, other than the log's own: the data directory, the checkpoint store and
//! snapshots. `docs/storage.md` gives the formats.

mod backend;
pub(crate) mod bbolt;
mod data_dir;
pub(crate) mod engine;
mod error;
pub(crate) mod file_system;
pub(crate) mod files;
mod incoming;
mod layout;
mod manifest;
pub(crate) mod os;
mod pace;
mod set_aside;
pub(crate) mod snapshot;
mod store;
mod volume;

pub(crate) use backend::Backend;
pub(crate) use data_dir::{DataDir, DirSettings};
pub(crate) use engine::{COMMIT_BYTES, Visit};
pub(crate) use error::{DiskError, OnPath, never_retried, unless_missing};
pub(crate) use incoming::{IncomingSnapshot, load_accepted};
pub(crate) use layout::{Layout, Owner};
pub(crate) use manifest::Manifest;
pub(crate) use pace::Pace;
pub(crate) use store::CheckpointStore;
pub(crate) use volume::{Lock, Volume};
