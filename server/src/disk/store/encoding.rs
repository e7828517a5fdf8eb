//! The rows that say where values lie. `docs/storage.md` gives their layout.

use std::sync::Arc;

use prost::encoding::{decode_varint, encode_varint};

use crate::state::{Record, RowKey};
use crate::values::{Place, Segment, Value};

/// A row of `Table::Segments`.
#[derive(Clone, Copy)]
pub(in crate::disk) struct Listing {
    pub number: u64,
    pub len: u32,
    /// 0 for none.
    pub dictionary: u64,
}

impl Listing {
    pub(in crate::disk) fn of(segment: &Segment) -> Self {
        let dictionary = segment.dictionary.as_ref().map_or(0, |it| it.id);
        Self { number: segment.number, len: segment.len(), dictionary }
    }

    pub(in crate::disk) fn key(self) -> [u8; 8] {
        self.number.to_be_bytes()
    }

    pub(in crate::disk) fn value(self) -> Vec<u8> {
        [&self.len.to_le_bytes()[..], &self.dictionary.to_le_bytes()].concat()
    }

    pub(super) fn parse(key: &[u8], value: &[u8]) -> Option<Self> {
        let (len, dictionary) = value.split_first_chunk()?;
        Some(Self {
            number: u64::from_be_bytes(key.try_into().ok()?),
            len: u32::from_le_bytes(*len),
            dictionary: u64::from_le_bytes(dictionary.try_into().ok()?),
        })
    }
}

/// A row of `Table::Index`. `place` is that of the value, unless that is empty.
pub(in crate::disk) fn index_row(record: &Record, place: Option<&Place>) -> Vec<u8> {
    let (value, mut row) = (record.value(), Vec::with_capacity(record.head().len() + 24));
    encode_varint(value.len() as u64, &mut row);
    if value.len() > 0 {
        let Place { segment, offset, stored_len } =
            place.expect("a value is stored before its row");
        row.extend(value.checksum().to_le_bytes());
        for number in [segment.number, (*offset).into(), (*stored_len).into()] {
            encode_varint(number, &mut row);
        }
    }
    row.extend_from_slice(record.head());
    row
}

pub(super) fn parse_index_row(
    key: &[u8],
    mut row: &[u8],
    find_segment: impl FnOnce(u64) -> Option<Arc<Segment>>,
) -> Option<Record> {
    let small = |row: &mut &[u8]| u32::try_from(decode_varint(row).ok()?).ok();
    let value = match small(&mut row).filter(|&len| len <= i32::MAX as u32)? {
        0 => Value::new(&[]),
        len => {
            let checksum = u32::from_le_bytes(row.split_off(..4)?.try_into().ok()?);
            let segment = find_segment(decode_varint(&mut row).ok()?)?;
            let (offset, stored_len) = (small(&mut row)?, small(&mut row)?);
            if !(1..=len).contains(&stored_len) || offset.checked_add(stored_len)? > segment.len() {
                return None;
            }
            Value::stored(len, checksum, Place { segment, offset, stored_len })
        }
    };
    Record::from_head(RowKey::parse(key)?, row, value)
}
