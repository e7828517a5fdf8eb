//! Decides which stored values stay in memory. A reader finds a cached value in its record, and
//! does not come here.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::state::Record;

/// What precedes a value's bytes in their allocation, and at most what its place in the ring takes.
const HEADER_BYTES: usize = 16;
const RING_ENTRY_BYTES: usize = 16;

/// The lock is given up after this many records.
const BATCH: usize = 256;

pub(crate) struct Cache {
    capacity: usize,
    /// Values that wait for a checkpoint. They cannot be evicted, so the others make room.
    backlog: AtomicUsize,
    ring: Mutex<Ring>,
}

/// Oldest first. A value that was used since it last came up gets another round.
#[derive(Default)]
struct Ring {
    records: VecDeque<Record>,
    bytes: usize,
    /// How many of the records have died, and have no value in the cache any more.
    dead: usize,
}

fn weight(record: &Record) -> usize {
    RING_ENTRY_BYTES + mimalloc::good_size(HEADER_BYTES + record.value().len())
}

impl Cache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, backlog: 0.into(), ring: Mutex::default() }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ring.lock().bytes + self.backlog.load(Relaxed)
    }

    /// It never waits: whoever has the lock makes room too.
    pub(crate) fn set_backlog(&self, bytes: usize) {
        if self.backlog.swap(bytes, Relaxed) < bytes
            && let Some(mut ring) = self.ring.try_lock()
        {
            ring.shrink_to(self.room());
        }
    }

    /// Takes over the values that are in memory, now that they are stored.
    pub(super) fn keep(&self, records: &[Record]) {
        for batch in records.chunks(BATCH) {
            let mut ring = self.ring.lock();
            batch.iter().filter(|it| it.value().is_in_memory()).for_each(|it| ring.add(it));
            ring.shrink_to(self.room());
        }
    }

    /// A value that was just read. That of a scan takes only room that is free.
    pub(crate) fn offer(&self, record: &Record, bytes: &[u8], is_scan: bool) {
        let (mut ring, value) = (self.ring.lock(), record.value());
        let beside = if is_scan { ring.bytes } else { 0 };
        if !value.is_dead() && !value.is_cached() && beside + weight(record) <= self.room() {
            value.hold(bytes);
            ring.add(record);
            ring.shrink_to(self.room());
        }
    }

    /// Frees the values of dead records. An old view can still read them from their segments.
    pub(super) fn release(&self, records: &[Record]) {
        for batch in records.chunks(BATCH) {
            let mut ring = self.ring.lock();
            for record in batch {
                if record.value().mark_cached(false) {
                    ring.bytes -= weight(record);
                    ring.dead += 1;
                }
                record.value().evict();
            }
        }
        let mut ring = self.ring.lock();
        if ring.dead > ring.records.len() / 4 {
            ring.sweep();
        }
    }

    /// Lets go of every dead record, and with that of its segment.
    pub(super) fn sweep(&self) {
        self.ring.lock().sweep();
    }

    fn room(&self) -> usize {
        self.capacity.saturating_sub(self.backlog.load(Relaxed))
    }
}

impl Ring {
    fn add(&mut self, record: &Record) {
        if record.value().mark_cached(true) {
            self.bytes += weight(record);
            self.records.push_back(record.clone());
        }
    }

    fn shrink_to(&mut self, bytes: usize) {
        let mut reprieves = self.records.len();
        while self.bytes > bytes
            && let Some(record) = self.records.pop_front()
        {
            if !record.value().is_cached() {
                self.dead -= 1;
            } else if reprieves > 0 && record.value().take_use() {
                reprieves -= 1;
                self.records.push_back(record);
            } else {
                self.bytes -= weight(&record);
                record.value().mark_cached(false);
                record.value().evict();
            }
        }
    }

    fn sweep(&mut self) {
        if std::mem::take(&mut self.dead) > 0 {
            self.records.retain(|record| record.value().is_cached());
            self.records.shrink_to(2 * self.records.len());
        }
    }
}
