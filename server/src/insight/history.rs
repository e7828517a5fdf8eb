//! The last hour, for the console's charts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::core::Metric;
use quorate_proto::quoratepb::Moment;

use super::counters::Totals;
use super::latency::{self, Buckets};
use crate::metrics;

const STEP: Duration = Duration::from_secs(10);
const MOMENTS: usize = 360;
const MOMENTS_IN_A_MINUTE: usize = 6;

#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Reading>>);

/// The member's running totals and gauges at one time.
struct Reading {
    at: Instant,
    totals: Totals,
    revision: i64,
    received_bytes: u64,
    sent_bytes: u64,
    dropped_audit_lines: u64,
    fsyncs: Buckets,
    /// Without its rates.
    gauges: Moment,
}

impl History {
    pub(super) fn note(&self, totals: Totals) {
        let mut readings = self.0.lock();
        if readings.back().is_none_or(|last| last.at.elapsed() >= STEP) {
            readings.push_back(Reading::take(totals));
        }
        if readings.len() > MOMENTS + 1 {
            readings.pop_front();
        }
    }

    pub(super) fn moments(&self) -> Vec<Moment> {
        let readings = self.0.lock();
        readings.iter().zip(readings.iter().skip(1)).map(|(then, now)| now.since(then)).collect()
    }

    pub(super) fn fsync_p99_of_last_minute(&self) -> Option<f64> {
        let readings = self.0.lock();
        let then = readings.get(readings.len().saturating_sub(MOMENTS_IN_A_MINUTE + 1))?;
        p99_between(&then.fsyncs, &fsyncs())
    }

    pub(super) fn audit_lines_dropped_in_last_hour(&self) -> u64 {
        let before = self.0.lock().front().map_or(0, |oldest| oldest.dropped_audit_lines);
        metrics::AUDIT_DROPPED_LINES.get() - before
    }
}

impl Reading {
    fn take(totals: Totals) -> Self {
        Self {
            at: Instant::now(),
            totals,
            revision: metrics::CURRENT_REVISION.get(),
            received_bytes: metrics::GRPC_RECEIVED_BYTES.get(),
            sent_bytes: metrics::GRPC_SENT_BYTES.get(),
            dropped_audit_lines: metrics::AUDIT_DROPPED_LINES.get(),
            fsyncs: fsyncs(),
            gauges: Moment {
                time: Timestamp::now().as_second(),
                data_bytes: metrics::DB_SIZE_BYTES.get() as u64,
                keys: metrics::KEYS.get() as u64,
                watchers: metrics::WATCHERS.get() as u64,
                ..Moment::default()
            },
        }
    }

    fn since(&self, then: &Self) -> Moment {
        let seconds = (self.at - then.at).as_secs_f64();
        let rate =
            |total: fn(&Self) -> u64| total(self).saturating_sub(total(then)) as f64 / seconds;
        Moment {
            requests: rate(|it| it.totals.requests),
            failures: rate(|it| it.totals.refusals),
            revisions: rate(|it| it.revision as u64),
            received_bytes: rate(|it| it.received_bytes),
            sent_bytes: rate(|it| it.sent_bytes),
            fsync_p99_seconds: p99_between(&then.fsyncs, &self.fsyncs),
            ..self.gauges
        }
    }
}

fn fsyncs() -> Buckets {
    let metric = metrics::WAL_FSYNC_SECONDS.metric();
    let histogram = metric.get_histogram();
    let bounded = histogram.get_bucket().iter().map(|it| (it.upper_bound(), it.cumulative_count()));
    bounded.chain([(f64::INFINITY, histogram.get_sample_count())]).collect()
}

fn p99_between(then: &Buckets, now: &Buckets) -> Option<f64> {
    let added = now.iter().zip(then).map(|((bound, now), (_, then))| (*bound, now - then));
    latency::p99(&added.collect())
}
