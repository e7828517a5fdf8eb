//! The quiet client's latencies and errors.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::pace::{Call, Kind};
use crate::report::{Figure, Latencies, Unit};

/// A call that takes longer is an error, and counts as having taken this long.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Outcomes {
    measured_from: Instant,
    /// By kind, failed calls included.
    latencies: [Latencies; 3],
    /// By kind and reason, those of the warm-up included.
    errors: BTreeMap<String, u64>,
}

impl Outcomes {
    pub(super) fn new(measured_from: Instant) -> Self {
        Self { measured_from, latencies: Default::default(), errors: BTreeMap::new() }
    }

    /// For a call that has just ended.
    pub(super) fn record(&mut self, call: Call, failure: Option<&str>) {
        let latency = call.due.elapsed();
        if let Some(reason) = if latency >= TIMEOUT { Some("timed out") } else { failure } {
            self.count_error(call.kind, reason);
        }
        if call.due >= self.measured_from {
            self.latencies[call.kind as usize].record(latency.min(TIMEOUT));
        }
    }

    pub(super) fn count_error(&mut self, kind: Kind, reason: &str) {
        *self.errors.entry(format!("{kind:?}: {reason}")).or_default() += 1;
    }

    /// The table has no room for the reasons of errors, so they go to standard error.
    pub(super) fn figures(self) -> Vec<Figure> {
        for (error, count) in &self.errors {
            eprintln!("  the quiet client saw {count} × {error}");
        }
        let [mut puts, mut pages, mut renewals] = self.latencies;
        vec![
            Figure::time("put p99", puts.quantile(0.99)),
            Figure::time("page p99", pages.quantile(0.99)),
            Figure::time("renewal p99", renewals.quantile(0.99)),
            Figure::new("errors", self.errors.values().sum::<u64>() as f64, Unit::Count),
        ]
    }
}
