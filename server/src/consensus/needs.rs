//! Which entries a leader's followers still lack, and for how long a silent one is waited for.

use raft::{Progress, ProgressState, Raft, StateRole};

use super::log::Log;

/// A follower that takes a snapshot or reads from the WAL may be silent for this many election
/// timeouts. It is busy, and giving up on it costs a whole transfer.
const CATCH_UP_PATIENCE: u64 = 10;

/// For each follower that is there and can be served, the index after which it lacks entries.
/// `silence` gives the ticks since a member was heard, or `None` if it is known to be gone.
pub(super) fn of_followers(raft: &Raft<Log>, silence: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
    let (shelf, timeout) = (raft.store().shelf(), raft.election_timeout() as u64);
    let need = |(&id, follower): (&u64, &Progress)| {
        let index = match follower.state {
            ProgressState::Snapshot => follower.pending_snapshot,
            ProgressState::Probe => follower.next_idx.saturating_sub(1),
            ProgressState::Replicate => follower.matched,
        };
        let is_catching_up = follower.state == ProgressState::Snapshot || index < shelf.end();
        let patience = if is_catching_up { CATCH_UP_PATIENCE * timeout } else { timeout };
        (silence(id)? <= patience && index >= shelf.base()).then_some(index)
    };
    raft.prs().iter().filter(|_| raft.state == StateRole::Leader).filter_map(need).collect()
}
