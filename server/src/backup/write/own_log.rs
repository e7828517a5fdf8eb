//! The entries that this member has applied, and whether an archive's are the same.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorate_proto::raftpb::Entry;
use quorate_wal::{CommittedReader, Error, Position, Reader};
use tokio_util::sync::CancellationToken;

use super::trail::place_of;
use super::{Source, Trail};
use crate::backup::name::fingerprint;
use crate::backup::{ArchiveError, Place};
use crate::disk::raft_entry;
use crate::runtime::Runtime;
use crate::state::View;

const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Same,
    Different,
    /// The entry has left the WAL, or is one that two clusters may have in common.
    Unknown,
    /// This member is stopping, and has not got that far.
    Ahead,
}

pub(super) struct OwnLog {
    runtime: Runtime,
    reader: Arc<Mutex<CommittedReader>>,
    pub trail: Arc<Trail>,
    pub source: Arc<dyn Source>,
    stopping: CancellationToken,
}

impl OwnLog {
    pub(super) fn new(
        runtime: Runtime,
        wal: Reader,
        trail: Arc<Trail>,
        source: Arc<dyn Source>,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            runtime,
            reader: Arc::new(CommittedReader::new(wal).into()),
            trail,
            source,
            stopping,
        }
    }

    /// Applied entries from `first` on. `None` if the WAL cannot give them, and never will.
    pub(super) async fn read(
        &self,
        first: u64,
        enough_bytes: usize,
    ) -> Result<Option<Vec<Entry>>, ArchiveError> {
        let (Place { index, term, .. }, reader) =
            (self.trail.end_of_run(first), self.reader.clone());
        let read = move || reader.lock().read(first, Position { index, term }, enough_bytes);
        match self.runtime.off_thread(read).await.map_err(ArchiveError::other)? {
            Ok(entries) => Ok(Some(entries.iter().map(raft_entry).collect())),
            Err(error) if error.is_damage() || matches!(error, Error::MissingEntry { .. }) => {
                Ok(None)
            }
            Err(error) => Err(ArchiveError::other(error)),
        }
    }

    async fn entry(&self, index: u64) -> Result<Option<Entry>, ArchiveError> {
        Ok(self.read(index, 0).await?.and_then(|mut entries| entries.pop()))
    }

    /// The newest state, and its place.
    pub(super) async fn view(&self) -> Result<(Arc<View>, Place), ArchiveError> {
        let view = self.source.view().await;
        let place = place_of(&view, self.runtime.wall_time().into());
        let print = self.entry(place.index).await?.as_ref().map_or(0, fingerprint);
        Ok((view, Place { print, ..place }))
    }

    pub(super) async fn state_bytes(&self) -> u64 {
        self.source.view().await.retained_bytes()
    }

    /// False if the member stops first.
    pub(super) async fn catch_up(&self) -> bool {
        let attempts = async {
            while !self.source.catch_up().await {
                self.runtime.sleep(CATCH_UP_PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => false,
            () = attempts => true,
        }
    }

    /// Whether that place, which has been seen in the archive, is in this cluster's log.
    pub(super) async fn judge(&self, place: Place) -> Result<Verdict, ArchiveError> {
        let is_ahead = || place.index > self.trail.applied().index;
        if is_ahead() {
            let is_current = self.catch_up().await;
            if is_ahead() {
                return Ok(if is_current { Verdict::Different } else { Verdict::Ahead });
            }
        }
        Ok(match self.entry(place.index).await? {
            None => Verdict::Unknown,
            Some(entry) if entry.term != place.term => Verdict::Different,
            Some(_) if place.print == 0 => Verdict::Unknown,
            Some(entry) if fingerprint(&entry) == place.print => Verdict::Same,
            Some(_) => Verdict::Different,
        })
    }
}
