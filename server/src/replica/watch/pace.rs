//! When events are held back, to go out together.

use std::time::{Duration, Instant};

/// The time set aside for one reply, a few times what it costs to send.
const TIME_PER_REPLY: Duration = Duration::from_micros(100);

/// How far replies may run ahead of that rate before events are held back.
const BURST: Duration = Duration::from_millis(50);

const LONGEST_HOLD: Duration = Duration::from_millis(50);

/// A reply costs far more than an event in it. So when many watchers share a busy range, events
/// are held back for a moment and go out together. A lone write is never held.
pub(crate) struct Pace {
    pub busy_until: Instant,
}

impl Pace {
    pub(crate) fn hold_until(&mut self, fan_out: usize, now: Instant) -> Option<Instant> {
        let cost = TIME_PER_REPLY.saturating_mul(fan_out.try_into().unwrap_or(u32::MAX));
        self.busy_until = self.busy_until.max(now) + cost.min(LONGEST_HOLD);
        (fan_out > 0 && self.busy_until > now + BURST).then(|| self.busy_until - BURST)
    }
}
