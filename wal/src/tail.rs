//! Tells a torn write from damage, at the place where a segment's good records end.
//!
//! A crash leaves each 512-byte sector of an unsynced write either written or as it was, which
//! is zero. A write that fails part-way leaves a prefix. Neither touches what was synced.

use crate::frame::{Record, WORD, stated_len};

const SECTOR: usize = 512;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Only zeros follow.
    Clean,
    /// What follows, up to this offset, could be an interrupted write.
    Torn {
        up_to: usize,
    },
    Damaged(&'static str),
}

/// Judges `segment[offset..]`, which does not start with a record that continues `crc`.
pub(crate) fn judge(segment: &[u8], offset: usize, crc: u32) -> Ending {
    let written = len_without_trailing_zeros(segment);
    if written <= offset {
        return Ending::Clean;
    }
    let mut later = (offset + WORD..written).step_by(WORD);
    if later.any(|at| Record::at(segment, at).is_some_and(|record| record.follows_sync())) {
        return Ending::Damaged("a later record shows that the unreadable one here was synced");
    }
    if is_unwritten(segment, offset) {
        return Ending::Torn { up_to: written };
    }
    let is_whole = |record: Record| {
        record.is_stamped() && record.continues(crc) && offset + record.frame_len() <= segment.len()
    };
    if Record::unframed_at(segment, offset).is_some_and(is_whole) {
        return Ending::Damaged("the length of a whole record is wrong");
    }
    let end = (offset + WORD).saturating_add(stated_len(&segment[offset..]).unwrap_or(0));
    let is_cut_short = written < end || segment.len() < end.next_multiple_of(WORD);
    let mut later_sectors = ((offset + 1).next_multiple_of(SECTOR)..end).step_by(SECTOR);
    if is_cut_short || later_sectors.any(|at| is_unwritten(segment, at)) {
        Ending::Torn { up_to: written }
    } else {
        Ending::Damaged("a record fails its checksum")
    }
}

const ZEROS: [u8; SECTOR] = [0; SECTOR];

/// Whether all is zero from `offset` to the end of its sector.
fn is_unwritten(segment: &[u8], offset: usize) -> bool {
    let end = (offset + 1).next_multiple_of(SECTOR).min(segment.len());
    ZEROS.starts_with(&segment[offset..end])
}

fn len_without_trailing_zeros(mut bytes: &[u8]) -> usize {
    while let Some(shorter) = bytes.strip_suffix(&ZEROS) {
        bytes = shorter;
    }
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}
