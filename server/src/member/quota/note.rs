//! The note that tells the next start that this member's alarm is the quota's, not an operator's.

use std::sync::Arc;

use tracing::warn;

use crate::disk::{DataDir, DiskError};

/// The file is empty, so that a full disk takes it.
const NAME: &str = "quota-alarm";
/// An earlier release does not mark the alarm's entry, so its note is the only record.
const EARLIER_NAME: &str = "out-of-space";

/// A term and an index.
pub(super) type Position = (u64, u64);

#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub applied_index: u64,
    pub is_quotas: bool,
}

/// Changing it blocks.
pub(super) struct RanOutNote {
    dir: Arc<DataDir>,
    /// Unknown after a failure.
    exists: Option<bool>,
    has_earlier: bool,
    /// The end of the WAL that the earlier release left, until the member has come as far.
    earlier_speaks_until: Option<Position>,
    /// The index of a snapshot with the alarm, which a crash could bring in before it is applied.
    needed_until: u64,
}

impl RanOutNote {
    pub(super) fn open(dir: Arc<DataDir>, wal_end: Position) -> Result<Self, DiskError> {
        let exists = Some(dir.read_note(NAME)?.is_some());
        let has_earlier = dir.read_note(EARLIER_NAME)?.is_some();
        let earlier_speaks_until = has_earlier.then_some(wal_end);
        Ok(Self { dir, exists, has_earlier, earlier_speaks_until, needed_until: 0 })
    }

    /// True if an earlier release's note speaks for whichever alarm stands at `applied`.
    pub(super) fn earlier_speaks_at(&mut self, applied: Position) -> bool {
        let speaks = self.earlier_speaks_until.is_some();
        self.earlier_speaks_until.take_if(|end| applied >= *end);
        speaks
    }

    pub(super) fn awaits_earlier(&self) -> bool {
        self.earlier_speaks_until.is_some()
    }

    pub(super) fn exists(&self) -> bool {
        self.exists == Some(true)
    }

    pub(super) fn keep_until(&mut self, index: u64) {
        self.needed_until = self.needed_until.max(index);
        self.set_or_warn(true);
    }

    pub(super) fn is_stale(&self, standing: Standing) -> bool {
        self.exists != Some(self.is_wanted(standing))
    }

    pub(super) fn update(&mut self, standing: Standing) {
        self.set_or_warn(self.is_wanted(standing));
    }

    fn is_wanted(&self, Standing { applied_index, is_quotas }: Standing) -> bool {
        is_quotas || applied_index < self.needed_until
    }

    /// A failure stops nothing: an alarm without its note only waits for a compaction.
    fn set_or_warn(&mut self, exists: bool) {
        let was_failing = self.exists.is_none();
        if let (Err(error), false) = (self.set(exists), was_failing) {
            warn!(%error, "cannot note whose the NOSPACE alarm is; trying again");
        }
    }

    fn set(&mut self, exists: bool) -> Result<(), DiskError> {
        match (self.exists.take() == Some(exists), exists) {
            (true, _) => {}
            (false, true) => self.dir.write_note(NAME, b"")?,
            (false, false) => self.dir.remove_note(NAME)?,
        }
        if self.has_earlier && !self.awaits_earlier() {
            self.dir.remove_note(EARLIER_NAME)?;
            self.has_earlier = false;
        }
        self.exists = Some(exists);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::DirSettings;

    fn data_dir() -> (tempfile::TempDir, Arc<DataDir>) {
        let temp = tempfile::TempDir::new().unwrap();
        let settings = DirSettings { data_dir: temp.path().into(), ..Default::default() };
        (temp, DataDir::open(&settings).unwrap())
    }

    #[test]
    fn the_note_for_a_snapshot_stays_until_the_member_has_come_as_far() {
        let (_temp, dir) = data_dir();
        let open = || RanOutNote::open(dir.clone(), (0, 0)).unwrap();
        let mut note = open();
        note.keep_until(10);
        let on_disk = [(9, false), (10, true), (10, false)].map(|(applied_index, is_quotas)| {
            note.update(Standing { applied_index, is_quotas });
            open().exists()
        });
        assert_eq!(on_disk, [true, true, false]);
    }

    #[test]
    fn an_earlier_releases_note_ends_with_its_wal_or_with_a_later_term() {
        for end in [(2, 10), (3, 9)] {
            let (_temp, dir) = data_dir();
            dir.write_note(EARLIER_NAME, b"").unwrap();
            let mut note = RanOutNote::open(dir.clone(), (2, 10)).unwrap();
            let speaks_and_stays = [(2, 8), end, (3, 11)].map(|applied| {
                let speaks = note.earlier_speaks_at(applied);
                note.update(Standing { applied_index: applied.1, is_quotas: true });
                (speaks, dir.read_note(EARLIER_NAME).unwrap().is_some())
            });
            assert_eq!(speaks_and_stays, [(true, true), (true, false), (false, false)]);
        }
    }
}
