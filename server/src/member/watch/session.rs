//! One client's stream.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchRequest};
use quorate_proto::{Code, MESSAGE_SLACK_BYTES, RpcError, error};
use tokio::task::yield_now;

use super::Watches;
use super::hub::Hub;
use crate::insight::StreamProgress;
use crate::member::auth::deny;
use crate::metrics;
use crate::replica::watch::{Notice, Watchers, denial_reason};
use crate::service::shares::{WatchPlace, turns};
use crate::service::{Caller, Reply, Requests, RpcResult, decode};
use crate::state::auth::{Identity, authorize_watch};
use crate::state::{Unsent, View};

const LEAST_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

enum Occasion {
    Request(RpcResult<Bytes>),
    Work,
    EndOfInterval,
}

pub(super) struct Session {
    watches: Arc<Watches>,
    caller: Caller,
    requests: stream::Fuse<Requests>,
    hub: Arc<Hub>,
    watchers: Watchers,
    progress: StreamProgress,
    /// By watch ID.
    places: HashMap<i64, WatchPlace>,
    /// Nothing more is read or built until these have been taken, which is what bounds them.
    replies: VecDeque<Unsent>,
    /// The watcher that the first of those are for, and how many they are, until one has been sent.
    unbegun: Option<(i64, usize)>,
    progress_interval: Duration,
    progress_timer: BoxFuture<'static, ()>,
    /// Requests and work take turns, so that neither can starve the other.
    work_goes_first: bool,
}

impl Session {
    pub(super) async fn start(watches: Arc<Watches>, caller: Caller, requests: Requests) -> Self {
        let Watches { runtime, board, settings, hubs, .. } = &*watches;
        let hub = hubs.of_this_thread(runtime, board).await;
        let watchers = Watchers::new(&mut hub.matcher.lock());
        // Streams that opened together should not all report together.
        let stretch = 1.0 + (runtime.random() % 1000) as f64 / 10_000.0;
        let progress_interval =
            settings.progress_interval.max(LEAST_PROGRESS_INTERVAL).mul_f64(stretch);
        metrics::WATCH_STREAMS.inc();
        Self {
            progress_timer: runtime.sleep(progress_interval),
            progress: watches.insight.watchers.open(&caller),
            watches,
            caller,
            requests: requests.fuse(),
            hub,
            watchers,
            places: HashMap::default(),
            replies: VecDeque::new(),
            unbegun: None,
            progress_interval,
            work_goes_first: false,
        }
    }

    pub(super) async fn next_reply(&mut self) -> RpcResult<Reply> {
        loop {
            for (denial, who) in self.watchers.take_denials() {
                let range = (&denial.key[..], &denial.range_end[..]);
                self.watches.note_verdict(&self.caller, range, Some(&denial.error));
                deny(denial, &who);
            }
            if let Some(unsent) = self.replies.pop_front() {
                let party = &self.caller.party;
                let Some((id, count)) = self.unbegun.take() else {
                    // A client might take the fragments before a cancellation for a whole revision.
                    // This error makes it watch again, and by then the damage is known.
                    let reply = self.watches.values.reply(party, unsent, 0, None).await;
                    return reply.map_err(|cause| RpcError::new(Code::Unavailable, cause.message));
                };
                let damaged = self.replies.range(..count - 1).filter_map(Unsent::damaged).collect();
                let values = &self.watches.values;
                let reply = match values.bring_into_memory(party, damaged).await {
                    Ok(()) => values.reply(party, unsent, 0, None).await,
                    Err(cause) => Err(cause),
                };
                let Err(cause) = &reply else { return reply };
                self.replies.drain(..count - 1);
                let farewell =
                    self.watchers.fail(&mut self.hub.matcher.lock(), id, cause.to_string());
                self.queue(farewell);
                continue;
            }
            if self.watchers.has_worked_long() {
                yield_now().await;
            }
            turns::give_way().await;
            match poll_fn(|context| self.poll_occasion(context)).await {
                Occasion::Request(request) => self.handle(request?).await?,
                Occasion::Work => {
                    let notice = self.watchers.step(&mut self.hub.matcher.lock());
                    self.queue(notice);
                }
                Occasion::EndOfInterval => {
                    self.progress_timer = self.watches.runtime.sleep(self.progress_interval);
                    let view = self.watches.board.views.current().await;
                    self.watchers.notify_quiet(&mut self.hub.matcher.lock(), view);
                }
            }
        }
    }

