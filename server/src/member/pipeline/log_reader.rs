//! Reads entries back from the WAL for a follower that is far behind, on a temporary thread.

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use quorate_proto::raftpb::Entry;
use quorate_wal::Reader;
use tracing::{info, warn};

use super::inbox::Command;
use super::{Log, Witness};
use crate::consensus::Fetch;
use crate::disk::raft_entry;
use crate::log_limiter::LogLimiter;
use crate::net::BoxError;

pub(super) struct LogReader {
    reader: Mutex<Reader>,
    log: Arc<Log>,
    witness: Option<Arc<dyn Witness>>,
    notices: LogLimiter,
}

impl LogReader {
    pub(super) fn new(reader: Reader, log: Arc<Log>, witness: Option<Arc<dyn Witness>>) -> Self {
        Self { reader: reader.into(), log, witness, notices: LogLimiter::default() }
    }

    /// The answer comes as a command. Consensus asks for one read at a time for each follower.
    pub(super) fn begin(self: &Arc<Self>, fetch: Fetch) {
        self.log.runtime.spawn(self.clone().answer(fetch).boxed());
    }

    async fn answer(self: Arc<Self>, fetch: Fetch) {
        let (member, index) = (format!("{:x}", fetch.follower), *fetch.indexes.start());
        if self.notices.admit(fetch.follower).is_some() {
            info!(member, index, "sending entries from the WAL to a member that is far behind");
        }
        let (this, wanted) = (self.clone(), fetch.clone());
        let read = self.log.runtime.off_thread(move || this.read(wanted)).await;
        let entries = read.unwrap_or_else(|stopped| Err(stopped.into())).inspect_err(|error| {
            warn!(member, %error, "cannot read entries back from the WAL; a snapshot goes instead");
        });
        let _stopping = self.log.send(Command::Fetched { fetch, entries: entries.ok() }).await;
    }

    fn read(&self, fetch: Fetch) -> Result<Vec<Entry>, BoxError> {
        let Fetch { indexes, term, enough_bytes, .. } = fetch;
        let stored = self.reader.lock().read(indexes, term, enough_bytes as usize)?;
        let entries: Vec<_> = stored.iter().map(raft_entry).collect();
        self.witness.iter().for_each(|witness| witness.read_back(&entries));
        Ok(entries)
    }
}
