//! Decides which stored values stay in memory. A reader finds a cached value in its record, and
//! does not come here.
//!
//! Values are gathered into large chunks, and leave a chunk at a time. Allocated one by one, and by
//! many threads, they would take twice their size, and the system would get little of it back.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::metrics;
use crate::state::Record;
use crate::values::Value;

const LARGEST_CHUNK_BYTES: usize = 1 << 20;
const FEWEST_CHUNKS: usize = 16;

/// The lock is given up after this many records.
const BATCH: usize = 256;

pub(crate) struct Cache {
    capacity: usize,
    /// Values that wait for a checkpoint. They cannot be evicted, so the others make room.
    backlog: AtomicUsize,
    ring: Mutex<Ring>,
}

#[derive(Default)]
struct Chunk {
    /// Some may have died since.
    records: Vec<Record>,
    bytes: usize,
}

#[derive(Default)]
struct Ring {
    /// Oldest first.
    chunks: VecDeque<Chunk>,
    /// Its values still have allocations of their own.
    newest: Chunk,
    chunk_bytes: usize,
    bytes: usize,
    dead_bytes: usize,
    scratch: Vec<u8>,
}

fn weight(record: &Record) -> usize {
    size_of::<Record>() + record.value().len()
}

/// A larger value is as good as a chunk.
fn is_small(record: &Record) -> bool {
    record.value().len() < LARGEST_CHUNK_BYTES / 2
}

impl Cache {
    /// A quarter of `bytes` is left for what has been freed, and is not yet back with the system.
    pub(crate) fn new(bytes: usize) -> Self {
        let capacity = bytes - bytes / 4;
        let chunk_bytes = LARGEST_CHUNK_BYTES.min(capacity / FEWEST_CHUNKS);
        Self { capacity, backlog: 0.into(), ring: Ring { chunk_bytes, ..Ring::default() }.into() }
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
            for record in batch.iter().filter(|record| record.value().is_in_memory()) {
                if record.value().mark_cached(true) {
                    ring.add(record.clone());
                }
            }
            ring.shrink_to(self.room());
        }
    }

    /// A value that was just read. That of a scan takes only room that is free.
    pub(crate) fn offer(&self, record: &Record, bytes: &[u8], is_scan: bool) {
        let (mut ring, value) = (self.ring.lock(), record.value());
        let beside = if is_scan { ring.bytes } else { 0 };
        if !value.is_dead() && beside + weight(record) <= self.room() && value.mark_cached(true) {
            value.hold(bytes);
            ring.add(record.clone());
            ring.shrink_to(self.room());
        }
    }

    /// Gives up the values of dead records. An old view can still read them from their segments.
    pub(super) fn release(&self, records: &[Record]) {
        for batch in records.chunks(BATCH) {
            let mut ring = self.ring.lock();
            for record in batch {
                ring.dead_bytes +=
                    if record.value().mark_cached(false) { weight(record) } else { 0 };
                record.value().evict();
            }
        }
        let ring = self.ring.lock();
        if ring.dead_bytes > ring.bytes / 8 {
            drop(ring);
            self.sweep();
        }
    }

    /// Lets go of every dead record, and with that of its segment, and of chunks that are half dead.
    pub(super) fn sweep(&self) {
        let mut ring = self.ring.lock();
        if mem::take(&mut ring.dead_bytes) == 0 {
            return;
        }
        ring.gather_newest();
        // A full turn leaves the chunks in their order.
        for _ in 0..ring.chunks.len() {
            let Some(mut chunk) = ring.chunks.pop_front() else { break };
            chunk.records.retain(|record| record.value().is_cached());
            if chunk.records.iter().map(weight).sum::<usize>() > chunk.bytes / 2 {
                ring.chunks.push_back(chunk);
            } else {
                ring.dissolve(chunk, |_| true);
            }
            MutexGuard::bump(&mut ring);
        }
    }

    fn room(&self) -> usize {
        self.capacity.saturating_sub(self.backlog.load(Relaxed))
    }
}

impl Ring {
    fn add(&mut self, record: Record) {
        self.bytes += weight(&record);
        self.newest.bytes += weight(&record);
        self.newest.records.push(record);
        if self.newest.bytes >= self.chunk_bytes {
            self.gather_newest();
        }
    }

    fn gather_newest(&mut self) {
        let mut chunk = mem::take(&mut self.newest);
        chunk.records.shrink_to_fit();
        let small = chunk.records.iter().filter(|it| it.value().is_cached() && is_small(it));
        Value::gather(small.map(Record::value), &mut self.scratch);
        self.chunks.push_back(chunk);
    }

    /// A value that was used since it came gets another round, as long as that frees half a chunk.
    fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            let oldest = self.chunks.pop_front().unwrap_or_else(|| mem::take(&mut self.newest));
            let mut spared = oldest.bytes.max(self.chunk_bytes) / 2;
            self.dissolve(oldest, |record| {
                let is_spared = spared > 0 && record.value().take_use();
                spared = spared.saturating_sub(if is_spared { weight(record) } else { 0 });
                is_spared
            });
        }
    }

    fn dissolve(&mut self, chunk: Chunk, mut stays: impl FnMut(&Record) -> bool) {
        self.bytes -= chunk.bytes;
        for record in chunk.records.into_iter().filter(|record| record.value().is_cached()) {
            if stays(&record) {
                // Out of the chunk that it would keep alive.
                if is_small(&record) {
                    Value::gather([record.value()].into_iter(), &mut self.scratch);
                }
                self.add(record);
            } else {
                record.value().mark_cached(false);
                record.value().evict();
                metrics::CACHE_EVICTIONS.inc();
            }
        }
    }
}
