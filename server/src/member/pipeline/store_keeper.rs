//! The checkpoint store as its thread uses it: for checkpoints, and between them for its upkeep.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;

use tracing::{error, info};

use super::Board;
use crate::disk::{CheckpointStore, DiskError};
use crate::metrics;
use crate::state::{Change, View};

pub(super) struct StoreKeeper {
    store: CheckpointStore,
    /// Its engine takes no more commits, so only values are stored until the rows are rebuilt.
    is_spent: bool,
    has_asked_for_rebuild: bool,
    /// As of the last checkpoint.
    pub is_trimming: bool,
    board: Arc<Board>,
}

impl StoreKeeper {
    pub(super) fn new(store: CheckpointStore, board: Arc<Board>) -> Self {
        let cut_off = store.cut_off_values();
        if let Some(place) = cut_off.first().and_then(|record| record.value().place()) {
            let (files, first) = (cut_off.len(), place.segment.path.display());
            error!(files, %first, "files of values are missing or cut short; looking for good copies");
        }
        cut_off.into_iter().for_each(|record| board.repairs.report(record));
        let keeper = Self {
            store,
            is_spent: false,
            has_asked_for_rebuild: false,
            is_trimming: false,
            board,
        };
        keeper.report_size();
        keeper
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_spent
    }

    /// True once for each need.
    pub(super) fn asks_for_rebuild(&mut self) -> bool {
        let is_needed = self.is_spent || self.store.has_shrunk() && !self.is_trimming;
        is_needed && !std::mem::replace(&mut self.has_asked_for_rebuild, true)
    }

    pub(super) fn adopt_snapshot(&mut self, index: u64) -> Result<(), DiskError> {
        self.store.adopt_snapshot(index)?;
        (self.is_spent, self.has_asked_for_rebuild) = (false, false);
        Ok(())
    }

    pub(super) fn commit(&mut self, changes: &[Change]) -> Result<(), DiskError> {
        if self.is_spent {
            return self.store.store_values(changes);
        }
        let _timer = metrics::CHECKPOINT_SECONDS.start_timer();
        let committed = self.store.commit(changes);
        if let Some(sync_time) = self.unless_spent(committed)? {
            metrics::BACKEND_COMMIT_SECONDS.observe(sync_time.as_secs_f64());
        }
        Ok(())
    }

    /// The inner error leaves the store as it was. The outer one leaves unknown which rows a
    /// restart will find, or else is a full disk under a store that is spent.
    pub(super) fn rebuild(&mut self, view: &View) -> Result<Result<(), String>, DiskError> {
        let _timer = metrics::DEFRAG_SECONDS.start_timer();
        match self.store.reindex(view).map(|fresh| self.store.adopt(fresh)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) | Err(error) if self.is_spent => return Err(error),
            Ok(Err(error)) if !error.is_out_of_space() => return Err(error),
            Ok(Err(error)) | Err(error) => return Ok(Err(error.to_string())),
        }
        if self.is_spent {
            info!("rebuilt the checkpoint store");
        }
        (self.is_spent, self.has_asked_for_rebuild) = (false, false);
        Ok(Ok(()))
    }

    /// Stores mended values, or else moves some out of a sparse segment. False if there was neither.
    pub(super) fn tend(&mut self, context: &Context) -> Result<bool, DiskError> {
        if self.is_spent {
            return Ok(false);
        }
        let mended = self.board.repairs.take_mended(context);
        let tended = if !mended.is_empty() {
            let stored = self.store.mend(mended.clone());
            stored.inspect_err(|_| self.board.repairs.rewrite(mended))
        } else if self.store.is_sparse(self.is_trimming) {
            let unreadable = self.store.collect(self.is_trimming);
            unreadable.map(|it| it.into_iter().for_each(|it| self.board.repairs.report(it.record)))
        } else {
            return Ok(false);
        };
        self.unless_spent(tended).map(|_| true)
    }

    /// True while segments wait for their last readers.
    pub(super) fn free_segments(&mut self) -> Result<bool, DiskError> {
        let are_any_held = self.store.free_segments();
        self.report_size();
        are_any_held
    }

    fn unless_spent<T>(&mut self, result: Result<T, DiskError>) -> Result<Option<T>, DiskError> {
        match result {
            Err(error @ DiskError::StoreSpent { .. }) => {
                error!(%error, "the checkpoint store will be rebuilt; the WAL loses nothing");
                metrics::STORE_FAILURES.inc();
                (self.is_spent, self.has_asked_for_rebuild) = (true, false);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn report_size(&self) {
        self.board.gauges.store_bytes.store(self.store.size(), Relaxed);
    }
}
