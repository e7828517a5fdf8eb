//! Decides how a log continues from a checkpoint, whatever step a crash interrupted.

use quorate_proto::raftpb;
use quorate_wal::{Entry, Position, Recovered};

use crate::disk::{DiskError, Layout};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Resumption {
    /// The checkpoint came from a snapshot that the log had not yet noted, so it replaces the log.
    pub restarts_log: bool,
    pub hard_state: raftpb::HardState,
}

pub(crate) fn reconcile(
    layout: &Layout,
    applied: Position,
    log: &Recovered,
) -> Result<Resumption, DiskError> {
    plan(applied, log).map_err(|reason| DiskError::damaged(&layout.root, reason))
}

pub(crate) fn plan(applied: Position, log: &Recovered) -> Result<Resumption, String> {
    let quorate_wal::HardState { term, vote, commit } = log.hard_state;
    let (index, first) = (applied.index, log.entries.first().map(|entry| entry.index));

    let resumes_after = first.map_or(commit, |first| first - 1).max(log.marker.index);
    if resumes_after > index {
        return Err(format!(
            "its checkpoint ends at index {index}, but its log resumes only after {resumes_after}"
        ));
    }
    let logged = log.entry(index).map(Entry::position);
    if logged.is_some_and(|logged| logged != applied) && commit >= index {
        return Err(format!("its checkpoint and its log disagree about committed entry {index}"));
    }
    let last = log.last().index.max(index);
    if commit > last {
        return Err(format!("its log ends at index {last}, although {commit} was committed"));
    }

    let continues = logged == Some(applied)
        || log.marker == applied
        || first.is_some_and(|first| first > index);
    // A vote belongs to its term.
    let (term, vote) = if applied.term > term { (applied.term, 0) } else { (term, vote) };
    let hard_state = raftpb::HardState { term, vote, commit: commit.max(index) };
    Ok(Resumption { restarts_log: !continues, hard_state })
}
