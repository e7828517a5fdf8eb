//! When each entry that is not archived yet was applied. The WAL has no times.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backup::{Place, Time};
use crate::state::View;

/// At 40 bytes each. Beyond this, neighbours are merged, and the later time stands for both.
const MOST_STAMPS: usize = 32 << 10;
const MOST_JUMPS: usize = 16;

/// The apply thread adds to it.
pub(crate) struct Trail {
    stamps: Mutex<Stamps>,
    grown: Notify,
}

#[derive(Default)]
struct Stamps {
    applied: Place,
    /// The end of each batch. Those from an earlier run may lie beyond `applied`.
    unarchived: VecDeque<Place>,
    /// What had been applied when a snapshot came.
    before_jumps: VecDeque<Place>,
}

impl Trail {
    /// `saved` is what `save` gave in an earlier run.
    pub(crate) fn new(saved: Option<Vec<u8>>, view: &View, now: Time) -> Self {
        let unarchived = saved.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
        let stamps = Stamps { unarchived, ..Stamps::default() }.into();
        let trail = Self { stamps, grown: Notify::new() };
        trail.note(view, now);
        trail
    }

    pub(super) fn save(&self) -> Vec<u8> {
        let unarchived = self.stamps.lock().unarchived.clone();
        serde_json::to_vec(&unarchived).expect("numbers always serialize")
    }

    pub(crate) fn note(&self, view: &View, time: Time) {
        self.push(place_of(view, time));
    }

    fn push(&self, place: Place) {
        let mut stamps = self.stamps.lock();
        if place.index <= stamps.applied.index {
            return;
        }
        stamps.applied = place;
        if stamps.unarchived.back().is_none_or(|last| last.index < place.index) {
            stamps.unarchived.push_back(place);
        }
        if stamps.unarchived.len() >= MOST_STAMPS {
            thin_out(&mut stamps.unarchived);
        }
        self.grown.notify_one();
    }

    /// Call before the snapshot's state is noted.
    pub(crate) fn note_snapshot(&self) {
        let Stamps { applied, before_jumps, .. } = &mut *self.stamps.lock();
        if before_jumps.len() < MOST_JUMPS {
            before_jumps.push_back(*applied);
        }
    }

    pub(super) fn applied(&self) -> Place {
        self.stamps.lock().applied
    }

    /// The last applied entry that follows that one in the WAL without a snapshot between them.
    pub(super) fn end_of_run(&self, index: u64) -> Place {
        let stamps = self.stamps.lock();
        *stamps.before_jumps.iter().find(|it| it.index >= index).unwrap_or(&stamps.applied)
    }

    /// The time of the oldest entry that is applied and not archived.
    pub(super) fn oldest(&self) -> Option<Time> {
        let stamps = self.stamps.lock();
        stamps.unarchived.front().filter(|it| it.index <= stamps.applied.index).map(|it| it.time)
    }

    pub(super) async fn wait_for_entries(&self) {
        while self.oldest().is_none() {
            self.grown.notified().await;
        }
    }

    /// The stamps before that entry, and the first that covers it.
    pub(super) fn through(&self, index: u64) -> (Vec<Place>, Place) {
        let Stamps { unarchived, applied, .. } = &*self.stamps.lock();
        let count = unarchived.partition_point(|it| it.index < index);
        (unarchived.range(..count).copied().collect(), *unarchived.get(count).unwrap_or(applied))
    }

    pub(super) fn forget_through(&self, index: u64) {
        let Stamps { unarchived, before_jumps, applied } = &mut *self.stamps.lock();
        unarchived.drain(..unarchived.partition_point(|it| it.index <= index));
        // Entries that were thought to be archived may turn out not to be.
        if unarchived.is_empty() && applied.index > index {
            unarchived.push_back(*applied);
        }
        before_jumps.retain(|it| it.index >= index);
    }
}

pub(super) fn place_of(view: &View, time: Time) -> Place {
    let (index, term, revision) = (view.applied_index(), view.applied_term(), view.revision());
    Place { index, term, print: 0, revision, time }
}

/// Leaves at most half. It keeps the first, which tells the lag, and the last of each stretch of time.
fn thin_out(stamps: &mut VecDeque<Place>) {
    let mut grain = 1000i64;
    while stamps.len() > MOST_STAMPS / 2 {
        let stretch = |at: usize| stamps.get(at).map(|it: &Place| it.time.0 / grain);
        let kept = (0..stamps.len()).filter(|&at| at == 0 || stretch(at) != stretch(at + 1));
        *stamps = kept.map(|at| stamps[at]).collect();
        grain = grain.saturating_mul(2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outage_makes_times_coarser_but_never_earlier() {
        let trail = Trail::new(None, &View::default(), Time(0));
        let time_of = |index: u64| Time(index as i64 * 10_000);
        for index in 1..=360_000 {
            trail.push(Place { index, time: time_of(index), ..Place::default() });
        }
        assert!(trail.stamps.lock().unarchived.len() < MOST_STAMPS);
        assert_eq!(trail.oldest(), Some(time_of(1)));
        let restarted = Trail::new(Some(trail.save()), &View::default(), Time(0));
        for index in (1..=360_000).step_by(9973) {
            let late = restarted.through(index).1.time.0 - time_of(index).0;
            assert!((0..300_000).contains(&late), "entry {index} is stamped {late} µs late");
        }
    }
}
