//! Bars a directory whose member has learned that it lost entries. If it voted again, it could
//! elect a leader that lacks an acknowledged write.

use crate::disk::{DataDir, DiskError, Layout};

const NOTE: &str = "lost-entries";

/// Gives the error with which this and every later run ends.
pub(crate) fn record(dir: &DataDir, evidence: &str) -> DiskError {
    if let Err(error) = dir.write_note(NOTE, evidence.as_bytes()) {
        tracing::error!(%error, "cannot bar this member's directory; do not start it again");
    }
    DiskError::LostEntries { path: dir.layout.root.clone(), evidence: evidence.into() }
}

pub(crate) fn check(layout: &Layout) -> Result<(), DiskError> {
    let Some(evidence) = layout.read_note(NOTE)? else { return Ok(()) };
    let evidence = String::from_utf8_lossy(&evidence).into();
    Err(DiskError::LostEntries { path: layout.root.clone(), evidence })
}

/// Once its log is all that its cluster has.
pub(super) fn forget(dir: &DataDir) -> Result<(), DiskError> {
    dir.remove_note(NOTE)
}
