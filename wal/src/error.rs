use std::io;
use std::path::PathBuf;

/// What an operator can do about a member whose files cannot be trusted.
pub const RECOVERY_ADVICE: &str = "If the other members have quorum, remove this member, move its \
    --data-dir (and --wal-dir) aside and add it again; otherwise restore a snapshot";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is damaged at byte {offset}: {reason}. {RECOVERY_ADVICE}", segment.display())]
    Damaged { segment: PathBuf, offset: u64, reason: String },
    #[error("{} lacks log segment number {sequence:016x}. {RECOVERY_ADVICE}", dir.display())]
    MissingSegment { dir: PathBuf, sequence: u64 },
    #[error("the log in {} does not hold entry {index}", dir.display())]
    MissingEntry { dir: PathBuf, index: u64 },
    #[error("{} already holds a log; give this member an empty directory", dir.display())]
    Exists { dir: PathBuf },
    #[error("the disk that holds {} is full ({source}); free some space on it", path.display())]
    OutOfSpace { path: PathBuf, source: io::Error },
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "fsync of {} failed: {source}. It is not retried, because the system may have dropped \
         the data; check the disk, then restart the member",
        path.display()
    )]
    SyncFailed { path: PathBuf, source: io::Error },
    #[error("the log in {} is closed after a failed fsync; restart the member", dir.display())]
    Poisoned { dir: PathBuf },
}

impl Error {
    /// True if nothing was lost, and the call may be repeated once the disk has room.
    pub fn is_out_of_space(&self) -> bool {
        matches!(self, Self::OutOfSpace { .. })
    }

    /// True if the files themselves are wrong, so that no retry can help.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::MissingSegment { .. })
    }

    pub(crate) fn io(action: &'static str, path: PathBuf, source: io::Error) -> Self {
        match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::OutOfSpace { path, source }
            }
            _ => Self::Io { action, path, source },
        }
    }
}
