//! Keeps a client's two-way stream going over as many members as it takes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use quorate_proto::{Code, Method, RpcError};
use tokio::sync::mpsc;

use super::Proxy;
use super::calls::to_client;
use super::upstream::{MemberReplies, Upstream};
use crate::net::CallError;
use crate::service::{Caller, Replies, Reply, Requests, RpcResult};

/// A stream that lasted this long was not refused, so its end starts a new round of attempts.
const SETTLED: Duration = Duration::from_secs(1);

/// What one kind of stream must remember to carry on elsewhere. It does no I/O.
pub(super) trait Conversation: Send + 'static {
    const METHOD: Method;

    fn takes_request(&self) -> bool;

    fn takes_reply(&self) -> bool {
        true
    }

    fn on_request(&mut self, request: Bytes, out: &mut RelayQueues) -> RpcResult<()>;

    fn on_reply(&mut self, reply: Bytes, out: &mut RelayQueues) -> RpcResult<()>;

    /// Ready when it has taken a step on news from somewhere other than this stream.
    fn poll_aside(&mut self, _: &mut Context<'_>, _: &mut RelayQueues) -> Poll<RpcResult<()>> {
        Poll::Pending
    }

    /// Tells a new member all that it needs to take over.
    fn resume(&mut self, member: &Arc<Upstream>, out: &mut RelayQueues);

    /// Whether the stream ends, given that the client has finished sending.
    fn is_complete(&self) -> bool;
}

/// Nothing more is read while either queue has messages for its reader, which is what bounds them.
#[derive(Default)]
pub(super) struct RelayQueues {
    pub for_member: VecDeque<Bytes>,
    pub for_client: VecDeque<Bytes>,
    /// Follows the replies that are queued.
    pub end: Option<RpcError>,
}

impl RelayQueues {
    pub(super) fn ask(&mut self, request: &impl Message) {
        self.for_member.push_back(request.encode_to_vec().into());
    }

    pub(super) fn tell(&mut self, reply: &impl Message) {
        self.for_client.push_back(reply.encode_to_vec().into());
    }
}

pub(super) async fn open<C: Conversation>(
    proxy: Arc<Proxy>,
    caller: Caller,
    requests: Requests,
    mut conversation: C,
) -> RpcResult<Replies> {
    let (link, mut out) = (Link::open(&proxy, C::METHOD, &caller).await?, RelayQueues::default());
    conversation.resume(&link.upstream, &mut out);
    let relay =
        Relay { proxy, caller, requests: requests.fuse(), conversation, out, link, failures: 0 };
    let replies = stream::try_unfold(Box::new(relay), |mut relay| async {
        Ok(relay.next_reply().await?.map(|reply| (Reply::Whole(reply), relay)))
    });
    Ok(replies.boxed())
}

struct Relay<C> {
    proxy: Arc<Proxy>,
    caller: Caller,
    requests: stream::Fuse<Requests>,
    conversation: C,
    out: RelayQueues,
    link: Link,
    /// Since the last link that settled.
    failures: usize,
}

impl<C: Conversation> Relay<C> {
    async fn next_reply(&mut self) -> RpcResult<Option<Bytes>> {
        loop {
            if let Some(reply) = self.out.for_client.pop_front() {
                return Ok(Some(reply));
            }
            if let Some(error) = self.out.end.take() {
                return Err(error);
            }
            let Self { requests, conversation, out, link, .. } = self;
            if requests.is_done() && conversation.is_complete() {
                return Ok(None);
            }
            let has_unsent = !out.for_member.is_empty();
            let reads = !has_unsent && !requests.is_done() && conversation.takes_request();
            let hears = conversation.takes_reply();
            let end = tokio::select! {
                Ok(room) = link.requests.reserve(), if has_unsent => {
                    if let Some(request) = out.for_member.pop_front() {
                        room.send(request);
                    }
                    continue;
                }
                request = requests.next(), if reads => {
                    if let Some(request) = request {
                        conversation.on_request(request?, out)?;
                    }
                    continue;
                }
                stepped = poll_fn(|context| conversation.poll_aside(context, out)) => {
                    stepped?;
                    continue;
                }
                reply = link.replies.next(), if hears => match reply {
                    Some(Ok(reply)) => {
                        conversation.on_reply(reply, out)?;
                        continue;
                    }
                    Some(Err(error)) => error,
                    None => CallError::Broken(format!("{} ended the stream", link.upstream.url)),
                },
            };
            Box::pin(self.move_on(end)).await?;
        }
    }

    async fn move_on(&mut self, end: CallError) -> RpcResult<()> {
        // A stopping etcd calls its streams cancelled.
        let passes = [Code::Unavailable, Code::Cancelled];
        if matches!(&end, CallError::Status(status) if !passes.contains(&status.code)) {
            return Err(to_client(end));
        }
        self.link.upstream.fail(&end);
        self.failures = if self.link.opened.elapsed() > SETTLED { 1 } else { self.failures + 1 };
        // A lost connection gets a second try, since its member may be the only one.
        let tries = self.proxy.upstreams.candidates()?.len();
        if self.failures >= tries + usize::from(!matches!(end, CallError::Status(_))) {
            return Err(to_client(end));
        }
        self.link = Link::open(&self.proxy, C::METHOD, &self.caller).await?;
        self.out.for_member.clear();
        self.conversation.resume(&self.link.upstream, &mut self.out);
        Ok(())
    }
}

/// The stream to the present member.
struct Link {
    upstream: Arc<Upstream>,
    opened: Instant,
    requests: mpsc::Sender<Bytes>,
    replies: MemberReplies,
}

impl Link {
    async fn open(proxy: &Proxy, method: Method, caller: &Caller) -> RpcResult<Self> {
        let attempt = |upstream: Arc<Upstream>| async move {
            let (requests, mut queue) = mpsc::channel(1);
            let queue = stream::poll_fn(move |context| queue.poll_recv(context)).boxed();
            let replies = upstream.stream(method, proxy.metadata(caller), queue).await?;
            Ok(Self { upstream, opened: Instant::now(), requests, replies })
        };
        proxy.on_some_member(|| true, attempt).await
    }
}
