//! Shares out one budget.
//!
//! A client may hold `GREED` times what it leaves free. So one who is alone gets most of the budget,
//! several get equal parts, and some is left for whoever comes next. In the same way, a connection
//! may hold `GREED` times what its client could still take.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use prometheus::IntCounter;
use quorate_proto::error;
use tokio::sync::oneshot;

use super::fair_queue::{FairQueue, Fit, Queued};
use super::reports::Action;
use super::{Budget, Party};
use crate::metrics;
use crate::service::RpcResult;

const GREED: usize = 7;

const FREED_INLINE_BYTES: usize = 512 << 10;

/// Gives its amount back when it is dropped.
pub(crate) struct Room {
    party: Party,
    budget: Budget,
    amount: usize,
    is_petty: bool,
}

/// Of a party, in a budget that can be overdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    WithinShare,
    OverShare,
    /// And all parties together hold twice the budget, to which this one adds much.
    Overdrawn,
}

pub(super) struct Pool {
    budget: Budget,
    capacity: usize,
    /// It changes only under the lock.
    held: AtomicUsize,
    /// A client that holds this much gets no more.
    pub most_for_client: AtomicUsize,
    line: Mutex<Line>,
    waits: IntCounter,
}

type Line = FairQueue<Waiter>;

struct Waiter {
    party: Party,
    amount: usize,
    granted: oneshot::Sender<Room>,
}

impl Queued for Waiter {
    fn is_abandoned(&self) -> bool {
        self.granted.is_closed()
    }
}

/// Budgets that count in ones are scaled up, since the queue divides a cost among those who wait.
fn cost(amount: usize, capacity: usize) -> u64 {
    amount as u64 * (1u64 << 20).div_ceil(capacity.max(1) as u64)
}

impl Pool {
    pub(super) fn new(budget: Budget, most_connections: usize) -> Self {
        let capacity = budget.capacity(most_connections);
        let waiters = FairQueue::new(cost(capacity, capacity) / 1024);
        Self {
            budget,
            capacity,
            held: AtomicUsize::new(0),
            most_for_client: if budget == Budget::HeavyWrites { 1 } else { usize::MAX }.into(),
            line: Mutex::new(waiters),
            waits: metrics::BUDGET_WAITS.with_label_values(&[budget.name()]),
        }
    }

    pub(super) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(super) fn report(&self) {
        let budget = [self.budget.name()];
        metrics::BUDGET_USED.with_label_values(&budget).set(self.held() as i64);
        let capacity = self.capacity.try_into().unwrap_or(i64::MAX);
        metrics::BUDGET_CAPACITY.with_label_values(&budget).set(capacity);
    }

    /// A larger amount counts as this much, or it would never fit.
    fn largest_room(&self) -> usize {
        self.capacity.div_ceil(2)
    }

    fn fit(&self, party: &Party, amount: usize) -> Fit {
        let (of_client, of_connection) = party.holdings(self.budget);
        let free = self.capacity.saturating_sub(self.held() + amount);
        let left_to_client = (GREED * free).checked_sub(of_client + amount);
        match left_to_client.filter(|_| of_client < self.most_for_client.load(Relaxed)) {
            None => Fit::NotThisClient,
            Some(_) if of_connection == 0 => Fit::Yes,
            // Or a client would get more by having more connections.
            Some(_) if of_connection == of_client && of_client + amount <= self.capacity / 2 => {
                Fit::Yes
            }
            Some(left) if of_connection + amount <= GREED * (left / (GREED + 1)) => Fit::Yes,
            Some(_) => Fit::NotThisConnection,
        }
    }

    /// The next waiter has nothing, and would never fit if those who have some kept taking more.
    fn is_saving_up(&self, line: &Line) -> bool {
        line.firsts().next().is_some_and(|next| {
            !next.is_abandoned()
                && next.party.holdings(self.budget).0 == 0
                && self.fit(&next.party, next.amount) != Fit::Yes
        })
    }

    fn fit_unless_saving(&self, party: &Party, amount: usize, is_saving: bool) -> Fit {
        let must_wait = is_saving && party.holdings(self.budget).0 > 0;
        if must_wait { Fit::NotThisClient } else { self.fit(party, amount) }
    }

    fn counts<'a>(&'a self, party: &'a Party) -> [&'a AtomicUsize; 3] {
        let at = self.budget as usize;
        [&self.held, &party.0.client.usage.held[at], &party.0.usage.held[at]]
    }

    fn add(&self, _: &mut Line, party: &Party, amount: usize) {
        self.counts(party).iter().for_each(|it| it.store(it.load(Relaxed) + amount, Relaxed));
    }

    fn hand_out(&self, line: &mut Line, party: Party, amount: usize) -> Room {
        self.add(line, &party, amount);
        Room::new(party, self.budget, amount, false)
    }

    fn give_back(&self, party: &Party, amount: usize) {
        let line = self.line.lock();
        self.counts(party).iter().for_each(|it| it.store(it.load(Relaxed) - amount, Relaxed));
        self.admit(line);
    }

    fn admit(&self, mut line: MutexGuard<Line>) {
        let mut grants = Vec::new();
        loop {
            let is_saving = self.is_saving_up(&line);
            let next = line.pop(|it| self.fit_unless_saving(&it.party, it.amount, is_saving));
            let Some((place, waiter)) = next else { break };
            line.charge(place, cost(waiter.amount, self.capacity));
            grants.push((waiter.granted, self.hand_out(&mut line, waiter.party, waiter.amount)));
        }
        // A room whose waiter has just gone comes straight back, and takes the lock.
        drop(line);
        grants.into_iter().for_each(|(granted, room)| drop(granted.send(room)));
    }

    /// Of the first waiter of each connection.
    pub(super) fn least_of_waiters<T: Ord>(&self, rate: impl Fn(&Party) -> Option<T>) -> Option<T> {
        // Those who have gone may stand before some that fit.
        self.admit(self.line.lock());
        self.line
            .lock()
            .firsts()
            .filter(|it| !it.is_abandoned())
            .filter_map(|it| rate(&it.party))
            .min()
    }
}

