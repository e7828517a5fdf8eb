//! Fills a feed from a watch of its own on a member.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use prost::Message;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{StatusResponse, WatchProgressRequest, WatchRequest};
use quorate_proto::{Method, NO_WATCH, error};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use super::reply::{Fragments, WatchReply};
use super::sharing::{Outlet, Running};
use crate::api::on_own_behalf;
use crate::etcd_version;
use crate::net::CallError;
use crate::proxy::upstream::Upstream;
use crate::service::decode;

/// etcd drops a progress request while the watch is catching up.
const PROGRESS_RETRY: Duration = Duration::from_millis(100);

/// It never moves to another member: when it ends, its readers go back to their own streams.
pub(super) async fn run(
    outlet: Arc<Outlet>,
    member: Arc<Upstream>,
    metadata: HeaderMap,
    _running: Running,
) {
    let denial = outlet.deserted.run_until_cancelled(follow(&outlet, &member, metadata)).await;
    outlet.feed.lock().end(denial.flatten(), Instant::now());
}

/// Returns the reason, if the member cancels the watch and gives one.
async fn follow(outlet: &Outlet, member: &Upstream, metadata: HeaderMap) -> Option<String> {
    let (requests, mut queue) = mpsc::channel(1);
    // If the queue is full, so is the stream, and a progress request is repeated anyway.
    let ask = |request| {
        let request = WatchRequest { request_union: Some(request) };
        _ = requests.try_send(Bytes::from(request.encode_to_vec()));
    };
    ask(RequestUnion::CreateRequest(outlet.request.clone()));
    let queue = stream::poll_fn(move |context| queue.poll_recv(context)).boxed();
    let mut replies = member.stream(Method::Watch, metadata, queue).await.ok()?;
    let mut retries = interval(PROGRESS_RETRY);
    retries.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut fragments, mut is_trusted) = (Fragments::default(), false);
    loop {
        let (expiry, wants_progress) = {
            let mut feed = outlet.feed.lock();
            (feed.expire(Instant::now()), feed.is_progress_wanted())
        };
        let reply = tokio::select! {
            reply = replies.next() => reply?.ok()?,
            () = outlet.progress_wanted.notified() => {
                retries.reset_immediately();
                continue;
            }
            _ = retries.tick(), if wants_progress => {
                is_trusted = is_trusted || orders_progress(member).await?;
                match is_trusted {
                    true => ask(RequestUnion::ProgressRequest(WatchProgressRequest {})),
                    false => outlet.feed.lock().distrust_progress(),
                }
                continue;
            }
            () = sleep_until(expiry.unwrap_or_else(Instant::now).into()), if expiry.is_some() => continue,
        };
        // A copy, or a kept reply would keep one of the connection's read buffers alive.
        let reply: WatchReply = decode(Bytes::copy_from_slice(&reply)).ok()?;
        if reply.canceled {
            return Some(reply.cancel_reason).filter(|reason| !reason.is_empty());
        } else if reply.created {
            outlet.feed.lock().begin(reply.revision());
        } else if reply.watch_id != NO_WATCH {
            let Some(whole) = fragments.complete_with(reply).ok()? else { continue };
            let last = whole.iter().rfind(|reply| !reply.events.is_empty());
            let last_event = last.map(WatchReply::last_event_revision).transpose().ok()?.flatten();
            outlet.feed.lock().push(whole, last_event, Instant::now());
        } else {
            outlet.feed.lock().advance(reply.revision());
        }
    }
}

/// `None` if the member cannot be asked.
async fn orders_progress(member: &Upstream) -> Option<bool> {
    match member
        .unary(Method::Status, HeaderMap::from_iter([on_own_behalf()]), Bytes::new(), None)
        .await
    {
        Ok((status, _)) => {
            let release = decode::<StatusResponse>(status).ok()?.version.parse();
            Some(release.is_ok_and(|release| etcd_version::orders_progress(&release)))
        }
        // Only newer releases want credentials for this.
        Err(CallError::Status(it))
            if [error::USER_EMPTY, error::PERMISSION_DENIED].contains(&it) =>
        {
            Some(true)
        }
        Err(_) => None,
    }
}
