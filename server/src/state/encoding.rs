//! Protobuf messages that refer to records, and copy their bytes only as they are sent.

use std::collections::VecDeque;
use std::{iter, mem, vec};

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len, message};

use super::Record;
use super::prefetch::prefetch;
use super::unsent::{Census, Draft, EAGER_BYTES, PIECE_BYTES, Piece, Unsent};
use crate::values::Peek;

/// Room for a response header and a few numbers.
const TYPICAL_LITERAL_BYTES: usize = 64;

const VALUES_AHEAD: usize = 2;
/// Further into a value, the processor reads ahead by itself.
const PREFETCHED_BYTES: usize = 4 << 10;

/// A message being built, or sent, field by field.
pub(super) struct Encoding {
    /// Everything but the records.
    literal: Vec<u8>,
    /// How much of `literal` has been sent.
    literal_sent: usize,
    lists: VecDeque<RecordList>,
    /// The encoded size of the records not yet sent.
    record_bytes: usize,
    values: Census,
}

/// Which fields of its records a reply shows.
#[derive(Clone, Copy)]
pub(super) enum Fields {
    All,
    NoValue,
    NoValueOrLease,
}

/// A repeated `KeyValue` field.
struct RecordList {
    /// Where in the literal bytes it belongs.
    at: usize,
    field: u32,
    fields: Fields,
    records: vec::IntoIter<Record>,
}

impl RecordList {
    /// `None` if the value is shown too.
    fn without_value<'a>(&self, record: &'a Record) -> Option<&'a [u8]> {
        match self.fields {
            Fields::All => None,
            Fields::NoValue => Some(record.head()),
            Fields::NoValueOrLease => Some(record.around_value().0),
        }
    }

    fn message_len(&self, record: &Record) -> usize {
        self.without_value(record).map_or_else(|| record.encoded_len(), <[u8]>::len)
    }

    fn len_of(&self, record: &Record) -> usize {
        let len = self.message_len(record);
        key_len(self.field) + encoded_len_varint(len as u64) + len
    }

    /// The count and size of the next records that fit in `room`.
    fn fitting(&self, room: usize) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        for len in self.records.as_slice().iter().map(|record| self.len_of(record)) {
            if bytes + len > room {
                break;
            }
            (count, bytes) = (count + 1, bytes + len);
        }
        (count, bytes)
    }

    fn write_next(&mut self, count: usize, out: &mut Draft) {
        let (records, later) = self.records.as_slice().split_at(count);
        later.iter().take(count).for_each(Record::prefetch);
        if let (Fields::All, [_, _, ..]) = (self.fields, records) {
            self.write_with_values(records, out);
        } else {
            records.iter().for_each(|record| self.write(record, out));
        }
        self.records.by_ref().take(count).for_each(drop);
    }

    /// Neighbouring keys have their values anywhere in memory, so each is asked for ahead of its turn.
    fn write_with_values(&self, records: &[Record], out: &mut Draft) {
        let values: Vec<_> = records.iter().map(|record| record.value().peek()).collect();
        values.iter().flat_map(|value| value.bytes()?.first()).for_each(prefetch);
        for (at, (record, value)) in records.iter().zip(&values).enumerate() {
            if let Some(soon) = values.get(at + VALUES_AHEAD).and_then(Peek::bytes) {
                prefetch(&soon[..soon.len().min(PREFETCHED_BYTES)]);
            }
            open_field(self.field, record.encoded_len(), &mut out.bytes);
            out.push_peeked(record, value);
        }
    }

    fn write(&self, record: &Record, out: &mut Draft) {
        open_field(self.field, self.message_len(record), &mut out.bytes);
        match self.without_value(record) {
            Some(fields) => out.bytes.extend_from_slice(fields),
            None => out.push(record),
        }
    }
}

fn open_field(field: u32, len: usize, out: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(len as u64, out);
}

