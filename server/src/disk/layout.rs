//! Where each file of a member lies, and whose files they are.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_wal::Directory;

use super::{Backend, DiskError, Lock, Manifest, OnPath, Volume, files, os, unless_missing};

/// Stands where etcd keeps its database. etcd cannot open it, and so refuses to start.
const GUARD: &str = "This is a quorate data directory.\n\
    This file keeps etcd from starting on it, which would serve old data. Do not remove it.\n\
    To go back to etcd, replace the member or restore a snapshot.\n";

/// Whether this is that file, or a copy of it.
pub(super) fn is_guard(volume: &Volume, path: &Path) -> bool {
    volume.size(path) == GUARD.len() as u64
        && volume.read(path).is_ok_and(|bytes| bytes == GUARD.as_bytes())
}

/// Which program last ran on a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Etcd,
    /// Or nobody yet.
    Quorate,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub volume: Volume,
    pub root: PathBuf,
    pub wal: PathBuf,
}

impl Layout {
    /// On the operating system's volume.
    pub(crate) fn new(data_dir: &Path, wal_dir: Option<&Path>) -> Self {
        let wal = wal_dir.map_or_else(|| data_dir.join("member/wal"), Path::to_path_buf);
        Self { volume: os::volume(), root: data_dir.into(), wal }
    }

    pub(crate) fn member(&self) -> PathBuf {
        self.root.join("member")
    }

    pub(crate) fn etcd_snapshots(&self) -> PathBuf {
        self.member().join("snap")
    }

    pub(crate) fn etcd_database(&self) -> PathBuf {
        self.etcd_snapshots().join("db")
    }

    /// Where an import keeps etcd's files, as a data directory of their own.
    pub(crate) fn before_import(&self) -> PathBuf {
        self.root.join("etcd-before-import")
    }

    /// It is there while a restore runs, which puts the member together in it.
    pub(crate) fn restoring(&self) -> PathBuf {
        self.root.join("restore.tmp")
    }

    /// Holds the manifest, the checkpoint store and received snapshots.
    pub(crate) fn checkpoints(&self) -> PathBuf {
        self.member().join("checkpoints")
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.checkpoints().join("manifest.json")
    }

    pub(crate) fn store(&self, generation: u64, backend: Backend) -> PathBuf {
        self.checkpoints().join(format!("{generation}.{backend}"))
    }

    pub(crate) fn notes(&self) -> PathBuf {
        self.member().join("notes")
    }

    pub(crate) fn read_note(&self, name: &str) -> Result<Option<Vec<u8>>, DiskError> {
        let path = self.notes().join(name);
        unless_missing(self.volume.read(&path)).on("read", &path)
    }

    /// Holds the segments.
    pub(crate) fn values(&self) -> PathBuf {
        self.member().join("values")
    }

    /// An empty file, which says that this store holds the leader's snapshot at `index`.
    pub(super) fn accepted_store(&self, index: u64, generation: u64) -> PathBuf {
        self.checkpoints().join(format!("{index:016x}-{generation}.accepted"))
    }

    /// The index and generation of each such store, oldest first.
    fn accepted_stores(&self) -> Result<Vec<(u64, u64)>, DiskError> {
        let parse = |path: &PathBuf| {
            let (index, generation) =
                files::name(path).strip_suffix(".accepted")?.split_once('-')?;
            u64::from_str_radix(index, 16).ok().zip(generation.parse().ok())
        };
        Ok(self.volume.list(&self.checkpoints())?.iter().filter_map(parse).collect())
    }

    /// That of the store from which a start loads.
    pub(super) fn live_generation(&self, manifest: &Manifest) -> Result<u64, DiskError> {
        Ok(self.accepted_stores()?.pop().map_or(manifest.generation, |(_, generation)| generation))
    }

    /// One at a time and oldest first, so that a crash leaves none that leads back to an older state.
    pub(super) fn forget_snapshots_up_to(&self, index: u64) -> Result<(), DiskError> {
        let stores = self.accepted_stores()?.into_iter();
        let marks = stores.map(|(at, generation)| (at, self.accepted_store(at, generation)));
        for (_, path) in marks.chain(self.accepted_snapshots()?).filter(|(at, _)| *at <= index) {
            self.volume.remove(&path)?;
            self.volume.sync(&self.checkpoints())?;
        }
        Ok(())
    }

