//! Bars a directory whose member must not vote again.

use crate::disk::{DataDir, DiskError, Layout};

#[derive(Clone, Copy)]
pub(crate) enum Bar {
    /// It could elect a leader that lacks an acknowledged write.
    LostEntries,
    /// With another that was dropped, it could revive the cluster beside the forced one.
    Dropped,
}

impl Bar {
    const ALL: [Self; 2] = [Self::Dropped, Self::LostEntries];

    fn note(self) -> &'static str {
        match self {
            Self::LostEntries => "lost-entries",
            Self::Dropped => "dropped",
        }
    }

    fn error(self, layout: &Layout, evidence: String) -> DiskError {
        let (path, note) = (layout.root.clone(), layout.notes().join(self.note()));
        match self {
            Self::LostEntries => DiskError::LostEntries { path, evidence },
            Self::Dropped => DiskError::Dropped { note, witness: evidence },
        }
    }

    /// Gives the error with which every later run ends.
    pub(crate) fn record(self, dir: &DataDir, evidence: &str) -> DiskError {
        if let Err(error) = dir.write_note(self.note(), evidence.as_bytes()) {
            tracing::error!(%error, "cannot bar this member's directory; do not start it again");
        }
        self.error(&dir.layout, evidence.into())
    }
}

pub(crate) fn check(layout: &Layout) -> Result<(), DiskError> {
    for bar in Bar::ALL {
        if let Some(evidence) = layout.read_note(bar.note())? {
            return Err(bar.error(layout, String::from_utf8_lossy(&evidence).into()));
        }
    }
    Ok(())
}

/// Once its log is all that its cluster has.
pub(super) fn lift(dir: &DataDir) -> Result<(), DiskError> {
    Bar::ALL.into_iter().try_for_each(|bar| dir.remove_note(bar.note()))
}
