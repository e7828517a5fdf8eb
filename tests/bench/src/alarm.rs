//! A timer to the microsecond. Tokio's round up to milliseconds, which would count as latency.

use std::time::Instant;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// A timerfd, read as a pipe is, since tokio's `AsyncFd` has no safe constructor.
pub(crate) struct Alarm(Receiver);

impl Alarm {
    pub(crate) fn new() -> Self {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags).expect("a timer");
        Self(Receiver::from_owned_fd_unchecked(timer).unwrap())
    }

    pub(crate) async fn until(&mut self, due: Instant) {
        let left = due.saturating_duration_since(Instant::now());
        if !left.is_zero() {
            let once =
                Itimerspec { it_interval: Timespec::default(), it_value: left.try_into().unwrap() };
            timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once).unwrap();
            self.0.read_u64().await.unwrap();
        }
    }
}
