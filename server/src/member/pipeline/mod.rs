//! The path of a write after its checks: consensus, the WAL, apply, and behind them checkpoints.
//!
//! Each stage has a thread, and carries out what the machines of `replica` decide. The
//! rest of the member writes through `Log`, and reads what the stages publish on the `Board`.

mod answers;
mod applier;
mod awaiting_apply;
mod board;
mod checkpointer;
mod driver;
mod inbox;
mod log;
mod log_reader;
mod log_writer;
mod observer;
mod purging;
mod repairs;
mod request_ids;
mod slow_log;
mod snapshots;
mod stages;
mod store_keeper;
mod views;
mod waiting_reads;
mod witness;

use std::time::Duration;

pub(super) use board::Board;
pub(super) use log::Log;
pub(super) use observer::Observer;
pub(super) use snapshots::{HELD_ROUTE, SnapshotReceiver};
pub(super) use stages::{StageSettings, Stages};
pub(super) use views::{HistoryPin, ViewListener, Views};
pub(crate) use witness::Witness;

/// How often a stage tries again while the disk is full.
const DISK_FULL_RETRY: Duration = Duration::from_millis(500);
