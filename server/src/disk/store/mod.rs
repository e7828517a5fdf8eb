//! The checkpoint store: the state's rows as of one applied index, written behind the log.

mod block;
mod panics;
mod rows;

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quorate_proto::Bucket;
use rows::RowStore;

use super::files::{self, Scratch};
use super::{Backend, DataDir, DiskError, Layout, Manifest, Pace, Visit, Volume, os};
use crate::background;
use crate::state::{Change, Loader, LocalRules, State, View};

/// The live store of a data directory.
pub(crate) struct CheckpointStore {
    rows: RowStore,
    manifest: Manifest,
    dir: Arc<DataDir>,
}

/// A store built beside the live one. Dropping it removes it.
pub(crate) struct FreshStore {
    rows: RowStore,
    generation: u64,
    applied_index: u64,
    scratch: Scratch,
}

impl CheckpointStore {
    /// Opens the store that `manifest` names, and verifies and loads all of it.
    pub(crate) fn open(
        dir: Arc<DataDir>,
        manifest: Manifest,
        rules: LocalRules,
    ) -> Result<(Self, State), DiskError> {
        let path = dir.layout.store(manifest.generation, manifest.backend);
        let (rows, state) = load(&dir.layout.volume, &path, manifest.backend, &dir.pace, rules)?;
        let store = Self { rows, manifest, dir };
        store.remove_leftovers()?;
        store.remove_snapshots_up_to(state.view().applied_index())?;
        Ok((store, state))
    }

    /// Loads a store without changing it. Both engines write as they open, so this opens a copy,
    /// which it leaves in `scratch`.
    pub(crate) fn read(
        layout: &Layout,
        manifest: Manifest,
        rules: LocalRules,
        scratch: &Path,
    ) -> Result<State, DiskError> {
        let path = layout.store(manifest.generation, manifest.backend);
        let copy = scratch.join(files::name(&path));
        if path.exists() {
            os::copy(&path, &copy)?;
        }
        match load(&os::volume(), &copy, manifest.backend, &Pace::default(), rules) {
            Err(DiskError::Damaged { reason, .. }) => Err(DiskError::Damaged { path, reason }),
            loaded => Ok(loaded?.1),
        }
    }

    /// Makes `fresh` the first store of a directory.
    pub(crate) fn establish(
        dir: Arc<DataDir>,
        fresh: FreshStore,
        owner: quorate_wal::Metadata,
        has_log: bool,
    ) -> Result<Self, DiskError> {
        let manifest = Manifest {
            format: Manifest::FORMAT,
            backend: dir.backend,
            generation: fresh.generation,
            member_id: owner.member_id,
            cluster_id: owner.cluster_id,
            has_log,
        };
        manifest.write(&dir.layout)?;
        fresh.scratch.keep();
        let store = Self { rows: fresh.rows, manifest, dir };
        store.remove_leftovers()?;
        store.remove_snapshots_up_to(u64::MAX)?;
        Ok(store)
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub(crate) fn note_log_exists(&mut self) -> Result<(), DiskError> {
        if !std::mem::replace(&mut self.manifest.has_log, true) {
            self.manifest.write(&self.dir.layout)?;
        }
        Ok(())
    }

    /// Applies `changes` atomically and durably. If the disk is full, call again later with the
    /// same changes, and any that followed them; but after `StoreSpent`, adopt another store.
    /// Gives the time that the disk took to make them durable, once they were written.
    pub(crate) fn commit(&mut self, changes: &[Change]) -> Result<Duration, DiskError> {
        self.rows.commit(changes)
    }

    /// The disk space that it takes.
    pub(crate) fn size(&self) -> u64 {
        self.volume().size(self.rows.path())
    }

    /// Builds a store that holds `view` and no free space. The live store stays usable meanwhile.
    pub(crate) fn rebuild(dir: &Arc<DataDir>, view: &View) -> Result<FreshStore, DiskError> {
        Self::rebuild_with_keys(dir, view, |add| {
            view.for_each_row(Bucket::Key, background::give_way, add)
        })
    }

    /// Like `rebuild`, but the key bucket's rows come from `keys`, and need not be in memory.
    pub(crate) fn rebuild_with_keys(
        dir: &Arc<DataDir>,
        view: &View,
        keys: impl Fn(&mut Visit) -> Result<(), DiskError>,
    ) -> Result<FreshStore, DiskError> {
        let (volume, generation) = (&dir.layout.volume, dir.next_number());
        let scratch = Scratch::new(volume, dir.layout.store(generation, dir.backend));
        volume.remove(scratch.path())?;
        let rows = RowStore::create(
            volume,
            scratch.path(),
            dir.backend,
            &dir.pace,
            |bucket: Bucket, add| {
                if bucket == Bucket::Key {
                    keys(add)
                } else {
                    view.for_each_row(bucket, background::give_way, add)
                }
            },
        );
        // An engine that has failed may keep its files open, and with them their space.
        let rows =
            rows.inspect_err(|_| drop(volume.remove_gradually(scratch.path(), &dir.pace)))?;
        volume.sync(&dir.layout.checkpoints())?;
        Ok(FreshStore { rows, generation, applied_index: view.applied_index(), scratch })
    }

    /// Swaps `fresh` in atomically, then removes the old store and the snapshots that it covers.
    pub(crate) fn adopt(&mut self, fresh: FreshStore) -> Result<(), DiskError> {
        let manifest = Manifest { generation: fresh.generation, ..self.manifest };
        let written = manifest.write(&self.dir.layout);
        // Any other failure may have come after the rename, when the manifest already names it.
        if !written.as_ref().is_err_and(DiskError::is_out_of_space) {
            fresh.scratch.keep();
        }
        written?;
        self.manifest = manifest;
        let old = std::mem::replace(&mut self.rows, fresh.rows).path().to_owned();
        self.volume().remove_gradually(&old, &self.dir.pace)?;
        self.remove_snapshots_up_to(fresh.applied_index)
    }

    fn volume(&self) -> &Volume {
        &self.dir.layout.volume
    }

    fn remove_snapshots_up_to(&self, index: u64) -> Result<(), DiskError> {
        let accepted = self.dir.layout.accepted_snapshots()?;
        accepted
            .iter()
            .filter(|(at, _)| *at <= index)
            .try_for_each(|(_, path)| self.volume().remove(path))
    }

    /// Removes the half-built stores and half-received snapshots that a crash left.
    fn remove_leftovers(&self) -> Result<(), DiskError> {
        let is_leftover = |path: &&std::path::PathBuf| {
            let kind = path.extension().and_then(|kind| kind.to_str()).unwrap_or_default();
            (kind == "tmp" || kind.parse::<Backend>().is_ok()) && *path != self.rows.path()
        };
        let paths = self.volume().list(&self.dir.layout.checkpoints())?;
        paths.iter().filter(is_leftover).try_for_each(|path| self.volume().remove(path))
    }
}

fn load(
    volume: &Volume,
    path: &Path,
    backend: Backend,
    pace: &Pace,
    rules: LocalRules,
) -> Result<(RowStore, State), DiskError> {
    let mut loader = Loader::new(rules);
    let rows = RowStore::open(volume, path, backend, pace, |bucket, key, value| {
        loader.add(bucket, key, value).map_err(|error| DiskError::damaged(path, error))
    })?;
    Ok((rows, loader.finish().map_err(|error| DiskError::damaged(path, error))?))
}
