//! Tells the operator which client has met which limit.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use super::Party;
use crate::log_limiter::LogLimiter;
use crate::metrics;

/// The metric names this many clients, and counts any more together.
const MOST_LABELS: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Action {
    Refused,
    Delayed,
    BrokenOff,
    /// The limit is set to log only.
    Logged,
}

#[derive(Default)]
pub(super) struct Reports {
    lines: LogLimiter,
    labelled: Mutex<HashSet<Arc<str>>>,
}

impl Party {
    pub(super) fn report(&self, limit: &'static str, action: Action) {
        let (reports, client) = (&self.0.shares.reports, &self.0.client.name);
        let action = match action {
            Action::Refused => "refused",
            Action::Delayed => "delayed",
            Action::BrokenOff => "broken-off",
            Action::Logged => "logged",
        };
        let has_label = {
            let mut labelled = reports.labelled.lock();
            labelled.contains(client)
                || labelled.len() < MOST_LABELS && labelled.insert(client.clone())
        };
        let label = if has_label { client } else { "(others)" };
        metrics::CLIENTS_LIMITED.with_label_values(&[label, limit, action]).inc();
        if let Some(suppressed) = reports.lines.admit((client, limit, action)) {
            warn!(client = &**client, limit, action, suppressed, "a client has reached a limit");
        }
    }
}
