//! One revision of one key, held once and already encoded, apart from its value.

use std::fmt;

use bytes::Bytes;
use crc32c::crc32c_append;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};
use quorate_proto::mvccpb::KeyValue;
use triomphe::ThinArc;

use super::Unreadable;
use super::prefetch::prefetch_bytes;
use crate::values::Value;

const KEY_FIELD: u8 = 1;
const CREATE_REVISION_FIELD: u8 = 2;
const VERSION_FIELD: u8 = 4;
const VALUE_FIELD: u8 = 5;
const LEASE_FIELD: u8 = 6;
const MOD_REVISION_FIELD: u8 = 3;
const LENGTH_DELIMITED: u8 = 2;

/// The memory of a record with a short key.
const TYPICAL_BYTES: usize = 128;

/// A record's place in history, and its key in etcd's `key` bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowKey {
    pub revision: i64,
    /// Counts the changes within one revision.
    pub sub: u32,
    pub is_tombstone: bool,
}

/// A `RowKey` as it is stored.
#[derive(Clone, Copy)]
pub(crate) struct RowKeyBytes([u8; 18]);

impl RowKey {
    pub(crate) fn first_of(revision: i64) -> Self {
        Self { revision, ..Self::default() }
    }

    pub(crate) fn to_bytes(self) -> RowKeyBytes {
        let mut bytes = [0; 18];
        bytes[..8].copy_from_slice(&self.revision.to_be_bytes());
        bytes[8] = b'_';
        bytes[9..17].copy_from_slice(&u64::from(self.sub).to_be_bytes());
        bytes[17] = if self.is_tombstone { b't' } else { 0 };
        RowKeyBytes(bytes)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (revision, rest) = bytes.split_first_chunk()?;
        let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
        let revision = i64::from_be_bytes(*revision);
        let sub = u64::from_be_bytes(*sub).try_into().ok()?;
        let is_valid = (0..i64::MAX).contains(&revision) && matches!(mark, b"" | b"t");
        is_valid.then_some(Self { revision, sub, is_tombstone: !mark.is_empty() })
    }
}

impl AsRef<[u8]> for RowKeyBytes {
    fn as_ref(&self) -> &[u8] {
        if self.0[17] == 0 { &self.0[..17] } else { &self.0 }
    }
}

struct Header {
    row: RowKey,
    key_start: u8,
    /// How many bytes the last field, the lease, takes.
    lease_len: u8,
    key_end: u32,
    value: Value,
}

/// One revision of one key: its `KeyValue` without the value, and that value. A clone shares both.
#[derive(Clone)]
pub(crate) struct Record(ThinArc<Header, u8>);

impl Record {
    pub(super) fn new(row: RowKey, mut key_value: KeyValue) -> Self {
        let value = Value::new(&std::mem::take(&mut key_value.value));
        Self::from_head(row, &key_value.encode_to_vec(), value).expect("it was just encoded")
    }

    pub(super) fn tombstone(row: RowKey, key: &[u8]) -> Self {
        let key = Bytes::copy_from_slice(key);
        let key_value = KeyValue { key, mod_revision: row.revision, ..KeyValue::default() };
        Self::new(RowKey { is_tombstone: true, ..row }, key_value)
    }

    /// `None` unless `head` is what `Record::head` gives.
    pub(crate) fn from_head(row: RowKey, head: &[u8], value: Value) -> Option<Self> {
        let (mut rest, mut key_start, mut lease_len) = (head, 0, 0);
        if let Some(field) = rest.strip_prefix(&[KEY_FIELD << 3 | LENGTH_DELIMITED]) {
            rest = field;
            let key_len = decode_varint(&mut rest).ok()?.try_into().ok()?;
            key_start = (head.len() - rest.len()) as u8;
            rest.split_off(..key_len)?;
        }
        let key_end = (head.len() - rest.len()).try_into().ok()?;
        for field in [CREATE_REVISION_FIELD, MOD_REVISION_FIELD, VERSION_FIELD, LEASE_FIELD] {
            if let Some(number) = rest.strip_prefix(&[field << 3]) {
                lease_len = if field == LEASE_FIELD { rest.len() as u8 } else { 0 };
                rest = number;
                decode_varint(&mut rest).ok()?;
            }
        }
        let is_valid = rest.is_empty() && !(row.is_tombstone && value.len() > 0);
        let header = Header { row, key_start, lease_len, key_end, value };
        is_valid.then(|| Self(ThinArc::from_header_and_slice(header, head)))
    }

