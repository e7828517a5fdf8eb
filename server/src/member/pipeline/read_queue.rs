//! Linearizable reads that wait for the next read index to be asked for.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use quorate_proto::error;

use super::waiter::{Waiter, answer_all};

const SHARDS: usize = 32;

/// Each client thread queues on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Vec<Waiter<()>>>);

#[derive(Default)]
pub(crate) struct ReadQueue {
    shards: [Shard; SHARDS],
    is_waiting: AtomicBool,
}

impl ReadQueue {
    /// True if the driver needs waking.
    pub(crate) fn push(&self, waiter: Waiter<()>) -> bool {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS;
        }
        let mut shard = self.shards[SHARD.with(|&shard| shard)].0.lock();
        shard.push(waiter);
        let is_first = shard.len() == 1;
        drop(shard);
        is_first && !self.is_waiting.swap(true, Ordering::SeqCst)
    }

    pub(crate) fn take(&self) -> Vec<Waiter<()>> {
        let mut all = Vec::new();
        if self.is_waiting.swap(false, Ordering::SeqCst) {
            self.shards.iter().for_each(|shard| all.append(&mut shard.0.lock()));
        }
        all
    }

    pub(crate) fn expire(&self, now: Instant) -> usize {
        self.shards.iter().map(|shard| expire(&mut shard.0.lock(), now)).sum()
    }
}

/// Times out the overdue, and says how many there were.
fn expire(waiters: &mut Vec<Waiter<()>>, now: Instant) -> usize {
    waiters.retain(|waiter| !waiter.is_abandoned());
    let before = waiters.len();
    let overdue = waiters.extract_if(.., |waiter| waiter.deadline <= now);
    answer_all(overdue.map(|waiter| (waiter, Err(error::TIMEOUT))));
    before - waiters.len()
}

pub(crate) fn admit(waiters: Vec<Waiter<()>>) {
    answer_all(waiters.into_iter().map(|waiter| (waiter, Ok(()))));
}

/// Reads that have left the queue: one batch awaits its index, earlier ones await apply.
#[derive(Default)]
pub(crate) struct ReadsInFlight {
    unconfirmed: Vec<Waiter<()>>,
    /// They share its round trip, and need no more.
    quorum_checks: Vec<Waiter<()>>,
    confirmed: Vec<(u64, Vec<Waiter<()>>)>,
}

impl ReadsInFlight {
    /// False if there is nothing to ask for.
    pub(crate) fn begin(&mut self, reads: Vec<Waiter<()>>, quorum_checks: Vec<Waiter<()>>) -> bool {
        (self.unconfirmed, self.quorum_checks) = (reads, quorum_checks);
        !self.unconfirmed.is_empty() || !self.quorum_checks.is_empty()
    }

    /// Gives one of the first to have come.
    pub(crate) fn confirm(&mut self, index: u64) -> Option<&Waiter<()>> {
        admit(std::mem::take(&mut self.quorum_checks));
        self.confirmed.push((index, std::mem::take(&mut self.unconfirmed)));
        self.confirmed.last()?.1.first()
    }

    pub(crate) fn take_through(&mut self, index: u64) -> Option<(u64, Vec<Waiter<()>>)> {
        let reached = self.confirmed.iter().position(|(needed, _)| *needed <= index)?;
        Some(self.confirmed.remove(reached))
    }

    pub(crate) fn expire(&mut self, now: Instant) -> usize {
        let confirmed = self.confirmed.iter_mut().map(|(_, waiters)| waiters);
        let batches = confirmed.chain([&mut self.unconfirmed, &mut self.quorum_checks]);
        let late = batches.map(|batch| expire(batch, now)).sum();
        self.confirmed.retain(|(_, waiters)| !waiters.is_empty());
        late
    }
}
