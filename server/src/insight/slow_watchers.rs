//! Which watch streams have had events waiting for a while.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use quorate_proto::quoratepb::SlowWatcher;

use crate::service::Caller;
use crate::state::KeyRange;

/// A stream that has caught up within this time is not slow.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct SlowWatchers(Mutex<BTreeMap<u64, Arc<Stream>>>);

struct Stream {
    caller: Caller,
    backlog: Mutex<Option<Backlog>>,
}

struct Backlog {
    since: Instant,
    /// Of the watch that was served last.
    range: KeyRange,
    /// The first revision of that watch that the client may lack.
    revision: i64,
}

/// One stream's place in the list, for as long as it is open.
pub(crate) struct StreamProgress {
    list: Arc<SlowWatchers>,
    id: u64,
    stream: Arc<Stream>,
}

impl SlowWatchers {
    pub(crate) fn open(self: &Arc<Self>, caller: &Caller) -> StreamProgress {
        let stream = Arc::new(Stream { caller: caller.clone(), backlog: Mutex::default() });
        let mut streams = self.0.lock();
        let id = streams.last_key_value().map_or(0, |(last, _)| last + 1);
        streams.insert(id, stream.clone());
        StreamProgress { list: self.clone(), id, stream }
    }

    /// Those that are furthest behind `revision`.
    pub(super) fn slowest(&self, revision: i64, now: Instant, limit: usize) -> Vec<SlowWatcher> {
        let describe = |stream: &Arc<Stream>| {
            let backlog = stream.backlog.lock();
            let backlog = backlog.as_ref().filter(|it| now - it.since > PATIENCE)?;
            Some(SlowWatcher {
                client: stream.caller.client_name().into(),
                address: stream.caller.origin().address.unwrap_or_default(),
                key: Bytes::copy_from_slice(backlog.range.start()),
                range_end: Bytes::copy_from_slice(backlog.range.range_end()),
                revisions_behind: revision + 1 - backlog.revision,
                seconds_behind: (now - backlog.since).as_secs_f64(),
            })
        };
        let mut slow: Vec<_> = self.0.lock().values().filter_map(describe).collect();
        slow.sort_by_key(|watcher| Reverse(watcher.revisions_behind));
        slow.truncate(limit);
        slow
    }
}

impl StreamProgress {
    /// Events of this watch, from `revision` on, are on their way to the client.
    pub(crate) fn note_sending(&self, range: &KeyRange, revision: i64, now: impl Fn() -> Instant) {
        let mut backlog = self.stream.backlog.lock();
        let since = backlog.as_ref().map_or_else(now, |backlog| backlog.since);
        *backlog = Some(Backlog { since, range: range.clone(), revision });
    }

    pub(crate) fn note_caught_up(&self) {
        *self.stream.backlog.lock() = None;
    }
}

impl Drop for StreamProgress {
    fn drop(&mut self) {
        self.list.0.lock().remove(&self.id);
    }
}
