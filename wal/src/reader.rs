//! Reads entries back from a log that is being written, a little at a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use prost::Message;

use crate::frame::Kind;
use crate::messages::EntryHead;
use crate::scan::{Place, Scan};
use crate::{Directory, Entry, Error, segment};

/// Enough for several callers that each read on, and sometimes go back a few reads.
const BOOKMARKS: usize = 128;

/// Between reads it holds no file and no entries, only the places where recent reads ended.
pub struct Reader {
    dir: Arc<dyn Directory>,
    /// The entry of that index lies at or after that place.
    bookmarks: VecDeque<(u64, Place)>,
}

impl Reader {
    pub(crate) fn new(dir: Arc<dyn Directory>) -> Self {
        Self { dir, bookmarks: VecDeque::new() }
    }

    /// The first of these entries, and those after it until their records fill `enough_bytes`.
    ///
    /// They must be synced and committed, and all have that `term`. The term is what tells an
    /// entry from one that it replaced, so do not ask for one that replaced another of its term.
    pub fn read(
        &mut self,
        indexes: RangeInclusive<u64>,
        term: u64,
        enough_bytes: usize,
    ) -> Result<Vec<Entry>, Error> {
        let (mut next, last) = indexes.into_inner();
        let mut scan = self.scan_from(next)?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while next <= last && (entries.is_empty() || bytes < enough_bytes) {
            let place = scan.place();
            let record = scan.next()?.ok_or_else(|| self.lacks(next))?;
            if record.kind != Kind::Entry {
                continue;
            }
            let undecodable = |_| place.damaged(&*self.dir, "an entry cannot be decoded");
            let head = EntryHead::decode(record.data).map_err(undecodable)?;
            if (head.index, head.term) == (next, term) {
                (next, bytes) = (next + 1, bytes + record.frame_len());
                entries.push(Entry::decode(record.data).map_err(undecodable)?);
            }
        }
        let end = scan.place();
        if self.bookmarks.len() == BOOKMARKS {
            self.bookmarks.pop_front();
        }
        self.bookmarks.push_back((next, end));
        Ok(entries)
    }

    /// It begins at or before that entry.
    pub(crate) fn scan_from(&self, index: u64) -> Result<Scan<'_>, Error> {
        let segments = segment::list(&*self.dir)?;
        let holder = segment::holding(&segments, index).ok_or_else(|| self.lacks(index))?;
        let start = Place::start_of(segments[holder]);
        let marked = self.bookmarks.iter().filter(|(next, _)| *next <= index);
        Ok(Scan::new(&*self.dir, marked.map(|(_, place)| *place).fold(start, Place::max)))
    }

    pub(crate) fn lacks(&self, index: u64) -> Error {
        Error::MissingEntry { dir: self.dir.path().into(), index }
    }
}
