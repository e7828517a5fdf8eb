//! Linearizable reads that wait for the next read index to be asked for.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::answers::Reader;
use crate::replica::waiter::take_overdue;

const SHARDS: usize = 32;

/// Each client thread queues on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Vec<Reader>>);

#[derive(Default)]
pub(super) struct WaitingReads {
    shards: [Shard; SHARDS],
    is_waiting: AtomicBool,
}

impl WaitingReads {
    /// True if the driver needs waking.
    pub(super) fn push(&self, waiter: Reader) -> bool {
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

    pub(super) fn take(&self) -> Vec<Reader> {
        let mut all = Vec::new();
        if self.is_waiting.swap(false, Ordering::SeqCst) {
            self.shards.iter().for_each(|shard| all.append(&mut shard.0.lock()));
        }
        all
    }

    pub(super) fn take_overdue(&self, now: Instant) -> Vec<Reader> {
        let mut overdue = Vec::new();
        self.shards.iter().for_each(|shard| take_overdue(&mut shard.0.lock(), now, &mut overdue));
        overdue
    }
}
