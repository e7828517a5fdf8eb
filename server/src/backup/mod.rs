//! The backup archive: its format, the writer that runs in a member, and the reader of commands.
//!
//! An archive holds bases, which are snapshots, and chunks of committed entries with their times.
//! A restore replays chunks on a base. `docs/archive.md` gives the format.

mod archive;
mod bodies;
mod error;
mod name;
pub(crate) mod read;
mod seal;
pub(crate) mod store;
mod write;

pub(crate) use archive::Archive;
pub(crate) use error::ArchiveError;
pub(crate) use name::{Place, Time, TimelineId};
pub(crate) use seal::{Identities, Recipient};
pub(crate) use write::{Source, Trail, Writer, WriterParts, WriterSettings, leave_timeline};
