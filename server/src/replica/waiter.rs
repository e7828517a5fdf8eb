//! A call that waits for a machine. It has no timer of its own: ticks look for overdue ones.

use std::time::Instant;

/// The way back to whoever made a call. A machine only hands it on.
pub(crate) trait Caller {
    fn has_gone(&self) -> bool;
}

pub(crate) struct Waiter<C> {
    pub caller: C,
    pub began: Instant,
    pub deadline: Instant,
}

/// Moves the overdue to `overdue`, and forgets those whose callers have gone.
pub(crate) fn take_overdue<C: Caller>(
    waiters: &mut Vec<Waiter<C>>,
    now: Instant,
    overdue: &mut Vec<Waiter<C>>,
) {
    waiters.retain(|waiter| !waiter.caller.has_gone());
    overdue.extend(waiters.extract_if(.., |waiter| waiter.deadline <= now));
}
