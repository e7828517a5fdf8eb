//! One revision of one key, held once and already encoded.

use std::fmt;

use bytes::Bytes;
use prost::Message;
use prost::encoding::{decode_varint, encoded_len_varint};
use quorate_proto::mvccpb::KeyValue;
use triomphe::ThinArc;

const CREATE_REVISION_FIELD: u8 = 2;
const VERSION_FIELD: u8 = 4;
const VALUE_FIELD: u8 = 5;
const LEASE_FIELD: u8 = 6;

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
    key_start: u32,
    key_end: u32,
}

/// One revision of one key. A clone shares the bytes.
#[derive(Clone)]
pub(crate) struct Record(ThinArc<Header, u8>);

impl Record {
    pub(super) fn new(row: RowKey, key_value: &KeyValue) -> Self {
        let key_len = key_value.key.len() as u32;
        let key_start =
            if key_len == 0 { 0 } else { 1 + encoded_len_varint(key_len.into()) as u32 };
        let header = Header { row, key_start, key_end: key_start + key_len };
        Self(ThinArc::from_header_and_slice(header, &key_value.encode_to_vec()))
    }

    pub(super) fn tombstone(row: RowKey, key: &[u8]) -> Self {
        let key = Bytes::copy_from_slice(key);
        let key_value = KeyValue { key, mod_revision: row.revision, ..KeyValue::default() };
        Self::new(RowKey { is_tombstone: true, ..row }, &key_value)
    }

    /// The canonical `KeyValue`. A tombstone's holds the key and `mod_revision`, as its event does.
    pub(crate) fn encoded(&self) -> &[u8] {
        &self.0.slice
    }

    pub(crate) fn row_key(&self) -> &RowKey {
        &self.header().row
    }

    /// What the `key` bucket holds: for a tombstone, a `KeyValue` with the key alone.
    pub(crate) fn row_value(&self) -> &[u8] {
        let end = self.header().key_end as usize;
        if self.is_tombstone() { &self.encoded()[..end] } else { self.encoded() }
    }

    pub(crate) fn key(&self) -> &[u8] {
        let header = self.header();
        &self.encoded()[header.key_start as usize..header.key_end as usize]
    }

    pub(crate) fn value(&self) -> &[u8] {
        let (len, rest) = self.field(VALUE_FIELD);
        &rest[..len as usize]
    }

    pub(crate) fn create_revision(&self) -> i64 {
        self.field(CREATE_REVISION_FIELD).0 as i64
    }

    pub(crate) fn mod_revision(&self) -> i64 {
        self.row_key().revision
    }

    pub(crate) fn version(&self) -> i64 {
        self.field(VERSION_FIELD).0 as i64
    }

    pub(crate) fn lease(&self) -> i64 {
        self.field(LEASE_FIELD).0 as i64
    }

    pub(crate) fn is_tombstone(&self) -> bool {
        self.row_key().is_tombstone
    }

    /// The encoded fields before the value, and those after it.
    pub(super) fn around_value(&self) -> (&[u8], &[u8]) {
        let (_, after_version) = self.field(VERSION_FIELD);
        let before = &self.encoded()[..self.encoded().len() - after_version.len()];
        match self.field(VALUE_FIELD) {
            (0, _) => (before, after_version),
            (len, rest) => (before, &rest[len as usize..]),
        }
    }

    fn header(&self) -> &Header {
        &self.0.header.header
    }

    /// The varint that opens a field after the key, or 0 if it is absent, and the bytes that follow.
    fn field(&self, wanted: u8) -> (u64, &[u8]) {
        let mut rest = &self.encoded()[self.header().key_end as usize..];
        while let [tag, after_tag @ ..] = rest
            && tag >> 3 <= wanted
        {
            rest = after_tag;
            let number = decode_varint(&mut rest).expect("a record encodes its own bytes");
            if tag >> 3 == wanted {
                return (number, rest);
            }
            if tag >> 3 == VALUE_FIELD {
                rest = &rest[number as usize..];
            }
        }
        (0, rest)
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.row_key() == other.row_key() && self.encoded() == other.encoded()
    }
}

impl Eq for Record {}

/// Leaves the value out, since it may be a secret.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" at {:?}", self.key().escape_ascii(), self.row_key())
    }
}
