//! A member's files, other than the log's own: the data directory, the checkpoint store and
//! snapshots. `docs/storage.md` gives the formats.

mod accepted_file;
mod backend;
pub(crate) mod bbolt;
mod borrowed_values;
mod cache;
mod data_dir;
pub(crate) mod engine;
mod error;
pub(crate) mod file_system;
pub(crate) mod files;
mod incoming;
mod layout;
mod log_entry;
mod manifest;
pub(crate) mod os;
mod pace;
mod segment_dir;
mod set_aside;
pub(crate) mod snapshot;
mod store;
pub(crate) mod transfer;
mod volume;

pub(crate) use accepted_file::load_accepted;
pub(crate) use backend::Backend;
pub(crate) use cache::Cache;
pub(crate) use data_dir::{DataDir, DirSettings};
pub(crate) use engine::COMMIT_BYTES;
pub(crate) use error::{DiskError, OnPath, never_retried, unless_missing};
pub(crate) use incoming::{ArrivingSnapshot, IncomingSnapshot};
pub(crate) use layout::{Layout, Owner};
pub(crate) use log_entry::raft_entry;
pub(crate) use manifest::Manifest;
pub(crate) use pace::Pace;
pub(crate) use store::{CheckpointStore, FreshStore, Workbench};
pub(crate) use volume::{Lock, Volume};
