//! How far a read may go. What a read will touch is known only by touching it, so it is tried with
//! little effort first, and handed to another thread if that runs out.

use std::cell::Cell;

/// A step looks at one key, or at one change.
pub(super) const INLINE_STEPS: usize = 4096;

/// Once it has run out, whatever was found with it is incomplete.
pub(crate) struct Effort<'a> {
    left: Cell<usize>,
    has_run_out: Cell<bool>,
    is_wanted: Option<&'a dyn Fn() -> bool>,
}

impl<'a> Effort<'a> {
    pub(crate) fn up_to(steps: usize) -> Self {
        Self { left: steps.into(), has_run_out: false.into(), is_wanted: None }
    }

    /// What a thread that serves others too can spare.
    pub(crate) fn inline() -> Self {
        Self::up_to(INLINE_STEPS)
    }

    pub(crate) fn unlimited() -> Self {
        Self::up_to(usize::MAX)
    }

    pub(crate) fn as_long_as(is_wanted: &'a dyn Fn() -> bool) -> Self {
        Self { is_wanted: Some(is_wanted), ..Self::inline() }
    }

    pub(crate) fn has_run_out(&self) -> bool {
        self.has_run_out.get()
    }

    /// False if there is not that much left.
    pub(super) fn spend(&self, steps: usize) -> bool {
        let renewed = || self.is_wanted.filter(|is_wanted| is_wanted()).map(|_| INLINE_STEPS);
        let left = self.left.get().checked_sub(steps).or_else(renewed);
        self.left.set(left.unwrap_or(0));
        if left.is_none() {
            self.has_run_out.set(true);
        }
        left.is_some()
    }

    /// Gives up at once if it would within that many steps.
    pub(super) fn foresee(&self, steps: usize) {
        if self.is_wanted.is_none() && steps > self.left.get() {
            self.spend(steps);
        }
    }
}