impl Default for Encoding {
    fn default() -> Self {
        let literal = Vec::with_capacity(TYPICAL_LITERAL_BYTES);
        let (lists, values) = Default::default();
        Self { literal, literal_sent: 0, lists, record_bytes: 0, values }
    }
}

impl Encoding {
    /// The bytes not yet sent.
    pub(super) fn len(&self) -> usize {
        self.literal.len() - self.literal_sent + self.record_bytes
    }

    pub(super) fn raw(&mut self, encoded_fields: &[u8]) {
        self.literal.extend_from_slice(encoded_fields);
    }

    pub(super) fn number(&mut self, field: u32, number: u64) {
        if number != 0 {
            encode_key(field, WireType::Varint, &mut self.literal);
            encode_varint(number, &mut self.literal);
        }
    }

    pub(super) fn message(&mut self, field: u32, value: &impl Message) {
        message::encode(field, value, &mut self.literal);
    }

    pub(super) fn records(&mut self, field: u32, records: Vec<Record>, fields: Fields) {
        if records.is_empty() {
            return;
        }
        let list =
            RecordList { at: self.literal.len(), field, fields, records: records.into_iter() };
        for record in list.records.as_slice() {
            self.record_bytes += list.len_of(record);
            if matches!(fields, Fields::All) {
                self.values.note(record);
            }
        }
        self.lists.push_back(list);
    }

    pub(super) fn nested(&mut self, field: u32, inner: Self) {
        open_field(field, inner.len(), &mut self.literal);
        let offset = self.literal.len();
        self.literal.extend_from_slice(&inner.literal);
        self.record_bytes += inner.record_bytes;
        self.values.merge(inner.values);
        let moved = inner.lists.into_iter().map(|list| RecordList { at: list.at + offset, ..list });
        self.lists.extend(moved);
    }

    /// A small message is encoded at once; a larger one as the client reads it.
    pub(super) fn finish(mut self) -> Unsent {
        let len = self.len();
        let first = match (len <= EAGER_BYTES).then(|| self.take_piece()) {
            Some(Piece::Ready(whole)) => return Unsent::Whole(whole),
            first => first,
        };
        let values = mem::take(&mut self.values);
        let rest = iter::from_fn(move || (self.len() > 0).then(|| self.take_piece()));
        Unsent::Pieces { len, values, pieces: Box::new(first.into_iter().chain(rest)) }
    }

    /// Records are not split, so one that is larger than `PIECE_BYTES` makes a larger piece.
    fn take_piece(&mut self) -> Piece {
        if self.lists.is_empty() {
            let sent = mem::take(&mut self.literal_sent);
            let rest = Bytes::from(mem::take(&mut self.literal));
            return Piece::Ready(if sent == 0 { rest } else { rest.slice(sent..) });
        }
        let (mut piece, mut has_records) =
            (Draft::with_capacity(self.len().min(PIECE_BYTES)), false);
        loop {
            let literal_end = self.lists.front().map_or(self.literal.len(), |list| list.at);
            piece.bytes.extend_from_slice(&self.literal[self.literal_sent..literal_end]);
            self.literal_sent = literal_end;
            let Some(list) = self.lists.front_mut() else { return piece.finish() };
            let (count, bytes) = match list.fitting(PIECE_BYTES.saturating_sub(piece.bytes.len())) {
                (0, _) if !has_records => (1, list.len_of(&list.records.as_slice()[0])),
                fitting => fitting,
            };
            // With room for the numbers that end a reply.
            if piece.bytes.capacity() < piece.bytes.len() + bytes {
                piece.bytes.reserve_exact(bytes + TYPICAL_LITERAL_BYTES);
            }
            list.write_next(count, &mut piece);
            (self.record_bytes, has_records) = (self.record_bytes - bytes, true);
            if list.records.len() > 0 {
                return piece.finish();
            }
            self.lists.pop_front();
        }
    }
}
