//! The clock, chance and scheduling that a member runs on: the system's, or a simulation's.

mod system;

use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use quorate_proto::{RpcError, error};
use tokio::sync::oneshot;

pub(crate) type Job = Box<dyn FnOnce() + Send>;
pub(crate) type WriteJob = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send>;

/// Work that blocks, and so has a thread of its own. Others may run between any two of its steps.
pub(crate) trait Stage: Send {
    fn step(&mut self, context: &mut Context, now: Instant) -> Next;
}

pub(crate) enum Next {
    Step,
    /// Until the waker is woken or that time comes. A step may come sooner.
    Wait(Option<Instant>),
    End,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    Normal,
    /// It pauses beside writes. It is not niced, since on a busy machine apply would wait for it.
    Background,
}

pub(crate) trait Executor: Send + Sync {
    fn now(&self) -> Instant;
    fn wall_time(&self) -> SystemTime;
    fn random(&self) -> u64;
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;
    /// On the calling thread.
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// On the thread that this executor was made for.
    fn spawn_at_home(&self, task: BoxFuture<'static, ()>);
    fn spawn_blocking(&self, job: Job);
    fn spawn_in_background(&self, name: &str, job: Job) -> io::Result<()>;
    /// `ended` is dropped once the stage has been.
    fn spawn_stage(
        &self,
        name: &'static str,
        priority: Priority,
        stage: Box<dyn Stage>,
        ended: oneshot::Sender<()>,
    ) -> io::Result<()>;
    /// What `write` writes, in the background and only a little ahead of the reader.
    fn stream_from_background(&self, write: WriteJob) -> BoxStream<'static, io::Result<Bytes>>;
    /// Whether to let others run here. Real threads need not be asked.
    fn preempts(&self) -> bool;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no answer in time")]
pub(crate) struct TimedOut;

#[derive(Clone)]
pub(crate) struct Runtime(pub Arc<dyn Executor>);

impl std::ops::Deref for Runtime {
    type Target = dyn Executor;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Runtime {
    /// At home on the calling tokio runtime.
    pub(crate) fn current() -> Self {
        Self::on(tokio::runtime::Handle::current())
    }

    pub(crate) fn on(home: tokio::runtime::Handle) -> Self {
        Self(Arc::new(system::System { home }))
    }

    pub(crate) fn since(&self, earlier: Instant) -> Duration {
        self.now() - earlier
    }

    pub(crate) fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.sleep_until(self.now() + duration)
    }

    pub(crate) async fn timeout<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, TimedOut> {
        let (deadline, mut work, mut timer) = (self.now() + limit, pin!(work), None);
        std::future::poll_fn(|context| {
            if let Poll::Ready(done) = work.as_mut().poll(context) {
                return Poll::Ready(Ok(done));
            }
            let timer = timer.get_or_insert_with(|| self.sleep_until(deadline));
            timer.poll_unpin(context).map(|()| Err(TimedOut))
        })
        .await
    }

    /// Marks a place where another thread may get in between.
    pub(crate) async fn switch_point(&self) {
        if self.preempts() {
            tokio::task::yield_now().await;
        }
    }

    /// Runs work that would hold up the other tasks of this thread.
    pub(crate) async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, RpcError> {
        let (done, result) = oneshot::channel();
        self.spawn_blocking(Box::new(|| drop(done.send(work()))));
        result.await.map_err(|_| error::STOPPED)
    }

    /// Like `off_thread`, for work that can wait while requests need the processor.
    pub(crate) async fn in_background<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, RpcError> {
        let (done, result) = oneshot::channel();
        let spawned = self.spawn_in_background(name, Box::new(|| drop(done.send(work()))));
        spawned.map_err(|_| error::TOO_MANY_REQUESTS)?;
        result.await.map_err(|_| error::STOPPED)
    }
}
