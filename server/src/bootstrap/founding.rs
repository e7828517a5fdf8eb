//! The note that keeps what a member knows of its cluster's founding.

use super::auto::protocol::to_json;
use super::stored::Stored;
use crate::disk::{DataDir, DiskError};
use crate::peer::{Founding, Mark};

const NOTE: &str = "founding";

/// A log in term 1 has never had a leader, so its member is a founder: new, or restored by either
/// program. Any other without a note has to learn the mark from its peers.
pub(crate) fn load(stored: &Stored) -> Result<Founding, DiskError> {
    let dir = &stored.dir;
    if let Some(note) = dir.read_note(NOTE)? {
        let damaged = |cause| DiskError::damaged(&dir.layout.notes().join(NOTE), cause);
        return serde_json::from_slice(&note).map_err(damaged);
    }
    let mut founding = Founding::default();
    if stored.hard_state.term == 1 {
        founding.mark = Some(Mark { origin: stored.state.view().revision(), seal: None });
        save(dir, &founding)?;
    }
    Ok(founding)
}

pub(crate) fn save(dir: &DataDir, founding: &Founding) -> Result<(), DiskError> {
    dir.write_note(NOTE, &to_json(founding))
}
