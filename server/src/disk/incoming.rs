//! Snapshots received from the leader.
//!
//! An accepted snapshot is the member's only copy of its state until a checkpoint store has been
//! rebuilt from it. bbolt has no checksums, so the file gets a trailer: the raft snapshot, its
//! length (u32), and the CRC-32C of all that precedes (u32).

use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use crc32c::Crc32cWriter;
use prost::Message;
use quorate_proto::raftpb;

use super::files::PendingFile;
use super::{DataDir, DiskError, OnPath, Volume, snapshot};
use crate::state::{LocalRules, State};

const TRAILER_END_BYTES: u64 = 8;

/// A snapshot's bbolt file as it arrives. Dropping it removes the file.
pub(crate) struct IncomingSnapshot {
    file: PendingFile,
    crc: u32,
    dir: Arc<DataDir>,
}

impl IncomingSnapshot {
    pub(super) fn create(dir: Arc<DataDir>) -> Result<Self, DiskError> {
        let path = dir.layout.checkpoints().join(format!("{}.tmp", dir.next_number()));
        Ok(Self { file: PendingFile::create(&dir.layout.volume, path)?, crc: 0, dir })
    }

    /// The state that the file and its raft snapshot describe. Call it once all has been written.
    pub(crate) fn load(
        &mut self,
        rules: LocalRules,
        raft: &raftpb::Snapshot,
    ) -> Result<State, DiskError> {
        self.file.flush().on("write", self.file.path())?;
        load_with(&self.dir.layout.volume, self.file.path(), rules, raft)
    }

    /// Makes it the base from which a restart loads, until a store that covers it is adopted.
    pub(crate) fn accept(mut self, raft: &raftpb::Snapshot) -> Result<(), DiskError> {
        let path = self.dir.layout.accepted_snapshot(raft.metadata.index);
        let mut trailer = raft.encode_to_vec();
        trailer.extend((trailer.len() as u32).to_le_bytes());
        trailer.extend(crc32c::crc32c_append(self.crc, &trailer).to_le_bytes());
        self.file.write_all(&trailer).on("write", &path)?;
        self.file.finish(&path)
    }
}

impl Write for IncomingSnapshot {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.crc = crc32c::crc32c_append(self.crc, &bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub(crate) fn load_accepted(
    volume: &Volume,
    path: &Path,
    rules: LocalRules,
) -> Result<State, DiskError> {
    let raft = read_trailer(volume, path).on("read", path)?;
    let raft = raft.ok_or_else(|| DiskError::damaged(path, "it fails its checksum"))?;
    load_with(volume, path, rules, &raft).map_err(DiskError::into_damage)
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

fn load_with(
    volume: &Volume,
    path: &Path,
    rules: LocalRules,
    raft: &raftpb::Snapshot,
) -> Result<State, DiskError> {
    let snapshot::Loaded { mut state, lists_its_members, .. } =
        snapshot::load(volume, path, rules)?;
    let raftpb::SnapshotMetadata { index, term, .. } = raft.metadata;
    // It may be lower: etcd 3.4 does not record the index of an entry that changes no key.
    let applied = state.view().applied_index();
    if applied > index {
        let reason = format!("it holds the log up to index {applied}, but was sent for {index}");
        return Err(DiskError::bad_snapshot(path, reason));
    }
    if !lists_its_members && !raft.data().is_empty() {
        snapshot::take_members(&mut state, snapshot::v2_membership(raft.data(), path)?);
    }
    state.set_applied(index, term);
    state.take_changes();
    state.take_effects();
    Ok(state)
}
