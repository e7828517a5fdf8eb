//! When the quiet client's calls are due.

use std::time::{Duration, Instant};

/// Between two calls of one kind.
const INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Put,
    Page,
    Renewal,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) kind: Kind,
    /// Among those of its kind.
    pub(super) nth: u64,
    pub(super) due: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) start: Instant,
    /// The end of the warm-up.
    pub(super) measured_from: Instant,
    pub(super) end: Instant,
}

impl Schedule {
    /// The kinds take turns, evenly spaced.
    pub(super) fn calls(self) -> impl Iterator<Item = Call> {
        let kinds = [Kind::Put, Kind::Page, Kind::Renewal].into_iter().cycle();
        let calls = kinds.zip(0..).map(move |(kind, index)| Call {
            kind,
            nth: u64::from(index / 3),
            due: self.start + INTERVAL * index / 3,
        });
        calls.take_while(move |call| call.due < self.end)
    }
}
