//! The names of segment files.

use std::fmt;

use crate::{Directory, Error};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub(crate) sequence: u64,
    /// No earlier segment holds a live entry at or after this index.
    pub(crate) first_index: u64,
}

impl SegmentName {
    fn parse(name: &str) -> Option<Self> {
        let (sequence, first_index) = name.strip_suffix(".wal")?.split_once('-')?;
        let parsed = Self {
            sequence: u64::from_str_radix(sequence, 16).ok()?,
            first_index: u64::from_str_radix(first_index, 16).ok()?,
        };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}-{:016x}.wal", self.sequence, self.first_index)
    }
}

/// What a segment is called until its first records are durable. etcd's two spares have these
/// names too, so it ignores ours and we reuse its.
pub(crate) fn spare_name(sequence: u64) -> &'static str {
    if sequence.is_multiple_of(2) { "0.tmp" } else { "1.tmp" }
}

/// The segments in `dir`, oldest first.
pub(crate) fn list(dir: &dyn Directory) -> Result<Vec<SegmentName>, Error> {
    let names = dir.list().map_err(|error| Error::io("list", dir.path().into(), error))?;
    let mut segments: Vec<_> = names.iter().filter_map(|name| SegmentName::parse(name)).collect();
    segments.sort();
    Ok(segments)
}

/// Whether `dir` holds a log.
pub fn exists(dir: &dyn Directory) -> Result<bool, Error> {
    Ok(!list(dir)?.is_empty())
}

/// How many of the oldest segments a reader can skip and still find every entry from `index` on.
pub(crate) fn count_before(segments: &[SegmentName], index: u64) -> usize {
    holding(segments, index).unwrap_or(0)
}

/// The segment in or after which the entry at `index` lies, unless that segment is gone.
pub(crate) fn holding(segments: &[SegmentName], index: u64) -> Option<usize> {
    segments.iter().rposition(|segment| segment.first_index <= index)
}
