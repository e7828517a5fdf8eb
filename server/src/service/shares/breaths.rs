//! Short sleeps for a client thread that is never idle, on a machine that is short of cores.
//!
//! The kernel lets a busy thread keep its core for milliseconds, and then makes it wait as long. A
//! small call passes several threads, and would wait at each. Threads that sleep are run sooner.

use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

const WORK: Duration = Duration::from_millis(1);
const SLEEP: Duration = Duration::from_micros(50);

/// To wait this long for a core shows that there are too few.
const KEPT_WAITING: Duration = Duration::from_micros(500);
const SHORTAGE_LASTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Breaths {
    /// Since the thread was last idle or asleep.
    worked: Duration,
    /// The time, and the thread's processor time, when it was last found busy.
    mark: Option<(Instant, Duration)>,
    short_until: Option<Instant>,
}

impl Breaths {
    pub(super) fn rested(&mut self) {
        (self.worked, self.mark) = (Duration::ZERO, None);
    }

    pub(super) fn after_turn(&mut self, took: Duration, is_contended: bool) {
        self.worked += took;
        if self.worked < WORK {
            return;
        }
        let (now, used) = (Instant::now(), processor_time());
        if self.mark.is_some_and(|(then, before)| now - then > used - before + KEPT_WAITING) {
            self.short_until = Some(now + SHORTAGE_LASTS);
        }
        if is_contended && self.short_until > Some(now) {
            thread::sleep(SLEEP);
        }
        (self.worked, self.mark) = (Duration::ZERO, Some((Instant::now(), used)));
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
