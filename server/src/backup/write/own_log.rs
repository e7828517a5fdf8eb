//! The entries that this member has applied, and whether an archive's are the same.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorate_proto::raftpb::Entry;
use quorate_wal::{CommittedReader, Error, Position, Reader};
use tokio_util::sync::CancellationToken;

use super::trail::place_of;
use super::{Source, Trail};
use crate::backup::name::{contradict, fingerprint};
use crate::backup::{ArchiveError, Place};
use crate::disk::raft_entry;
use crate::runtime::Runtime;
use crate::state::View;

/// For a request, behind elections and changes of members.
const MOST_LOOKED_BACK: usize = 64;

const CATCH_UP_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Same,
    Different,
    /// The entry has left the WAL, or one of the fingerprints is unknown.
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

    /// The term and the fingerprint at that index, unless its entry has left the WAL.
    async fn identify(&self, index: u64) -> Result<Option<(u64, u32)>, ArchiveError> {
        let mut found = None;
        for earlier in (1..=index).rev().take(MOST_LOOKED_BACK) {
            let Some(entry) = self.read(earlier, 0).await?.and_then(|mut it| it.pop()) else {
                break;
            };
            let (_, print) = found.get_or_insert((entry.term, 0));
            *print = fingerprint(0, &entry);
            if *print != 0 {
                break;
            }
        }
        Ok(found)
    }

    /// The newest state, and its place.
    pub(super) async fn view(&self) -> Result<(Arc<View>, Place), ArchiveError> {
        let view = self.source.view().await;
        let place = place_of(&view, self.runtime.wall_time().into());
        let print = self.identify(place.index).await?.map_or(0, |(_, print)| print);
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
        Ok(match self.identify(place.index).await? {
            Some((term, print)) if term != place.term || contradict(print, place.print) => {
                Verdict::Different
            }
            Some((_, print)) if print != 0 && place.print != 0 => Verdict::Same,
            _ => Verdict::Unknown,
        })
    }
}
