//! Protobuf messages that refer to records, and copy their bytes only as they are sent.

use std::collections::VecDeque;
use std::{iter, mem, vec};

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len, message};

use super::Record;

const PIECE_BYTES: usize = 64 << 10;

/// Room for a response header and a few numbers.
const TYPICAL_LITERAL_BYTES: usize = 64;

/// A message being built, or sent, field by field.
pub(super) struct Encoding {
    /// Everything but the records.
    literal: Vec<u8>,
    /// How much of `literal` has been sent.
    literal_sent: usize,
    lists: VecDeque<RecordList>,
    /// The encoded size of the records not yet sent.
    record_bytes: usize,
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
    fn parts<'a>(&self, record: &'a Record) -> (&'a [u8], &'a [u8]) {
        match self.fields {
            Fields::All => (record.encoded(), &[]),
            Fields::NoValue => record.around_value(),
            Fields::NoValueOrLease => (record.around_value().0, &[]),
        }
    }

    fn len_of(&self, record: &Record) -> usize {
        let (front, back) = self.parts(record);
        let len = front.len() + back.len();
        key_len(self.field) + encoded_len_varint(len as u64) + len
    }

    fn write(&self, record: &Record, out: &mut Vec<u8>) {
        let (front, back) = self.parts(record);
        open_field(self.field, front.len() + back.len(), out);
        out.extend_from_slice(front);
        out.extend_from_slice(back);
    }
}

fn open_field(field: u32, len: usize, out: &mut Vec<u8>) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(len as u64, out);
}

impl Default for Encoding {
    fn default() -> Self {
        let literal = Vec::with_capacity(TYPICAL_LITERAL_BYTES);
        Self { literal, literal_sent: 0, lists: VecDeque::new(), record_bytes: 0 }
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
        self.record_bytes +=
            list.records.as_slice().iter().map(|it| list.len_of(it)).sum::<usize>();
        self.lists.push_back(list);
    }

    pub(super) fn nested(&mut self, field: u32, inner: Self) {
        open_field(field, inner.len(), &mut self.literal);
        let offset = self.literal.len();
        self.literal.extend_from_slice(&inner.literal);
        self.record_bytes += inner.record_bytes;
        let moved = inner.lists.into_iter().map(|list| RecordList { at: list.at + offset, ..list });
        self.lists.extend(moved);
    }

    pub(super) fn into_pieces(mut self) -> impl Iterator<Item = Bytes> + Send + 'static {
        iter::from_fn(move || (self.len() > 0).then(|| self.take_piece()))
    }

    /// Records are not split, so one that is larger than `PIECE_BYTES` makes a larger piece.
    fn take_piece(&mut self) -> Bytes {
        if self.lists.is_empty() {
            let sent = mem::take(&mut self.literal_sent);
            let rest = Bytes::from(mem::take(&mut self.literal));
            return if sent == 0 { rest } else { rest.slice(sent..) };
        }
        let mut piece = Vec::with_capacity(self.len().min(PIECE_BYTES));
        loop {
            let literal_end = self.lists.front().map_or(self.literal.len(), |list| list.at);
            piece.extend_from_slice(&self.literal[self.literal_sent..literal_end]);
            self.literal_sent = literal_end;
            let Some(list) = self.lists.front_mut() else { return piece.into() };
            while let Some(record) = list.records.as_slice().first() {
                let len = list.len_of(record);
                if !piece.is_empty() && piece.len() + len > PIECE_BYTES {
                    return piece.into();
                }
                piece.reserve_exact(len);
                list.write(record, &mut piece);
                self.record_bytes -= len;
                list.records.next();
            }
            self.lists.pop_front();
        }
    }
}
