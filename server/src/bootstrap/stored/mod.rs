//! A member as its files hold it: opened, created or made the sole member of its cluster.

#[cfg(test)]
mod power_cuts;
#[cfg(test)]
pub(super) mod tests;
#[cfg(test)]
mod value_tests;

use std::sync::Arc;

use prost::Message;
use quorate_proto::MemberInfo;
use quorate_proto::raftpb::{self, ConfChangeType, EntryType};
use quorate_wal::{Metadata, Position, Recovered, Wal};
use tracing::{info, warn};

use super::import;
use super::reconcile::{Resumption, reconcile};
use super::replay::{applied, discard_output};
use crate::disk::{
    self, CheckpointStore, DataDir, DiskError, FreshStore, Layout, Manifest, Owner, raft_entry,
};
use crate::metrics;
use crate::state::{LocalRules, Membership, State, View};

/// How many applied entries are handed on, so that a follower a little behind needs no snapshot.
const HISTORY_ENTRIES: u64 = 5000;

pub(crate) struct Stored {
    pub member_id: u64,
    pub cluster_id: u64,
    pub dir: Arc<DataDir>,
    pub wal: Wal,
    pub store: CheckpointStore,
    /// As the store holds it.
    pub state: State,
    /// Its commit index lies between the state's applied index and the end of the log.
    pub hard_state: raftpb::HardState,
    /// Contiguous. Either empty, or from at most the applied index + 1 to at least that index.
    pub entries: Vec<raftpb::Entry>,
}

/// Opens the member in `dir`, importing it first if it is etcd's. `None` if there is none yet.
pub(crate) fn open(dir: Arc<DataDir>, rules: LocalRules) -> Result<Option<Stored>, DiskError> {
    let layout = &dir.layout;
    let Some(log_dir) = layout.existing_log()? else {
        if layout.volume.exists(&layout.restoring()) {
            return Err(DiskError::HalfRestored { path: layout.restoring() });
        }
        return check_unused(layout).map(|()| None);
    };
    let (mut store, mut state) = match layout.owner()? {
        Owner::Etcd => import::run(&dir, &*log_dir, rules)?,
        Owner::Quorate => {
            let manifest = Manifest::read(layout)?.ok_or_else(|| layout.foreign_log())?;
            CheckpointStore::open(Arc::clone(&dir), manifest, rules)?
        }
    };
    if let Some((index, path)) = layout.accepted_snapshots()?.pop() {
        info!(index, "finishing the installation of a snapshot");
        drop(state);
        store.remove_leftovers()?;
        state = disk::load_accepted(&layout.volume, &path, rules)?;
        store.adopt(FreshStore::build(&dir, state.view(), |_| ())?)?;
    }

    let applied = applied(&state);
    let (mut wal, mut log) = Wal::open(log_dir, dir.wal_options, applied.index.saturating_add(1))?;
    if let Some(torn) = &log.torn_tail {
        let (segment, offset, bytes) = (torn.segment.display(), torn.offset, torn.bytes);
        warn!(%segment, offset, bytes, "dropped the remains of an interrupted write to the log");
        metrics::WAL_REPAIRS.inc();
    }
    let Metadata { member_id, cluster_id } = log.metadata;
    store.manifest().check_owner(log.metadata, layout)?;
    let Resumption { restarts_log, hard_state } = reconcile(layout, applied, &log)?;
    if restarts_log {
        warn!("{}", short_log_warning(layout));
    }
    if restarts_log || import::left_v2_writes(&dir)? {
        restart_log(&mut wal, &state, hard_state)?;
        log.marker = applied;
    }
    store.remove_leftovers()?;
    store.note_log_exists()?;
    import::finish(&dir)?;

    let entries = if restarts_log { Vec::new() } else { entries_to_hand_on(log, applied.index) };
    Ok(Some(Stored { member_id, cluster_id, dir, wal, store, state, hard_state, entries }))
}

/// Nothing on disk tells an old copy of the log from one that a snapshot was about to replace.
pub(crate) fn short_log_warning(layout: &Layout) -> String {
    format!(
        "the log in {} does not reach the checkpoint. Unless the member stopped while it took a \
         snapshot from its leader, this is an old copy, and the last writes are in the log that \
         its --wal-dir named",
        layout.wal.display()
    )
}

/// Refuses a directory without a log, unless no member ever ran on it.
pub(crate) fn check_unused(layout: &Layout) -> Result<(), DiskError> {
    let was_used = match layout.owner()? {
        Owner::Etcd => import::holds_data(layout)?,
        Owner::Quorate => Manifest::read(layout)?.is_some_and(|manifest| manifest.has_log),
    };
    if was_used { Err(layout.missing_log()) } else { Ok(()) }
}