    /// The canonical `KeyValue` without its value. A tombstone's holds the key and `mod_revision`.
    pub(crate) fn head(&self) -> &[u8] {
        &self.0.slice
    }

    /// The length of the whole `KeyValue`.
    pub(crate) fn encoded_len(&self) -> usize {
        match self.value().len() {
            0 => self.head().len(),
            len => self.head().len() + 1 + encoded_len_varint(len as u64) + len,
        }
    }

    pub(crate) fn row_key(&self) -> &RowKey {
        &self.header().row
    }

    /// The length of what the `key` bucket holds: for a tombstone, a `KeyValue` with the key alone.
    pub(crate) fn row_len(&self) -> usize {
        if self.is_tombstone() { self.header().key_end as usize } else { self.encoded_len() }
    }

    /// Appends what the `key` bucket holds. It may block.
    pub(crate) fn write_row(&self, out: &mut Vec<u8>) -> Result<(), Unreadable> {
        let lease = self.write_row_front(out);
        self.with_value(|value| out.extend_from_slice(value))?;
        out.extend_from_slice(lease);
        Ok(())
    }

    /// Continues a CRC-32C over the row's key and value, without reading the value.
    pub(super) fn append_row_to_checksum(&self, before: u32, scratch: &mut Vec<u8>) -> u32 {
        scratch.clear();
        scratch.extend_from_slice(self.row_key().to_bytes().as_ref());
        let lease = self.write_row_front(scratch);
        crc32c_append(self.value().append_to_checksum(crc32c_append(before, scratch)), lease)
    }

    /// Appends all of the `KeyValue` up to the value's bytes, and gives what follows those.
    pub(super) fn write_front(&self, out: &mut Vec<u8>) -> &[u8] {
        let (front, lease) = self.around_value();
        out.extend_from_slice(front);
        if self.value().len() > 0 {
            out.push(VALUE_FIELD << 3 | LENGTH_DELIMITED);
            encode_varint(self.value().len() as u64, out);
        }
        lease
    }

    fn write_row_front(&self, out: &mut Vec<u8>) -> &[u8] {
        if self.is_tombstone() {
            out.extend_from_slice(&self.head()[..self.row_len()]);
            return &[];
        }
        self.write_front(out)
    }

    pub(crate) fn key(&self) -> &[u8] {
        let header = self.header();
        &self.head()[header.key_start.into()..header.key_end as usize]
    }

    /// Its true length is not known without waiting for it.
    pub(super) fn prefetch(&self) {
        prefetch_bytes(self.0.heap_ptr().cast(), TYPICAL_BYTES);
    }

    pub(crate) fn value(&self) -> &Value {
        &self.header().value
    }

    /// It blocks if the value is not in memory.
    pub(crate) fn with_value<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> Result<T, Unreadable> {
        self.value().with_bytes(visit).map_err(|damage| Unreadable::new(self, damage))
    }

    /// Reads the stored copy of the value, even if there is one in memory.
    pub(crate) fn verify(&self, scratch: &mut Vec<u8>) -> Result<(), Unreadable> {
        scratch.resize(self.value().len(), 0);
        self.value().read_stored(scratch).map_err(|damage| Unreadable::new(self, damage))
    }

    pub(crate) fn create_revision(&self) -> i64 {
        self.number(CREATE_REVISION_FIELD)
    }

    pub(crate) fn mod_revision(&self) -> i64 {
        self.row_key().revision
    }

    pub(crate) fn version(&self) -> i64 {
        self.number(VERSION_FIELD)
    }

    pub(crate) fn lease(&self) -> i64 {
        if self.header().lease_len == 0 { 0 } else { self.number(LEASE_FIELD) }
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        self.row_key().is_tombstone
    }

    /// The encoded fields before the value, and those after it.
    pub(crate) fn around_value(&self) -> (&[u8], &[u8]) {
        self.head().split_at(self.head().len() - usize::from(self.header().lease_len))
    }

    fn header(&self) -> &Header {
        &self.0.header.header
    }

    fn number(&self, wanted: u8) -> i64 {
        let mut rest = &self.head()[self.header().key_end as usize..];
        while let Some(tag) = rest.split_off_first() {
            let number = decode_varint(&mut rest).expect("a record checks its own bytes");
            if tag >> 3 == wanted {
                return number as i64;
            }
        }
        0
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] = [self, other]
            .map(|it| (it.row_key(), it.head(), it.value().len(), it.value().checksum()));
        own == others
    }
}

impl Eq for Record {}

/// Leaves the value out, since it may be a secret.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" at {:?}", self.key().escape_ascii(), self.row_key())
    }
}
