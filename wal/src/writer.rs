//! Appends to the log.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::frame::{Encoder, Kind};
use crate::segment::{self, SegmentName, spare_name};
use crate::spare::{self, Job};
use crate::{
    Directory, Entry, Error, File, HardState, Metadata, Position, Reader, Recovered, recovery,
};

/// Each segment is this many times larger than the one before, so an idle member stays small.
const GROWTH: u64 = 4;
/// Syncs larger than this are bound by bandwidth, which filling segments with zeros would halve.
const BULK_SYNC_BYTES: u64 = 32 << 10;
/// The most that the buffer keeps allocated between writes.
const IDLE_BUFFER_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub first_segment_bytes: u64,
    /// A segment exceeds this when one write does, or while the next cannot be made.
    pub segment_bytes: u64,
    /// Whether to make and remove segments on other threads. A simulation turns it off.
    pub background: bool,
    /// Makes `sync` a mere write. A power cut then loses acknowledged data.
    pub unsafe_no_fsync: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            first_segment_bytes: 1 << 20,
            segment_bytes: 16 << 20,
            background: true,
            unsafe_no_fsync: false,
        }
    }
}

/// The segment being written.
struct Tail {
    file: Box<dyn File>,
    name: SegmentName,
    capacity: u64,
    syncs: u64,
    /// After a failure to make a spare, how long this segment must be before the next attempt.
    retry_spare_at: u64,
}

impl Tail {
    fn new(file: Box<dyn File>, name: SegmentName, capacity: u64) -> Self {
        Self { file, name, capacity, syncs: 0, retry_spare_at: 0 }
    }
}

/// An open log. Appends are buffered, and nothing is durable until [`Wal::sync`] returns.
pub struct Wal {
    dir: Arc<dyn Directory>,
    options: Options,
    metadata: Metadata,
    hard_state: HardState,
    last_index: u64,
    /// The segments that have their names. The tail joins them at its first sync.
    segments: Vec<SegmentName>,
    /// By sequence, for the segments that this run has filled.
    lengths: BTreeMap<u64, u64>,
    tail: Tail,
    encoder: Encoder,
    scratch: Vec<u8>,
    spare: Option<Job<Tail>>,
    purging: Option<Job<()>>,
    poisoned: bool,
}

impl Wal {
    /// Starts a log. It comes into being at the first `sync`, with all that was appended by then.
    pub fn create(
        dir: Arc<dyn Directory>,
        options: Options,
        metadata: Metadata,
    ) -> Result<Self, Error> {
        if segment::exists(&*dir)? {
            return Err(Error::Exists { dir: dir.path().into() });
        }
        let capacity = options.first_segment_bytes;
        let file = spare::make(&*dir, spare_name(0), capacity, true)
            .map_err(|error| Error::io("create", dir.path().join(spare_name(0)), error))?;
        let tail = Tail::new(file, SegmentName::default(), capacity);
        let mut wal = Self::new(dir, options, metadata, tail);
        wal.append_header();
        wal.append_snapshot_marker(0, 0, &[]);
        Ok(wal)
    }

    /// Recovers the log as [`read`](crate::read) does, erases a torn tail, and makes what was
    /// recovered durable: after a mere process crash, part of it may be only in the page cache.
    pub fn open(
        dir: Arc<dyn Directory>,
        options: Options,
        from_index: u64,
    ) -> Result<(Self, Recovered), Error> {
        let replay = recovery::replay(&*dir, from_index, &|_| true)?;
        let (log, end) = (replay.log, replay.tail_end);
        let name = *replay.segments.last().expect("recovery refuses a log without segments");
        let path = dir.path().join(name.to_string());
        let mut file =
            dir.open(&name.to_string()).map_err(|error| Error::io("open", path.clone(), error))?;
        if log.torn_tail.is_some() {
            // Truncation is atomic; zeroing in place could be interrupted and look like damage.
            file.set_len(end).map_err(|error| Error::io("truncate", path.clone(), error))?;
            file.sync().map_err(|source| Error::SyncFailed { path: path.clone(), source })?;
            // Preallocation is only for speed, so a full disk must not prevent a start.
            let _ = file.allocate(replay.tail_len);
        }
        file.sync()
            .and_then(|()| dir.sync())
            .map_err(|source| Error::SyncFailed { path, source })?;

        let tail = Tail::new(file, name, replay.tail_len);
        let mut wal = Self::new(dir, options, log.metadata, tail);
        wal.hard_state = log.hard_state;
        wal.last_index = match log.last().index {
            0 => name.first_index.saturating_sub(1),
            last => last,
        };
        wal.segments = replay.segments;
        wal.encoder = Encoder { buffer: Vec::new(), offset: end, synced: end, crc: replay.crc };
        Ok((wal, log))
    }

