//! When the quiet client's calls are due.

use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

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
    fn calls(self) -> impl Iterator<Item = Call> {
        let kinds = [Kind::Put, Kind::Page, Kind::Renewal].into_iter().cycle();
        let calls = kinds.zip(0..).map(move |(kind, index)| Call {
            kind,
            nth: u64::from(index / 3),
            due: self.start + INTERVAL * index / 3,
        });
        calls.take_while(move |call| call.due < self.end)
    }

    /// Gives each call as it falls due. A thread does the sleeping, because tokio's timers round up
    /// to milliseconds, which would count as latency.
    pub(super) fn run(self) -> mpsc::Receiver<Call> {
        let (sender, receiver) = mpsc::channel(self.calls().count());
        thread::spawn(move || {
            self.calls().try_for_each(|call| {
                thread::sleep(call.due.saturating_duration_since(Instant::now()));
                sender.try_send(call)
            })
        });
        receiver
    }
}
