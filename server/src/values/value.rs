//! One revision's value.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crc32c::crc32c;
use parking_lot::{RwLock, RwLockReadGuard};
use triomphe::ThinArc;

use super::{Place, checksum};

/// It has been read from memory since the cache last asked.
const USED: u8 = 1;
/// The cache counts its bytes.
const CACHED: u8 = 2;
/// Its place does not hold it. Any bytes in memory are the only good ones.
const DAMAGED: u8 = 4;
/// Only old views still hold it.
const DEAD: u8 = 8;

#[derive(Debug)]
pub(crate) struct Damage {
    pub path: PathBuf,
    pub cause: String,
}

/// Unless it is empty, it has its bytes in memory, or a place, or both.
pub(crate) struct Value {
    len: u32,
    checksum: u32,
    /// Where it begins in `Copies::bytes`. It changes only under that lock, but takes no room there.
    start: AtomicU32,
    marks: AtomicU8,
    copies: RwLock<Copies>,
}

struct Copies {
    /// It may share these with other values.
    bytes: Option<ThinArc<(), u8>>,
    place: Option<Place>,
}

pub(crate) struct Peek<'a> {
    copies: RwLockReadGuard<'a, Copies>,
    range: Range<usize>,
}

impl Peek<'_> {
    /// `None` if they are not in memory.
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        match &self.copies.bytes {
            Some(bytes) => Some(&bytes.slice[self.range.clone()]),
            None => self.range.is_empty().then_some(&[]),
        }
    }
}

fn in_memory(bytes: &[u8]) -> Option<ThinArc<(), u8>> {
    (!bytes.is_empty()).then(|| ThinArc::from_header_and_slice((), bytes))
}

impl Value {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let copies = Copies { bytes: in_memory(bytes), place: None }.into();
        Self {
            len: bytes.len() as u32,
            checksum: crc32c(bytes),
            start: 0.into(),
            marks: 0.into(),
            copies,
        }
    }

    pub(crate) fn stored(len: u32, checksum: u32, place: Place) -> Self {
        let copies = Copies { bytes: None, place: Some(place) }.into();
        Self { len, checksum, start: 0.into(), marks: 0.into(), copies }
    }

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    pub(crate) fn checksum(&self) -> u32 {
        self.checksum
    }

    /// Continues a CRC-32C over the value, without reading it.
    pub(crate) fn append_to_checksum(&self, before: u32) -> u32 {
        checksum::combine(before, self.checksum, self.len)
    }

    pub(crate) fn matches(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.len() && crc32c(bytes) == self.checksum
    }

    pub(crate) fn is_in_memory(&self) -> bool {
        self.len == 0 || self.copies.read().bytes.is_some()
    }

    /// Counts as a use. The bytes cannot move meanwhile, so it is for a moment only.
    pub(crate) fn peek(&self) -> Peek<'_> {
        let copies = self.copies.read_recursive();
        if copies.bytes.is_some() && !self.has(USED) {
            self.mark(USED, true);
        }
        Peek { copies, range: self.range() }
    }

    /// Shows the bytes to `visit`. It blocks if they are not in memory.
    pub(crate) fn with_bytes<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> Result<T, Damage> {
        let held = self.copies.read().bytes.as_ref().map(|bytes| (bytes.clone(), self.range()));
        if let Some((bytes, range)) = held {
            return Ok(visit(&bytes.slice[range]));
        }
        let mut bytes = vec![0; self.len()];
        self.read_stored(&mut bytes).map(|()| visit(&bytes))
    }

    /// Reads and checks the stored copy, if there is one yet. `out` has the value's length.
    pub(crate) fn read_stored(&self, out: &mut [u8]) -> Result<(), Damage> {
        let Some(place) = self.place() else { return Ok(()) };
        let cause = match place.read(out) {
            Ok(()) if self.matches(out) => return Ok(()),
            Ok(()) => "it fails its checksum".into(),
            Err(cause) => cause,
        };
        if self.copies.write().place.as_ref().is_some_and(|now| now.is_same_as(&place)) {
            self.mark(DAMAGED, true);
        }
        Err(Damage { path: place.segment.path.clone(), cause })
    }

    pub(crate) fn place(&self) -> Option<Place> {
        self.copies.read().place.clone()
    }

    /// A good copy is now there.
    pub(crate) fn settle(&self, place: Place) {
        let mut copies = self.copies.write();
        copies.place = Some(place);
        self.mark(DAMAGED, false);
    }

    /// `bytes` must match.
    pub(crate) fn hold(&self, bytes: &[u8]) {
        self.point_to(in_memory(bytes), 0);
    }

    /// Moves those that are in memory into one allocation, which lasts as long as any of them does.
    pub(crate) fn gather<'a>(values: impl Iterator<Item = &'a Self>, scratch: &mut Vec<u8>) {
        scratch.clear();
        let copied = values.filter_map(|value| {
            let (copies, start) = (value.copies.read(), scratch.len());
            scratch.extend_from_slice(&copies.bytes.as_ref()?.slice[value.range()]);
            Some((value, start))
        });
        let copied: Vec<_> = copied.collect();
        let shared = in_memory(scratch);
        copied.into_iter().for_each(|(value, start)| value.point_to(shared.clone(), start));
    }

    fn point_to(&self, bytes: Option<ThinArc<(), u8>>, start: usize) {
        let mut copies = self.copies.write();
        let replaced = std::mem::replace(&mut copies.bytes, bytes);
        self.start.store(start as u32, Relaxed);
        drop(copies);
        drop(replaced);
    }

    fn range(&self) -> Range<usize> {
        let start = self.start.load(Relaxed) as usize;
        start..start + self.len()
    }

    /// Frees the bytes, unless they are the only good copy.
    pub(crate) fn evict(&self) {
        let mut copies = self.copies.write();
        let is_stored = copies.place.is_some() && !self.is_damaged();
        let evicted = copies.bytes.take_if(|_| is_stored);
        drop(copies);
        drop(evicted);
    }

    pub(crate) fn is_damaged(&self) -> bool {
        self.has(DAMAGED)
    }

    /// As far as is known, reading it would fail.
    pub(crate) fn is_lost(&self) -> bool {
        self.is_damaged() && !self.is_in_memory()
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.has(DEAD)
    }

    /// False if it was dead before.
    pub(crate) fn mark_dead(&self) -> bool {
        !self.mark(DEAD, true)
    }

    pub(crate) fn is_cached(&self) -> bool {
        self.has(CACHED)
    }

    /// False if that changes nothing.
    pub(crate) fn mark_cached(&self, is_cached: bool) -> bool {
        self.mark(CACHED, is_cached) != is_cached
    }

    /// Whether it was used since the last call.
    pub(crate) fn take_use(&self) -> bool {
        self.mark(USED, false)
    }

    fn has(&self, mark: u8) -> bool {
        self.marks.load(Relaxed) & mark != 0
    }

    /// Gives whether it had the mark.
    fn mark(&self, mark: u8, is_set: bool) -> bool {
        let marks = &self.marks;
        let old =
            if is_set { marks.fetch_or(mark, Relaxed) } else { marks.fetch_and(!mark, Relaxed) };
        old & mark != 0
    }
}
