//! Gathers what apply has changed, and decides when the checkpoint store is to commit it.

use std::mem;
use std::time::{Duration, Instant};

use super::waiter::Caller;
use crate::state::{Change, State, View};

/// Changes gather for this long, or until they fill a commit.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Checkpoint<C> {
    pub index: u64,
    /// The changes begin at the leader's snapshot with this index, not where the last ones ended.
    pub snapshot: Option<u64>,
    pub changes: Vec<Change>,
    /// To be indexed anew after the changes, with those who asked for it.
    pub rebuild: Option<(View, Vec<C>)>,
    pub is_trimming: bool,
    pub bytes: usize,
}

/// What comes back from the store.
pub(crate) enum Report {
    Finished { bytes: usize },
    WantsRebuild,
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
    /// With this much queued, apply waits. With half, checkpoints no longer leave the disk to the log.
    backlog_bytes: usize,
    queued_bytes: usize,
    changes: Vec<Change>,
    bytes: usize,
    dirty_since: Option<Instant>,
    snapshot: Option<u64>,
    wants_rebuild: bool,
    defragmenters: Vec<C>,
}

impl<C: Caller> CheckpointQueue<C> {
    pub(crate) fn new(commit_bytes: usize, backlog_bytes: usize) -> Self {
        Self {
            commit_bytes,
            backlog_bytes,
            queued_bytes: 0,
            changes: Vec::new(),
            bytes: 0,
            dirty_since: None,
            snapshot: None,
            wants_rebuild: false,
            defragmenters: Vec::new(),
        }
    }

    pub(crate) fn gather(&mut self, changes: Vec<Change>, now: Instant) {
        self.bytes += changes.iter().map(Change::bytes).sum::<usize>();
        self.changes.extend(changes);
        self.dirty_since.get_or_insert(now);
    }

    /// By the leader's snapshot at `index`, which has a store of its own.
    pub(crate) fn state_replaced(&mut self, index: u64) {
        (self.snapshot, self.changes, self.bytes) = (Some(index), Vec::new(), 0);
    }

    pub(crate) fn defragment(&mut self, caller: C, now: Instant) {
        self.defragmenters.retain(|waiting| !waiting.has_gone());
        self.defragmenters.push(caller);
        self.dirty_since.get_or_insert(now);
    }

    pub(crate) fn report(&mut self, report: Report) {
        match report {
            Report::Finished { bytes } => self.queued_bytes -= bytes,
            Report::WantsRebuild => self.wants_rebuild = true,
        }
    }

    pub(crate) fn is_hurried(&self) -> bool {
        self.queued_bytes > self.backlog_bytes / 2
    }

    /// The memory that changes hold until they are stored.
    pub(crate) fn held_bytes(&self) -> usize {
        self.queued_bytes + self.bytes
    }

    pub(crate) fn poll(&mut self, state: &State, now: Instant) -> Due<Checkpoint<C>> {
        if self.wants_rebuild {
            self.dirty_since.get_or_insert(now);
        }
        let Some(due) = self.dirty_since.map(|since| since + INTERVAL) else {
            return Due::Later(None);
        };
        let (is_full, is_writing) = (self.bytes >= self.commit_bytes, self.queued_bytes > 0);
        if now < due && !is_full && !self.must_rebuild() && self.snapshot.is_none() {
            return Due::Later(Some(due));
        }
        if is_writing && self.held_bytes() > self.backlog_bytes {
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
        self.wants_rebuild = false;
        let bytes = size_of::<Checkpoint<C>>() + mem::take(&mut self.bytes);
        self.queued_bytes += bytes;
        let (index, is_trimming) = (view.applied_index(), view.is_trimming());
        Some(Checkpoint {
            index,
            snapshot: self.snapshot.take(),
            changes,
            rebuild,
            is_trimming,
            bytes,
        })
    }

    fn must_rebuild(&self) -> bool {
        self.wants_rebuild || !self.defragmenters.is_empty()
    }
}
