//! One run of the server's program, as the member's code sees it.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tokio::sync::oneshot;

use super::scheduler::{Clock, Lane, Pid, ProcessState};
use crate::runtime::{Executor, Job, Next, Priority, Runtime, Stage, WriteJob};

const CHUNK_BYTES: usize = 2 << 10;

#[derive(Clone)]
pub(super) struct Process {
    pub pid: Pid,
    pub clock: Clock,
    home: Lane,
    /// Machines that were cloned from one image may draw the same numbers.
    entropy: Arc<Mutex<Rng>>,
}

impl Process {
    pub(super) fn start(clock: &Clock, entropy: u64) -> Self {
        let processes = &mut clock.core().processes;
        processes.push(ProcessState::default());
        let entropy = Arc::new(Rng::seed_from_u64(entropy).into());
        Self { pid: processes.len() - 1, clock: clock.clone(), home: Lane::Chores, entropy }
    }

    pub(super) fn runtime(&self, home: Lane) -> Runtime {
        Runtime(Arc::new(Self { home, ..self.clone() }))
    }

    pub(super) fn spawn_on(&self, lane: Lane, task: impl Future<Output = ()> + Send + 'static) {
        self.clock.spawn(self.pid, lane, task.boxed());
    }

    /// `None` if the process ends first. Dropping the result abandons the work, as hanging up does.
    pub(super) fn run<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        lane: Lane,
        work: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (mut done, result) = oneshot::channel();
        self.spawn_on(lane, async move {
            let outcome = tokio::select! {
                biased;
                outcome = work => outcome,
                () = done.closed() => return,
            };
            let _caller_has_gone = done.send(outcome);
        });
        result.map(Result::ok)
    }

    pub(super) fn edit(&self, edit: impl FnOnce(&mut ProcessState)) {
        edit(&mut self.clock.core().processes[self.pid]);
    }

    pub(super) fn stall(&self, lanes: &[Lane], duration: Duration) {
        let until = self.clock.now() + duration;
        self.edit(|state| {
            lanes.iter().for_each(|&lane| state.lanes[lane as usize].stalled_until = until)
        });
    }

    pub(super) fn is_paused(&self) -> bool {
        let core = self.clock.core();
        core.processes[self.pid].lanes[Lane::Raft as usize].stalled_until > core.now
    }

    fn drive(self, mut stage: Box<dyn Stage>) -> impl Future<Output = ()> + Send {
        let mut timer: Option<BoxFuture<()>> = None;
        poll_fn(move |context| {
            loop {
                match stage.step(context, self.now()) {
                    Next::Step if self.clock.one_in(2) => {}
                    Next::Step => {
                        context.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    Next::Wait(Some(due)) => {
                        ready!(timer.insert(self.sleep_until(due)).poll_unpin(context))
                    }
                    Next::Wait(None) => {
                        timer = None;
                        return Poll::Pending;
                    }
                    Next::End => return Poll::Ready(()),
                }
            }
        })
    }
}

impl Executor for Process {
    fn now(&self) -> Instant {
        let mut core = self.clock.core();
        core.clock_readings += 1;
        assert!(core.clock_readings < 100_000, "a task spins in {:?}", core.lane);
        self.clock.epoch + core.now + core.processes[self.pid].clock_ahead
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.clock.now()
    }

    fn random(&self) -> u64 {
        self.entropy.lock().random()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.clock.sleep(deadline - self.now()).boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let lane = self.clock.core().lane;
        self.clock.spawn(self.pid, lane, task);
    }

    fn spawn_at_home(&self, task: BoxFuture<'static, ()>) {
        self.clock.spawn(self.pid, self.home, task);
    }

    fn spawn_blocking(&self, job: Job) {
        self.spawn_on(Lane::Blocking, async { job() });
    }

    fn spawn_in_background(&self, _: &str, job: Job) -> io::Result<()> {
        self.spawn_blocking(job);
        Ok(())
    }

    fn spawn_stage(
        &self,
        name: &'static str,
        _: Priority,
        stage: Box<dyn Stage>,
        ended: oneshot::Sender<()>,
    ) -> io::Result<()> {
        let lane = match name {
            "wal" => Lane::Wal,
            "apply" => Lane::Apply,
            "checkpoint" => Lane::Checkpoint,
            _ => Lane::Blocking,
        };
        self.spawn_on(lane, self.clone().drive(stage).map(|()| drop(ended)));
        Ok(())
    }

    fn stream_from_background(&self, write: WriteJob) -> BoxStream<'static, io::Result<Bytes>> {
        let chunks = self.run(Lane::Blocking, async {
            let mut whole = Vec::new();
            let failure = write(&mut whole).err().map(Err);
            let chunks = whole.chunks(CHUNK_BYTES).map(Bytes::copy_from_slice);
            chunks.map(Ok).chain(failure).collect::<Vec<_>>()
        });
        chunks.map(|chunks| stream::iter(chunks.into_iter().flatten())).flatten_stream().boxed()
    }

    fn preempts(&self) -> bool {
        self.clock.one_in(8)
    }
}
