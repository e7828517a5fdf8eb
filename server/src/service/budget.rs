//! A bound on the bytes that one kind of work may hold at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quorate_proto::error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::RpcResult;

/// Gives its bytes back when it is dropped.
pub(crate) type Room = OwnedSemaphorePermit;

pub(crate) struct Budget {
    total: u32,
    free: Arc<Semaphore>,
    most_waiting: u64,
    waiting: AtomicU64,
}

impl Budget {
    /// Work past `total` bytes waits its turn. Past `most_waiting` bytes of that, it is refused.
    pub(crate) fn new(total: u32, most_waiting: u64) -> Self {
        let free = Arc::new(Semaphore::new(total as usize));
        Self { total, free, most_waiting, waiting: AtomicU64::new(0) }
    }

    /// Work that is larger than the whole budget gets all of it, and so runs alone.
    /// `patience` is polled only if there is a wait, and ends it.
    pub(crate) async fn reserve(
        &self,
        bytes: usize,
        patience: impl Future<Output = ()>,
    ) -> RpcResult<Room> {
        let cost = bytes.min(self.total as usize) as u32;
        if let Ok(room) = self.free.clone().try_acquire_many_owned(cost) {
            return Ok(room);
        }
        struct Waiting<'a>(&'a AtomicU64, u64);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(self.1, Relaxed);
            }
        }
        let ahead = self.waiting.fetch_add(cost.into(), Relaxed);
        let _waiting = Waiting(&self.waiting, cost.into());
        if ahead > self.most_waiting {
            return Err(error::TOO_MANY_REQUESTS);
        }
        let room = self.free.clone().acquire_many_owned(cost);
        tokio::select! {
            biased;
            room = room => room.map_err(|_| error::STOPPED),
            () = patience => Err(error::TOO_MANY_REQUESTS),
        }
    }

    /// Fails every reservation, now and later, as stopped.
    pub(crate) fn close(&self) {
        self.free.close();
    }
}
