mod budgets;
mod crowding;
mod limits;
mod threads;

use std::time::Instant;

use futures_util::future::BoxFuture;

use super::*;
use crate::runtime::{Executor, Job, Priority, Stage, WriteJob};

const MIB: usize = 1 << 20;

/// The system's threads, and tokio's clock, which a test can pause.
struct PausableClock(Runtime);

impl Executor for PausableClock {
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn wall_time(&self) -> std::time::SystemTime {
        self.0.wall_time()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.0.sleep_until(deadline)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn spawn_at_home(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn_at_home(task);
    }

    fn spawn_blocking(&self, job: Job) {
        self.0.spawn_blocking(job);
    }

    fn spawn_in_background(&self, name: &str, job: Job) -> std::io::Result<()> {
        self.0.spawn_in_background(name, job)
    }

    fn spawn_stage(
        &self,
        name: &'static str,
        priority: Priority,
        stage: Box<dyn Stage>,
        ended: tokio::sync::oneshot::Sender<()>,
    ) -> std::io::Result<()> {
        self.0.spawn_stage(name, priority, stage, ended)
    }

    fn stream_from_background(
        &self,
        write: WriteJob,
    ) -> futures_util::stream::BoxStream<'static, std::io::Result<bytes::Bytes>> {
        self.0.stream_from_background(write)
    }

    fn preempts(&self) -> bool {
        false
    }
}

fn shares() -> Arc<Shares> {
    Shares::new(Runtime(Arc::new(PausableClock(Runtime::current()))), 1000)
}
