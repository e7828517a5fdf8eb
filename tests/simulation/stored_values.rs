//! Checks a member's segments directly. It mends damage from its peers, so its replies would hide
//! a value that it had lost by its own fault.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::state::{Unreadable, View};

/// A view is held for this many entries, as a slow reader might hold it.
const HELD_FOR_ENTRIES: u64 = 40;

pub(super) struct StoredValues {
    /// Bits of the host's segments have been flipped.
    is_rotten: Arc<AtomicBool>,
    /// The held view, and the latest.
    views: Mutex<(View, View)>,
}

fn verify(view: &View) -> Result<(), Unreadable> {
    let mut scratch = Vec::new();
    view.events_from(0).try_for_each(|record| record.verify(&mut scratch))
}

impl StoredValues {
    /// Of a member that starts with `view`.
    pub(super) fn new(view: &View, is_rotten: Arc<AtomicBool>) -> Self {
        let this = Self { is_rotten, views: (view.clone(), view.clone()).into() };
        this.check(view, "a start");
        this
    }

    pub(super) fn may_be_damaged(&self) -> bool {
        self.is_rotten.load(Relaxed)
    }

    pub(super) fn follow(&self, view: &View) {
        let (held, latest) = &mut *self.views.lock();
        *latest = view.clone();
        if view.applied_index() > held.applied_index() + HELD_FOR_ENTRIES {
            self.check(&std::mem::replace(held, view.clone()), "an old view");
        }
    }

    pub(super) fn are_whole(&self) -> bool {
        verify(&self.views.lock().1).is_ok()
    }

    fn check(&self, view: &View, occasion: &str) {
        if let Err(unreadable) = verify(view) {
            assert!(self.may_be_damaged(), "{occasion} finds that {unreadable}");
        }
    }
}
