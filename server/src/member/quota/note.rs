//! The note that tells the next start that this member's alarm is the quota's, not an operator's.

use std::sync::Arc;

use crate::disk::{DataDir, DiskError};

const NAME: &str = "out-of-space";

#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub applied_index: u64,
    pub is_quotas: bool,
}

/// Changing it blocks.
pub(super) struct RanOutNote {
    dir: Arc<DataDir>,
    exists: bool,
    /// The index of a snapshot with the alarm, which a crash could bring in before it is applied.
    needed_until: u64,
}

impl RanOutNote {
    pub(super) fn open(dir: Arc<DataDir>) -> Self {
        Self { exists: matches!(dir.read_note(NAME), Ok(Some(_))), dir, needed_until: 0 }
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
        is_quotas || applied_index < self.needed_until
    }

    fn set(&mut self, exists: bool) -> Result<(), DiskError> {
        match (self.exists, exists) {
            (false, true) => self.dir.write_note(NAME, b"")?,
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