    fn new(dir: Arc<dyn Directory>, options: Options, metadata: Metadata, tail: Tail) -> Self {
        Self {
            dir,
            options,
            metadata,
            hard_state: HardState::default(),
            last_index: 0,
            segments: Vec::new(),
            lengths: BTreeMap::new(),
            tail,
            encoder: Encoder::default(),
            scratch: Vec::new(),
            spare: None,
            purging: None,
            poisoned: false,
        }
    }

    /// Appends an entry. A repeated index replaces that entry and all after it.
    pub fn append_entry(&mut self, index: u64, term: u64, kind: i32, data: &[u8]) {
        self.last_index = index;
        self.append(Kind::Entry, &Entry { kind, term, index, data: Bytes::new() }, Some((4, data)));
    }

    pub fn append_hard_state(&mut self, term: u64, vote: u64, commit: u64) {
        self.hard_state = HardState { term, vote, commit };
        self.append(Kind::HardState, &HardState { term, vote, commit }, None);
    }

    /// Notes that a snapshot replaces the log up to `index`, and beyond it unless the log agrees
    /// on `term`. It takes effect once a hard state commits `index` or a later entry follows.
    pub fn append_snapshot_marker(&mut self, index: u64, term: u64, conf_state: &[u8]) {
        self.last_index = self.last_index.max(index);
        self.append(Kind::Marker, &Position { index, term }, Some((3, conf_state)));
    }

    /// Appends `message` with one more field, whose bytes are copied only once.
    fn append(&mut self, kind: Kind, message: &impl Message, last_field: Option<(u32, &[u8])>) {
        self.scratch.clear();
        message.encode(&mut self.scratch).expect("a vector grows as needed");
        let (tag, body) = last_field.unwrap_or_default();
        if !body.is_empty() {
            encode_key(tag, WireType::LengthDelimited, &mut self.scratch);
            encode_varint(body.len() as u64, &mut self.scratch);
        }
        self.encoder.push(kind, &self.scratch, body);
    }

    fn append_header(&mut self) {
        let (metadata, hard_state) = (self.metadata, self.hard_state);
        self.encoder.push(Kind::Seed, &[], &[]);
        self.append(Kind::Metadata, &metadata, None);
        if hard_state != HardState::default() {
            self.append(Kind::HardState, &hard_state, None);
        }
    }

    /// How much has been appended and not yet written.
    pub fn buffered_bytes(&self) -> usize {
        self.encoder.buffer.len()
    }

