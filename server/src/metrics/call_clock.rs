//! The time that a call spends on what is slow on purpose, such as standing in line for a lock.
//! `grpc_server_handling_seconds` leaves it out, since alerts read that as the member's speed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorate_proto::Method;

tokio::task_local! {
    static CURRENT: CallClock;
}

#[derive(Clone, Default)]
pub(crate) struct CallClock(Arc<Mutex<Pauses>>);

#[derive(Default)]
struct Pauses {
    ended: Duration,
    open_since: Option<Instant>,
}

impl CallClock {
    /// `None` for a method that never pauses, and so need not pay for a clock.
    pub(crate) fn of(method: Method) -> Option<Self> {
        use Method::{Authenticate, Campaign, Compact, Hash, HashKV, Lock};
        use Method::{UserAdd, UserChangePassword};
        matches!(
            method,
            Lock | Campaign | Compact | Hash | HashKV | Authenticate | UserAdd | UserChangePassword
        )
        .then(Self::default)
    }

    /// That of the call that this task serves. Outside one, a clock that nobody reads.
    pub(crate) fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Makes this the current clock within `call`.
    pub(crate) fn scope<T>(self, call: impl Future<Output = T>) -> impl Future<Output = T> {
        CURRENT.scope(self, call)
    }

    /// If the caller leaves during `wait`, the clock stays paused.
    pub(crate) async fn pause_during<T>(self, wait: impl Future<Output = T>) -> T {
        self.0.lock().open_since.get_or_insert_with(Instant::now);
        let outcome = wait.await;
        let mut pauses = self.0.lock();
        if let Some(since) = pauses.open_since.take() {
            pauses.ended += since.elapsed();
        }
        outcome
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.0.lock().open_since.is_some()
    }

    pub(crate) fn time_paused(&self) -> Duration {
        let pauses = self.0.lock();
        pauses.ended + pauses.open_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
