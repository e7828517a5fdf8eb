//! Runs the calls of an HTTP/2 connection inside the connection's task.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;

type Call = BoxFuture<'static, ()>;

#[derive(Default)]
pub(super) struct Calls {
    new: Spawner,
    running: FuturesUnordered<Call>,
}

/// hyper hands each new call to this.
#[derive(Clone, Default)]
pub(super) struct Spawner(Arc<Mutex<Vec<Call>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, call: F) {
        self.0.lock().push(Box::pin(call));
    }
}

impl Calls {
    pub(super) fn spawner(&self) -> Spawner {
        self.new.clone()
    }

    pub(super) fn has_new(&self) -> bool {
        !self.new.0.lock().is_empty()
    }

    /// Polls every call that is new or was woken. False if there are no calls at all.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        self.running.extend(self.new.0.lock().drain(..));
        if self.running.is_empty() {
            return false;
        }
        // tokio's budget is for one call, not for thousands. Flow control bounds what each can do.
        let all = unconstrained(async { while self.running.next().await.is_some() {} });
        let _: Poll<()> = pin!(all).poll(cx);
        true
    }
}

impl Drop for Calls {
    /// A call holds a spawner, so one that never ran would keep itself alive.
    fn drop(&mut self) {
        self.new.0.lock().clear();
    }
}
