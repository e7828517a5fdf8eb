//! Who asks a member for what: the counters, the audit log, and the admin service that tells.

mod admin;
pub(crate) mod audit;
mod backups;
mod counters;
mod history;
pub(crate) mod latency;
pub(crate) mod request_keys;
mod slow_watchers;
pub(crate) mod space;
pub(crate) mod text;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use admin::{Admin, Inspected};
use audit::Audit;
pub(crate) use backups::Backups;
pub(crate) use counters::{Call, Counters, Load};
use history::History;
use slow_watchers::SlowWatchers;
pub(crate) use slow_watchers::StreamProgress;

const TICK: Duration = Duration::from_secs(5);

/// What one member records about its clients.
#[derive(Default)]
pub(crate) struct Insight {
    pub counters: Counters,
    pub watchers: Arc<SlowWatchers>,
    pub audit: Option<Arc<Audit>>,
    history: History,
}

impl Insight {
    pub(crate) fn new(audit: Option<Arc<Audit>>) -> Self {
        Self { audit, ..Self::default() }
    }

    /// Runs for as long as clients are served.
    pub(crate) async fn keep_up(self: Arc<Self>) {
        loop {
            // With many cores this takes milliseconds.
            let this = self.clone();
            let close = move || this.history.note(this.counters.close_window());
            let _is_stopping = tokio::task::spawn_blocking(close).await;
            self.audit.iter().for_each(|audit| audit.warn_if_stalled());
            tokio::time::sleep(TICK).await;
        }
    }
}
