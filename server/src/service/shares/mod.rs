//! The one owner of all that clients compete for: memory, threads and places in the log.
//!
//! Whatever is done for a call is done in the name of its `Party`, which is one connection of one
//! client. Clients share equally, and so do the connections of each.

mod breaths;
mod budget;
mod crew;
mod crowding;
mod fair_queue;
mod limits;
mod party;
mod pool;
mod reports;
#[cfg(test)]
mod tests;
pub(crate) mod turns;
mod unfinished;
mod unread;
mod watch_place;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use self::budget::{Budget, CALL_BYTES};
use self::crew::Crew;
pub(crate) use self::crew::Work;
use self::crowding::Crowding;
pub(crate) use self::limits::{Booking, ClientLimits, Counted, Limit, LimitTable};
use self::party::Client;
pub(crate) use self::party::Party;
use self::pool::Pool;
pub(crate) use self::pool::{Room, Standing};
use self::reports::Reports;
pub(crate) use self::unfinished::Unfinished;
pub(crate) use self::watch_place::WatchPlace;
use crate::runtime::Runtime;

/// Clients whose names agree up to here count as one.
pub(crate) const MAX_NAME_BYTES: usize = 256;

/// The client of what a member or a proxy does unasked.
pub(crate) const OWN_NAME: &str = "(quorate)";

const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Shares {
    runtime: Runtime,
    pools: [Pool; Budget::ALL.len()],
    crews: [Crew; Work::ALL.len()],
    crowding: Crowding,
    reports: Reports,
    roster: Mutex<Roster>,
    last_id: AtomicU64,
}

#[derive(Default)]
struct Roster {
    /// One outlasts its connections for a while, so that connecting anew evades no limit.
    clients: BTreeMap<Arc<str>, Arc<Client>>,
    limits: LimitTable,
}

impl Shares {
    pub(crate) fn new(runtime: Runtime, most_connections: usize) -> Arc<Self> {
        Arc::new(Self {
            pools: Budget::ALL.map(|budget| Pool::new(budget, most_connections)),
            crews: Work::ALL.map(Crew::new),
            crowding: Crowding::new(runtime.now()),
            reports: Reports::default(),
            roster: Mutex::default(),
            last_id: AtomicU64::new(0),
            runtime,
        })
    }

    /// A further connection of the client with this name.
    pub(crate) fn party(self: &Arc<Self>, name: &str) -> Party {
        let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
        let Roster { clients, limits } = &mut *self.roster.lock();
        let client = clients.entry(name.into()).or_insert_with_key(|name| {
            let client = Client::new(name.clone(), self.new_id());
            client.allowance.set(limits.of(name));
            client.into()
        });
        Party::new(self.clone(), client.clone())
    }

    /// For what this process does unasked. No operator's limit applies to it.
    pub(crate) fn own_party(self: &Arc<Self>) -> Party {
        Party::new(self.clone(), Client::new(OWN_NAME.into(), self.new_id()).into())
    }

    pub(crate) fn set_limits(&self, limits: LimitTable) {
        let mut roster = self.roster.lock();
        roster.clients.values().for_each(|client| client.allowance.set(limits.of(&client.name)));
        roster.limits = limits;
    }

    /// Runs for as long as clients are served.
    pub(crate) async fn keep_up(self: Arc<Self>) {
        loop {
            self.runtime.sleep(UPKEEP_INTERVAL).await;
            let now = self.runtime.now();
            self.review_crowding(now);
            let matters = |it: &Arc<Client>| Arc::strong_count(it) > 1 || it.allowance.owes(now);
            self.roster.lock().clients.retain(|_, client| matters(client));
        }
    }

    /// Brings their metrics up to date, which would cost too much at each change.
    pub(crate) fn report_budgets(&self) {
        self.pools.iter().for_each(Pool::report);
    }

    fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    fn pool(&self, budget: Budget) -> &Pool {
        &self.pools[budget as usize]
    }
}
