//! When writes, lists and compactions are sent. None waits for the reply to another.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quorate_harness::in_time;
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::collection::Collection;
use super::resource::{Kind, Resource};
use super::tally::Tally;
use crate::alarm::Alarm;
use crate::bench::{Bench, Servers};
use crate::plain::Failure;

/// In place of the 5 minutes between Kubernetes' compactions.
const PERIOD: Duration = Duration::from_secs(8);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Chore {
    List(Kind),
    Compact,
}

/// What happens once in each period, and how far into it.
const CHORES: [(Chore, f64); 3] =
    [(Chore::List(Kind::Pod), 0.125), (Chore::Compact, 0.375), (Chore::List(Kind::Lease), 0.625)];

pub(super) struct Mix {
    /// By kind.
    collections: Vec<Rc<Collection>>,
    period: Duration,
    lists: Cell<u64>,
    /// The store's revision at the last compaction, up to which the next one goes.
    next_compaction: Cell<i64>,
}

#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Of the rates of writes. Lists and compactions keep theirs.
    pub(super) multiple: f64,
    pub(super) periods: u32,
    pub(super) gives_up: bool,
}

/// One run in progress.
struct Run<'a> {
    mix: &'a Mix,
    plan: Plan,
    start: Instant,
    tally: Rc<RefCell<Tally>>,
}

impl Mix {
    pub(super) async fn preload(bench: &Bench, servers: &Servers) -> Self {
        let preloads = Resource::all(bench).map(|it| Collection::preload(&servers.targets, it));
        let collections = join_all(preloads).await.into_iter().map(Rc::new).collect();
        let period = PERIOD.mul_f64(bench.scale).clamp(SHORTEST_PERIOD, PERIOD);
        Self { collections, period, lists: Cell::new(0), next_compaction: Cell::new(1) }
    }

    pub(super) fn writes_per_second(&self) -> f64 {
        self.collections.iter().map(|collection| collection.resource.writes_per_second).sum()
    }

    /// Returns when every call has ended and every watcher has caught up.
    pub(super) async fn run(&self, plan: Plan) -> Tally {
        let run = Run { mix: self, plan, start: Instant::now(), tally: Rc::default() };
        let writes = self.collections.iter().map(|collection| run.write(collection));
        let chores = CHORES.map(|(chore, phase)| run.repeat(chore, phase));
        tokio::join!(join_all(writes), join_all(chores));
        let mut tally = run.tally.take();
        for collection in &self.collections {
            collection.audit_watchers(&mut tally.watch_delays).await;
        }
        tally
    }

    async fn perform(&self, chore: Chore) -> Result<(), Failure> {
        match chore {
            Chore::List(kind) => {
                let turn = self.lists.replace(self.lists.get() + 1);
                self.collections[kind as usize].storage(turn).list().await
            }
            Chore::Compact => {
                let storage = self.collections[Kind::Event as usize].storage(0);
                self.next_compaction.set(storage.compact(self.next_compaction.get()).await?);
                Ok(())
            }
        }
    }
}

impl Run<'_> {
    fn length(&self) -> Duration {
        self.mix.period * self.plan.periods
    }

    fn has_given_up(&self) -> bool {
        let rate = self.mix.writes_per_second() * self.plan.multiple;
        self.plan.gives_up && self.tally.borrow().is_hopeless(rate, self.length())
    }

    async fn write(&self, collection: &Rc<Collection>) {
        let Resource { kind, writes_per_second, .. } = collection.resource;
        // So that the kinds do not fall due together.
        let phase = f64::from(kind as u8) / self.mix.collections.len() as f64;
        let offsets =
            (0..).map(|nth| (f64::from(nth) + phase) / (writes_per_second * self.plan.multiple));
        let (mut alarm, mut writes) = (Alarm::new(), JoinSet::new());
        for offset in offsets.map(Duration::from_secs_f64).take_while(|&it| it < self.length()) {
            let due = self.start + offset;
            alarm.until(due).await;
            if self.has_given_up() {
                break;
            }
            self.tally.borrow_mut().writes_begun += 1;
            let (collection, tally) = (collection.clone(), self.tally.clone());
            writes.spawn_local(async move {
                let outcome = collection.write(due).await;
                tally.borrow_mut().end_write(due.elapsed(), outcome);
            });
            while let Some(ended) = writes.try_join_next() {
                ended.expect("a write passes its checks");
            }
        }
        in_time("the last writes", writes.join_all()).await;
    }

    async fn repeat(&self, chore: Chore, phase: f64) {
        for period in 0..self.plan.periods {
            sleep_until((self.start + self.mix.period.mul_f64(f64::from(period) + phase)).into())
                .await;
            if !self.has_given_up() {
                let outcome = in_time("a list or a compaction", self.mix.perform(chore)).await;
                self.tally.borrow_mut().end_call(outcome);
            }
        }
    }
}
