//! Lets a state read its values from the bbolt file that it was loaded from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file_system::File;
use super::segment_dir;
use crate::state::Record;
use crate::values::{Place, Segment};

/// A place has a 32-bit offset, so each stretch of the file passes for a segment of its own.
const STRETCH_BYTES: u64 = 1 << 31;

pub(super) struct BorrowedValues {
    path: PathBuf,
    file: Arc<dyn File>,
    stretches: Vec<Arc<Segment>>,
}

impl BorrowedValues {
    pub(super) fn new(path: &Path, file: Box<dyn File>) -> Self {
        Self { path: path.into(), file: file.into(), stretches: Vec::new() }
    }

    /// Frees the value of `record`, which was made from the `row` at `offset` in the file.
    pub(super) fn leave(&mut self, record: &Record, row: &[u8], offset: u64) {
        let (value, lease) = (record.value(), record.around_value().1);
        let Some(start) = row.len().checked_sub(lease.len() + value.len()) else { return };
        // In a row that is not encoded as etcd does it, the value lies elsewhere.
        if value.len() == 0 || !value.matches(&row[start..][..value.len()]) {
            return;
        }
        let offset = offset + start as u64;
        let stretch = (offset / STRETCH_BYTES) as usize;
        while self.stretches.len() <= stretch {
            let start = self.stretches.len() as u64 * STRETCH_BYTES;
            let reader = segment_dir::reader(self.file.clone(), start);
            self.stretches.push(Segment::new(0, self.path.clone(), None, u32::MAX, reader));
        }
        let (segment, offset) = (self.stretches[stretch].clone(), (offset % STRETCH_BYTES) as u32);
        value.settle(Place { segment, offset, stored_len: value.len() as u32 });
        value.evict();
    }
}