    fn poll_occasion(&mut self, context: &mut Context) -> Poll<Occasion> {
        let has_work = self.watchers.poll_work(&mut self.hub.matcher.lock(), context).is_ready();
        if !has_work {
            self.progress.note_caught_up();
        }
        if mem::take(&mut self.work_goes_first) && has_work {
            return Poll::Ready(Occasion::Work);
        }
        self.work_goes_first = true;
        if self.progress_timer.poll_unpin(context).is_ready() {
            return Poll::Ready(Occasion::EndOfInterval);
        }
        if let Poll::Ready(Some(request)) = self.requests.poll_next_unpin(context) {
            return Poll::Ready(Occasion::Request(request));
        }
        if has_work { Poll::Ready(Occasion::Work) } else { Poll::Pending }
    }

    async fn handle(&mut self, request: Bytes) -> RpcResult<()> {
        let watchers_before = self.watchers.len();
        match decode::<WatchRequest>(request)?.request_union {
            Some(RequestUnion::CreateRequest(request)) => {
                self.caller.party.note_call();
                let notice = self.create(request).await;
                self.queue([notice]);
            }
            Some(RequestUnion::CancelRequest(request)) => {
                let view = self.watches.board.views.current().await;
                let notices =
                    self.watchers.cancel(&mut self.hub.matcher.lock(), view, request.watch_id);
                self.queue(notices);
                self.places.remove(&request.watch_id);
            }
            Some(RequestUnion::ProgressRequest(_)) => {
                let view = self.watches.board.views.current().await;
                self.watchers.request_progress(&mut self.hub.matcher.lock(), view);
            }
            None => {}
        }
        metrics::WATCHERS.add(self.watchers.len() as i64 - watchers_before as i64);
        Ok(())
    }

    async fn create(&mut self, request: WatchCreateRequest) -> Notice {
        let reason = if request.start_revision < 0 {
            error::COMPACTED.to_string()
        } else {
            let may_watch = |view: &View, who: &Identity| {
                authorize_watch(view, who, &request.key, &request.range_end)
            };
            let admitted = self.watches.access.admit(&self.caller, may_watch).await;
            let placed =
                admitted.map(|admitted| (admitted, self.caller.party.open_watch(&request)));
            let refusal = placed.as_ref().map_or_else(Some, |(_, place)| place.as_ref().err());
            self.watches.note_verdict(&self.caller, (&request.key, &request.range_end), refusal);
            match placed {
                Ok(((who, view), Ok(place))) => {
                    let notice =
                        self.watchers.create(&mut self.hub.matcher.lock(), view, who, &request);
                    if !notice.is_cancellation() {
                        self.places.insert(notice.watch_id(), place);
                    }
                    return notice;
                }
                Ok((_, Err(refusal))) => refusal.to_string(),
                Err(error) => denial_reason(error),
            }
        };
        Notice::refusal(self.watches.board.views.current().await.revision(), reason)
    }

    fn queue(&mut self, notices: impl IntoIterator<Item = Notice>) {
        let Watches { runtime, board, settings, .. } = &*self.watches;
        let fragment_bytes = settings.max_request_bytes.saturating_add(MESSAGE_SLACK_BYTES);
        for notice in notices {
            metrics::WATCH_EVENTS.inc_by(notice.event_count() as u64);
            let (id, is_first) = (notice.watch_id(), self.replies.is_empty());
            if let Some((range, next)) =
                self.watchers.cursor(id).filter(|_| notice.event_count() > 0)
            {
                self.progress.note_sending(range, next - 1, || runtime.now());
            }
            if notice.is_cancellation() {
                self.places.get_mut(&id).into_iter().for_each(WatchPlace::end);
            }
            notice.queue_replies(
                |revision| board.header(revision),
                fragment_bytes,
                &mut self.replies,
            );
            if is_first {
                self.unbegun = Some((id, self.replies.len())).filter(|&(_, count)| count > 0);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        metrics::WATCHERS.sub(self.watchers.len() as i64);
        self.watchers.close(&mut self.hub.matcher.lock());
        metrics::WATCH_STREAMS.dec();
    }
}
