//! The single-threaded runtimes that connections are spread over.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quorate_proto::THREAD_STACK_BYTES;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// For sockets and for wake-ups from other threads. One task is a whole connection's turn, so
/// tokio's defaults of 61 and 31 would let a busy stream keep other clients waiting.
const TASKS_BETWEEN_CHECKS: u32 = 4;

/// The threads end, dropping their tasks, with the last clone.
#[derive(Clone)]
pub(crate) struct Workers(Arc<Pool>);

struct Pool {
    runtimes: Vec<Handle>,
    turn: AtomicUsize,
    _stop: Option<DropGuard>,
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let start_one = |number| {
            let runtime = Builder::new_current_thread()
                .enable_all()
                .event_interval(TASKS_BETWEEN_CHECKS)
                .global_queue_interval(TASKS_BETWEEN_CHECKS)
                .thread_stack_size(THREAD_STACK_BYTES)
                .build()?;
            let (handle, stop) = (runtime.handle().clone(), stop.clone());
            std::thread::Builder::new()
                .name(format!("client-{number}"))
                .stack_size(THREAD_STACK_BYTES)
                .spawn(move || runtime.block_on(stop.cancelled()))?;
            Ok(handle)
        };
        let runtimes = (0..count.max(1)).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self::over(runtimes, Some(guard)))
    }

    /// The calling runtime alone.
    pub(crate) fn current() -> Self {
        Self::over(vec![Handle::current()], None)
    }

    fn over(runtimes: Vec<Handle>, stop: Option<DropGuard>) -> Self {
        Self(Arc::new(Pool { runtimes, turn: AtomicUsize::new(0), _stop: stop }))
    }

    /// Each runtime in turn.
    pub(crate) fn next(&self) -> &Handle {
        let turn = self.0.turn.fetch_add(1, Ordering::Relaxed);
        &self.0.runtimes[turn % self.0.runtimes.len()]
    }
}
