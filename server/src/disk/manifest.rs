//! The small file that says what a data directory holds.

use quorate_wal::Metadata;
use serde::{Deserialize, Serialize};

use super::{Backend, DiskError, Layout, OnPath, files, unless_missing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: u32,
    pub backend: Backend,
    /// Names the live checkpoint store. Rewriting it swaps stores atomically.
    pub generation: u64,
    pub member_id: u64,
    pub cluster_id: u64,
    /// Set once the log exists. From then on, a missing log is a loss and not a first start.
    pub has_log: bool,
    /// With fewer commits than this, the store may name segments that have been removed.
    #[serde(default)]
    pub least_commits: u64,
}

impl Manifest {
    /// Rises with each change that an older release would misread.
    pub(crate) const FORMAT: u32 = 2;

    pub(crate) fn read(layout: &Layout) -> Result<Option<Self>, DiskError> {
        #[derive(Deserialize)]
        struct AnyFormat {
            format: u32,
        }
        let path = layout.manifest();
        let Some(json) = unless_missing(layout.volume.read(&path)).on("read", &path)? else {
            return Ok(None);
        };
        let damaged = |error| DiskError::damaged(&path, error);
        let found = serde_json::from_slice::<AnyFormat>(&json).map_err(damaged)?.format;
        if found > Self::FORMAT {
            return Err(DiskError::NewerFormat { path, found, supported: Self::FORMAT });
        }
        serde_json::from_slice(&json).map(Some).map_err(damaged)
    }

    /// Refuses a log that another member wrote.
    pub(crate) fn check_owner(&self, log: Metadata, layout: &Layout) -> Result<(), DiskError> {
        let is_ours = (log.member_id, log.cluster_id) == (self.member_id, self.cluster_id);
        if is_ours { Ok(()) } else { Err(layout.foreign_log()) }
    }

    pub(crate) fn write(&self, layout: &Layout) -> Result<(), DiskError> {
        let json = serde_json::to_string_pretty(self).expect("plain fields always serialize");
        files::write_atomically(&layout.volume, &layout.manifest(), (json + "\n").as_bytes())
    }
}
