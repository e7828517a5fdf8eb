//! Snapshots from the leader. One becomes a store of its own before raft hears of it, so a bad one
//! changes nothing.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use quorate_proto::raftpb;

use super::files::PendingFile;
use super::store::FreshStore;
use super::transfer::{MAGIC, Receiver};
use super::{DataDir, DiskError, OnPath, Volume, snapshot};
use crate::state::{LocalRules, State};

/// A snapshot as it arrives.
pub(crate) struct ArrivingSnapshot {
    dir: Arc<DataDir>,
    sender: u64,
    rules: LocalRules,
    form: Form,
}

enum Form {
    /// With its first bytes.
    Unknown(Vec<u8>),
    Bbolt(PendingFile),
    Segments(Box<Receiver>),
}

impl ArrivingSnapshot {
    pub(crate) fn new(dir: Arc<DataDir>, sender: u64, rules: LocalRules) -> Self {
        Self { dir, sender, rules, form: Form::Unknown(Vec::new()) }
    }

    pub(crate) fn take(&mut self, piece: &[u8]) -> Result<(), DiskError> {
        match &mut self.form {
            Form::Bbolt(file) => file.write_all(piece).on("write", file.path()),
            Form::Segments(receiver) => receiver.take(piece),
            Form::Unknown(start) => {
                start.extend_from_slice(piece);
                if start.len() < MAGIC.len() {
                    return Ok(());
                }
                let (start, DataDir { layout, segments, .. }) = (std::mem::take(start), &*self.dir);
                let frames = start.strip_prefix(MAGIC);
                self.form = if frames.is_some() {
                    Form::Segments(Receiver::new(segments.clone(), self.sender, self.rules).into())
                } else {
                    let path = layout.checkpoints().join(format!("{}.tmp", self.dir.next_number()));
                    Form::Bbolt(PendingFile::create(&layout.volume, path)?)
                };
                self.take(frames.unwrap_or(&start))
            }
        }
    }

    /// The state that it and its raft snapshot describe. Call it once all has been taken.
    pub(crate) fn finish(
        self,
        raft: &raftpb::Snapshot,
    ) -> Result<(IncomingSnapshot, State), DiskError> {
        let Self { dir, rules, form, .. } = self;
        let (store, state) = match form {
            Form::Unknown(_) => {
                return Err(DiskError::bad_snapshot(&dir.layout.checkpoints(), "it is empty"));
            }
            Form::Bbolt(mut file) => {
                file.flush().on("write", file.path())?;
                let state = load_bbolt(&dir.layout.volume, file.path(), rules, raft)?;
                (FreshStore::build(&dir, state.view(), |_| ())?, state)
            }
            Form::Segments(receiver) => FreshStore::assemble(&dir, receiver.finish()?, |state| {
                move_to(state, raft, &dir.segments.path)
            })?,
        };
        Ok((IncomingSnapshot { dir, store }, state))
    }
}

/// A snapshot that has become a store. Dropping it removes that.
pub(crate) struct IncomingSnapshot {
    dir: Arc<DataDir>,
    store: FreshStore,
}

impl IncomingSnapshot {
    /// Makes it the store from which a restart loads, and the next for `adopt_snapshot`.
    pub(crate) fn accept(mut self) -> Result<(), DiskError> {
        let (layout, (index, generation)) = (&self.dir.layout, self.store.position());
        // Even after a failure, its mark may be there.
        self.store.keep();
        let mark = layout.accepted_store(index, generation);
        layout.volume.file_system().create(&mark).on("create", &mark)?;
        layout.volume.sync(&layout.checkpoints())?;
        self.dir.accepted.lock().push(self.store);
        Ok(())
    }
}

pub(super) fn load_bbolt(
    volume: &Volume,
    path: &Path,
    rules: LocalRules,
    raft: &raftpb::Snapshot,
) -> Result<State, DiskError> {
    let snapshot::Loaded { mut state, lists_its_members, .. } =
        snapshot::load(volume, path, rules)?;
    move_to(&mut state, raft, path)?;
    if !lists_its_members && !raft.data().is_empty() {
        snapshot::take_members(&mut state, snapshot::v2_membership(raft.data(), path)?);
    }
    state.take_changes();
    state.take_effects();
    Ok(state)
}

fn move_to(state: &mut State, raft: &raftpb::Snapshot, path: &Path) -> Result<(), DiskError> {
    let raftpb::SnapshotMetadata { index, term, .. } = raft.metadata;
    // It may be lower: etcd 3.4 does not record the index of an entry that changes no key.
    let applied = state.view().applied_index();
    if applied > index {
        let reason = format!("it holds the log up to index {applied}, but was sent for {index}");
        return Err(DiskError::bad_snapshot(path, reason));
    }
    state.set_applied(index, term);
    Ok(())
}
