//! The note that tells the next start that this member's alarm is the quota's, not an operator's.

use std::sync::Arc;

use crate::disk::{DataDir, DiskError};

const NAME: &str = "out-of-space";
/// An earlier release leaves the note empty, and does not mark the alarm's entry.
const TEXT: &[u8] = b"marked in the log\n";

#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub applied_index: u64,
    pub is_quotas: bool,
}

/// Changing it blocks.
pub(super) struct RanOutNote {
    dir: Arc<DataDir>,
    exists: bool,
    /// It is an earlier release's, and stays until the WAL has been replayed.
    is_only_record: bool,
    /// The index of a snapshot with the alarm, which a crash could bring in before it is applied.
    needed_until: u64,
}

impl RanOutNote {
    pub(super) fn open(dir: Arc<DataDir>) -> Self {
        let text = dir.read_note(NAME).ok().flatten();
        let is_only_record = text.as_ref().is_some_and(Vec::is_empty);
        Self { exists: text.is_some(), is_only_record, dir, needed_until: 0 }
    }

    /// True, once, if it speaks for whichever alarm stands at the end of the WAL.
    pub(super) fn take_only_record(&mut self) -> bool {
        std::mem::take(&mut self.is_only_record)
    }

    pub(super) fn exists(&self) -> bool {
        self.exists
    }

    pub(super) fn keep_until(&mut self, index: u64) -> Result<(), DiskError> {
        self.needed_until = self.needed_until.max(index);
        self.set(true)
    }

    pub(super) fn is_stale(&self, standing: Standing) -> bool {
        self.exists != self.is_wanted(standing)
    }

    pub(super) fn update(&mut self, standing: Standing) -> Result<(), DiskError> {
        self.set(self.is_wanted(standing))
    }

    fn is_wanted(&self, Standing { applied_index, is_quotas }: Standing) -> bool {
        is_quotas || self.is_only_record || applied_index < self.needed_until
    }

    fn set(&mut self, exists: bool) -> Result<(), DiskError> {
        match (self.exists, exists) {
            (false, true) => self.dir.write_note(NAME, TEXT)?,
            (true, false) => self.dir.remove_note(NAME)?,
            _ => {}
        }
        self.exists = exists;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::DirSettings;

    #[test]
    fn the_note_for_a_snapshot_stays_until_the_member_has_come_as_far() {
        let temp = tempfile::TempDir::new().unwrap();
        let settings = DirSettings { data_dir: temp.path().into(), ..Default::default() };
        let dir = DataDir::open(&settings).unwrap();
        let mut note = RanOutNote::open(dir.clone());
        note.keep_until(10).unwrap();
        let on_disk = [(9, false), (10, true), (10, false)].map(|(applied_index, is_quotas)| {
            note.update(Standing { applied_index, is_quotas }).unwrap();
            RanOutNote::open(dir.clone()).exists()
        });
        assert_eq!(on_disk, [true, true, false]);
    }
}
