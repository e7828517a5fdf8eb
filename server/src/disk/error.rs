use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use quorate_wal::RECOVERY_ADVICE;

use super::Backend;
use crate::state::Unreadable;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DiskError {
    #[error(transparent)]
    Wal(#[from] quorate_wal::Error),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("the disk that holds {path} is full ({source}); free some space on it")]
    OutOfSpace { path: PathBuf, source: io::Error },
    /// Its engine cannot go on, but another store may be built.
    #[error("the disk filled while {path} was being written ({source}); free some space on it")]
    StoreSpent { path: PathBuf, source: io::Error },
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{path} is damaged: {reason}. {RECOVERY_ADVICE}")]
    Damaged { path: PathBuf, reason: String },
    #[error(
        "this member has lost entries that it acknowledged, so {path} is an old copy: {evidence}. \
         It must never vote again under its ID. Run `etcdctl member remove` and `etcdctl member \
         add`, and start it with an empty --data-dir and --initial-cluster-state=existing"
    )]
    LostEntries { path: PathBuf, evidence: String },
    #[error(
        "this member has been removed from its cluster by --force-new-cluster, says member \
         {witness}. To join that cluster, add it as a new member with an empty --data-dir. To \
         bring back the old one instead, stop the forced member and delete {note}"
    )]
    Dropped { note: PathBuf, witness: String },
    #[error(
        "{path} is what a killed restore has left. Run the restore again or, to start without its \
         data, delete that directory"
    )]
    HalfRestored { path: PathBuf },
    #[error("{path} is not a usable snapshot: {reason}")]
    BadSnapshot { path: PathBuf, reason: String },
    #[error("{path} is in use by another process; stop it, or give each member its own directory")]
    Locked { path: PathBuf },
    #[error("{path} is in use by a running etcd; stop it first")]
    HeldByEtcd { path: PathBuf },
    #[error(
        "{path} states format {found}, but this quorate reads up to format {supported}; \
         run the newer release that wrote it"
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error(
        "{path} was made with --backend={found}, not --backend={wanted}. Leave the flag out or, \
         to change engines, replace the member or restore a snapshot into a new directory"
    )]
    OtherBackend { path: PathBuf, found: Backend, wanted: Backend },
    #[error(
        "{data_dir} holds a member, but {wal_dir} holds no log. If the log is elsewhere, pass \
         --wal-dir. If it is lost, the member cannot start. {RECOVERY_ADVICE}"
    )]
    MissingLog { data_dir: PathBuf, wal_dir: PathBuf },
    #[error(
        "{wal_dir} holds a log that does not belong to the data in {data_dir}. Check --data-dir \
         and --wal-dir. If the data is lost, the member cannot start. {RECOVERY_ADVICE}"
    )]
    ForeignLog { data_dir: PathBuf, wal_dir: PathBuf },
    #[error(
        "{path} holds {count} keys in etcd's separate v2 store, such as {first:?}, which quorate \
         would lose. With etcd running, copy what you need to v3 and delete them all \
         (ETCDCTL_API=2 etcdctl rm --recursive); or, to drop them, save a snapshot and restore it"
    )]
    V2Keys { path: PathBuf, count: usize, first: String },
    #[error(
        "etcd stopped before it had logged all that it applied, so {path} does not show its last \
         term or members. Start etcd on it once more, stop it when it has caught up, and try again. \
         If the other members are gone, start etcd with --force-new-cluster, save a snapshot, and \
         run `quorate snapshot restore` on it"
    )]
    Unlogged { path: PathBuf },
    #[error(
        "--force-new-cluster needs a member that has caught up once, but the data in {path} \
         never lists member {id:x}; use another member's directory, or restore a snapshot"
    )]
    NeverJoined { path: PathBuf, id: u64 },
}

impl DiskError {
    /// True if nothing was lost, and the call may be repeated once the disk has room.
    pub(crate) fn is_out_of_space(&self) -> bool {
        matches!(self, Self::OutOfSpace { .. } | Self::StoreSpent { .. })
            || matches!(self, Self::Wal(error) if error.is_out_of_space())
    }

    /// True if the member's own files are wrong, so that no retry and no flag can help.
    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::LostEntries { .. } | Self::Unreadable(_))
            || matches!(self, Self::Wal(error) if error.is_damage())
    }

    pub(crate) fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::OutOfSpace { path: path.into(), source }
            }
            _ => Self::Io { action, path: path.into(), source },
        }
    }

    pub(crate) fn damaged(path: &Path, reason: impl Display) -> Self {
        Self::Damaged { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn bad_snapshot(path: &Path, reason: impl Display) -> Self {
        Self::BadSnapshot { path: path.into(), reason: reason.to_string() }
    }

    /// For a snapshot file that is the member's own data, and not one that it was offered.
    pub(crate) fn into_damage(self) -> Self {
        match self {
            Self::BadSnapshot { path, reason } => Self::Damaged { path, reason },
            other => other,
        }
    }
}

/// Says which file an I/O error is about: `fs::read(path).on("read", path)`.
pub(crate) trait OnPath<T> {
    fn on(self, action: &'static str, path: &Path) -> Result<T, DiskError>;
}

impl<T> OnPath<T> for io::Result<T> {
    fn on(self, action: &'static str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|source| DiskError::io(action, path, source))
    }
}

/// After a failed sync the system may have dropped the data, so that a second would succeed
/// falsely. This hides the error's kind, so that no caller takes it for a disk that is merely full.
pub(crate) fn never_retried(error: io::Error) -> io::Error {
    io::Error::other(format!("fsync failed: {error}"))
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
