//! One apiserver's watch of one resource.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use prost::Message;
use quorate_harness::eventually;
use quorate_proto::etcdserverpb::WatchResponse;
use tokio::task::{JoinHandle, spawn_local};

use super::ledger::Change;
use super::resource::Resource;
use crate::plain::Replies;
use crate::watchers::next_reply;

/// Events, each with the time of its arrival.
type Arrivals = Vec<(Change, Instant)>;

/// Reads until it is dropped.
pub(super) struct Watcher {
    arrivals: Rc<RefCell<Arrivals>>,
    reader: JoinHandle<()>,
}

impl Watcher {
    pub(super) fn start(replies: Replies, resource: Resource) -> Self {
        let arrivals = Rc::<RefCell<_>>::default();
        Self { reader: spawn_local(read(replies, resource, arrivals.clone())), arrivals }
    }

    /// Waits for the event of `revision`, and takes all that have arrived.
    pub(super) async fn take_through(&self, revision: i64) -> Arrivals {
        eventually("a watcher to catch up", async || {
            assert!(!self.reader.is_finished(), "a watcher failed");
            self.arrivals.borrow().last().map_or(0, |(change, _)| change.revision) >= revision
        })
        .await;
        self.arrivals.take()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

async fn read(mut replies: Replies, resource: Resource, arrivals: Rc<RefCell<Arrivals>>) {
    loop {
        let reply =
            WatchResponse::decode(next_reply(&mut replies).await).expect("a well-formed reply");
        assert!(!reply.canceled, "a watch was cancelled: {reply:?}");
        let now = Instant::now();
        for event in reply.events {
            let stored = event.kv.expect("an event has a key");
            let (object, stamp) = resource.identify(&stored);
            let previous = event.prev_kv.map_or(0, |previous| {
                assert_eq!(resource.identify(&previous).0, object, "another key's prev_kv");
                previous.mod_revision
            });
            let change = Change { revision: stored.mod_revision, previous, object, stamp };
            arrivals.borrow_mut().push((change, now));
        }
    }
}
