//! Takes over the data directory of a stopped or killed etcd member.
//!
//! The log is continued where it is, and a checkpoint store is built from etcd's database. Until
//! the last step, which atomically replaces that database with the guard, the directory is still
//! etcd's: after a crash, either program can start on it, and quorate imports it afresh.

mod log_owner;
mod v2;

#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_proto::Bucket;
use quorate_wal::{Directory, Position, Recovered};
use tracing::info;

use super::reconcile::reconcile;
use super::replay;
use crate::disk::snapshot::Loaded;
use crate::disk::{
    CheckpointStore, DataDir, DiskError, FreshStore, Layout, OnPath, Volume, files, os, raft_entry,
    snapshot,
};
use crate::state::{FatalEntry, LocalRules, Membership, State};

const V2_WRITES_NOTE: &str = "log-has-v2-writes";

/// What an etcd member's files amount to.
pub(crate) struct EtcdMember {
    /// With every entry applied that the log knows to be committed.
    pub state: State,
    pub log: Recovered,
    /// Whether the log has writes to v2 keys, all since deleted.
    had_v2_keys: bool,
    /// False if the last entry's term or the members are a guess: enough for a report, but a member
    /// that guessed wrong would refuse its leader for good.
    is_certain: bool,
}

pub(super) fn run(
    dir: &Arc<DataDir>,
    log_dir: &dyn Directory,
    rules: LocalRules,
) -> Result<(CheckpointStore, State), DiskError> {
    let layout = &dir.layout;
    let _lock = layout.lock_out_etcd()?;
    info!(path = %layout.root.display(), "importing etcd's data directory");
    let EtcdMember { state, log, had_v2_keys, is_certain } = read(layout, log_dir, rules)?;
    if !is_certain {
        return Err(DiskError::Unlogged { path: layout.root.clone() });
    }
    let owner = log.metadata;
    drop(log);

    dir.prepare()?;
    let fresh = FreshStore::build_first(dir, state.view(), |_| ())?;
    let kept = keep_files(layout)?;
    if had_v2_keys {
        dir.write_note(V2_WRITES_NOTE, b"")?;
    }
    let store = CheckpointStore::establish(Arc::clone(dir), fresh, owner, true)?;
    layout.place_guard()?;
    info!(
        member = %format_args!("{:x}", owner.member_id),
        revision = state.view().revision(),
        kept = %kept.display(),
        "imported; etcd's files are kept until you delete them"
    );
    Ok((store, state))
}

/// Whether the log must be restarted at the checkpoint, so that no peer is sent writes that it could
/// not apply. That waits until the directory is quorate's, since a second import would trip on it.
pub(super) fn left_v2_writes(dir: &DataDir) -> Result<bool, DiskError> {
    Ok(dir.read_note(V2_WRITES_NOTE)?.is_some())
}

/// Removes the first names of etcd's snapshot files, so that deleting the kept ones frees them.
pub(super) fn finish(dir: &DataDir) -> Result<(), DiskError> {
    dir.remove_note(V2_WRITES_NOTE)?;
    let paths = dir.layout.volume.list(&dir.layout.etcd_snapshots())?;
    let is_snapshot =
        |path: &&PathBuf| [".snap", ".snap.db"].iter().any(|end| files::name(path).ends_with(end));
    paths.iter().filter(is_snapshot).try_for_each(|path| dir.layout.volume.remove(path))
}

/// False for the database that etcd leaves when its very first start fails.
pub(super) fn holds_data(layout: &Layout) -> Result<bool, DiskError> {
    let (path, mut found) = (layout.etcd_database(), false);
    // Two meta pages, a freelist and a root without buckets take this much.
    let is_new = layout.volume.open(&path)?.len().on("read", &path)? <= 32 << 10;
    match snapshot::is_unfinished(&layout.volume, &path) {
        Ok(true) => return Ok(false),
        Err(DiskError::BadSnapshot { .. }) if is_new => return Ok(false),
        _ => {}
    }
    let scanned = snapshot::for_each_row(&layout.volume, &path, |bucket, _, _| {
        found |= matches!(bucket, Bucket::Key | Bucket::Lease | Bucket::AuthUsers);
        Ok(())
    });
    scanned.map(|()| found).map_err(DiskError::into_damage)
}

fn load(volume: &Volume, path: &Path, rules: LocalRules) -> Result<Loaded, DiskError> {
    if snapshot::is_unfinished(volume, path).map_err(DiskError::into_damage)? {
        return Ok(Loaded {
            state: State::new(rules),
            lists_its_members: false,
            conf_state: None,
            term: None,
        });
    }
    snapshot::load(volume, path, rules).map_err(DiskError::into_damage)
}