    /// The snapshot files that format 1 had accepted, with their indexes, oldest first.
    pub(crate) fn accepted_snapshots(&self) -> Result<Vec<(u64, PathBuf)>, DiskError> {
        let index_of = |path: &Path| {
            u64::from_str_radix(files::name(path).strip_suffix(".snapshot")?, 16).ok()
        };
        let paths = self.volume.list(&self.checkpoints())?.into_iter();
        Ok(paths.filter_map(|path| Some((index_of(&path)?, path))).collect())
    }

    pub(crate) fn log_directory(&self) -> Result<Arc<dyn Directory>, DiskError> {
        self.volume.file_system().open_log(&self.wal).on("open", &self.wal)
    }

    /// The log's directory, if it holds a log.
    pub(crate) fn existing_log(&self) -> Result<Option<Arc<dyn Directory>>, DiskError> {
        match unless_missing(self.volume.file_system().open_log(&self.wal)).on("open", &self.wal)? {
            Some(dir) if quorate_wal::exists(&*dir)? => Ok(Some(dir)),
            _ => Ok(None),
        }
    }

    pub(crate) fn missing_log(&self) -> DiskError {
        DiskError::MissingLog { data_dir: self.root.clone(), wal_dir: self.wal.clone() }
    }

    pub(crate) fn foreign_log(&self) -> DiskError {
        DiskError::ForeignLog { data_dir: self.root.clone(), wal_dir: self.wal.clone() }
    }

    /// Decided by the one file that an import replaces last. No bbolt file is shorter than its two
    /// meta pages, so beside a manifest a shorter one is the guard, even if it was altered.
    pub(crate) fn owner(&self) -> Result<Owner, DiskError> {
        const LEAST_BBOLT_BYTES: u64 = 2048;
        let (path, mut start) = (self.etcd_database(), Vec::new());
        let opened = self.volume.file_system().open(&path);
        let Some(file) = unless_missing(opened).on("open", &path)? else {
            return Ok(Owner::Quorate);
        };
        let len = file.take(LEAST_BBOLT_BYTES).read_to_end(&mut start).on("read", &path)?;
        let is_guard = start == GUARD.as_bytes()
            || ((len as u64) < LEAST_BBOLT_BYTES && self.volume.exists(&self.manifest()));
        Ok(if is_guard { Owner::Quorate } else { Owner::Etcd })
    }

    /// Makes the directory quorate's, in one atomic step.
    pub(crate) fn place_guard(&self) -> Result<(), DiskError> {
        self.volume.create_dir(&self.etcd_snapshots())?;
        files::write_atomically(&self.volume, &self.etcd_database(), GUARD.as_bytes())
    }

    /// Keeps other quorate processes out until the handles are dropped. Writes nothing.
    pub(crate) fn lock(&self) -> Result<Vec<Lock>, DiskError> {
        let mut dirs = vec![&self.root];
        let real = |dir| self.volume.file_system().canonicalize(dir).ok();
        if self.volume.is_dir(&self.wal) && real(&self.wal) != real(&self.root) {
            dirs.push(&self.wal);
        }
        let lock =
            |dir: &PathBuf| self.volume.lock(dir)?.ok_or(DiskError::Locked { path: dir.clone() });
        let locks = dirs.into_iter().map(lock).collect::<Result<_, _>>()?;
        self.lock_out_etcd()?;
        Ok(locks)
    }

    /// Takes the lock that a running etcd holds on its database.
    pub(crate) fn lock_out_etcd(&self) -> Result<Option<Lock>, DiskError> {
        if !self.volume.exists(&self.etcd_database()) {
            return Ok(None);
        }
        let lock = self.volume.lock(&self.etcd_database())?;
        lock.map(Some).ok_or(DiskError::HeldByEtcd { path: self.root.clone() })
    }
}
