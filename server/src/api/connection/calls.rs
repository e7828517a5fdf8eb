//! Runs the calls of an HTTP/2 connection inside the connection's task. Those that take long each
//! time have a queue of their own, so that small calls pass them.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;

use crate::service::shares::turns;

const LONG_POLL: Duration = Duration::from_micros(40);
/// Most calls are over by then, and need not pay for the clock.
const UNTIMED_POLLS: u8 = 2;

#[derive(Default)]
pub(super) struct Calls {
    quick: FuturesUnordered<Call>,
    long: FuturesUnordered<Call>,
    has_new: bool,
}

struct Call {
    /// `None` once it has moved to the other queue.
    future: Option<BoxFuture<'static, ()>>,
    untimed_polls: u8,
    usual_poll: Duration,
}

impl Future for Call {
    /// Itself, if it belongs in the other queue.
    type Output = Option<Self>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self>> {
        ready!(turns::poll_time_left(cx));
        let began = (self.untimed_polls == 0).then(Instant::now);
        self.untimed_polls = self.untimed_polls.saturating_sub(1);
        if self.future.as_mut().is_none_or(|future| future.poll_unpin(cx).is_ready()) {
            return Poll::Ready(None);
        }
        let Some(began) = began else { return Poll::Pending };
        let was_long = self.is_long();
        self.usual_poll = (3 * self.usual_poll + began.elapsed().min(8 * LONG_POLL)) / 4;
        if self.is_long() == was_long {
            return Poll::Pending;
        }
        Poll::Ready(Some(Self { future: self.future.take(), ..*self }))
    }
}

impl Call {
    fn is_long(&self) -> bool {
        self.usual_poll > LONG_POLL
    }
}

impl Calls {
    pub(super) fn add(&mut self, future: BoxFuture<'static, ()>) {
        let (future, usual_poll) = (Some(future), Duration::ZERO);
        self.quick.push(Call { future, untimed_polls: UNTIMED_POLLS, usual_poll });
        self.has_new = true;
    }

    pub(super) fn has_new(&self) -> bool {
        self.has_new
    }

    /// Polls the calls that are new or were woken, for a slice. False if there are no calls at all.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        if self.quick.is_empty() && self.long.is_empty() {
            return false;
        }
        advance(&mut self.quick, &self.long, cx);
        self.has_new = advance(&mut self.long, &self.quick, cx);
        true
    }
}

/// True if a call has moved to the other queue.
fn advance(
    queue: &mut FuturesUnordered<Call>,
    other: &FuturesUnordered<Call>,
    cx: &mut Context<'_>,
) -> bool {
    let mut has_moved = false;
    turns::next_slice();
    // tokio's budget is for one call, not for thousands.
    let _: Poll<()> = pin!(unconstrained(async {
        while let Some(moving) = queue.next().await {
            has_moved |= moving.map(|call| other.push(call)).is_some();
        }
    }))
    .poll(cx);
    has_moved
}
