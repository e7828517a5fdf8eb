//! Writes values to the end of a store's newest segment.

use std::mem;
use std::sync::Arc;

use super::shelves::Shelves;
use crate::disk::files::Scratch;
use crate::disk::segment_dir::{Appender, SegmentDir};
use crate::disk::{COMMIT_BYTES, DiskError};
use crate::state::{Record, Unreadable};
use crate::values::{Packer, Place, Segment};

/// A segment takes this share of all, so that a small store can give back a little at a time.
const SEGMENT_SHARE: u64 = 16;

/// One write holds `COMMIT_BYTES`, and the rest of the value that crosses that mark.
const KEPT_BUFFER_BYTES: usize = COMMIT_BYTES + COMMIT_BYTES / 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    Compress,
    /// Writes are about to wait. A collection compresses these values later, if they live that long.
    CopyOnly,
}

pub(super) struct Segments {
    pub dir: SegmentDir,
    pub shelves: Shelves,
    newest: Option<Appender>,
    /// Made at the first write, from the newest dictionary.
    packer: Option<Packer>,
    /// Kept between writes, since the system would have to clear each page of a new one.
    buffer: Vec<u8>,
    /// Until `keep` is called, the new files go when this does.
    provisional: Option<Vec<Scratch>>,
}

impl Segments {
    pub(super) fn new(dir: SegmentDir) -> Self {
        let (shelves, buffer, provisional) = (Shelves::default(), Vec::new(), Some(Vec::new()));
        Self { dir, shelves, newest: None, packer: None, buffer, provisional }
    }

    pub(super) fn add_new(&mut self, segment: Arc<Segment>) {
        let scratch = || Scratch::new(&self.dir.volume, segment.path.clone());
        self.provisional.iter_mut().for_each(|files| files.push(scratch()));
        self.shelves.add(segment);
    }

    pub(super) fn keep(&mut self) {
        self.provisional.take().into_iter().flatten().for_each(Scratch::keep);
    }

    /// Nothing more is written to that segment.
    pub(super) fn seal(&mut self, number: u64) {
        self.newest.take_if(|newest| newest.segment.number == number);
    }

    /// Gives each value a new, durable place, and then shows its record to `on_stored`. Those that
    /// cannot be read stay where they are, and the first of them is returned.
    pub(super) fn store(
        &mut self,
        mut records: &[Record],
        effort: Effort,
        mut on_stored: impl FnMut(&[Record]),
    ) -> Result<Option<Unreadable>, DiskError> {
        let (mut packed, mut unreadable) = (mem::take(&mut self.buffer), None);
        while !records.is_empty() {
            let room = self.make_room()?;
            let (Some(newest), Some(packer)) = (&self.newest, &mut self.packer) else {
                unreachable!("there is room in a segment");
            };
            packed.clear();
            let (mut stored, mut lens) = (Vec::new(), Vec::new());
            let mut slack = 0;
            while packed.len() < room.min(COMMIT_BYTES)
                && !packer.is_due_for_training()
                && let Some(record) = records.split_off_first()
            {
                self.dir.pace.give_way();
                let start = packed.len();
                let pack = |value: &[u8]| match effort {
                    Effort::Compress => packer.pack(value, &mut packed),
                    Effort::CopyOnly => slack += Packer::copy(value, &mut packed),
                };
                match record.with_value(pack) {
                    Ok(()) => {
                        stored.push(record.clone());
                        lens.push((packed.len() - start) as u32);
                    }
                    Err(error) => _ = unreadable.get_or_insert(error),
                }
            }
            let mut offset = newest.segment.len();
            newest.append(&packed, &self.dir.pace)?;
            newest.sync()?;
            self.shelves.note_slack(newest.segment.number, slack as u64);
            for (record, stored_len) in stored.iter().zip(lens) {
                let place = Place { segment: newest.segment.clone(), offset, stored_len };
                offset += stored_len;
                record.value().place().iter().for_each(|old| self.shelves.discount(old));
                self.shelves.count(record, &place);
                record.value().settle(place);
            }
            on_stored(&stored);
        }
        packed.clear();
        packed.shrink_to(KEPT_BUFFER_BYTES);
        self.buffer = packed;
        Ok(unreadable)
    }

    /// Begins a segment if the newest is full, or its dictionary is old. Gives the room in it.
    fn make_room(&mut self) -> Result<usize, DiskError> {
        let inherited = || self.shelves.segments().rev().find_map(|it| it.dictionary.clone());
        let packer = self.packer.get_or_insert_with(|| Packer::new(inherited()));
        if packer.is_due_for_training() {
            packer.train();
            self.newest = None;
        }
        let (least, most) = self.dir.segment_bytes.clone().into_inner();
        let full = (self.shelves.live_bytes() / SEGMENT_SHARE).clamp(least.into(), most.into());
        let len = self.newest.as_ref().map_or(full, |newest| newest.segment.len().into());
        if len < full {
            return Ok((full - len) as usize);
        }
        let newest = self.dir.create(packer.dictionary().cloned())?;
        self.add_new(newest.segment.clone());
        self.dir.volume.sync(&self.dir.path)?;
        self.newest = Some(newest);
        Ok(full as usize)
    }
}