    /// Hands what was appended to the system in one write. If that fails, it stays buffered.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.poisoned {
            return Err(Error::Poisoned { dir: self.dir.path().into() });
        }
        if self.encoder.buffer.is_empty() {
            return Ok(());
        }
        let written = self.tail.file.write_at(&self.encoder.buffer, self.encoder.offset);
        written.map_err(|error| Error::io("write", self.tail_path(), error))?;
        self.encoder.offset += self.encoder.buffer.len() as u64;
        self.encoder.buffer.clear();
        self.encoder.buffer.shrink_to(IDLE_BUFFER_BYTES);
        Ok(())
    }

    /// Makes all that was appended durable, with one write and one fdatasync.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.flush()?;
        if self.encoder.synced < self.encoder.offset && !self.options.unsafe_no_fsync {
            self.tail.file.sync().map_err(|error| self.poison(self.tail_path(), error))?;
            self.encoder.synced = self.encoder.offset;
            self.tail.syncs += 1;
        }
        if self.segments.last() != Some(&self.tail.name) {
            self.publish_tail()?;
        }
        self.advance();
        Ok(())
    }

    fn publish_tail(&mut self) -> Result<(), Error> {
        let name = self.tail.name;
        let renamed = self.dir.rename(spare_name(name.sequence), &name.to_string());
        renamed.map_err(|error| Error::io("create", self.tail_path(), error))?;
        self.dir.sync().map_err(|error| self.poison(self.dir.path().into(), error))?;
        self.segments.push(name);
        Ok(())
    }

    /// Orders a spare when the tail is half full, and moves to it when the tail is nearly so.
    /// Without a spare the tail simply grows, so neither step can delay or fail a write.
    fn advance(&mut self) {
        let (used, capacity) = (self.encoder.offset, self.tail.capacity);
        if self.spare.is_none() && used >= (capacity / 2).max(self.tail.retry_spare_at) {
            self.order_spare();
        }
        let is_full = used >= capacity - capacity / 16;
        match self.spare.take_if(|job| is_full && job.is_done()).map(Job::finish) {
            Some(Ok(mut tail)) => {
                tail.name.first_index = self.last_index.saturating_add(1);
                self.lengths.insert(self.tail.name.sequence, used.max(capacity));
                self.tail = tail;
                (self.encoder.offset, self.encoder.synced) = (0, 0);
                self.append_header();
            }
            Some(Err(_)) => self.tail.retry_spare_at = used + capacity / 16,
            None => {}
        }
    }

    fn order_spare(&mut self) {
        let Options { first_segment_bytes, segment_bytes, background, .. } = self.options;
        let capacity = (self.tail.capacity * GROWTH).max(first_segment_bytes).min(segment_bytes);
        let fill = self.encoder.offset < self.tail.syncs * BULK_SYNC_BYTES;
        let name =
            SegmentName { sequence: self.tail.name.sequence.wrapping_add(1), first_index: 0 };
        self.spare = Some(Job::start(&self.dir, background, move |dir| {
            let file = spare::make(dir, spare_name(name.sequence), capacity, fill)?;
            Ok(Tail::new(file, name, capacity))
        }));
    }

    /// Removes the segments that hold nothing after `checkpoint_index`, which must be durable,
    /// but leaves at least `keep_segments`. Zero keeps them all.
    ///
    /// The files go in the background. A failure is reported, and retried, by later calls.
    pub fn purge(&mut self, checkpoint_index: u64, keep_segments: usize) -> Result<(), Error> {
        if let Some(job) = self.purging.take_if(|job| job.is_done())
            && let Err(error) = job.finish()
        {
            self.segments = segment::list(&*self.dir)?;
            return Err(Error::io("remove old segments from", self.dir.path().into(), error));
        }
        let count = segment::count_before(&self.segments, checkpoint_index.saturating_add(1))
            .min(self.segments.len().saturating_sub(keep_segments));
        if count > 0 && keep_segments > 0 && self.purging.is_none() {
            let old: Vec<_> = self.segments.drain(..count).collect();
            self.lengths = self.lengths.split_off(&self.segments[0].sequence);
            // One at a time, oldest first, so that a crash leaves no gap.
            self.purging = Some(Job::start(&self.dir, self.options.background, move |dir| {
                old.iter()
                    .try_for_each(|name| dir.remove(&name.to_string()).and_then(|()| dir.sync()))
            }));
        }
        Ok(())
    }

    /// The size of the segments that must stay for the entries from `index` on, or `None` if one
    /// is gone. A segment that an earlier run filled counts as `Options::segment_bytes`.
    pub fn bytes_from(&self, index: u64) -> Option<u64> {
        let length = |name: &SegmentName| match self.lengths.get(&name.sequence) {
            Some(&length) => length,
            None if *name == self.tail.name => self.encoder.offset.max(self.tail.capacity),
            None => self.options.segment_bytes,
        };
        Some(self.segments[segment::holding(&self.segments, index)?..].iter().map(length).sum())
    }

    /// No earlier entry can be read back.
    pub fn first_index(&self) -> u64 {
        self.segments.first().map_or(0, |segment| segment.first_index)
    }

    /// It may be used on another thread, and never delays a write.
    pub fn reader(&self) -> Reader {
        Reader::new(self.dir.clone())
    }

    fn tail_path(&self) -> PathBuf {
        self.dir.path().join(self.tail.name.to_string())
    }

    fn poison(&mut self, path: PathBuf, source: io::Error) -> Error {
        self.poisoned = true;
        Error::SyncFailed { path, source }
    }
}
