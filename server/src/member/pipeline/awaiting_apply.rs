//! Linearizable reads whose read index the apply thread has been handed, and has yet to reach.

use std::time::Instant;

use parking_lot::Mutex;

use super::answers::{Reader, answer_readers};
use crate::replica::waiter::{Caller, take_overdue};

#[derive(Default)]
pub(super) struct AwaitingApply(Mutex<Vec<(u64, Vec<Reader>)>>);

impl AwaitingApply {
    /// Call `admit_through` next, since apply may have got there meanwhile.
    pub(super) fn push(&self, index: u64, readers: Vec<Reader>) {
        self.0.lock().push((index, readers));
    }

    pub(super) fn admit_through(&self, applied: u64) {
        let rounds = Vec::from_iter(self.0.lock().extract_if(.., |(index, _)| *index <= applied));
        rounds.into_iter().for_each(|(_, readers)| answer_readers(readers, &Ok(())));
    }

    /// Forgets those whose callers have gone. With a `cutoff`, it gives those that are overdue.
    pub(super) fn review(&self, cutoff: Option<Instant>) -> Vec<Reader> {
        let mut overdue = Vec::new();
        self.0.lock().retain_mut(|(_, readers)| {
            match cutoff {
                Some(cutoff) => take_overdue(readers, cutoff, &mut overdue),
                None => readers.retain(|reader| !reader.caller.has_gone()),
            }
            !readers.is_empty()
        });
        overdue
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
