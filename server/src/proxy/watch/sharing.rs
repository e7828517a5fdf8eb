//! Finds the watches that are equal, and gives each a seat at their one feed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use quorate_proto::etcdserverpb::WatchCreateRequest;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::feed::{Bell, Cursor, Feed, Read};
use crate::metrics;
use crate::net::Url;
use crate::proxy::logins::Identity;

/// Each feed takes a stream on its member. Watches beyond these stay on their clients' streams.
const MAX_FEEDS: usize = 10_000;

/// Whose watches may share. The member is part of it, so that a watch which a healthy member has
/// just created never reads from one that is cut off.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Audience {
    pub member: Url,
    pub identity: Identity,
    pub require_leader: bool,
}

/// With the encoded request of the feed's own watch.
type Key = (Audience, Bytes);

#[derive(Default)]
pub(in crate::proxy) struct Groups {
    by_key: Mutex<HashMap<Key, Weak<Group>>>,
    last_seat: AtomicU64,
    kept_bytes: Arc<AtomicUsize>,
    running: Arc<()>,
}

/// Equal watches. It lives as long as one of them has a seat.
struct Group {
    groups: Arc<Groups>,
    key: Key,
    outlet: Arc<Outlet>,
}

/// What a group and its pump share.
pub(super) struct Outlet {
    pub request: WatchCreateRequest,
    pub feed: Mutex<Feed>,
    pub progress_wanted: Notify,
    pub deserted: CancellationToken,
}

/// Counts a feed against `MAX_FEEDS` until it is dropped.
pub(super) type Running = Arc<()>;

/// Starts the pump of an outlet, with one client's member and credentials.
pub(super) type Starter = Box<dyn Fn(Arc<Outlet>, Running) + Send>;

impl Groups {
    pub(super) fn seat(self: &Arc<Self>, audience: &Audience, watch: &WatchCreateRequest) -> Seat {
        let request = WatchCreateRequest {
            watch_id: 0,
            start_revision: 0,
            progress_notify: true,
            ..watch.clone()
        };
        let key = (audience.clone(), Bytes::from(request.encode_to_vec()));
        let mut by_key = self.by_key.lock();
        let group = by_key.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let outlet = Arc::new(Outlet {
                request,
                feed: Mutex::new(Feed::new(self.kept_bytes.clone())),
                progress_wanted: Notify::new(),
                deserted: CancellationToken::new(),
            });
            let group = Arc::new(Group { groups: self.clone(), key: key.clone(), outlet });
            by_key.insert(key, Arc::downgrade(&group));
            group
        });
        let number = self.last_seat.fetch_add(1, Relaxed);
        Seat { group, number, cursor: None, has_fallen_behind: false }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.outlet.deserted.cancel();
        let mut by_key = self.groups.by_key.lock();
        // A new group may have taken the key already.
        if by_key.get(&self.key).is_some_and(|group| group.strong_count() == 0) {
            by_key.remove(&self.key);
        }
    }
}

/// One watch's place in its group, whether or not it reads the feed.
pub(super) struct Seat {
    group: Arc<Group>,
    number: u64,
    cursor: Option<Cursor>,
    /// It joins again only once it has caught up, or it would soon fall out again.
    has_fallen_behind: bool,
}

impl Seat {
    /// True if the feed has all from revision `next` on, which `read` then gives. The second watch
    /// of a group starts the feed, and `bell` rings once that runs.
    pub(super) fn join(&mut self, next: i64, bell: Bell, start: &Starter) -> bool {
        let Group { groups, outlet, .. } = &*self.group;
        let mut feed = outlet.feed.lock();
        if feed.is_live() {
            self.cursor = feed.cursor_at(next, self.has_fallen_behind);
            metrics::PROXY_SHARING_WATCHES.add(self.cursor.is_some().into());
            return self.cursor.is_some();
        }
        feed.ring_at_next_change(self.number, bell);
        let is_worthwhile =
            Arc::strong_count(&self.group) > 1 && Arc::strong_count(&groups.running) <= MAX_FEEDS;
        if is_worthwhile && feed.claim_start(Instant::now()) {
            drop(feed);
            start(outlet.clone(), groups.running.clone());
        }
        false
    }

    /// `bell` rings when there is more to read.
    pub(super) fn read(&mut self, next: i64, bell: Bell) -> Read {
        let Some(cursor) = &mut self.cursor else { return Read::Ended(None) };
        let mut feed = self.group.outlet.feed.lock();
        let read = feed.read(cursor, next);
        match read {
            Read::FellBehind => self.has_fallen_behind = true,
            Read::Ended(_) => {}
            _ if feed.has_more_after(*cursor) => _ = bell.0.send(bell.1),
            _ => feed.ring_at_next_change(self.number, bell),
        }
        read
    }

    /// Has the feed find out that it is complete up to `revision`, even if no event comes.
    pub(super) fn want(&self, revision: i64) {
        self.group.outlet.feed.lock().want(revision);
        self.group.outlet.progress_wanted.notify_one();
    }

    pub(super) fn leave(&mut self) {
        metrics::PROXY_SHARING_WATCHES.sub(self.cursor.take().is_some().into());
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
        self.group.outlet.feed.lock().forget(self.number);
    }
}
