//! Reads segments back into a log.

use std::path::PathBuf;

use prost::Message;

use crate::frame::{Kind, Record};
use crate::segment::{self, SegmentName};
use crate::tail::{self, Ending};
use crate::{Directory, Entry, Error, HardState, Metadata, Position};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Recovered {
    pub metadata: Metadata,
    pub hard_state: HardState,
    /// Contiguous, up to the end of the log.
    pub entries: Vec<Entry>,
    /// The latest snapshot marker among the segments read whose index is committed.
    pub marker: Position,
    pub torn_tail: Option<TornTail>,
}

impl Recovered {
    /// The end of the log, as far as the segments read show it.
    pub fn last(&self) -> Position {
        self.entries.last().map_or(self.marker, Entry::position)
    }

    pub fn entry(&self, index: u64) -> Option<&Entry> {
        let place = index.checked_sub(self.entries.first()?.index)?;
        self.entries.get(usize::try_from(place).ok()?)
    }
}

/// The remains of a write that was interrupted, and so was never acknowledged.
#[derive(Debug, PartialEq, Eq)]
pub struct TornTail {
    pub segment: PathBuf,
    pub offset: u64,
    pub bytes: u64,
}

/// Recovers the log without changing a file.
///
/// It reads from one segment before the one that holds `from_index`, so the entries include some
/// recent history, and memory is bounded by two segments plus what follows `from_index`. They
/// start later than `from_index` if the log does; the caller decides whether that is a loss.
pub fn read(dir: &dyn Directory, from_index: u64) -> Result<Recovered, Error> {
    read_keeping(dir, from_index, &|_| true)
}

/// Like `read`, but leaves out the data of each entry that `keeps` says no to.
pub fn read_keeping(
    dir: &dyn Directory,
    from_index: u64,
    keeps: &Keeps,
) -> Result<Recovered, Error> {
    Ok(replay(dir, from_index, keeps)?.log)
}

type Keeps<'a> = dyn Fn(&Entry) -> bool + 'a;

/// The log, and what a writer needs in order to continue it.
#[derive(Default)]
pub(crate) struct Replay {
    pub(crate) log: Recovered,
    pub(crate) segments: Vec<SegmentName>,
    /// The last segment's length, and where its records end.
    pub(crate) tail_len: u64,
    pub(crate) tail_end: u64,
    pub(crate) crc: u32,
    /// A marker that nothing has confirmed yet. A crash may leave it so for good.
    unconfirmed: Option<Position>,
    segments_read: usize,
}

pub(crate) fn replay(dir: &dyn Directory, from_index: u64, keeps: &Keeps) -> Result<Replay, Error> {
    let segments = segment::list(dir)?;
    let missing = |sequence| Error::MissingSegment { dir: dir.path().into(), sequence };
    let wanted = &segments[segment::count_before(&segments, from_index).saturating_sub(1)..];
    let last = wanted.last().ok_or_else(|| missing(0))?;
    for pair in wanted.windows(2) {
        if pair[1].sequence - pair[0].sequence != 1 {
            return Err(missing(pair[0].sequence.saturating_add(1)));
        }
    }

    let mut replay = Replay::default();
    for name in wanted {
        let path = dir.path().join(name.to_string());
        let bytes = dir.read(&name.to_string());
        let bytes = bytes.map_err(|error| Error::io("read", path.clone(), error))?;
        let damaged = |offset: usize, reason: &str| Error::Damaged {
            segment: path.clone(),
            offset: offset as u64,
            reason: reason.into(),
        };
        let end =
            replay.segment(&bytes, keeps).map_err(|(offset, reason)| damaged(offset, &reason))?;
        match tail::judge(&bytes, end, replay.crc) {
            Ending::Clean => {}
            Ending::Torn { up_to } if name == last => {
                let (offset, bytes) = (end as u64, (up_to - end) as u64);
                replay.log.torn_tail = Some(TornTail { segment: path, offset, bytes });
            }
            Ending::Torn { .. } => {
                return Err(damaged(end, "a record is incomplete, yet a later segment exists"));
            }
            Ending::Damaged(reason) => return Err(damaged(end, reason)),
        }
        (replay.tail_len, replay.tail_end) = (bytes.len() as u64, end as u64);
    }
    Ok(Replay { segments, ..replay })
}

