//! Compaction. The entry only moves the revision below which reads fail; `trim` frees the records
//! afterwards, a slice at a time, so that no write waits long behind it.

use quorate_proto::error;

use super::hash::CompactionHash;
use super::history::{NEVER_COMPACTED, stored_bytes};
use super::record::{Record, RowKey};
use super::rows::{FINISHED_COMPACTION, SCHEDULED_COMPACTION, compaction_mark};
use super::{Change, Effect, RpcResult, State, View};

/// Bounds the records that trimming holds at once.
const OFFLINE_SLICE: usize = 4096;

/// How far the freeing of compacted records has got.
#[derive(Clone, Copy)]
pub(super) struct Trim {
    /// The first event not yet examined, while there is work left.
    pub next: Option<RowKey>,
    /// The newest compaction revision that trimming has begun on.
    pub started: i64,
    /// The newest that it has finished.
    pub finished: i64,
    /// The tombstones that stay because they are exactly at the compaction revision. Only a later
    /// write lets them go, so a quota that counted them could refuse writes for ever.
    pub spared_bytes: u64,
}

impl Default for Trim {
    fn default() -> Self {
        Self { next: None, started: NEVER_COMPACTED, finished: NEVER_COMPACTED, spared_bytes: 0 }
    }
}

impl View {
    /// The newest compaction whose records are all freed, or -1.
    pub(crate) fn trimmed_revision(&self) -> i64 {
        self.trim.finished
    }

    /// A compaction has records left to free.
    pub(crate) fn is_trimming(&self) -> bool {
        self.trim.next.is_some()
    }

    /// Every event at or after this is still in memory. It trails the compaction revision until
    /// trimming begins.
    pub(crate) fn history_floor(&self) -> i64 {
        self.trim.started
    }
}

impl State {
    pub(super) fn compact(&mut self, revision: i64) -> RpcResult<()> {
        let view = &mut self.view;
        if revision <= view.compact_revision() {
            return Err(error::COMPACTED);
        }
        if revision > view.revision() {
            return Err(error::FUTURE_REVISION);
        }
        let hash = CompactionHash::new(view.clone(), revision);
        // The tombstones at the previous compaction revision were spared, so start there.
        let first = RowKey::first_of(view.compact_revision());
        view.trim.next = Some(view.trim.next.map_or(first, |next| next.min(first)));
        view.history.compacted = revision;
        self.changes.push(compaction_mark(SCHEDULED_COMPACTION, revision));
        self.effects.push(Effect::Compacted { revision, hash });
        Ok(())
    }

    /// Raises the revision without a write, and compacts there.
    pub(crate) fn skip_to(&mut self, revision: i64) {
        self.view.history.revision = revision;
        let _already_compacted = self.compact(revision);
        self.effects.clear();
    }

    /// For a state that no member is serving, and whose store will be built whole.
    pub(crate) fn finish_trimming(&mut self) {
        while self.trim(OFFLINE_SLICE) {
            self.changes.clear();
        }
    }

    /// Frees what up to `budget` compacted events made obsolete. True while more remains.
    pub(crate) fn trim(&mut self, budget: usize) -> bool {
        let View { history, trim, .. } = &mut self.view;
        let Some(first) = trim.next else { return false };
        trim.started = history.compacted;
        let mut events = history.compacted_events(first);
        let slice: Vec<Record> = events.by_ref().take(budget.max(1)).cloned().collect();
        trim.next = events.next().map(|event| *event.row_key());
        drop(events);

        let mut obsolete = Vec::with_capacity(2);
        for event in slice {
            if event.is_tombstone() && event.mod_revision() == history.compacted {
                trim.spared_bytes += stored_bytes(&event);
            }
            obsolete.extend(history.made_obsolete_by(&event).cloned());
            for record in obsolete.drain(..) {
                // Those spared last time come first, so none is left by the time of any other.
                if record.is_tombstone() {
                    trim.spared_bytes = trim.spared_bytes.saturating_sub(stored_bytes(&record));
                }
                history.forget(&record);
                self.changes.push(Change::DeleteRow(record));
            }
        }
        if trim.next.is_none() && trim.finished != history.compacted {
            trim.finished = history.compacted;
            self.changes.push(compaction_mark(FINISHED_COMPACTION, trim.finished));
        }
        trim.next.is_some()
    }
}
