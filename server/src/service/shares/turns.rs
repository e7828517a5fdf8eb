//! Shares one client thread's time among its connections.
//!
//! tokio would give each connection a turn of any length, so a client would get more by opening
//! more of them, or by asking for more at once. Here the next turn goes to whoever has had the least
//! time, and the loops within a turn ask `is_over`.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::{coop, yield_now};

use super::breaths::Breaths;
use super::fair_queue::{FairQueue, Fit, Place, Queued};
use super::{Party, Shares};

/// For each part of a turn: reading, calls, and writing.
const SLICE: Duration = Duration::from_micros(250);

/// Sockets and other tasks are looked at this often.
const LOOK_AROUND: Duration = Duration::from_micros(150);

/// Both, while nobody contends. Short turns cost system calls, and make the log's batches small.
const LONE_SLICE: Duration = Duration::from_millis(1);

const ALWAYS_COUNTED: Duration = Duration::from_micros(100);

const CREDIT_NANOS: u64 = 2 * SLICE.as_nanos() as u64;

#[derive(Clone, Copy)]
enum Slice {
    /// The caller is not in a turn.
    Endless,
    /// The first question starts it, so every slice gets something done.
    Unbegun,
    Until(Instant),
}

thread_local! {
    static CURRENT: Cell<Slice> = const { Cell::new(Slice::Endless) };
    static IS_CONTENDED: Cell<bool> = const { Cell::new(true) };
    static NEW_PLACE: Cell<Option<Place>> = const { Cell::new(None) };
}

fn if_contended(short: Duration) -> Duration {
    if IS_CONTENDED.get() { short } else { LONE_SLICE }
}

pub(crate) fn next_slice() {
    if !matches!(CURRENT.get(), Slice::Endless) {
        CURRENT.set(Slice::Unbegun);
    }
}

pub(crate) fn is_over() -> bool {
    match CURRENT.get() {
        Slice::Endless => false,
        Slice::Until(end) => Instant::now() >= end,
        Slice::Unbegun => {
            CURRENT.set(Slice::Until(Instant::now() + if_contended(SLICE)));
            false
        }
    }
}

/// Pending, and due again in the next turn, if this one is over.
pub(crate) fn poll_time_left(context: &Context) -> Poll<()> {
    if !is_over() {
        return Poll::Ready(());
    }
    context.waker().wake_by_ref();
    Poll::Pending
}

/// For a loop that might otherwise never wait.
pub(crate) async fn give_way() {
    let mut has_waited = false;
    poll_fn(|context| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => poll_time_left(context),
    })
    .await;
}

/// The connection whose turn it is has turned out to be this party's.
pub(crate) fn charge_to(party: &Party) {
    NEW_PLACE.set(Some(party.place()));
}

#[derive(Clone)]
pub(crate) struct Turns(Arc<Mutex<Line>>);

struct Line {
    due: FairQueue<Arc<Seat>>,
    /// Of `Turns::run`, while nothing is due.
    waker: Option<Waker>,
}

/// Its wakers own it, as they do a task.
struct Seat {
    turns: Turns,
    place: Mutex<Place>,
    is_due: AtomicBool,
    task: Mutex<Task>,
}

struct Task {
    future: Option<BoxFuture<'static, ()>>,
    usual_turn: Duration,
}

impl Queued for Arc<Seat> {
    fn is_abandoned(&self) -> bool {
        false
    }
}

impl Wake for Seat {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_due.swap(true, SeqCst) {
            return;
        }
        let (place, mut line) = (*self.place.lock(), self.turns.0.lock());
        line.due.push(place, self.clone());
        let waker = line.waker.take();
        drop(line);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Turns {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Line { due: FairQueue::new(CREDIT_NANOS), waker: None })))
    }

    pub(crate) fn spawn(&self, party: &Party, future: impl Future<Output = ()> + Send + 'static) {
        // As with a task, a panic ends only its own connection.
        let future = Some(AssertUnwindSafe(future).catch_unwind().map(drop).boxed());
        let task = Task { future, usual_turn: Duration::ZERO }.into();
        let (turns, place) = (self.clone(), party.place().into());
        Arc::new(Seat { turns, place, is_due: false.into(), task }).wake();
    }

    /// The thread's one task for all its connections.
    pub(crate) async fn run(self, shares: Arc<Shares>) {
        let (mut busy_for, mut breaths) = (Duration::ZERO, Breaths::default());
        let mut worked_since_asking = Duration::ZERO;
        loop {
            let (place, seat) = poll_fn(|context| {
                let mut line = self.0.lock();
                line.due.pop(|_| Fit::Yes).map(Poll::Ready).unwrap_or_else(|| {
                    (line.waker, busy_for) = (Some(context.waker().clone()), Duration::ZERO);
                    breaths.rested();
                    Poll::Pending
                })
            })
            .await;
            let look_around = if_contended(LOOK_AROUND);
            // What the short turns have begun, such as proposals, must not wait out a long one.
            if !busy_for.is_zero() && seat.task.lock().usual_turn > look_around {
                busy_for = Duration::ZERO;
                yield_now().await;
            }
            shares.note_turn(place.client);
            let took = seat.take_turn();
            self.0.lock().due.charge_in_rounds(place, took.as_nanos() as u64);
            worked_since_asking += took;
            if worked_since_asking > LONE_SLICE {
                worked_since_asking = Duration::ZERO;
                IS_CONTENDED.set(shares.is_contended());
            }
            breaths.after_turn(took, IS_CONTENDED.get());
            busy_for += took;
            if busy_for > look_around || !coop::has_budget_remaining() {
                busy_for = Duration::ZERO;
                yield_now().await;
            }
        }
    }
}

impl Seat {
    /// Gives the time that counts against it.
    fn take_turn(self: Arc<Self>) -> Duration {
        let (began, mut task) = (Instant::now(), self.task.lock());
        self.is_due.store(false, SeqCst);
        CURRENT.set(Slice::Unbegun);
        let waker = Waker::from(self.clone());
        task.future.take_if(|it| it.poll_unpin(&mut Context::from_waker(&waker)).is_ready());
        CURRENT.set(Slice::Endless);
        if let Some(place) = NEW_PLACE.take() {
            *self.place.lock() = place;
        }
        // The thread may have been paused. Its client would then wait until all others had had as long.
        let counted = began.elapsed().min(2 * task.usual_turn + ALWAYS_COUNTED);
        task.usual_turn = (3 * task.usual_turn + counted) / 4;
        counted
    }
}
