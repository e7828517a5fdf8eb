//! Gathers what apply has changed, and decides when the checkpoint store is to commit it.

use std::mem;
use std::time::{Duration, Instant};

use super::waiter::Caller;
use crate::state::{Change, State, View};

/// Changes gather for this long, or until they fill a commit.
const INTERVAL: Duration = Duration::from_secs(1);

/// With this much queued, checkpoints no longer leave the disk to the log.
const HURRY_BYTES: usize = 256 << 20;

/// With this much queued, apply waits. It is shared with the state until compacted.
const BACKLOG_BYTES: usize = 1 << 30;

pub(crate) struct Checkpoint<C> {
    pub index: u64,
    /// `None`: the store does not lead up to this state, and must be rebuilt.
    pub changes: Option<Vec<Change>>,
    /// With those who asked for it.
    pub rebuild: Option<(View, Vec<C>)>,
    pub bytes: usize,
}

/// What comes back from the store.
pub(crate) enum Report {
    Finished { bytes: usize },
    StoreIsSpent,
}

pub(crate) enum Due<T> {
    Now(T),
    /// At that time, or else after a change or a report.
    Later(Option<Instant>),
    /// Nothing more may be applied until there has been a report.
    Overdue,
}

pub(crate) struct CheckpointQueue<C> {
    commit_bytes: usize,
    queued_bytes: usize,
    changes: Vec<Change>,
    bytes: usize,
    dirty_since: Option<Instant>,
    store_is_stale: bool,
    defragmenters: Vec<C>,
}

impl<C: Caller> CheckpointQueue<C> {
    pub(crate) fn new(commit_bytes: usize) -> Self {
        Self {
            commit_bytes,
            queued_bytes: 0,
            changes: Vec::new(),
            bytes: 0,
            dirty_since: None,
            store_is_stale: false,
            defragmenters: Vec::new(),
        }
    }

    pub(crate) fn gather(&mut self, changes: Vec<Change>, now: Instant) {
        self.bytes += changes.iter().map(Change::bytes).sum::<usize>();
        self.changes.extend(changes);
        self.dirty_since.get_or_insert(now);
    }

    pub(crate) fn state_replaced(&mut self) {
        self.store_is_stale = true;
    }

    pub(crate) fn defragment(&mut self, caller: C, now: Instant) {
        self.defragmenters.retain(|waiting| !waiting.has_gone());
        self.defragmenters.push(caller);
        self.dirty_since.get_or_insert(now);
    }

    pub(crate) fn report(&mut self, report: Report) {
        match report {
            Report::Finished { bytes } => self.queued_bytes -= bytes,
            Report::StoreIsSpent => self.store_is_stale = true,
        }
    }

    pub(crate) fn is_hurried(&self) -> bool {
        self.queued_bytes > HURRY_BYTES
    }

    pub(crate) fn poll(&mut self, state: &State, now: Instant) -> Due<Checkpoint<C>> {
        let Some(due) = self.dirty_since.map(|since| since + INTERVAL) else {
            return Due::Later(None);
        };
        let (is_full, is_writing) = (self.bytes >= self.commit_bytes, self.queued_bytes > 0);
        if now < due && !is_full && !self.must_rebuild() {
            return Due::Later(Some(due));
        }
        if is_writing && self.queued_bytes + self.bytes > BACKLOG_BYTES {
            return Due::Overdue;
        }
        // A rebuild holds a whole view, so those do not pile up.
        if is_writing && (!is_full || self.must_rebuild()) {
            return Due::Later(None);
        }
        self.take(state).map_or(Due::Later(None), Due::Now)
    }

    /// All that has gathered, due or not.
    pub(crate) fn take(&mut self, state: &State) -> Option<Checkpoint<C>> {
        self.dirty_since.take()?;
        let view = state.view();
        let rebuild =
            self.must_rebuild().then(|| (view.clone(), mem::take(&mut self.defragmenters)));
        let mut changes = mem::take(&mut self.changes);
        changes.extend(state.meta_changes());
        let changes = (!mem::take(&mut self.store_is_stale)).then_some(changes);
        let bytes = size_of::<Checkpoint<C>>() + mem::take(&mut self.bytes);
        self.queued_bytes += bytes;
        Some(Checkpoint { index: view.applied_index(), changes, rebuild, bytes })
    }

    fn must_rebuild(&self) -> bool {
        self.store_is_stale || !self.defragmenters.is_empty()
    }
}
