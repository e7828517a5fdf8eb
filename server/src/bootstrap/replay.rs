//! Applies a log's entries to a state before any member serves it.

use quorate_proto::raftpb;
use quorate_wal::Position;

use crate::disk::{DiskError, Layout};
use crate::state::State;

pub(crate) fn applied(state: &State) -> Position {
    Position { index: state.view().applied_index(), term: state.view().applied_term() }
}

/// Applies an entry to a state that no member is serving.
pub(crate) fn apply_unobserved(
    state: &mut State,
    entry: &raftpb::Entry,
    layout: &Layout,
) -> Result<(), DiskError> {
    let _refusal_or_reply =
        state.apply(entry, |_| false).map_err(|error| DiskError::damaged(&layout.wal, error))?;
    discard_output(state);
    Ok(())
}

/// For a state whose store will be rebuilt whole, so that its changes are of no use.
pub(super) fn discard_output(state: &mut State) {
    state.take_changes();
    state.take_effects();
}