impl Party {
    fn pool(&self, budget: Budget) -> &Pool {
        self.0.shares.pool(budget)
    }

    /// Its client's, and its own.
    pub(super) fn holdings(&self, budget: Budget) -> (usize, usize) {
        let [_, of_client, of_connection] = self.pool(budget).counts(self);
        (of_client.load(Relaxed), of_connection.load(Relaxed))
    }

    fn petty_room(&self, budget: Budget, amount: usize) -> Option<Room> {
        let add = |held: usize| held.checked_add(amount).filter(|sum| *sum <= budget.petty());
        self.0.petty[budget as usize].fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Room::new(self.clone(), budget, amount, true))
    }

    /// `None` if it would have to wait.
    pub(crate) fn try_reserve(&self, budget: Budget, amount: usize) -> Option<Room> {
        self.petty_room(budget, amount).or_else(|| {
            let pool = self.pool(budget);
            let (mut line, amount) = (pool.line.lock(), amount.min(pool.largest_room()));
            let is_next = !line.has_client(self.0.client.id);
            (is_next && pool.fit_unless_saving(self, amount, pool.is_saving_up(&line)) == Fit::Yes)
                .then(|| pool.hand_out(&mut line, self.clone(), amount))
        })
    }

    /// For what cannot wait.
    pub(crate) fn take(&self, budget: Budget, amount: usize) -> RpcResult<Room> {
        self.try_reserve(budget, amount).ok_or_else(|| self.refuse(budget))
    }

    pub(crate) fn refuse(&self, budget: Budget) -> quorate_proto::RpcError {
        self.report(budget.name(), Action::Refused);
        error::TOO_MANY_REQUESTS
    }

    /// Waits for as long as it takes. Replies that are not being read give way meanwhile.
    pub(crate) async fn reserve(&self, budget: Budget, amount: usize) -> Room {
        if let Some(room) = self.try_reserve(budget, amount) {
            return room;
        }
        let room = self.queue_for(budget, amount);
        room.await.expect("a waiter is dropped only once it is abandoned")
    }

    fn queue_for(&self, budget: Budget, amount: usize) -> oneshot::Receiver<Room> {
        let (pool, (granted, room)) = (self.pool(budget), oneshot::channel());
        let (mut line, amount) = (pool.line.lock(), amount.min(pool.largest_room()));
        pool.waits.inc();
        line.push(self.place(), Waiter { party: self.clone(), amount, granted });
        pool.admit(line);
        room
    }

    /// For memory that is already in use. See `standing`.
    pub(crate) fn overdraw(&self, budget: Budget, amount: usize) -> Room {
        self.petty_room(budget, amount).unwrap_or_else(|| {
            let pool = self.pool(budget);
            pool.hand_out(&mut pool.line.lock(), self.clone(), amount)
        })
    }

    pub(crate) fn standing(&self, budget: Budget) -> Standing {
        let (pool, held) = (self.pool(budget), self.0.usage.held[budget as usize].load(Relaxed));
        if held == 0 || pool.fit(self, 0) == Fit::Yes {
            Standing::WithinShare
        } else if pool.held() < 2 * pool.capacity || held < pool.capacity / 16 {
            Standing::OverShare
        } else {
            Standing::Overdrawn
        }
    }
}

impl Room {
    fn new(party: Party, budget: Budget, amount: usize, is_petty: bool) -> Self {
        party.0.rooms[budget as usize].fetch_add(1, Relaxed);
        Self { party, budget, amount, is_petty }
    }

    /// Lets go of what the room is for, on another thread if that would take long.
    pub(crate) fn free(self, contents: impl Send + 'static) {
        if self.amount > FREED_INLINE_BYTES {
            self.party.0.shares.runtime.spawn_blocking(Box::new(|| drop(contents)));
        }
    }

    /// False if there is no room for that just now.
    pub(crate) fn grow_to(&mut self, amount: usize) -> bool {
        let pool = self.party.pool(self.budget);
        let growth = amount.min(pool.largest_room()).saturating_sub(self.amount);
        if growth == 0 {
            return true;
        }
        if self.is_petty {
            return self.party.try_reserve(self.budget, amount).map(|it| *self = it).is_some();
        }
        let mut line = pool.line.lock();
        let fits = pool.fit(&self.party, growth) == Fit::Yes;
        if fits {
            pool.add(&mut line, &self.party, growth);
            self.amount += growth;
        }
        fits
    }

    pub(crate) fn shrink_to(&mut self, amount: usize) {
        let surplus = self.amount.saturating_sub(amount);
        self.amount -= surplus;
        if self.is_petty {
            self.party.0.petty[self.budget as usize].fetch_sub(surplus, Relaxed);
        } else if surplus > 0 {
            self.party.pool(self.budget).give_back(&self.party, surplus);
        }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink_to(0);
        self.party.0.rooms[self.budget as usize].fetch_sub(1, Relaxed);
    }
}
