//! Keeps the values of a state that no member serves out of memory, while entries are applied to it.

use super::assembly::{Assembly, evict};
use super::segments::{Effort, Segments};
use crate::disk::DiskError;
use crate::state::{Change, Record, State};

/// Many new values are compacted before this much has gathered, and so are never written.
const MOST_UNSTORED_BYTES: usize = 64 << 20;

const TRIM_SLICE: usize = 4096;

/// Dropping it removes its segments, unless they have become a store's.
pub(crate) struct Workbench {
    pub(super) segments: Segments,
    unstored: Vec<Record>,
    unstored_bytes: usize,
}

impl Workbench {
    pub(in crate::disk) fn new(assembly: Assembly) -> Result<(Self, State), DiskError> {
        let (segments, state) = assembly.finish()?;
        Ok((Self { segments, unstored: Vec::new(), unstored_bytes: 0 }, state))
    }

    /// Call after each entry. It also frees what a compaction has made obsolete.
    pub(crate) fn follow(&mut self, state: &mut State) -> Result<(), DiskError> {
        state.take_effects();
        self.take(state.take_changes());
        while state.view().is_trimming() {
            state.trim(TRIM_SLICE);
            self.take(state.take_changes());
        }
        if self.unstored_bytes >= MOST_UNSTORED_BYTES {
            let mut records = std::mem::take(&mut self.unstored);
            records.retain(|record| !record.value().is_dead());
            self.unstored_bytes = 0;
            self.segments.store(&records, Effort::Compress, evict)?;
        }
        Ok(())
    }

    fn take(&mut self, changes: Vec<Change>) {
        for change in changes {
            let bytes = change.bytes();
            match change {
                Change::PutRow(record) if record.value().len() > 0 => {
                    self.unstored_bytes += bytes;
                    self.unstored.push(record);
                }
                Change::DeleteRow(record) => _ = record.value().mark_dead(),
                _ => {}
            }
        }
    }
}
