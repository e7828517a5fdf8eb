//! Which of the WAL's segments may go: those that a checkpoint covers, and that no follower or
//! backup needs.

use quorate_wal::{Error, Wal};

/// Followers and the backup may hold back this much of the WAL, or as much as the state takes if
/// that is more. Beyond that, a snapshot is the shorter way.
const LEAST_HELD_BYTES: u64 = 2 << 30;

pub(super) struct Purging {
    keep_segments: usize,
    least_held_bytes: u64,
    /// A durable checkpoint holds everything up to this index.
    pub checkpointed: u64,
    /// For each of these, a follower lacks the entries after it.
    pub needed_after: Vec<u64>,
    /// The backup wants what is left of the entries from this one on.
    pub unarchived: Option<u64>,
}

impl Purging {
    pub(super) fn new(keep_segments: usize) -> Self {
        let (checkpointed, needed_after, unarchived) = Default::default();
        let least_held_bytes = LEAST_HELD_BYTES;
        Self { keep_segments, least_held_bytes, checkpointed, needed_after, unarchived }
    }

    /// A follower whose next entry is gone holds nothing back. Consensus need not be told: the
    /// read fails, and it sends a snapshot.
    pub(super) fn purge(&self, wal: &mut Wal, state_bytes: u64) -> Result<(), Error> {
        let limit = self.least_held_bytes.max(state_bytes);
        let can_serve = |index: &u64| wal.bytes_from(index + 1).is_some_and(|it| it <= limit);
        let archived = self.unarchived.map(|first| first.max(wal.first_index()).saturating_sub(1));
        let through = self.needed_after.iter().copied().chain(archived).filter(can_serve);
        wal.purge(through.fold(self.checkpointed, u64::min), self.keep_segments)
    }

    /// For a full disk.
    pub(super) fn purge_despite_followers(&self, wal: &mut Wal) -> Result<(), Error> {
        wal.purge(self.checkpointed, self.keep_segments)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use quorate_wal::{MemoryDirectory, Metadata, Options};

    use super::*;

    const SEGMENT: u64 = 4096;

    /// Entries 1 to 20, each in a segment of its own, and checkpointed up to 18.
    fn log(needed_after: &[u64]) -> (Wal, Purging) {
        let (first_segment_bytes, segment_bytes) = (SEGMENT, SEGMENT);
        let options =
            Options { first_segment_bytes, segment_bytes, background: false, ..Options::default() };
        let dir = Arc::new(MemoryDirectory::default());
        let mut wal = Wal::create(dir, options, Metadata::default()).unwrap();
        for index in 1..=20 {
            wal.append_entry(index, 1, 0, &[7; 3850]);
            wal.sync().unwrap();
        }
        let (least_held_bytes, needed_after) = (10 * SEGMENT, needed_after.into());
        (wal, Purging { least_held_bytes, checkpointed: 18, needed_after, ..Purging::new(1) })
    }

    fn first_entry(wal: &Wal) -> u64 {
        (1..).find(|&index| wal.reader().read(index..=index, 1, 0).is_ok()).unwrap()
    }

    #[test]
    fn followers_hold_segments_back_up_to_the_limit_or_the_size_of_the_state() {
        for (needed_after, state_segments, first) in [
            (&[][..], 0, 19),
            (&[20], 0, 19),
            (&[15, 10], 0, 11),
            (&[9], 0, 19),
            (&[9, 15], 0, 16),
            (&[9, 15], 11, 10),
        ] {
            let (mut wal, purging) = log(needed_after);
            purging.purge(&mut wal, state_segments * SEGMENT).unwrap();
            assert_eq!(first_entry(&wal), first, "{needed_after:?}");
        }
    }

    #[test]
    fn the_backup_holds_what_is_left_of_its_entries_up_to_the_limit() {
        let (mut wal, mut purging) = log(&[]);
        for (unarchived, first) in [(12, 12), (0, 12), (15, 15), (21, 19)] {
            purging.unarchived = Some(unarchived);
            purging.purge(&mut wal, 0).unwrap();
            assert_eq!(first_entry(&wal), first, "{unarchived}");
        }
        let (mut wal, mut purging) = log(&[]);
        purging.unarchived = Some(5);
        purging.purge(&mut wal, 0).unwrap();
        assert_eq!(first_entry(&wal), 19);
    }

    #[test]
    fn a_full_disk_ends_the_hold_for_good() {
        let (mut wal, mut purging) = log(&[12]);
        purging.purge_despite_followers(&mut wal).unwrap();
        assert_eq!(first_entry(&wal), 19);
        purging.checkpointed = 19;
        purging.purge(&mut wal, 0).unwrap();
        assert_eq!(first_entry(&wal), 20);
    }
}
