//! Reads the directory of a stopped quorate or etcd member, and changes nothing in it.

use std::sync::Arc;

use quorate_wal::{Directory, Recovered};

use super::temporary::Temporary;
use crate::bootstrap::reconcile::reconcile;
use crate::bootstrap::replay::{applied, apply_unobserved};
use crate::bootstrap::{import, stored};
use crate::disk::{self, CheckpointStore, DiskError, Layout, Lock, Manifest, Owner, raft_entry};
use crate::net::BoxError;
use crate::state::{LocalRules, State};

/// Keeps the member from starting while the locks are held.
pub(super) fn lock(layout: &Layout) -> Result<Vec<Lock>, BoxError> {
    let locks = layout.lock()?;
    if layout.existing_log()?.is_none() {
        stored::check_unused(layout)?;
        let root = layout.root.display();
        return Err(format!("{root} holds no member; name its --data-dir").into());
    }
    Ok(locks)
}

/// All of it is verified, but it may be gigabytes, so its entries come without their data.
pub(super) fn read_log(layout: &Layout) -> Result<Recovered, DiskError> {
    Ok(quorate_wal::read_keeping(&*log_dir(layout)?, 0, &|_| false)?)
}

fn log_dir(layout: &Layout) -> Result<Arc<dyn Directory>, DiskError> {
    layout.existing_log()?.ok_or_else(|| layout.missing_log())
}

pub(super) fn torn_tail_note(log: &Recovered) -> Option<String> {
    let segment = log.torn_tail.as_ref()?.segment.display();
    Some(format!("{segment} ends in an interrupted write, which a start drops"))
}

pub(super) struct Replayed {
    /// After the whole log. The commit index lags, so any entry may have been acknowledged.
    pub state: State,
    pub commit_index: u64,
    pub short_log_note: Option<String>,
}

pub(super) fn replay(layout: &Layout, log: &Recovered) -> Result<Replayed, DiskError> {
    let mut state = match layout.owner()? {
        Owner::Etcd => import::read(layout, &*log_dir(layout)?, LocalRules::OFFLINE)?.state,
        Owner::Quorate => read_checkpoint(layout, log)?,
    };
    let applied = applied(&state);
    let plan = reconcile(layout, applied, log)?;
    let rest = quorate_wal::read(&*log_dir(layout)?, applied.index.saturating_add(1))?.entries;
    for entry in rest.iter().filter(|entry| entry.index > applied.index && !plan.restarts_log) {
        apply_unobserved(&mut state, &raft_entry(entry), layout)?;
    }
    let short_log_note = plan.restarts_log.then(|| stored::short_log_warning(layout));
    Ok(Replayed { state, commit_index: plan.hard_state.commit, short_log_note })
}

fn read_checkpoint(layout: &Layout, log: &Recovered) -> Result<State, DiskError> {
    let manifest = Manifest::read(layout)?.ok_or_else(|| layout.foreign_log())?;
    manifest.check_owner(log.metadata, layout)?;
    let state = CheckpointStore::read(
        layout,
        manifest,
        LocalRules::OFFLINE,
        Temporary::directory()?.path(),
    )?;
    match layout.accepted_snapshots()?.pop() {
        Some((index, path)) if index > state.view().applied_index() => {
            drop(state);
            disk::load_accepted(&layout.volume, &path, LocalRules::OFFLINE)
        }
        _ => Ok(state),
    }
}
