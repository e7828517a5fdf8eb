//! The single-threaded runtimes that connections are spread over, and the one that raft has alone.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use quorate_proto::THREAD_STACK_BYTES;
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::service::Shares;
use crate::service::shares::turns::Turns;

/// For sockets and for wake-ups from other threads. One task is a whole connection's turn, so
/// tokio's defaults of 61 and 31 would let a busy stream keep other clients waiting.
const TASKS_BETWEEN_CHECKS: u32 = 4;

const RAFT_THREAD: &str = "raft";

/// The threads end, dropping their tasks, with the last clone.
#[derive(Clone)]
pub(crate) struct Workers(Arc<Pool>);

struct Pool {
    runtimes: Vec<(Handle, OnceLock<Turns>)>,
    turn: AtomicUsize,
    _stop: Option<DropGuard>,
}

impl Workers {
    pub(crate) fn start(count: usize) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let start_one = |number| {
            let mut builder = Builder::new_current_thread();
            builder
                .event_interval(TASKS_BETWEEN_CHECKS)
                .global_queue_interval(TASKS_BETWEEN_CHECKS);
            start_thread(format!("client-{number}"), builder, stop.clone())
        };
        let runtimes = (0..count.max(1)).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self::over(runtimes, Some(guard)))
    }

    /// One thread, for consensus and the open streams of raft messages. Every write waits for it,
    /// so nothing else may run there.
    pub(crate) fn start_for_raft() -> io::Result<Self> {
        Self::start_one(RAFT_THREAD)
    }

    pub(crate) fn start_one(name: &str) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let runtime = start_thread(name.into(), Builder::new_current_thread(), stop.clone())?;
        Ok(Self::over(vec![runtime], Some(stop.drop_guard())))
    }

    /// The calling runtime alone.
    pub(crate) fn current() -> Self {
        Self::over(vec![Handle::current()], None)
    }

    fn over(runtimes: Vec<Handle>, stop: Option<DropGuard>) -> Self {
        Self(Arc::new(Pool {
            runtimes: runtimes.into_iter().map(|it| (it, OnceLock::new())).collect(),
            turn: AtomicUsize::new(0),
            _stop: stop,
        }))
    }

    /// Each runtime in turn.
    pub(crate) fn next(&self) -> &Handle {
        &self.next_worker().0
    }

    /// Each runtime's way to run clients' connections fairly.
    pub(crate) fn next_turns(&self, shares: &Arc<Shares>) -> &Turns {
        let (runtime, turns) = self.next_worker();
        turns.get_or_init(|| {
            let turns = Turns::new();
            runtime.spawn(turns.clone().run(shares.clone()));
            turns
        })
    }

    fn next_worker(&self) -> &(Handle, OnceLock<Turns>) {
        let turn = self.0.turn.fetch_add(1, Ordering::Relaxed);
        &self.0.runtimes[turn % self.0.runtimes.len()]
    }
}

fn start_thread(name: String, mut builder: Builder, stop: CancellationToken) -> io::Result<Handle> {
    let runtime = builder.enable_all().thread_stack_size(THREAD_STACK_BYTES).build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name)
        .stack_size(THREAD_STACK_BYTES)
        .spawn(move || runtime.block_on(stop.cancelled()))?;
    Ok(handle)
}

/// For lookups and dials, so that any test that leads one onto the raft thread fails.
#[track_caller]
pub(super) fn debug_assert_off_raft_thread() {
    debug_assert_ne!(std::thread::current().name(), Some(RAFT_THREAD), "this holds up every write");
}
