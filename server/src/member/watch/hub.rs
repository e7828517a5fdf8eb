//! One `Matcher` for each client thread, and the task that shows it new views.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use tokio::task::yield_now;

use crate::member::pipeline::{Board, HistoryPin, ViewChanges};
use crate::replica::watch::{Matcher, Pace};
use crate::runtime::Runtime;

#[derive(Default)]
pub(super) struct Hubs(Mutex<HashMap<ThreadId, Weak<Hub>>>);

/// It lives, and its task runs, only while a stream uses it.
pub(super) struct Hub {
    /// Only one thread uses it. The lock is there because streams must be `Send`.
    pub matcher: Arc<Mutex<Matcher>>,
    task: AbortHandle,
}

impl Hubs {
    pub(super) async fn of_this_thread(&self, runtime: &Runtime, board: &Board) -> Arc<Hub> {
        let (changes, pin) = (board.views.subscribe(), board.views.pin_history());
        let view = board.views.current().await;
        let mut hubs = self.0.lock();
        let known = hubs.entry(thread::current().id()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let matcher = Arc::new(Mutex::new(Matcher::new(view)));
            let (following, task) =
                abortable(follow(runtime.clone(), matcher.clone(), changes, pin));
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

/// The pin keeps a compaction from taking events that have not been matched, which would leave no
/// way to tell the watchers that missed one from those that did not.
async fn follow(
    runtime: Runtime,
    matcher: Arc<Mutex<Matcher>>,
    mut changes: ViewChanges,
    pin: HistoryPin,
) {
    let mut pace = Pace { busy_until: runtime.now() };
    loop {
        pin.move_to(matcher.lock().horizon() + 1);
        let view = changes.changed().await;
        matcher.lock().show(view);
        while matcher.lock().is_behind() {
            let fan_out = matcher.lock().advance();
            match pace.hold_until(fan_out, runtime.now()) {
                Some(deadline) => runtime.sleep_until(deadline).await,
                // The streams that it woke go first.
                None => yield_now().await,
            }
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
