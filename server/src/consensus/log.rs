//! The log as raft reads it: the recent part in memory, and before that the shelf.

use std::collections::VecDeque;

use quorate_proto::raftpb::{Entry, EntryType};
use raft::{GetEntriesContext, RaftState, StorageError, eraftpb};

use super::shelf::Shelf;
use super::{Recovered, convert};

/// What an entry costs in memory beyond its payload.
const ENTRY_OVERHEAD: u64 = 96;

pub(super) fn weight(entry: &Entry) -> u64 {
    ENTRY_OVERHEAD + entry.data().len() as u64
}

/// When the log is cut. A follower that needs an entry from before the cut gets a snapshot,
/// unless it was there at the cut, and so had its entries shelved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    /// `--snapshot-count`: entries between cuts, unless their bytes call for one sooner.
    pub cut_every: u64,
    /// `--snapshot-catchup-entries`: applied entries that a cut leaves.
    pub keep: u64,
    /// The most that a cut leaves of applied entries in memory.
    pub memory_bytes: u64,
}

struct Slot {
    entry: Entry,
    /// The weight of the log up to and including this entry.
    end: u64,
}

pub(super) struct Log {
    initial: RaftState,
    /// It ends just before the first slot.
    shelf: Shelf,
    /// The weight of the log before the first slot.
    weight_before: u64,
    slots: VecDeque<Slot>,
    /// Entries up to here are never shelved. In a WAL from etcd, `--force-new-cluster` may have put
    /// them in place of others of the same index and term, which a read could not tell apart.
    last_recovered: u64,
    /// What to answer when raft asks for shelved entries.
    lent: Option<Vec<Entry>>,
    applied: u64,
    last_cut_at: u64,
    snapshot_index: u64,
    /// No change of members lies after this index, which spares most proposals a search for one.
    last_conf_change: u64,
}

impl Log {
    pub(super) fn new(Recovered { hard_state, applied, entries }: Recovered) -> Self {
        // An applied entry can serve as the base, which keeps those after it for followers.
        let (base, entries) = match &entries[..] {
            [first, rest @ ..] if (2..=applied.index).contains(&first.index) => {
                ((first.index, first.term), rest)
            }
            [first, ..] if first.index == 1 => ((0, 0), &entries[..]),
            all => ((applied.index, applied.term), all),
        };
        let hard_state = eraftpb::HardState {
            term: hard_state.term,
            vote: hard_state.vote,
            commit: hard_state.commit.max(applied.index),
            ..Default::default()
        };
        let mut log = Self {
            initial: RaftState::new(hard_state, convert::conf_state_in(&applied.conf_state)),
            shelf: Shelf::empty_after(base.0, base.1),
            weight_before: 0,
            slots: VecDeque::new(),
            last_recovered: entries.last().map_or(0, |last| last.index),
            lent: None,
            applied: applied.index,
            last_cut_at: base.0,
            snapshot_index: 0,
            last_conf_change: 0,
        };
        log.append(entries);
        log
    }

