//! One `Matcher` for each client thread, and the task that shows it new views.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::member::pipeline::{Board, HistoryPin, ViewListener, Views};
use crate::replica::watch::{Matcher, Pace};
use crate::runtime::Runtime;

#[derive(Default)]
pub(super) struct Hubs(Mutex<HashMap<ThreadId, Weak<Hub>>>);

/// It lives, and its task runs, only while a stream uses it.
pub(super) struct Hub {
    /// Beside its own thread, only the apply thread takes the lock, and never waits for it.
    pub matcher: Arc<Mutex<Matcher>>,
    task: AbortHandle,
}

struct Feed {
    matcher: Arc<Mutex<Matcher>>,
    views: Views,
    /// It keeps a compaction from taking events that have not been matched, which would leave no
    /// way to tell the watchers that missed one from those that did not.
    pin: HistoryPin,
    news: Notify,
    /// The task is neither matching nor holding events back.
    is_idle: AtomicBool,
}

impl Hubs {
    pub(super) async fn of_this_thread(&self, runtime: &Runtime, board: &Board) -> Arc<Hub> {
        let (views, pin) = (board.views.clone(), board.views.pin_history());
        let view = views.current().await;
        let mut hubs = self.0.lock();
        let known = hubs.entry(thread::current().id()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let matcher = Arc::new(Mutex::new(Matcher::new(view)));
            let (news, is_idle) = Default::default();
            let feed = Arc::new(Feed { matcher: matcher.clone(), views, pin, news, is_idle });
            board.views.add_listener(Arc::<Feed>::downgrade(&feed));
            let (following, task) = abortable(feed.follow(runtime.clone()));
            runtime.spawn(following.map(drop).boxed());
            let hub = Arc::new(Hub { matcher, task });
            *known = Arc::downgrade(&hub);
            hub
        })
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Feed {
    async fn follow(self: Arc<Self>, runtime: Runtime) {
        let mut pace = Pace { busy_until: runtime.now() };
        loop {
            // If it is withdrawn, another is about to be published.
            if let Some(view) = self.views.try_current() {
                self.matcher.lock().show(view);
            }
            while self.matcher.lock().is_behind() {
                let fan_out = self.matcher.lock().advance();
                match pace.hold_until(fan_out, runtime.now()) {
                    Some(deadline) => runtime.sleep_until(deadline).await,
                    // The streams that it woke go first.
                    None => yield_now().await,
                }
            }
            self.move_pin(&self.matcher.lock());
            self.is_idle.store(true, Relaxed);
            self.news.notified().await;
            self.is_idle.store(false, Relaxed);
        }
    }

    fn move_pin(&self, matcher: &Matcher) {
        self.pin.move_to(matcher.horizon() + 1);
    }
}

/// Waking a thread costs far more than seeing that a few events are of no concern to it, and a
/// member has as many of these threads as it has cores.
impl ViewListener for Feed {
    fn view_published(&self) {
        if self.is_idle.load(Relaxed)
            && let Some(view) = self.views.try_current()
            && let Some(mut matcher) = self.matcher.try_lock()
            && matcher.pass_over(view)
        {
            self.move_pin(&matcher);
        } else {
            self.news.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use quorate_harness::eventually;
    use quorate_proto::etcdserverpb::internal_raft_request::Operation;
    use quorate_proto::etcdserverpb::{InternalRaftRequest, PutRequest};
    use quorate_proto::raftpb::Entry;

    use super::*;
    use crate::state::{LocalRules, State};

    #[tokio::test]
    async fn history_is_pinned_until_it_has_been_matched() {
        let (runtime, mut state) = (Runtime::current(), State::new(LocalRules::default()));
        let board = Board::new(1, 1, state.view(), runtime.now());
        let hub = Hubs::default().of_this_thread(&runtime, &board).await;
        for index in [1, 2] {
            let operation =
                Some(Operation::Put(PutRequest { key: "k".into(), ..Default::default() }));
            let data = Some(
                InternalRaftRequest { operation, ..Default::default() }.encode_to_vec().into(),
            );
            state.apply(&Entry { index, data, ..Entry::default() }, |_| false).unwrap().unwrap();
        }
        let (views, last) = (&board.views, state.view().revision());
        yield_now().await;
        assert!(views.is_pinned_before(last));

        views.publish(state.view().clone());
        eventually("a match", async || !views.is_pinned_before(last)).await;
        assert_eq!(hub.matcher.lock().horizon(), last);

        drop(hub);
        eventually("the end of the pin", async || !views.is_pinned_before(i64::MAX)).await;
    }
}
