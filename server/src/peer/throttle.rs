use std::time::{Duration, Instant};

use parking_lot::Mutex;

const GAP_BEFORE_NEWS: Duration = Duration::from_secs(1);
const GAP_BEFORE_REPEAT: Duration = Duration::from_secs(30);

/// Keeps a fault that recurs many times a second from flooding the log.
#[derive(Default)]
pub(super) struct Throttle {
    last: Mutex<Option<(Instant, String)>>,
}

impl Throttle {
    pub(super) fn allows(&self, cause: &str, now: Instant) -> bool {
        let mut last = self.last.lock();
        let is_due = last.as_ref().is_none_or(|(logged_at, logged)| {
            now - *logged_at >= if logged == cause { GAP_BEFORE_REPEAT } else { GAP_BEFORE_NEWS }
        });
        if is_due {
            *last = Some((now, cause.to_owned()));
        }
        is_due
    }
}
