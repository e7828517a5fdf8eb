//! How a run of the mix went, and whether that is good enough.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::plain::Failure;
use crate::report::{Figure, Latencies, Unit};

/// The limits of p99.
const WRITE_LIMIT: Duration = Duration::from_millis(100);
const WATCH_LIMIT: Duration = Duration::from_millis(500);
const QUANTILE: f64 = 0.99;

#[derive(Default)]
pub(super) struct Tally {
    pub(super) writes_begun: u64,
    writes_in_time: u64,
    /// From when each was due, failed ones included.
    writes: Latencies,
    pub(super) watch_delays: Latencies,
    /// Of calls of any kind, by reason.
    failures: BTreeMap<String, u64>,
}

impl Tally {
    pub(super) fn end_write(&mut self, latency: Duration, outcome: Result<(), Failure>) {
        self.writes.record(latency);
        self.writes_in_time += u64::from(latency < WRITE_LIMIT);
        self.end_call(outcome);
    }

    pub(super) fn end_call(&mut self, outcome: Result<(), Failure>) {
        if let Err(failure) = outcome {
            *self.failures.entry(failure.to_string()).or_default() += 1;
        }
    }

    /// Whether a run of this rate and length will miss the limits, however the rest of it goes.
    pub(super) fn is_hopeless(&self, writes_per_second: f64, length: Duration) -> bool {
        let not_yet_late = writes_per_second * WRITE_LIMIT.as_secs_f64();
        let may_be_late = writes_per_second * length.as_secs_f64() * (1.0 - QUANTILE);
        !self.failures.is_empty()
            || (self.writes_begun - self.writes_in_time) as f64 > not_yet_late + may_be_late
    }

    pub(super) fn is_within_limits(&mut self) -> bool {
        self.failures.is_empty()
            && self.writes.quantile(QUANTILE) < WRITE_LIMIT
            && self.watch_delays.quantile(QUANTILE) < WATCH_LIMIT
    }

    /// The table has no room for the reasons of failures, so they go to standard error.
    pub(super) fn figures(&mut self) -> Vec<Figure> {
        for (reason, count) in &self.failures {
            eprintln!("  {count} calls failed with {reason}");
        }
        vec![
            Figure::time("write p50", self.writes.quantile(0.5)),
            Figure::time("write p99", self.writes.quantile(QUANTILE)),
            Figure::time("watch delay p99", self.watch_delays.quantile(QUANTILE)),
            Figure::new("failed calls", self.failures.values().sum::<u64>() as f64, Unit::Count),
        ]
    }
}
