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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_and_the_checkpoint_are_reconciled() {
        // The checkpoint's index (its term is 2); the entries, their term, the commit index and marker.
        for (index, entries, term, commit, marker, outcome) in [
            (5, 1..9, 2, 3, 0, Ok(false)),
            (5, 6..9, 2, 5, 0, Ok(false)),
            (5, 0..0, 2, 5, 5, Ok(false)),
            (5, 1..4, 1, 3, 0, Ok(true)),
            (5, 1..9, 1, 3, 0, Ok(true)),
            (5, 1..9, 1, 5, 0, Err("disagree")),
            (5, 7..9, 2, 8, 0, Err("resumes only after 6")),
            (5, 0..0, 2, 8, 0, Err("resumes only after 8")),
            (5, 1..9, 2, 8, 7, Err("resumes only after 7")),
            (5, 1..9, 2, 9, 0, Err("although 9 was committed")),
        ] {
            let log = Recovered {
                entries: entries
                    .map(|index| quorate_wal::Entry { index, term, ..Default::default() })
                    .collect(),
                hard_state: quorate_wal::HardState { term, vote: 7, commit },
                marker: Position { index: marker, term: 2 },
                ..Recovered::default()
            };
            match (plan(Position { index, term: 2 }, &log), outcome) {
                (Ok(plan), Ok(restarts_log)) => {
                    let vote = if term == 2 { 7 } else { 0 };
                    assert_eq!(
                        plan,
                        Resumption {
                            restarts_log,
                            hard_state: raftpb::HardState { term: 2, vote, commit: 5 }
                        }
                    );
                }
                (Err(error), Err(reason)) => assert!(error.contains(reason), "{error}"),
                (plan, _) => panic!("{plan:?} for {log:?}"),
            }
        }
    }
}