/// Reads an etcd member without changing a file.
pub(crate) fn read(
    layout: &Layout,
    log_dir: &dyn Directory,
    rules: LocalRules,
) -> Result<EtcdMember, DiskError> {
    let mut loaded = load(&layout.volume, &layout.etcd_database(), rules)?;
    let mut index = loaded.state.view().applied_index();
    let v2_base = v2::snapshot_position(layout, index)?;
    // A restore writes its `.snap` file in term 1, which has no leader. etcd 3.4's leaves every row
    // of a newer backup in place, down to the cluster's version.
    let may_be_a_backup = v2_base.term == 1;
    let log_from = if may_be_a_backup || !loaded.lists_its_members { v2_base.index } else { index };
    let is_needed =
        |it: &quorate_wal::Entry| it.index > index || v2::touches_v2_store(&raft_entry(it));
    let log = quorate_wal::read_keeping(log_dir, log_from, &is_needed)?;

    // Killed while it installed a snapshot from its leader, etcd leaves that beside the database.
    let received = layout.etcd_snapshots().join(format!("{:016x}.snap.db", log.marker.index));
    if log.marker.index > index && layout.volume.exists(&received) {
        drop(loaded);
        (loaded, index) = (load(&layout.volume, &received, rules)?, log.marker.index);
    }
    let Loaded { mut state, lists_its_members, conf_state, term } = loaded;
    let check_log =
        |members: &Membership| log_owner::check(log.metadata.member_id, members, layout, log_dir);
    // Without a `.snap` file, every member in the database came from this log.
    if !may_be_a_backup && (lists_its_members || v2_base.index == 0) {
        check_log(state.view().membership())?;
    }
    let mut is_certain = term.is_some() || index <= log.last().index;
    state.set_applied(index, term_at(index, &log, term));
    let applied = replay::applied(&state);
    let plan = reconcile(layout, applied, &log)?;

    let mut v2_keys = v2::Keys::default();
    if may_be_a_backup || !lists_its_members {
        let members = v2::members_at(applied, layout, &log, rules, &mut v2_keys)?;
        if let v2::Members::Current(members) | v2::Members::Earlier(members) = &members {
            check_log(members)?;
        }
        match members {
            v2::Members::Current(members)
                if lists_its_members && have_same_peers(&members, state.view().membership()) => {}
            v2::Members::Current(members) => snapshot::take_members(&mut state, members),
            // Only the database has seen the last entries. It is believed if another source agrees.
            v2::Members::Earlier(members) => {
                let listed = Some(state.view().membership().conf_state());
                is_certain &= listed == conf_state || listed == Some(members.conf_state());
            }
            v2::Members::NotKept => {}
        }
    }
    for entry in log.entries.iter().filter(|entry| entry.index > index && !plan.restarts_log) {
        if entry.index > plan.hard_state.commit {
            v2_keys.note_uncommitted(&raft_entry(entry), rules);
            continue;
        }
        match state.apply(&raft_entry(entry), |_| false) {
            Err(FatalEntry::V2Write { method, path, .. }) => {
                v2_keys.note(&method, path);
                state.set_applied(entry.index, entry.term);
            }
            applied => drop(applied.map_err(|error| DiskError::damaged(&layout.wal, error))?),
        }
        replay::discard_output(&mut state);
    }
    let had_v2_keys = v2_keys.refuse_any_left(layout)?;
    Ok(EtcdMember { state, log, had_v2_keys, is_certain })
}

/// A follower can apply entries before they replace an old leader's in its log, so the database
/// knows better about an entry that the log does not show as committed. But a term that this member
/// never reached is a restored cluster's, and would win it elections with a short log.
fn term_at(index: u64, log: &Recovered, stored: Option<u64>) -> u64 {
    let quorate_wal::HardState { term: current, commit, .. } = log.hard_state;
    let logged = log.entry(index).map(quorate_wal::Entry::position);
    match logged.or(Some(log.marker).filter(|marker| marker.index == index)) {
        Some(Position { term, .. }) => {
            stored.filter(|stored| index > commit && *stored <= current).unwrap_or(term)
        }
        None => stored.unwrap_or(current),
    }
}

fn have_same_peers(one: &Membership, other: &Membership) -> bool {
    let [one, other] =
        [one, other].map(|members| members.members().map(|it| (it.id, &it.peer_urls)));
    one.eq(other)
}

/// Gives etcd's files second names, in a directory on which etcd could start. Only the last log
/// segment is copied, because no other file is ever written again.
fn keep_files(layout: &Layout) -> Result<PathBuf, DiskError> {
    let building = layout.before_import().with_added_extension("tmp");
    layout.volume.remove(&building)?;
    let kept = Layout::new(&building, None);
    let building = files::Scratch::new(&layout.volume, building);

    let mut segments = layout.volume.list(&layout.wal)?;
    segments.retain(|path| files::name(path).ends_with(".wal"));
    let tail = segments.last().cloned();
    let snapshots = layout.volume.list(&layout.etcd_snapshots())?;
    for (paths, dir) in [(segments, &kept.wal), (snapshots, &kept.etcd_snapshots())] {
        layout.volume.create_dir(dir)?;
        for from in paths {
            let to = dir.join(files::name(&from));
            if Some(&from) == tail.as_ref() || fs::hard_link(&from, &to).is_err() {
                os::copy(&from, &to)?;
            }
        }
        layout.volume.sync(dir)?;
    }

    // What an earlier import kept is the operator's to delete.
    let (mut path, mut number) = (layout.before_import(), 1);
    while path.exists() {
        number += 1;
        path.set_extension(number.to_string());
    }
    layout.volume.rename(building.path(), &path)?;
    building.keep();
    Ok(path)
}
