//! One `Matcher` for each runtime, and the task that shows it new views.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::{AbortHandle, yield_now};
use tokio::time::{Instant, sleep_until};

use super::matcher::Matcher;
use crate::member::views::HistoryPin;
use crate::member::{Member, ViewChanges};

/// The time set aside for one reply, a few times what it costs to send.
const TIME_PER_REPLY: Duration = Duration::from_micros(100);

/// How far replies may run ahead of that rate before events are held back.
const BURST: Duration = Duration::from_millis(50);

const LONGEST_HOLD: Duration = Duration::from_millis(50);

thread_local! {
    static HUB: RefCell<Weak<Hub>> = const { RefCell::new(Weak::new()) };
}

/// It lives, and its task runs, only while a stream uses it.
pub(super) struct Hub {
    /// Only one thread uses it. The lock is there because streams must be `Send`.
    pub matcher: Arc<Mutex<Matcher>>,
    member: Weak<Member>,
    task: AbortHandle,
}

impl Hub {
    pub(super) async fn of_this_thread(member: &Arc<Member>) -> Arc<Self> {
        let (changes, pin) = (member.views.subscribe(), member.views.pin_history());
        let view = member.views.current().await;
        let member = Arc::downgrade(member);
        HUB.with_borrow_mut(|known| {
            known.upgrade().filter(|hub| hub.member.ptr_eq(&member)).unwrap_or_else(|| {
                let matcher = Arc::new(Mutex::new(Matcher::new(view)));
                let task = tokio::spawn(follow(matcher.clone(), changes, pin)).abort_handle();
                let hub = Arc::new(Self { matcher, member, task });
                *known = Arc::downgrade(&hub);
                hub
            })
        })
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The pin keeps a compaction from taking events that have not been matched, which would leave no
/// way to tell the watchers that missed one from those that did not.
pub(super) async fn follow(
    matcher: Arc<Mutex<Matcher>>,
    mut changes: ViewChanges,
    pin: HistoryPin,
) {
    let mut pace = Pace { busy_until: Instant::now() };
    loop {
        pin.move_to(matcher.lock().horizon() + 1);
        let view = changes.changed().await;
        matcher.lock().show(view);
        while matcher.lock().is_behind() {
            let fan_out = matcher.lock().advance();
            match pace.hold_until(fan_out, Instant::now()) {
                Some(deadline) => sleep_until(deadline).await,
                // The streams that it woke go first.
                None => yield_now().await,
            }
        }
    }
}

/// A reply costs far more than an event in it. So when many watchers share a busy range, events
/// are held back for a moment and go out together. A lone write is never held.
pub(super) struct Pace {
    pub busy_until: Instant,
}

impl Pace {
    pub(super) fn hold_until(&mut self, fan_out: usize, now: Instant) -> Option<Instant> {
        let cost = TIME_PER_REPLY.saturating_mul(fan_out.try_into().unwrap_or(u32::MAX));
        self.busy_until = self.busy_until.max(now) + cost.min(LONGEST_HOLD);
        (fan_out > 0 && self.busy_until > now + BURST).then(|| self.busy_until - BURST)
    }
}
