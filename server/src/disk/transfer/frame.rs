//! After `MAGIC`, each frame is its kind (u8), the length of its body (u32), the body, and the
//! CRC-32C of those three (u32).

use std::io::{self, Write};

use bytes::{Buf, BytesMut};
use crc32c::{crc32c, crc32c_append};

use crate::disk::store::Table;

/// A bbolt file begins with zeros.
pub(crate) const MAGIC: &[u8; 8] = b"quorate2";

const HEAD_BYTES: usize = 5;
const CHECKSUM_BYTES: usize = 4;

const ROW: u8 = 1;
const BYTES: u8 = 2;
const END: u8 = 3;

pub(super) enum Frame<'a> {
    /// The length in a segment's row is how much of it the receiver is to keep from before.
    Row(Table, &'a [u8], &'a [u8]),
    /// More of the segment with that number.
    Bytes(u64, &'a [u8]),
    End,
}

impl<'a> Frame<'a> {
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match *self {
            Self::Row(table, key, value) => {
                let (name, key_len) = (table.name().as_bytes(), (key.len() as u32).to_le_bytes());
                write(ROW, &[&[name.len() as u8], name, &key_len, key, value], out)
            }
            Self::Bytes(number, bytes) => write(BYTES, &[&number.to_le_bytes(), bytes], out),
            Self::End => write(END, &[], out),
        }
    }

    /// `None` if it is damaged, or of an unknown kind.
    pub(super) fn parse(frame: &'a [u8]) -> Option<Self> {
        let (covered, checksum) = frame.split_last_chunk::<CHECKSUM_BYTES>()?;
        let mut body =
            covered.get(HEAD_BYTES..).filter(|_| crc32c(covered).to_le_bytes() == *checksum)?;
        match covered[0] {
            ROW => {
                let name_len = usize::from(body.try_get_u8().ok()?);
                let table = Table::named(body.split_off(..name_len)?)?;
                let key_len = body.try_get_u32_le().ok()? as usize;
                Some(Self::Row(table, body.split_off(..key_len)?, body))
            }
            BYTES => Some(Self::Bytes(body.try_get_u64_le().ok()?, body)),
            END => Some(Self::End),
            _ => None,
        }
    }
}

fn write(kind: u8, body: &[&[u8]], out: &mut dyn Write) -> io::Result<()> {
    let len = body.iter().map(|part| part.len()).sum::<usize>() as u32;
    let mut checksum = 0;
    for part in [&[kind][..], &len.to_le_bytes()].iter().chain(body) {
        checksum = crc32c_append(checksum, part);
        out.write_all(part)?;
    }
    out.write_all(&checksum.to_le_bytes())
}

/// The first frame in `arrived`, once it is whole.
pub(super) fn split_off(arrived: &mut BytesMut) -> Option<BytesMut> {
    let len = HEAD_BYTES + arrived.get(1..HEAD_BYTES)?.get_u32_le() as usize + CHECKSUM_BYTES;
    (arrived.len() >= len).then(|| arrived.split_to(len))
}
