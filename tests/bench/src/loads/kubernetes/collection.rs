//! All objects of one resource, as the apiservers together write and watch them.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use quorate_harness::Target;
use tokio::sync::Mutex;

use super::ledger::{Change, Ledger};
use super::resource::{Resource, Stamp};
use super::storage::{Storage, Written};
use super::watcher::Watcher;
use crate::plain::Failure;
use crate::report::Latencies;
use crate::work::PUTS_PER_BATCH;

const APISERVERS: usize = 3;
/// Within the default `--max-request-bytes`.
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Collection {
    pub(super) resource: Resource,
    /// One for each apiserver, as are the watchers.
    storages: Vec<Storage>,
    watchers: Vec<Watcher>,
    /// Each object's last known revision. A write waits for the object's previous one.
    revisions: Vec<Mutex<i64>>,
    writes: Cell<u64>,
    ledger: RefCell<Ledger>,
    /// A stamp is the nanoseconds from this to when its write was due.
    epoch: Instant,
}

impl Collection {
    pub(super) async fn preload(targets: &[Target], resource: Resource) -> Self {
        let mut storages = Vec::new();
        for target in targets.iter().cycle().take(APISERVERS) {
            storages.push(Storage::connect(target, resource).await);
        }
        let batch = ((BATCH_BYTES / resource.value_bytes()) as u64).clamp(1, PUTS_PER_BATCH);
        let mut revisions = Vec::new();
        for first in (0..resource.preloaded()).step_by(batch as usize) {
            let objects = first..resource.preloaded().min(first + batch);
            let revision = storages[0].preload(objects.clone()).await;
            revisions.extend(objects.map(|_| revision));
        }
        let mut watchers = Vec::new();
        for storage in &storages {
            let replies = storage.watch(revisions.last().map_or(0, |last| last + 1)).await;
            watchers.push(Watcher::start(replies, resource));
        }
        Self {
            resource,
            storages,
            watchers,
            revisions: revisions.into_iter().map(Mutex::new).collect(),
            writes: Cell::new(0),
            ledger: RefCell::default(),
            epoch: Instant::now(),
        }
    }

    /// The apiservers take turns.
    pub(super) fn storage(&self, turn: u64) -> &Storage {
        &self.storages[turn as usize % APISERVERS]
    }

    /// Writes the next object.
    pub(super) async fn write(&self, due: Instant) -> Result<(), Failure> {
        let nth = self.writes.replace(self.writes.get() + 1);
        let (object, stamp) = (self.resource.object(nth), (due - self.epoch).as_nanos() as Stamp);
        let absent = Mutex::new(0);
        let mut known = self.revisions.get(object as usize).unwrap_or(&absent).lock().await;
        loop {
            let written = self.storage(nth).write(object, stamp, *known).await;
            let mut ledger = self.ledger.borrow_mut();
            match written {
                Ok(Written::At(revision)) => {
                    ledger.acknowledged.push(Change { revision, previous: *known, object, stamp });
                    *known = revision;
                    return Ok(());
                }
                Ok(Written::Conflict(stored)) => {
                    let is_explained = stored.mod_revision > *known
                        && ledger.in_doubt.contains(&self.resource.identify(&stored).1);
                    assert!(is_explained, "the compare of {:?} failed", stored.key);
                    *known = stored.mod_revision;
                }
                Err(failure) => {
                    ledger.in_doubt.insert(stamp);
                    return Err(failure);
                }
            }
        }
    }

    /// Once no write is in flight: waits for the watchers, checks them, and records their delays.
    pub(super) async fn audit_watchers(&self, delays: &mut Latencies) {
        let last_revision = self.ledger.borrow().last_revision();
        let mut seen = Vec::new();
        for watcher in &self.watchers {
            let arrivals = watcher.take_through(last_revision).await;
            for (change, arrived) in &arrivals {
                delays.record(*arrived - (self.epoch + Duration::from_nanos(change.stamp)));
            }
            seen.push(arrivals.into_iter().map(|(change, _)| change).collect());
        }
        self.ledger.borrow_mut().audit(seen);
    }
}
