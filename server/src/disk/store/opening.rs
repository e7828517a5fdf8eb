//! How a store comes into use: found in a directory, converted from format 1, or new.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::info;

use super::segments::Segments;
use super::{Assembly, CheckpointStore, Found, FreshStore, RowStore};
use crate::disk::segment_dir::SegmentDir;
use crate::disk::{Backend, DataDir, DiskError, Layout, Manifest, files, os};
use crate::state::{Change, LocalRules, State};

/// A conversion is logged each time that it has read this much more.
const PROGRESS_BYTES: usize = 256 << 20;

impl CheckpointStore {
    /// Opens the store that a start is to use, and verifies and loads its rows. It reads no value,
    /// unless the store is of format 1 and has to be converted.
    pub(crate) fn open(
        dir: Arc<DataDir>,
        manifest: Manifest,
        rules: LocalRules,
    ) -> Result<(Self, State), DiskError> {
        let generation = dir.layout.live_generation(&manifest)?;
        let path = dir.layout.store(generation, manifest.backend);
        if manifest.format < Manifest::FORMAT {
            return Self::convert(dir, manifest, &path, rules);
        }
        let (rows, assembly) = load(&path, manifest.backend, &dir.segments, rules, |_| ())?;
        check_floor(&rows, &manifest, generation)?;
        let (mut segments, mut state) = assembly.finish()?;
        segments.keep();
        let mut store = Self::new(dir, manifest, rows, segments);
        for change in state.take_changes() {
            if let Change::DeleteRow(record) = change {
                record.value().mark_dead();
                store.outdated.push(record);
            }
        }
        store.name_in_manifest(generation)?;
        store.dir.layout.forget_snapshots_up_to(state.view().applied_index())?;
        Ok((store, state))
    }

    /// Until the manifest is replaced, the old store is whole and the release that wrote it can run.
    fn convert(
        dir: Arc<DataDir>,
        manifest: Manifest,
        path: &Path,
        rules: LocalRules,
    ) -> Result<(Self, State), DiskError> {
        let (from, to, store_bytes) =
            (manifest.format, Manifest::FORMAT, dir.layout.volume.size(path));
        info!(from, to, store_bytes, "converting the data directory to a new format");
        // What an interrupted conversion left would take the room that this one needs.
        remove_all_but(&dir, Some(path))?;
        let mut read_bytes = 0;
        let progress = |bytes| {
            if (read_bytes + bytes) / PROGRESS_BYTES > read_bytes / PROGRESS_BYTES {
                info!(read_bytes, store_bytes, "still converting the data directory");
            }
            read_bytes += bytes;
        };
        let (rows, assembly) = load(path, manifest.backend, &dir.segments, rules, progress)?;
        let (fresh, state) = FreshStore::assemble(&dir, assembly, |_| Ok(()))?;
        let segments = Segments::new(dir.segments.clone());
        let mut store = Self::new(dir, manifest, rows, segments);
        store.adopt(fresh)?;
        info!(store_bytes = store.size(), "converted the data directory");
        Ok((store, state))
    }

    /// Loads a store without changing it. Both engines write as they open, so this opens a copy,
    /// which it leaves in `scratch`. The values of format 1 go there too.
    pub(crate) fn read(
        layout: &Layout,
        manifest: Manifest,
        rules: LocalRules,
        scratch: &Path,
    ) -> Result<State, DiskError> {
        let generation = layout.live_generation(&manifest)?;
        let path = layout.store(generation, manifest.backend);
        let copy = scratch.join(files::name(&path));
        if path.exists() {
            os::copy(&path, &copy)?;
        }
        let values =
            if manifest.format < Manifest::FORMAT { scratch.into() } else { layout.values() };
        let segments = SegmentDir::new(&layout.volume, values)?;
        let loaded = load(&copy, manifest.backend, &segments, rules, |_| ());
        match loaded.and_then(|it| check_floor(&it.0, &manifest, generation).map(|()| it)) {
            Err(DiskError::Damaged { reason, .. }) => Err(DiskError::Damaged { path, reason }),
            loaded => Ok(loaded?.1.finish()?.1),
        }
    }

