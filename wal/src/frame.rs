//! How a record lies in a segment: a length word, a protobuf message, and padding to 8 bytes.
//!
//! The message has etcd's three fields and a *stamp*, which etcd's reader skips. etcd's running
//! checksum covers only the data. The stamp covers the record's kind and offset, and says
//! whether everything before the record was already durable when it was written.

use prost::encoding::{decode_varint, encode_varint};

pub(crate) const WORD: usize = 8;

const KIND_TAG: u8 = 1 << 3;
const CRC_TAG: u8 = 2 << 3;
const DATA_TAG: u8 = 3 << 3 | 2;
const STAMP_TAG: u8 = 15 << 3 | 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Metadata = 1,
    Entry = 2,
    HardState = 3,
    /// Opens a segment, and holds the checksum with which the one before it ended.
    Seed = 4,
    Marker = 5,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Metadata, Self::Entry, Self::HardState, Self::Seed, Self::Marker];
}

fn stamp(kind: Kind, crc: u32, offset: u64, follows_sync: bool) -> u32 {
    let facts = offset << 4 | (kind as u64) << 1 | u64::from(follows_sync);
    // With the top bit set, a whole record never ends in a zero byte, as a torn one may.
    crc32c::crc32c_append(crc, &facts.to_le_bytes()) | 1 << 31
}

fn length_word(len: usize) -> [u8; WORD] {
    let mut word = (len as u64).to_le_bytes();
    let padding = len.next_multiple_of(WORD) - len;
    if padding > 0 {
        word[WORD - 1] = 0x80 | padding as u8;
    }
    word
}

/// The message length that the word at the start of `bytes` states.
pub(crate) fn stated_len(bytes: &[u8]) -> Option<usize> {
    usize::try_from(u64::from_le_bytes(*bytes.first_chunk()?) & (u64::MAX >> 8)).ok()
}

/// Frames records for one segment, and holds them until they are written.
#[derive(Default)]
pub(crate) struct Encoder {
    pub(crate) buffer: Vec<u8>,
    /// Where in the segment `buffer` begins.
    pub(crate) offset: u64,
    /// How much of the segment is durable.
    pub(crate) synced: u64,
    pub(crate) crc: u32,
}

impl Encoder {
    /// Adds a record whose data is `head` followed by `body`.
    pub(crate) fn push(&mut self, kind: Kind, head: &[u8], body: &[u8]) {
        let start = self.buffer.len();
        let offset = self.offset + start as u64;
        self.crc = crc32c::crc32c_append(crc32c::crc32c_append(self.crc, head), body);

        let out = &mut self.buffer;
        out.extend_from_slice(&[0; WORD]);
        out.extend_from_slice(&[KIND_TAG, kind as u8, CRC_TAG]);
        encode_varint(self.crc.into(), out);
        if kind != Kind::Seed {
            out.push(DATA_TAG);
            encode_varint((head.len() + body.len()) as u64, out);
            out.extend_from_slice(head);
            out.extend_from_slice(body);
        }
        out.push(STAMP_TAG);
        out.extend_from_slice(&stamp(kind, self.crc, offset, offset == self.synced).to_le_bytes());

        let len = out.len() - start - WORD;
        out[start..][..WORD].copy_from_slice(&length_word(len));
        out.resize(start + WORD + len.next_multiple_of(WORD), 0);
    }
}

pub(crate) struct Record<'a> {
    pub(crate) kind: Kind,
    pub(crate) crc: u32,
    pub(crate) data: &'a [u8],
    /// What its stamp says. etcd's records have none.
    follows_sync: Option<bool>,
    /// The message's length, without length word and padding.
    len: usize,
}

impl<'a> Record<'a> {
    /// The record framed at `offset`, if it is well formed. Its checksum is the caller's to check.
    pub(crate) fn at(segment: &'a [u8], offset: usize) -> Option<Self> {
        Self::framed(segment.get(offset..)?, offset)
    }

    /// Like `at`, given only the bytes from `offset` on.
    pub(crate) fn framed(frame: &'a [u8], offset: usize) -> Option<Self> {
        let len = stated_len(frame)?;
        let padded = frame.get(WORD..)?.get(..len.checked_next_multiple_of(WORD)?)?;
        let record = Self::parse(&padded[..len], offset)?;
        (frame[..WORD] == length_word(record.len)).then_some(record)
    }

    /// Like `at`, but goes by the message alone and ignores the length word.
    pub(crate) fn unframed_at(segment: &'a [u8], offset: usize) -> Option<Self> {
        Self::parse(segment.get(offset + WORD..)?, offset)
    }

    fn parse(message: &'a [u8], offset: usize) -> Option<Self> {
        let [KIND_TAG, kind, CRC_TAG, rest @ ..] = message else { return None };
        let mut rest = rest;
        let kind = Kind::ALL.into_iter().find(|known| *known as u8 == *kind)?;
        let crc = u32::try_from(decode_varint(&mut rest).ok()?).ok()?;
        let mut data: &[u8] = &[];
        if let Some(mut field) = rest.strip_prefix(&[DATA_TAG]) {
            let len = usize::try_from(decode_varint(&mut field).ok()?).ok()?;
            (data, rest) = field.split_at_checked(len)?;
        }
        let mut follows_sync = None;
        if let Some(field) = rest.strip_prefix(&[STAMP_TAG]) {
            let found;
            (found, rest) = field.split_first_chunk()?;
            follows_sync = Some([false, true].into_iter().find(|&follows_sync| {
                stamp(kind, crc, offset as u64, follows_sync).to_le_bytes() == *found
            })?);
        }
        Some(Self { kind, crc, data, follows_sync, len: message.len() - rest.len() })
    }

    /// Whether it continues a running checksum of `previous`.
    pub(crate) fn continues(&self, previous: u32) -> bool {
        crc32c::crc32c_append(previous, self.data) == self.crc
    }

    pub(crate) fn is_stamped(&self) -> bool {
        self.follows_sync.is_some()
    }

    /// Whether it vouches that all before it was durable.
    pub(crate) fn follows_sync(&self) -> bool {
        self.follows_sync == Some(true)
    }

    pub(crate) fn frame_len(&self) -> usize {
        WORD + self.len.next_multiple_of(WORD)
    }
}