fn entries_to_hand_on(log: Recovered, applied_index: u64) -> Vec<raftpb::Entry> {
    // Entries up to a marker need not add up to the state there: a restore writes such a log.
    let floor = log.marker.index.max(applied_index.saturating_sub(HISTORY_ENTRIES));
    log.entries.iter().filter(|entry| entry.index > floor).map(raft_entry).collect()
}

/// Makes the log continue from `state`, and from nothing that it held before.
pub(crate) fn restart_log(
    wal: &mut Wal,
    state: &State,
    hard_state: raftpb::HardState,
) -> Result<(), DiskError> {
    let Position { index, term } = applied(state);
    wal.append_snapshot_marker(
        index,
        term,
        &state.view().membership().conf_state().encode_to_vec(),
    );
    wal.append_hard_state(hard_state.term, hard_state.vote, hard_state.commit);
    Ok(wal.sync()?)
}

/// Creates a member. Its log begins as etcd's does, with a committed entry that adds each founder.
/// One that joins a running cluster has no founders.
pub(crate) fn create(
    dir: Arc<DataDir>,
    rules: LocalRules,
    member_id: u64,
    cluster_id: u64,
    founders: &[MemberInfo],
) -> Result<Stored, DiskError> {
    let state = State::new(rules);
    dir.prepare()?;
    let fresh = FreshStore::build_first(&dir, state.view(), |_| ())?;
    let mut stored = begin(dir, state, fresh, Metadata { member_id, cluster_id })?;
    let (hard_state, entries) = found_log(&mut stored.wal, founders)?;
    stored.store.note_log_exists()?;
    Ok(Stored { hard_state, entries, ..stored })
}

fn found_log(
    wal: &mut Wal,
    founders: &[MemberInfo],
) -> Result<(raftpb::HardState, Vec<raftpb::Entry>), DiskError> {
    let mut founders: Vec<_> = founders.iter().collect();
    founders.sort_by_key(|founder| founder.id);
    let entries: Vec<_> = founders.into_iter().zip(1..).map(founding_entry).collect();
    let commit = entries.len() as u64;
    let hard_state = raftpb::HardState { term: commit.min(1), vote: 0, commit };
    for entry in &entries {
        wal.append_entry(entry.index, entry.term, entry.r#type, entry.data());
    }
    wal.append_hard_state(hard_state.term, hard_state.vote, commit);
    wal.sync()?;
    Ok((hard_state, entries))
}

pub(super) fn founding_entry((founder, index): (&MemberInfo, u64)) -> raftpb::Entry {
    let change = raftpb::ConfChange {
        id: 0,
        r#type: ConfChangeType::ConfChangeAddNode.into(),
        node_id: founder.id,
        context: Some(founder.to_json().into()),
    };
    let data = Some(change.encode_to_vec().into());
    raftpb::Entry { r#type: EntryType::EntryConfChange.into(), term: 1, index, data }
}

/// A founder of a new cluster that starts with a given state. Its place in the log is the one that
/// `etcdutl snapshot restore` gives, so either may restore the others.
pub(crate) struct Restoration {
    dir: Arc<DataDir>,
    state: State,
    fresh: FreshStore,
    owner: Metadata,
}

impl Restoration {
    /// The long part, which writes no log.
    pub(crate) fn prepare(
        dir: Arc<DataDir>,
        mut state: State,
        build: impl FnOnce(&DataDir, &View) -> Result<FreshStore, DiskError>,
        owner: Metadata,
        founders: &[MemberInfo],
    ) -> Result<Self, DiskError> {
        let mut membership = Membership::default();
        founders.iter().for_each(|founder| membership.insert(founder.clone()));
        state.replace_membership(membership);
        state.set_applied(founders.len() as u64, 1);
        dir.prepare()?;
        Ok(Self { fresh: build(&dir, state.view())?, dir, state, owner })
    }

    pub(crate) fn finish(self) -> Result<(), DiskError> {
        let Self { dir, state, fresh, owner } = self;
        let hard_state =
            raftpb::HardState { term: 1, vote: 0, commit: state.view().applied_index() };
        let mut stored = begin(dir, state, fresh, owner)?;
        restart_log(&mut stored.wal, &stored.state, hard_state)?;
        stored.store.note_log_exists()
    }
}

/// Writes all of a new member but its log, whose first sync is what brings the member into being.
fn begin(
    dir: Arc<DataDir>,
    mut state: State,
    fresh: FreshStore,
    owner: Metadata,
) -> Result<Stored, DiskError> {
    let wal = Wal::create(dir.layout.log_directory()?, dir.wal_options, owner)?;
    dir.layout.place_guard()?;
    let store = CheckpointStore::establish(Arc::clone(&dir), fresh, owner, false)?;
    discard_output(&mut state);
    let (Metadata { member_id, cluster_id }, (hard_state, entries)) = (owner, Default::default());
    Ok(Stored { member_id, cluster_id, dir, wal, store, state, hard_state, entries })
}
