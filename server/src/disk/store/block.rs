//! A block: a run of one table's rows, stored as a single value of the engine.
//!
//! An engine spends microseconds on each value whatever its size, so packing rows makes
//! checkpoints and loads many times cheaper.
//!
//! The key is the table's name, a zero, and a lower bound of the rows' keys. The value is each
//! row as two varint lengths, key and value; then the CRC-32C of the block's key and rows.

use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

use super::table::Table;

const CHECKSUM_BYTES: usize = 4;

pub(super) type Row<'a> = (&'a [u8], &'a [u8]);

pub(super) fn key(table: Table, lower_bound: &[u8]) -> Vec<u8> {
    [table.name().as_bytes(), &[0], lower_bound].concat()
}

pub(super) fn split_key(key: &[u8]) -> Option<(Table, &[u8])> {
    let end = key.iter().position(|&byte| byte == 0)?;
    Some((Table::named(&key[..end])?, &key[end + 1..]))
}

/// A block's checksum and rows, if it is intact.
pub(super) fn decode<'a>(key: &[u8], value: &'a [u8]) -> Option<(u32, Vec<Row<'a>>)> {
    let (mut rest, stated) = value.split_last_chunk::<CHECKSUM_BYTES>()?;
    let checksum = Some(checksum(key, rest)).filter(|actual| actual.to_le_bytes() == *stated)?;
    let mut rows = Vec::new();
    while !rest.is_empty() {
        let key_len = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
        let value_len = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
        rows.push((rest.split_off(..key_len)?, rest.split_off(..value_len)?));
    }
    Some((checksum, rows))
}

fn checksum(key: &[u8], rows: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(key), rows)
}

pub(super) struct Block {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub checksum: u32,
}

/// Packs ascending rows into blocks.
pub(super) struct Packer {
    table: Table,
    block_bytes: usize,
    key: Vec<u8>,
    rows: Vec<u8>,
}

impl Packer {
    /// The first block will have `first_key`.
    pub(super) fn new(table: Table, first_key: Vec<u8>, block_bytes: usize) -> Self {
        Self { table, block_bytes, key: first_key, rows: Vec::with_capacity(block_bytes) }
    }

    /// Adds a row, and returns the block that it did not fit in.
    pub(super) fn add(&mut self, (key, value): Row) -> Option<Block> {
        let lens = [key.len(), value.len()];
        let needed: usize = lens.iter().map(|&len| encoded_len_varint(len as u64) + len).sum();
        let mut full = None;
        if !self.rows.is_empty() && self.rows.len() + needed + CHECKSUM_BYTES > self.block_bytes {
            let next = Self::new(self.table, self::key(self.table, key), self.block_bytes);
            full = std::mem::replace(self, next).finish();
        }
        for len in lens {
            encode_varint(len as u64, &mut self.rows);
        }
        self.rows.extend_from_slice(key);
        self.rows.extend_from_slice(value);
        full
    }

    /// The last block, unless there were no rows.
    pub(super) fn finish(self) -> Option<Block> {
        let Self { key, rows: mut value, .. } = self;
        if value.is_empty() {
            return None;
        }
        let checksum = checksum(&key, &value);
        value.extend(checksum.to_le_bytes());
        Some(Block { key, value, checksum })
    }
}
