//! Replies that hold room until they have been read, and lose it if they are not.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use quorate_proto::{Code, RpcError};

use super::reports::Action;
use super::{Budget, Party, Room, Shares};
use crate::service::RpcResult;

/// After this long unread, a reply gives way to a party that holds less than its own.
const BEFORE_THE_NEEDIER: Duration = Duration::from_secs(1);
/// After this long, to any. The replies on one slow connection take turns, and so seem unread.
const BEFORE_ANYONE: Duration = Duration::from_secs(5);
/// After this long it is dropped anyway, since it keeps compacted values on disk.
const AT_ALL: Duration = Duration::from_secs(300);

const RECLAIM_INTERVAL: Duration = Duration::from_millis(100);

/// Letting go of a reply with more room than this would hold up the thread's other calls.
const FREED_INLINE_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct UnreadReplies(Mutex<BTreeMap<u64, Holder>>);

#[derive(Clone)]
struct Holder {
    party: Party,
    budget: Budget,
    reply: Arc<dyn Breakable>,
}

trait Breakable: Send + Sync {
    /// `None` while it is being built, and once it has been broken off.
    fn unread_since(&self) -> Option<Instant>;
    fn break_off(&self);
}

struct Rest<T> {
    items: BoxStream<'static, RpcResult<T>>,
    room: Room,
    unread_since: Option<Instant>,
}

impl<T: 'static> Breakable for Mutex<Option<Rest<T>>> {
    fn unread_since(&self) -> Option<Instant> {
        self.try_lock()?.as_ref()?.unread_since
    }

    fn break_off(&self) {
        let Some(Rest { items, room, .. }) = self.lock().take() else { return };
        if room.amount > FREED_INLINE_BYTES {
            room.party.0.shares.runtime.spawn_blocking(Box::new(|| drop(items)));
        }
    }
}

impl Room {
    /// Keeps this room until `items` have been read. They end in an error if they must give way.
    pub(crate) fn until_read<T: Send + 'static>(
        self,
        items: BoxStream<'static, RpcResult<T>>,
    ) -> BoxStream<'static, RpcResult<T>> {
        let (party, budget) = (self.party.clone(), self.budget);
        let shares = party.0.shares.clone();
        let (id, unread_since) = (shares.new_id(), Some(shares.runtime.now()));
        let rest = Arc::new(Mutex::new(Some(Rest { items, room: self, unread_since })));
        shares.unread.0.lock().insert(id, Holder { party, budget, reply: rest.clone() });
        Yielding { shares, id, rest, has_failed: false }.boxed()
    }
}

struct Yielding<T: 'static> {
    shares: Arc<Shares>,
    id: u64,
    rest: Arc<Mutex<Option<Rest<T>>>>,
    has_failed: bool,
}

impl<T> Stream for Yielding<T> {
    type Item = RpcResult<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { shares, rest, has_failed, .. } = self.get_mut();
        let Some(rest) = &mut *rest.lock() else {
            // Not `too many requests`, which would say that a write had not been made.
            let text =
                "the reply was broken off, because it was left unread; read replies promptly";
            let is_news = !std::mem::replace(has_failed, true);
            return Poll::Ready(is_news.then(|| Err(RpcError::new(Code::Unavailable, text))));
        };
        let next = rest.items.poll_next_unpin(context);
        rest.unread_since = next.is_ready().then(|| shares.runtime.now());
        next
    }
}

impl<T> Drop for Yielding<T> {
    fn drop(&mut self) {
        self.shares.unread.0.lock().remove(&self.id);
        self.rest.break_off();
    }
}

impl UnreadReplies {
    /// Each with the time for which it has been unread.
    fn stalled(&self, now: Instant, least: Duration) -> Vec<(Holder, Duration)> {
        let all = self.0.lock();
        let timed = all.values().filter_map(|it| Some((it, now - it.reply.unread_since()?)));
        timed.filter(|(_, time)| *time >= least).map(|(it, time)| (it.clone(), time)).collect()
    }

    pub(super) fn break_off_the_forsaken(&self, now: Instant) {
        self.stalled(now, AT_ALL).iter().for_each(|(holder, _)| holder.break_off());
    }
}

impl Holder {
    fn break_off(&self) {
        self.reply.break_off();
        self.party.report(self.budget.name(), Action::BrokenOff);
    }
}

/// Runs for as long as anyone waits for room in `budget`.
pub(super) async fn reclaim(shares: Arc<Shares>, budget: Budget) {
    while let Some(waiter) = shares.pool(budget).neediest() {
        let needy = waiter.holdings(budget);
        let stalled = shares.unread.stalled(shares.runtime.now(), BEFORE_THE_NEEDIER);
        let must_yield = stalled.iter().filter(|(holder, time)| {
            holder.budget == budget
                && (*time >= BEFORE_ANYONE || holder.party.holdings(budget) > needy)
        });
        match must_yield.max_by_key(|(holder, time)| (holder.party.holdings(budget), *time)) {
            Some((holder, _)) => {
                holder.break_off();
                tokio::task::yield_now().await;
            }
            None => shares.runtime.sleep(RECLAIM_INTERVAL).await,
        }
    }
}