impl Replay {
    /// Takes in a segment's good records, and returns where they end.
    fn segment(&mut self, bytes: &[u8], keeps: &Keeps) -> Result<usize, (usize, String)> {
        let mut offset = self.header(bytes).map_err(|reason| (0, reason.into()))?;
        while let Some(record) = Record::at(bytes, offset).filter(|next| next.continues(self.crc)) {
            self.record(&record, keeps).map_err(|reason| (offset, reason))?;
            self.crc = record.crc;
            offset += record.frame_len();
        }
        self.segments_read += 1;
        Ok(offset)
    }

    /// A segment gets its name only once its header is durable, so a header is never torn.
    fn header(&mut self, bytes: &[u8]) -> Result<usize, &'static str> {
        const UNREADABLE: &str = "its header is unreadable";
        let seed = Record::at(bytes, 0).filter(|seed| seed.kind == Kind::Seed).ok_or(UNREADABLE)?;
        let owner = Record::at(bytes, seed.frame_len())
            .filter(|owner| owner.kind == Kind::Metadata && owner.continues(seed.crc))
            .ok_or(UNREADABLE)?;
        let metadata = Metadata::decode(owner.data).map_err(|_| UNREADABLE)?;
        if self.segments_read > 0 && metadata != self.log.metadata {
            return Err("it belongs to another member than the segment before it");
        }
        if self.segments_read > 0 && seed.crc != self.crc {
            return Err("the segment before it has lost its last records");
        }
        (self.log.metadata, self.crc) = (metadata, owner.crc);
        Ok(seed.frame_len() + owner.frame_len())
    }

    fn record(&mut self, record: &Record, keeps: &Keeps) -> Result<(), String> {
        let undecodable = |error| format!("a record cannot be decoded ({error})");
        match record.kind {
            Kind::Entry => {
                let entry = Entry::decode(record.data).map_err(undecodable)?;
                let data = if keeps(&entry) { entry.data } else { Default::default() };
                return self.entry(Entry { data, ..entry });
            }
            Kind::HardState => {
                self.log.hard_state = HardState::decode(record.data).map_err(undecodable)?;
            }
            Kind::Marker => {
                self.unconfirmed = Some(Position::decode(record.data).map_err(undecodable)?);
            }
            Kind::Seed | Kind::Metadata => return Err("a header record is out of place".into()),
        }
        let commit = self.log.hard_state.commit;
        if let Some(marker) = self.unconfirmed.take_if(|marker| marker.index <= commit) {
            self.confirm(marker);
        }
        Ok(())
    }

    fn entry(&mut self, entry: Entry) -> Result<(), String> {
        if entry.index == 0 || entry.index > i64::MAX as u64 {
            return Err(format!("an entry has the impossible index {}", entry.index));
        }
        if let Some(marker) = self.unconfirmed.take().filter(|marker| marker.index < entry.index) {
            self.confirm(marker);
        }
        let entries = &mut self.log.entries;
        if let Some(last) = entries.last().filter(|last| entry.index > last.index + 1) {
            return Err(format!("entry {} follows entry {}", entry.index, last.index));
        }
        // A repeated index replaces that entry and all after it.
        while entries.pop_if(|last| last.index >= entry.index).is_some() {}
        entries.push(entry);
        Ok(())
    }

    /// A snapshot replaces the log, unless the log already holds or has passed its last entry.
    fn confirm(&mut self, marker: Position) {
        if marker.index < self.log.marker.index {
            return;
        }
        let is_passed = self.log.entries.first().is_some_and(|first| marker.index < first.index);
        if !is_passed && self.log.entry(marker.index).map(Entry::position) != Some(marker) {
            self.log.entries.clear();
        }
        self.log.marker = marker;
    }
}
