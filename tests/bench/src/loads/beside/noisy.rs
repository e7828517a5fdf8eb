//! The noisy client's connections, each made again whenever it ends, and the tally of their work.

use std::cell::Cell;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use quorate_harness::Target;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use crate::http2::Connection;
use crate::report::{Figure, Unit};

const RECONNECT_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Noisy {
    source: Ipv4Addr,
    target: Target,
    tally: Rc<Tally>,
    connections: JoinSet<()>,
}

#[derive(Default)]
pub(super) struct Tally {
    completed: Cell<u64>,
    errors: Cell<u64>,
}

/// The noisy client's work since some moment.
pub(super) struct Counting {
    tally: Rc<Tally>,
    started: Instant,
}

impl Noisy {
    pub(super) fn new(source: Ipv4Addr, target: Target) -> Self {
        Self { source, target, tally: Rc::default(), connections: JoinSet::new() }
    }

    /// Keeps `count` connections open, and runs `job` on each.
    pub(super) fn keep<F: Future<Output = io::Result<()>> + 'static>(
        &mut self,
        count: u32,
        job: impl Fn(Connection, Rc<Tally>) -> F + Clone + 'static,
    ) {
        for _ in 0..count {
            let (source, target, tally) = (self.source, self.target.clone(), self.tally.clone());
            let job = job.clone();
            self.connections
                .spawn_local(async move { persist(source, &target, &tally, &job).await });
        }
    }

    /// Like `keep`, but hangs up on the oldest at an even pace, so that each lasts `lifetime`.
    pub(super) fn rotate<F: Future<Output = io::Result<()>> + 'static>(
        &mut self,
        count: u32,
        lifetime: Duration,
        job: impl Fn(Connection, Rc<Tally>) -> F + Clone + 'static,
    ) {
        for nth in 1..=count {
            let (source, target, tally) = (self.source, self.target.clone(), self.tally.clone());
            let (job, mut hang_up) = (job.clone(), Instant::now() + lifetime * nth / count);
            self.connections.spawn_local(async move {
                loop {
                    timeout_at(hang_up, persist(source, &target, &tally, &job)).await.ok();
                    hang_up += lifetime;
                }
            });
        }
    }

    pub(super) fn count(&self) -> Counting {
        self.tally.completed.set(0);
        self.tally.errors.set(0);
        Counting { tally: self.tally.clone(), started: Instant::now() }
    }

    pub(super) fn stop(mut self) {
        assert!(self.connections.try_join_next().is_none(), "a part of the noise has panicked");
    }
}

/// Never returns.
async fn persist<F: Future<Output = io::Result<()>>>(
    source: Ipv4Addr,
    target: &Target,
    tally: &Rc<Tally>,
    job: &impl Fn(Connection, Rc<Tally>) -> F,
) {
    loop {
        let run = async { job(Connection::open_from(source, target).await?, tally.clone()).await };
        if run.await.is_err() {
            tally.fail();
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

impl Tally {
    pub(super) fn complete(&self, count: u64) {
        self.completed.update(|completed| completed + count);
    }

    pub(super) fn fail(&self) {
        self.errors.update(|errors| errors + 1);
    }
}

impl Counting {
    pub(super) fn finish(self, work: &str) -> Vec<Figure> {
        let rate = self.tally.completed.get() as f64 / self.started.elapsed().as_secs_f64();
        let errors = self.tally.errors.get() as f64;
        vec![Figure::rate(work, rate), Figure::new("errors", errors, Unit::Count)]
    }
}
