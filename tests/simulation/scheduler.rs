//! Simulated time, and the order in which every thread of every process runs. A seed decides both.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use parking_lot::{Mutex, MutexGuard};
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

/// The threads of a member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lane {
    Raft,
    Wal,
    Apply,
    Checkpoint,
    Chores,
    Clients,
    Blocking,
}

impl Lane {
    pub(super) const ALL: [Self; 7] = [
        Self::Raft,
        Self::Wal,
        Self::Apply,
        Self::Checkpoint,
        Self::Chores,
        Self::Clients,
        Self::Blocking,
    ];
}

pub(super) type Pid = usize;

/// Clients, the operator and the weather. It is never held up.
pub(super) const WORLD: Pid = 0;

#[derive(Clone, Copy, Default)]
pub(super) struct Speed {
    /// Each step may take this long.
    pub slowness: Duration,
    pub stalled_until: Duration,
}

#[derive(Default)]
pub(super) struct ProcessState {
    pub lanes: [Speed; Lane::ALL.len()],
    pub clock_ahead: Duration,
    pub has_ended: bool,
}

pub(super) struct Core {
    pub now: Duration,
    pub rng: Rng,
    pub processes: Vec<ProcessState>,
    /// The lane of the task that is running.
    pub lane: Lane,
    /// How often the running task has read the clock in this step.
    pub clock_readings: u32,
    timers: BTreeMap<(Duration, u64), Waker>,
    serial: u64,
    spawned: Vec<(Pid, Lane, BoxFuture<'static, ()>)>,
}

/// What every task may use, on whichever process.
#[derive(Clone)]
pub(super) struct Clock {
    core: Arc<Mutex<Core>>,
    pub epoch: Instant,
}

impl Clock {
    pub(super) fn core(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    pub(super) fn now(&self) -> Duration {
        self.core().now
    }

    pub(super) fn pick<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.core().rng.random_range(range)
    }

    pub(super) fn one_in(&self, count: u32) -> bool {
        self.pick(0..count) == 0
    }

    pub(super) fn choose<T>(&self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options: Vec<_> = options.into_iter().collect();
        (!options.is_empty()).then(|| options.swap_remove(self.pick(0..options.len())))
    }

    pub(super) fn up_to_millis(&self, most: u64) -> Duration {
        Duration::from_micros(self.pick(1..=most * 1000))
    }

    pub(super) fn sleep_until(&self, due: Duration) -> Sleep {
        Sleep { clock: self.clone(), due, timer: None }
    }

    pub(super) fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.now() + duration)
    }

    pub(super) fn nap(&self, most_millis: u64) -> Sleep {
        self.sleep(self.up_to_millis(most_millis))
    }

    pub(super) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.sleep(limit) => None,
        }
    }

    pub(super) fn spawn(&self, pid: Pid, lane: Lane, task: BoxFuture<'static, ()>) {
        self.core().spawned.push((pid, lane, task));
    }
}

pub(super) struct Sleep {
    clock: Clock,
    due: Duration,
    timer: Option<u64>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let Self { clock, due, timer } = &mut *self;
        let core = &mut *clock.core();
        if core.now >= *due {
            return Poll::Ready(());
        }
        core.serial += 1;
        core.timers.insert((*due, *timer.get_or_insert(core.serial)), context.waker().clone());
        Poll::Pending
    }
}

/// A timer that outlived its sleep would wake a task for nothing, and so hide a lost wake-up.
impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = self.timer.map(|timer| self.clock.core().timers.remove(&(self.due, timer)));
    }
}

type TaskId = usize;

struct Alarm(TaskId, Arc<Mutex<Vec<TaskId>>>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
    }
}

struct Task {
    pid: Pid,
    lane: Lane,
    /// `None` while it runs.
    future: Option<LocalBoxFuture<'static, ()>>,
    waker: Waker,
    is_queued: bool,
}

pub(super) struct Scheduler {
    pub clock: Clock,
    tasks: RefCell<Vec<Option<Task>>>,
    woken: Arc<Mutex<Vec<TaskId>>>,
    queue: RefCell<BinaryHeap<Reverse<(Duration, TaskId)>>>,
}

impl Scheduler {
    pub(super) fn new(seed: u64) -> Self {
        let core = Core {
            now: Duration::ZERO,
            rng: Rng::seed_from_u64(seed),
            processes: vec![ProcessState::default()],
            lane: Lane::Clients,
            clock_readings: 0,
            timers: BTreeMap::new(),
            serial: 0,
            spawned: Vec::new(),
        };
        let clock = Clock { core: Arc::new(core.into()), epoch: Instant::now() };
        Self { clock, tasks: RefCell::default(), woken: Arc::default(), queue: RefCell::default() }
    }

