//! A queue that serves the client who has had least, and of its connections the one that has.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

/// Up to this many idle parties are remembered, with what they have had.
const LEAST_REMEMBERED: usize = 256;

/// So many who wait are a crowd.
const CROWD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub client: u64,
    pub connection: u64,
}

/// Whether an item can be served now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    Yes,
    NotThisConnection,
    NotThisClient,
}

pub(super) trait Queued {
    fn is_abandoned(&self) -> bool;
}

pub(super) struct FairQueue<T> {
    clients: Level<Level<VecDeque<T>>>,
    /// The head start of one who has been idle, so that the steps of a small call do not each wait
    /// for a whole round.
    credit: u64,
}

impl<T: Queued> FairQueue<T> {
    pub(super) fn new(credit: u64) -> Self {
        Self { clients: Level::default(), credit }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.clients.order.is_empty()
    }

    pub(super) fn has_client(&self, client: u64) -> bool {
        !self.is_empty() && self.clients.entries.get(&client).is_some_and(|it| it.is_waiting)
    }

    pub(super) fn push(&mut self, place: Place, item: T) {
        let mut is_crowded = self.clients.order.len() >= CROWD;
        let connections = self.clients.enter(place.client, self.credit, is_crowded);
        is_crowded |= connections.order.len() >= CROWD;
        let items = connections.enter(place.connection, self.credit, is_crowded);
        if items.len() == items.capacity() {
            items.retain(|item| !item.is_abandoned());
            items.reserve(items.len());
        }
        items.push_back(item);
    }

    /// The first item of each connection, in the order of their turns.
    pub(super) fn firsts(&self) -> impl Iterator<Item = &T> {
        let connections = self.clients.waiting().flat_map(|(_, client)| client.waiting());
        connections.filter_map(|(_, items)| items.front())
    }

    /// The next item that fits. Abandoned ones are dropped.
    pub(super) fn pop(&mut self, fit: impl Fn(&T) -> Fit) -> Option<(Place, T)> {
        loop {
            let place = self.find(|item| if item.is_abandoned() { Fit::Yes } else { fit(item) })?;
            let connections = &mut self.clients.entries.get_mut(&place.client)?.inner;
            let items = &mut connections.entries.get_mut(&place.connection)?.inner;
            let (item, has_more) = (items.pop_front()?, !items.is_empty());
            connections.served(place.connection, has_more, self.credit);
            let has_more = !connections.order.is_empty();
            self.clients.served(place.client, has_more, self.credit);
            if !item.is_abandoned() {
                return Some((place, item));
            }
        }
    }

    fn find(&self, fit: impl Fn(&T) -> Fit) -> Option<Place> {
        self.clients.waiting().find_map(|(client, connections)| {
            let fits = connections.waiting().filter_map(|(id, it)| Some((id, fit(it.front()?))));
            let mut open = fits.take_while(|(_, fit)| *fit != Fit::NotThisClient);
            let (connection, _) = open.find(|(_, fit)| *fit == Fit::Yes)?;
            Some(Place { client, connection })
        })
    }

    pub(super) fn charge(&mut self, place: Place, cost: u64) {
        if let Some(connections) = self.clients.charge(place.client, cost) {
            connections.charge(place.connection, cost);
        }
    }

    /// As `charge`, but in a crowd of cheap items all count the same. By cost alone, a dear item
    /// would wait until each of a thousand rivals had had as much, which is dozens of rounds.
    pub(super) fn charge_in_rounds(&mut self, place: Place, cost: u64) {
        let round = self.credit / 2;
        let of_client = self.clients.price(cost, round);
        if let Some(connections) = self.clients.charge(place.client, of_client) {
            let of_connection = connections.price(cost, round);
            connections.charge(place.connection, of_connection);
        }
    }
}

/// Start-time fair queueing among equals.
#[derive(Default)]
struct Level<V> {
    entries: HashMap<u64, Entry<V>>,
    /// Those who wait: what each has had, and its ID.
    order: BTreeSet<(u64, u64)>,
    /// Newcomers start here, so nobody saves up while idle. It follows what those served have had.
    floor: u64,
    forget_at: usize,
    usual_waiters: f32,
    usual_cost: f32,
    usual_charge: u64,
}

#[derive(Default)]
struct Entry<V> {
    had: u64,
    is_waiting: bool,
    inner: V,
}

impl<V: Default> Level<V> {
    fn enter(&mut self, id: u64, credit: u64, is_crowded: bool) -> &mut V {
        if self.entries.len() > self.forget_at + LEAST_REMEMBERED {
            self.entries.retain(|_, entry| entry.is_waiting);
            self.forget_at = 2 * self.entries.len();
        }
        // In a crowd a stranger joins the next round, or short-lived ones would always go first.
        let had = if is_crowded { self.floor + credit + self.usual_charge } else { 0 };
        let entry = self.entries.entry(id).or_insert_with(|| Entry { had, ..Entry::default() });
        if !std::mem::replace(&mut entry.is_waiting, true) {
            entry.had = entry.had.max(self.floor);
            self.order.insert((entry.had, id));
        }
        &mut entry.inner
    }

    fn waiting(&self) -> impl Iterator<Item = (u64, &V)> {
        self.order.iter().map(|(_, id)| (*id, &self.entries[id].inner))
    }

    fn served(&mut self, id: u64, has_more: bool, credit: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.floor = self.floor.max(entry.had.saturating_sub(credit));
        if !has_more {
            entry.is_waiting = false;
            self.order.remove(&(entry.had, id));
        }
    }

    fn price(&mut self, cost: u64, round: u64) -> u64 {
        self.usual_waiters += (self.order.len() as f32 - self.usual_waiters) / 256.;
        self.usual_cost += (cost as f32 - self.usual_cost) / 64.;
        if self.usual_waiters >= CROWD as f32 && self.usual_cost < round as f32 {
            round
        } else {
            cost
        }
    }

    fn charge(&mut self, id: u64, cost: u64) -> Option<&mut V> {
        self.usual_charge = (7 * self.usual_charge + cost) / 8;
        let entry = self.entries.get_mut(&id)?;
        // Or an endless supply of newcomers would keep the floor, and themselves, below all the rest.
        if entry.had <= self.floor
            && let Some((passed_over, _)) = self.order.range((self.floor + 1, 0)..).next()
        {
            // Slower than those who stay, so that a newcomer's head start comes back.
            let rise = cost / (2 * self.order.len() as u64);
            self.floor = (self.floor + rise).min(passed_over + 1);
        }
        if entry.is_waiting {
            self.order.remove(&(entry.had, id));
            self.order.insert((entry.had + cost, id));
        }
        entry.had += cost;
        Some(&mut entry.inner)
    }
}