    /// Entries replace any at or after their own index.
    pub(super) fn append(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        self.slots.truncate(self.count_through(first.index - 1));
        let mut end = self.end_at(u64::MAX);
        self.slots.extend(entries.iter().map(|entry| {
            end += weight(entry);
            if entry.r#type() != EntryType::EntryNormal {
                self.last_conf_change = entry.index;
            }
            Slot { entry: entry.clone(), end }
        }));
    }

    pub(super) fn restart_at(&mut self, index: u64, term: u64) {
        self.slots.clear();
        self.shelf = Shelf::empty_after(index, term);
        self.last_cut_at = index;
        self.snapshot_index = index;
    }

    /// The index of the last snapshot received.
    pub(super) fn snapshot_index(&self) -> u64 {
        self.snapshot_index
    }

    pub(super) fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    pub(super) fn lend(&mut self, entries: Option<Vec<Entry>>) {
        self.lent = entries;
    }

    pub(super) fn note_applied(&mut self, index: u64) {
        self.applied = index;
    }

    pub(super) fn bytes_after(&self, index: u64) -> u64 {
        self.end_at(u64::MAX) - self.end_at(index)
    }

    pub(super) fn entries_after(&self, index: u64) -> impl Iterator<Item = &Entry> {
        self.slots.range(self.count_through(index)..).map(|slot| &slot.entry)
    }

    pub(super) fn has_conf_change(&self, after: u64, through: u64) -> bool {
        let through = through.min(self.last_conf_change).max(after);
        (self.slots.range(self.count_through(after)..self.count_through(through)))
            .any(|slot| slot.entry.r#type() != EntryType::EntryNormal)
    }

    pub(super) fn is_due_for_cut(&self, applied: u64, retention: &Retention) -> bool {
        applied.saturating_sub(self.last_cut_at) > retention.cut_every
            || self.end_at(applied).saturating_sub(self.end_at(self.last_cut_at))
                > retention.memory_bytes / 2
    }

    /// `needed_after`: a live follower still lacks the entries after this index. raft applies only
    /// what this member has made durable, so all that leaves memory is in the WAL.
    pub(super) fn cut(&mut self, applied: u64, needed_after: Option<u64>, retention: &Retention) {
        let applied_end = self.end_at(applied);
        let is_spare = |slot: &mut Slot| {
            let (index, behind) = (slot.entry.index, applied_end.saturating_sub(slot.end));
            let is_needed = needed_after.is_some_and(|needed| index > needed);
            let is_old = index.saturating_add(retention.keep) <= applied;
            behind > retention.memory_bytes || (is_old && !is_needed)
        };
        while let Some(slot) = self.slots.pop_front_if(is_spare) {
            self.shelf.push(slot.entry.index, slot.entry.term);
            self.weight_before = slot.end;
        }
        self.shelve_only_after(needed_after);
        self.last_cut_at = applied;
    }

    /// `None` clears the shelf.
    pub(super) fn shelve_only_after(&mut self, index: Option<u64>) {
        self.shelf.drop_through(index.unwrap_or(u64::MAX).max(self.last_recovered));
    }

    fn count_through(&self, index: u64) -> usize {
        index.saturating_sub(self.shelf.end()).min(self.slots.len() as u64) as usize
    }

    fn end_at(&self, index: u64) -> u64 {
        self.count_through(index).checked_sub(1).map_or(self.weight_before, |at| self.slots[at].end)
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.shelf.end() {
            // Only an append can wait, and all else that raft reads is unapplied.
            if low <= self.shelf.base() || !context.can_async() {
                return Err(StorageError::Compacted.into());
            }
            let lent = self.lent.as_ref().ok_or(StorageError::LogTemporarilyUnavailable)?;
            return Ok(lent.iter().cloned().map(convert::entry_in).collect());
        }
        let limit = self.end_at(low).saturating_add(max_size.into().unwrap_or(u64::MAX));
        let slots = self.slots.range(self.count_through(low - 1)..self.count_through(high - 1));
        let fitting = slots.take_while(|slot| slot.end <= limit);
        Ok(fitting.map(|slot| convert::entry_in(slot.entry.clone())).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.shelf.end() + 1) {
            None => Ok(self.shelf.run_at(index).ok_or(StorageError::Compacted)?.1),
            Some(offset) => (self.slots.get(offset as usize))
                .map(|slot| slot.entry.term)
                .ok_or(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.shelf.base() + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.shelf.end() + self.slots.len() as u64)
    }

    /// Only a lower bound on the index: the member sends whatever it has applied by then.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<eraftpb::Snapshot> {
        let index = self.applied.max(self.shelf.end());
        if index == 0 {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        let mut snapshot = eraftpb::Snapshot::default();
        snapshot.mut_metadata().index = index;
        Ok(snapshot)
    }
}