    pub(super) fn spawn(&self, pid: Pid, lane: Lane, task: impl Future<Output = ()> + 'static) {
        self.add(pid, lane, task.boxed_local());
    }

    fn add(&self, pid: Pid, lane: Lane, future: LocalBoxFuture<'static, ()>) {
        if self.clock.core().processes[pid].has_ended {
            return;
        }
        let mut tasks = self.tasks.borrow_mut();
        let waker = Waker::from(Arc::new(Alarm(tasks.len(), self.woken.clone())));
        waker.wake_by_ref();
        tasks.push(Some(Task { pid, lane, future: Some(future), waker, is_queued: false }));
    }

    /// Drops all its tasks.
    pub(super) fn end(&self, pid: Pid) {
        self.clock.core().processes[pid].has_ended = true;
        let ended: Vec<_> = self
            .tasks
            .borrow_mut()
            .iter_mut()
            .filter_map(|task| task.take_if(|it| it.pid == pid))
            .collect();
        drop(ended);
        self.adopt_spawned();
    }

    /// Tasks hold the world, which holds them.
    pub(super) fn end_all(&self) {
        let count = self.clock.core().processes.len();
        (0..count).rev().for_each(|pid| self.end(pid));
    }

    fn adopt_spawned(&self) {
        loop {
            let spawned = std::mem::take(&mut self.clock.core().spawned);
            if spawned.is_empty() {
                return;
            }
            spawned.into_iter().for_each(|(pid, lane, task)| self.add(pid, lane, task));
        }
    }

    /// Fires the next timer, or runs the next task. Gives that task's process first.
    pub(super) fn step(&self, before_running: impl FnOnce(Pid)) {
        self.adopt_spawned();
        self.queue_woken();
        let Some((id, pid, mut future, waker)) = self.next_task() else { return };
        before_running(pid);
        let is_done = future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
        let slot = &mut self.tasks.borrow_mut()[id];
        match slot {
            Some(task) if !is_done => task.future = Some(future),
            _ => *slot = None,
        }
    }

    fn queue_woken(&self) {
        let mut woken = self.woken.lock();
        // tokio's channels wake their waiters in an order of their own.
        woken.sort_unstable();
        let (mut tasks, core) = (self.tasks.borrow_mut(), &mut *self.clock.core());
        for id in woken.drain(..) {
            let Some(task) = tasks[id].as_mut().filter(|task| !task.is_queued) else { continue };
            task.is_queued = true;
            let slowness = core.processes[task.pid].lanes[task.lane as usize].slowness;
            let most = match core.rng.random_range(0..64) {
                _ if task.pid == WORLD => Duration::ZERO,
                0 => Duration::from_millis(3) + slowness,
                1..16 => Duration::from_micros(200) + slowness,
                _ => Duration::from_micros(20),
            };
            let delay = Duration::from_nanos(core.rng.random_range(0..=most.as_nanos() as u64));
            self.queue.borrow_mut().push(Reverse((core.now + delay, id)));
        }
    }

    fn next_task(&self) -> Option<(TaskId, Pid, LocalBoxFuture<'static, ()>, Waker)> {
        let (mut queue, core) = (self.queue.borrow_mut(), &mut *self.clock.core());
        let next_run = queue.peek().map_or(Duration::MAX, |Reverse((at, _))| *at);
        if let Some(timer) = core.timers.first_entry().filter(|timer| timer.key().0 <= next_run) {
            let ((due, _), waker) = timer.remove_entry();
            core.now = due;
            waker.wake();
            return None;
        }
        let Reverse((at, id)) = queue.pop().expect("every task waits for another");
        let mut tasks = self.tasks.borrow_mut();
        let task = tasks[id].as_mut()?;
        (core.now, core.lane, core.clock_readings) = (at, task.lane, 0);
        let stalled_until = core.processes[task.pid].lanes[task.lane as usize].stalled_until;
        if at < stalled_until {
            // It looks again now and then, since a stall can be ended early.
            let pause = Duration::from_micros(core.rng.random_range(1..50_000));
            queue.push(Reverse((at + pause, id)));
            return None;
        }
        task.is_queued = false;
        Some((id, task.pid, task.future.take()?, task.waker.clone()))
    }
}
