//! Walks the log's records across segments, and holds only a piece of one segment at a time.

use crate::frame::{self, Kind, Record, WORD};
use crate::segment::{self, SegmentName};
use crate::{Directory, Error};

/// The least that one read of a file asks for.
const PIECE_BYTES: usize = 128 << 10;

/// Where a record begins. Places are ordered as the log is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    segment: SegmentName,
    offset: usize,
    /// The running checksum there. A scan that begins with a segment takes it from the header.
    crc: Option<u32>,
}

impl Place {
    pub(crate) fn start_of(segment: SegmentName) -> Self {
        Self { segment, offset: 0, crc: None }
    }

    pub(crate) fn damaged(self, dir: &dyn Directory, reason: &str) -> Error {
        let segment = dir.path().join(self.segment.to_string());
        Error::Damaged { segment, offset: self.offset as u64, reason: reason.into() }
    }
}

pub(crate) struct Scan<'a> {
    dir: &'a dyn Directory,
    place: Place,
    piece: Vec<u8>,
    /// Where in the segment `piece` begins.
    piece_offset: usize,
}

impl<'a> Scan<'a> {
    pub(crate) fn new(dir: &'a dyn Directory, place: Place) -> Self {
        Self { dir, place, piece: Vec::new(), piece_offset: place.offset }
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    /// The next record, with its checksum checked, or `None` at the end of the log.
    pub(crate) fn next(&mut self) -> Result<Option<Record<'_>>, Error> {
        let len = loop {
            self.load(WORD)?;
            match frame::stated_len(self.ahead()) {
                Some(len @ 1..) => break len,
                _ if self.enter_next_segment()? => {}
                _ => return Ok(None),
            }
        };
        self.load(WORD + len.next_multiple_of(WORD))?;
        let place = self.place;
        let record = Record::framed(&self.piece[place.offset - self.piece_offset..], place.offset)
            .filter(|it| place.crc.map_or(it.kind == Kind::Seed, |crc| it.continues(crc)))
            .ok_or_else(|| place.damaged(self.dir, "a record fails its checksum"))?;
        self.place.offset += record.frame_len();
        self.place.crc = Some(record.crc);
        Ok(Some(record))
    }

    fn ahead(&self) -> &[u8] {
        &self.piece[self.place.offset - self.piece_offset..]
    }

    /// Has `len` bytes ahead, unless the file ends first.
    fn load(&mut self, len: usize) -> Result<(), Error> {
        let Some(lacking @ 1..) = len.checked_sub(self.ahead().len()) else { return Ok(()) };
        let (name, end) = (self.place.segment.to_string(), self.piece_offset + self.piece.len());
        let more = self.dir.read_at(&name, end as u64, lacking.max(PIECE_BYTES));
        let more = more.map_err(|error| Error::io("read", self.dir.path().join(name), error))?;
        self.piece = [self.ahead(), &more].concat();
        self.piece_offset = self.place.offset;
        Ok(())
    }

    /// The checksum runs on, so a gap or a lost record shows in the next segment's header.
    fn enter_next_segment(&mut self) -> Result<bool, Error> {
        let next = segment::list(self.dir)?.into_iter().find(|name| *name > self.place.segment);
        if let Some(segment) = next {
            *self = Self::new(self.dir, Place { segment, offset: 0, crc: self.place.crc });
        }
        Ok(next.is_some())
    }
}
