//! The Watch service.
//!
//! A watcher is a cursor into the history that all readers share. While it has nothing to send it
//! is parked in its runtime's `Matcher`, which wakes it at the first change in its range. Its
//! stream then reads on from the cursor, as fast as the client takes replies and no faster.

mod batch;
mod hub;
mod intervals;
mod matcher;
mod notice;
#[cfg(test)]
mod tests;
mod watchers;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchRequest};
use quorate_proto::{MESSAGE_SLACK_BYTES, error};
use tokio::task::{coop, yield_now};
use tokio::time::{Sleep, sleep};

use super::Member;
use crate::metrics;
use crate::service::{Caller, Replies, Reply, Requests, RpcResult, decode};
use crate::state::View;
use crate::state::auth::{Identity, authorize_watch};
use hub::Hub;
use notice::{Notice, denial_reason};
use watchers::Watchers;

const LEAST_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn open(member: Arc<Member>, caller: Caller, requests: Requests) -> Replies {
    let replies = |session| {
        stream::try_unfold(Box::new(session), |mut session: Box<Session>| async {
            Ok(Some((session.next_reply().await?, session)))
        })
    };
    Session::start(member, caller, requests).map(replies).flatten_stream().boxed()
}

/// One client's stream.
struct Session {
    member: Arc<Member>,
    caller: Caller,
    requests: stream::Fuse<Requests>,
    hub: Arc<Hub>,
    watchers: Watchers,
    /// Nothing more is read or built until these have been taken, which is what bounds them.
    replies: VecDeque<Reply>,
    progress_interval: Duration,
    progress_timer: Pin<Box<Sleep>>,
}

impl Session {
    async fn start(member: Arc<Member>, caller: Caller, requests: Requests) -> Self {
        let hub = Hub::of_this_thread(&member).await;
        let watchers = Watchers::new(&mut hub.matcher.lock());
        let interval = member.config.member.watch_progress_interval.max(LEAST_PROGRESS_INTERVAL);
        // Streams that opened together should not all report together.
        let progress_interval = interval.mul_f64(rand::random_range(1.0..1.1));
        metrics::WATCH_STREAMS.inc();
        Self {
            member,
            caller,
            requests: requests.fuse(),
            hub,
            watchers,
            replies: VecDeque::new(),
            progress_interval,
            progress_timer: Box::pin(sleep(progress_interval)),
        }
    }

    async fn next_reply(&mut self) -> RpcResult<Reply> {
        loop {
            if let Some(reply) = self.replies.pop_front() {
                return Ok(reply);
            }
            if self.watchers.has_worked_long() {
                yield_now().await;
            }
            coop::consume_budget().await;
            let has_work = poll_fn(|cx| self.watchers.poll_work(&mut self.hub.matcher.lock(), cx));
            tokio::select! {
                Some(request) = self.requests.next() => self.handle(request?).await?,
                () = has_work => {
                    let notice = self.watchers.step(&mut self.hub.matcher.lock());
                    self.queue(notice);
                }
                () = &mut self.progress_timer => {
                    self.progress_timer.set(sleep(self.progress_interval));
                    let view = self.member.views.current().await;
                    self.watchers.notify_quiet(&mut self.hub.matcher.lock(), view);
                }
            }
        }
    }

    async fn handle(&mut self, request: Bytes) -> RpcResult<()> {
        match decode::<WatchRequest>(request)?.request_union {
            Some(RequestUnion::CreateRequest(request)) => {
                let notice = self.create(request).await;
                self.queue([notice]);
            }
            Some(RequestUnion::CancelRequest(request)) => {
                let view = self.member.views.current().await;
                let notices =
                    self.watchers.cancel(&mut self.hub.matcher.lock(), view, request.watch_id);
                self.queue(notices);
            }
            Some(RequestUnion::ProgressRequest(_)) => {
                let view = self.member.views.current().await;
                self.watchers.request_progress(&mut self.hub.matcher.lock(), view);
            }
            None => {}
        }
        Ok(())
    }

    async fn create(&mut self, request: WatchCreateRequest) -> Notice {
        let reason = if request.start_revision < 0 {
            error::COMPACTED.to_string()
        } else {
            let may_watch = |view: &View, who: &Identity| {
                authorize_watch(view, who, &request.key, &request.range_end)
            };
            match self.member.admit(&self.caller, may_watch).await {
                Ok((who, view)) => {
                    return self.watchers.create(&mut self.hub.matcher.lock(), view, who, &request);
                }
                Err(error) => denial_reason(error),
            }
        };
        Notice::refusal(self.member.views.current().await.revision(), reason)
    }

    fn queue(&mut self, notices: impl IntoIterator<Item = Notice>) {
        let max_request_bytes = self.member.config.limits.max_request_bytes;
        let fragment_bytes = max_request_bytes.saturating_add(MESSAGE_SLACK_BYTES);
        for notice in notices {
            let header = |revision| self.member.header(revision);
            notice.queue_replies(header, fragment_bytes, &mut self.replies);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.watchers.close(&mut self.hub.matcher.lock());
        metrics::WATCH_STREAMS.dec();
    }
}
