//! etcd's v2 store, which before 3.6 holds the true list of members, and may hold keys.
//!
//! It exists on disk only as the JSON in a `.snap` file, plus the log entries that follow it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use quorate_proto::etcdserverpb::InternalRaftRequest;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::raftpb::{self, EntryType};
use quorate_wal::{Position, Recovered};
use tracing::warn;

use crate::disk::{DiskError, Layout, OnPath, files, raft_entry, snapshot};
use crate::state::{FatalEntry, LocalRules, Membership, State};

/// The point from which the log rebuilds the v2 store.
#[derive(Default)]
struct Base {
    index: u64,
    /// `None` at the start of the log.
    saved: Option<(PathBuf, raftpb::Snapshot)>,
    /// What is wrong with the newest file, if it was passed over.
    damage: Option<DiskError>,
}

/// The newest intact `<term>-<index>.snap` that is not past `applied`. etcd writes these files in
/// place, so a kill can leave the last one empty or cut short.
fn base(layout: &Layout, applied: u64) -> Result<Base, DiskError> {
    let index_of = |path: &Path| {
        let (_term, index) = files::name(path).strip_suffix(".snap")?.split_once('-')?;
        u64::from_str_radix(index, 16).ok().filter(|index| *index <= applied)
    };
    let paths = layout.volume.list(&layout.etcd_snapshots())?.into_iter();
    let oldest_first: BTreeSet<_> =
        paths.filter_map(|path| Some((index_of(&path)?, path))).collect();
    let mut damage = None;
    for (index, path) in oldest_first.into_iter().rev() {
        match read_snapshot(&path) {
            Ok(saved) => return Ok(Base { index, saved: Some((path, saved)), damage }),
            Err(error @ DiskError::Damaged { .. }) => damage = damage.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    Ok(Base { damage, ..Base::default() })
}

/// The point from which `members_at` needs the log.
pub(super) fn snapshot_position(layout: &Layout, applied: u64) -> Result<Position, DiskError> {
    let Base { index, saved, .. } = base(layout, applied)?;
    Ok(Position { index, term: saved.map_or(0, |(_, saved)| saved.metadata.term) })
}

/// A `.snap` file.
#[derive(Message)]
pub(super) struct Envelope {
    #[prost(uint32, tag = "1")]
    pub crc: u32,
    #[prost(bytes = "bytes", tag = "2")]
    pub data: Bytes,
}

fn read_snapshot(path: &Path) -> Result<raftpb::Snapshot, DiskError> {
    Envelope::decode(Bytes::from(fs::read(path).on("read", path)?))
        .ok()
        .filter(|envelope| {
            !envelope.data.is_empty() && crc32c::crc32c(&envelope.data) == envelope.crc
        })
        .and_then(|envelope| raftpb::Snapshot::decode(envelope.data).ok())
        .ok_or_else(|| DiskError::damaged(path, "it fails its checksum"))
}

pub(super) enum Members {
    Current(Membership),
    /// The log lacks the last entries that the database has applied.
    Earlier(Membership),
    /// The etcd that wrote these files keeps no v2 store.
    NotKept,
}

/// The members as of `applied`.
pub(super) fn members_at(
    applied: Position,
    layout: &Layout,
    log: &Recovered,
    rules: LocalRules,
    keys: &mut Keys,
) -> Result<Members, DiskError> {
    let Base { index: base, saved, damage } = base(layout, applied.index)?;
    if base < applied.index.min(log.last().index) && log.entry(base + 1).is_none() {
        return damage.map_or(Ok(Members::NotKept), Err);
    }
    if let Some(DiskError::Damaged { path, .. }) = &damage {
        warn!(path = %path.display(), "passing over a damaged file, and using the log instead");
    }
    let mut state = State::new(rules);
    if let Some((path, saved)) = saved {
        if saved.data().is_empty() {
            return Ok(Members::NotKept);
        }
        state.replace_membership(keys.take_from(saved.data(), &path)?);
    }
    let wanted = base + 1..=applied.index;
    let entries = log.entries.iter().filter(|entry| wanted.contains(&entry.index));
    for entry in entries.map(raft_entry).filter(touches_v2_store) {
        match state.apply(&entry, |_| false) {
            Err(FatalEntry::V2Write { method, path, .. }) => keys.note(&method, path),
            applied => drop(applied.map_err(|error| DiskError::damaged(&layout.wal, error))?),
        }
    }
    let members = state.view().membership().clone();
    let is_logged = log.entry(applied.index).is_some_and(|entry| entry.position() == applied);
    Ok(if wanted.is_empty() || is_logged {
        Members::Current(members)
    } else {
        Members::Earlier(members)
    })
}

pub(super) fn touches_v2_store(entry: &raftpb::Entry) -> bool {
    use Operation::{ClusterMemberAttrSet, ClusterVersionSet, V2};
    entry.r#type() != EntryType::EntryNormal
        || InternalRaftRequest::decode(entry.data.clone().unwrap_or_default())
            .ok()
            .and_then(|request| request.operation)
            .is_none_or(|op| matches!(op, ClusterMemberAttrSet(_) | ClusterVersionSet(_) | V2(_)))
}

/// The v2 keys that may exist. It errs on the side of too many: a write that failed counts, and
/// so does a key whose TTL has run out since the last intact `.snap` file.
#[derive(Default)]
pub(super) struct Keys {
    paths: BTreeSet<String>,
    is_used: bool,
}

impl Keys {
    const ROOT: &str = "/1";

    /// Notes the keys in a v2 store, and returns its members.
    fn take_from(&mut self, json: &[u8], path: &Path) -> Result<Membership, DiskError> {
        let mut store: serde_json::Value =
            serde_json::from_slice(json).map_err(|error| DiskError::damaged(path, error))?;
        let mut nodes =
            Vec::from_iter(store.pointer_mut("/Root/Children/1/Children").map(|keys| keys.take()));
        while let Some(children) = nodes.pop() {
            for node in children.as_object().into_iter().flat_map(|children| children.values()) {
                self.paths.extend(node["Path"].as_str().map(String::from));
                nodes.push(node["Children"].clone());
            }
        }
        snapshot::v2_membership(store.to_string().as_bytes(), path).map_err(DiskError::into_damage)
    }

    pub(super) fn note(&mut self, method: &str, path: String) {
        self.is_used = true;
        if method == "DELETE" {
            let inside = format!("{path}/");
            self.paths.retain(|kept| *kept != path && !kept.starts_with(&inside));
        } else {
            self.paths.insert(path);
        }
    }

    /// An entry that may yet be committed stands in the way even if it only deletes.
    pub(super) fn note_uncommitted(&mut self, entry: &raftpb::Entry, rules: LocalRules) {
        if touches_v2_store(entry)
            && let Err(FatalEntry::V2Write { path, .. }) = State::new(rules).apply(entry, |_| false)
        {
            self.paths.insert(path);
        }
    }

    /// Fails if any key is left, and otherwise says whether the log wrote any.
    pub(super) fn refuse_any_left(self, layout: &Layout) -> Result<bool, DiskError> {
        let Some(first) = self.paths.first() else { return Ok(self.is_used) };
        let first = first.strip_prefix(Self::ROOT).unwrap_or(first).into();
        Err(DiskError::V2Keys { path: layout.root.clone(), count: self.paths.len(), first })
    }
}