    /// Makes `fresh` the first store of a directory.
    pub(crate) fn establish(
        dir: Arc<DataDir>,
        mut fresh: FreshStore,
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
            least_commits: 0,
        };
        dir.layout.forget_snapshots_up_to(u64::MAX)?;
        manifest.write(&dir.layout)?;
        fresh.keep();
        let segments = fresh.segments.expect("a first store has segments of its own");
        let mut store = Self::new(dir, manifest, fresh.rows, segments);
        store.note_committed();
        store.remove_leftovers().map(|()| store)
    }

    fn new(dir: Arc<DataDir>, manifest: Manifest, rows: RowStore, segments: Segments) -> Self {
        let (last_retiring_commit, outdated, retired) = Default::default();
        Self { rows, segments, outdated, retired, last_retiring_commit, manifest, dir }
    }

    /// Removes what a crash left and no commit names. That waits until the log has been found to
    /// continue this store, since an engine that has lost commits would name too little.
    pub(crate) fn remove_leftovers(&mut self) -> Result<(), DiskError> {
        let numbers = self.dir.segments.numbers()?;
        if numbers.into_iter().any(|number| self.segments.shelves.len_of(number).is_none()) {
            self.last_retiring_commit = self.rows.commits();
            self.raise_floor()?;
        }
        remove_other_stores(&self.dir.layout, Some(self.rows.path()))?;
        self.dir.segments.cut_back(|number| self.segments.shelves.len_of(number))
    }
}

/// An engine whose last commit is damaged may open an earlier one without a word.
fn check_floor(rows: &RowStore, manifest: &Manifest, generation: u64) -> Result<(), DiskError> {
    if generation == manifest.generation && rows.commits() < manifest.least_commits {
        let reason = "it has lost its last commits, and values have moved since";
        return Err(DiskError::damaged(rows.path(), reason));
    }
    Ok(())
}

/// Removes every segment, and every engine but `live`.
pub(super) fn remove_all_but(dir: &DataDir, live: Option<&Path>) -> Result<(), DiskError> {
    remove_other_stores(&dir.layout, live)?;
    dir.segments.cut_back(|_| None)
}

/// And half-received snapshots.
fn remove_other_stores(layout: &Layout, live: Option<&Path>) -> Result<(), DiskError> {
    let is_leftover = |path: &&PathBuf| {
        let kind = path.extension().and_then(|kind| kind.to_str()).unwrap_or_default();
        (kind == "tmp" || kind.parse::<Backend>().is_ok()) && Some(path.as_path()) != live
    };
    let paths = layout.volume.list(&layout.checkpoints())?;
    paths.iter().filter(is_leftover).try_for_each(|path| layout.volume.remove(path))
}

/// `progress` hears the size of each row.
fn load(
    path: &Path,
    backend: Backend,
    segments: &SegmentDir,
    rules: LocalRules,
    mut progress: impl FnMut(usize),
) -> Result<(RowStore, Assembly), DiskError> {
    let mut assembly = Assembly::new(path, segments.clone(), rules);
    let rows =
        RowStore::open(&segments.volume, path, backend, &segments.pace, |table, key, value| {
            progress(key.len() + value.len());
            let added = assembly.add((table, key, value), |listing, dictionary| {
                segments.open(listing.number, listing.len, dictionary).map(Found::Existing)
            });
            added.map_err(DiskError::into_damage)
        })?;
    Ok((rows, assembly))
}

#[cfg(test)]
impl CheckpointStore {
    /// Leaves the directory as the release with format 1 would have.
    pub(crate) fn write_format_1(self, view: &crate::state::View) {
        let (layout, generation) = (&self.dir.layout, self.dir.next_number());
        let rows = crate::state::tests::rows_of(view).into_iter().map(|((bucket, key), value)| {
            (super::Table::Bucket(bucket), key.into(), Some(value.into()))
        });
        let path = layout.store(generation, self.dir.backend);
        RowStore::create(&layout.volume, &path, self.dir.backend, &self.dir.pace, rows).unwrap();
        Manifest { format: 1, generation, least_commits: 0, ..self.manifest }
            .write(layout)
            .unwrap();
        remove_other_stores(layout, Some(&path)).unwrap();
        layout.volume.remove(&layout.values()).unwrap();
        [layout.member(), layout.checkpoints()]
            .iter()
            .for_each(|it| layout.volume.sync(it).unwrap());
    }
}
