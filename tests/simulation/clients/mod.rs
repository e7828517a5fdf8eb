//! Clients that call members at random, and hold every answer against the ledger.

pub(super) mod calls;
pub(super) mod keys;
pub(super) mod leases;
pub(super) mod locks;
mod watches;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::world::World;

#[derive(Default)]
pub(super) struct Crowd {
    is_calling: Cell<bool>,
    /// Clients that have not finished yet.
    busy: Cell<usize>,
    serial: Cell<i64>,
    /// Values are large, to fill the quota.
    pub is_greedy: Cell<bool>,
    /// Since when no thread has been held up, if none is.
    pub unhindered_since: Cell<Option<Duration>>,
}

impl Crowd {
    /// It makes a request unique.
    pub(super) fn next_serial(&self) -> i64 {
        self.serial.replace(self.serial.get() + 1) + 1
    }

    pub(super) fn is_calling(&self) -> bool {
        self.is_calling.get()
    }

    pub(super) fn send_home(&self) {
        self.is_calling.set(false);
    }

    pub(super) fn busy(&self) -> usize {
        self.busy.get()
    }
}

pub(super) fn spawn_client(world: &Rc<World>, client: impl Future<Output = ()> + 'static) {
    world.crowd.busy.update(|busy| busy + 1);
    let this = world.clone();
    world.spawn(async move {
        client.await;
        this.crowd.busy.update(|busy| busy - 1);
    });
}

/// Until the crowd is sent home, a new client comes at most this many milliseconds after the last.
pub(super) fn gather_crowd(world: &Rc<World>, most_millis_apart: u64) {
    world.crowd.is_calling.set(true);
    let world = world.clone();
    spawn_client(&world.clone(), async move {
        while world.crowd.is_calling() {
            if let Some(endpoint) = world.any_endpoint() {
                let client = world.clone();
                match world.clock.pick(0..40) {
                    0..3 => spawn_client(&world, leases::hold_one(client, endpoint)),
                    3..5 => spawn_client(&world, watches::follow(client, endpoint)),
                    5 => spawn_client(&world, locks::take_lock(client, endpoint)),
                    6 => spawn_client(&world, locks::stand_for_election(client, endpoint)),
                    _ => spawn_client(&world, keys::use_keys(client, endpoint)),
                }
            }
            // Calls often come together.
            if !world.clock.one_in(3) {
                world.clock.nap(most_millis_apart).await;
            }
        }
    });
}
