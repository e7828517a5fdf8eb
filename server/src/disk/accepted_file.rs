//! The leader's snapshot as format 1 kept it, until a store had been built from it: the bbolt
//! file, the raft snapshot, its length (u32), and the CRC-32C of all that precedes (u32).

use std::io::{self, BufReader, Read};
use std::path::Path;

use crc32c::Crc32cWriter;
use prost::Message;
use quorate_proto::raftpb;

use super::incoming::load_bbolt;
use super::{DiskError, OnPath, Volume};
use crate::state::{LocalRules, State};

const TRAILER_END_BYTES: u64 = 8;

pub(crate) fn load_accepted(
    volume: &Volume,
    path: &Path,
    rules: LocalRules,
) -> Result<State, DiskError> {
    let raft = read_trailer(volume, path).on("read", path)?;
    let raft = raft.ok_or_else(|| DiskError::damaged(path, "it fails its checksum"))?;
    load_bbolt(volume, path, rules, &raft).map_err(DiskError::into_damage)
}

/// The raft snapshot in an accepted file, if the whole file is intact.
fn read_trailer(volume: &Volume, path: &Path) -> io::Result<Option<raftpb::Snapshot>> {
    let mut file = volume.file_system().open(path)?;
    let Some(end) = file.len()?.checked_sub(TRAILER_END_BYTES) else { return Ok(None) };
    let (mut len, mut crc) = ([0; 4], [0; 4]);
    file.read_exact_at(&mut len, end)?;
    file.read_exact_at(&mut crc, end + 4)?;
    let mut actual = Crc32cWriter::new(io::sink());
    let (covered, buffer_bytes) = ((&mut file).take(end + 4), (end + 4).min(1 << 20) as usize);
    io::copy(&mut BufReader::with_capacity(buffer_bytes, covered), &mut actual)?;
    let len = u64::from(u32::from_le_bytes(len));
    if actual.crc32c() != u32::from_le_bytes(crc) || len > end {
        return Ok(None);
    }
    let mut encoded = vec![0; len as usize];
    file.read_exact_at(&mut encoded, end - len)?;
    Ok(raftpb::Snapshot::decode(&encoded[..]).ok())
}
