//! Forwards the calls that have one request, and moves them on when that is safe.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue};
use quorate_proto::{Code, Method, RpcError, error};

use super::upstream::{self, HAS_LEADER, TRUE, Upstream};
use super::{Proxy, policy};
use crate::api::{SKIP_COMMON_NAME, on_behalf_of};
use crate::net::CallError;
use crate::service::{Caller, Replies, Reply, Requests, Room, RpcResult};
use crate::telemetry::traces;

const TOKEN: HeaderName = HeaderName::from_static("token");
pub(super) const NOT_AS_PROXY: (HeaderName, HeaderValue) =
    (HeaderName::from_static(SKIP_COMMON_NAME), HeaderValue::from_static("*/*"));

impl Proxy {
    pub(super) async fn call(
        &self,
        method: Method,
        caller: &Caller,
        request: Bytes,
    ) -> RpcResult<(Bytes, Option<Room>)> {
        // These two wait for another client, for however long that takes.
        let may_wait = matches!(method, Method::Lock | Method::Campaign);
        let attempt = |upstream: Arc<Upstream>| {
            let (metadata, request) = (self.metadata(caller), request.clone());
            async move {
                let call = upstream.unary(method, metadata, request, Some(&caller.party));
                if may_wait { call.await } else { self.in_time(&upstream, call).await }
            }
        };
        let call = self.on_some_member(|| policy::is_read(method, &request), attempt);
        if may_wait {
            return self.stopping.run_until_cancelled(call).await.ok_or(error::STOPPED)?;
        }
        call.await
    }

    /// A stream that answers one request. It can move to another member until its first reply.
    pub(super) async fn read_stream(
        self: Arc<Self>,
        method: Method,
        caller: Caller,
        mut requests: Requests,
    ) -> RpcResult<Replies> {
        let missing = RpcError::new(Code::Internal, "the call has no request message");
        let request = requests.next().await.ok_or(missing)??;
        let attempt = |upstream: Arc<Upstream>| {
            let (metadata, request) = (self.metadata(&caller), request.clone());
            async move {
                let mut replies =
                    upstream.stream(method, metadata, stream::iter([request]).boxed()).await?;
                let first = replies.try_next().await?;
                Ok(stream::iter(first.map(Ok))
                    .chain(replies)
                    .inspect_err(move |e| upstream.note(e)))
            }
        };
        let replies = self.on_some_member(|| true, attempt).await?;
        Ok(replies.map_ok(Reply::Whole).map_err(to_client).boxed())
    }

    /// Tries the members in turn. A change goes to the next only if it certainly had no effect.
    pub(super) async fn on_some_member<T, Attempt: Future<Output = Result<T, CallError>>>(
        &self,
        is_read: impl Fn() -> bool,
        mut attempt: impl FnMut(Arc<Upstream>) -> Attempt,
    ) -> RpcResult<T> {
        let (mut reasons, mut answer) = (Vec::new(), None);
        for upstream in self.upstreams.candidates_once_known().await? {
            let error = match attempt(upstream.clone()).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            upstream.note(&error);
            match error {
                CallError::NotSent(reason) => reasons.push(reason),
                CallError::Broken(reason) if is_read() => reasons.push(reason),
                CallError::Broken(reason) => {
                    let text = format!("proxy: {reason}; the change may or may not have been made");
                    return Err(RpcError::new(Code::Unavailable, text));
                }
                CallError::Status(status) => {
                    let is_passing = status.code == Code::Unavailable && is_read();
                    if !is_passing && status != error::NOT_LEADER {
                        return Err(status);
                    }
                    answer = Some(status);
                }
            }
        }
        Err(answer.unwrap_or_else(|| upstream::unreachable(&reasons)))
    }

    /// Applies `--proxy-read-timeout`.
    pub(super) async fn in_time<T>(
        &self,
        upstream: &Upstream,
        call: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let Some(limit) = self.settings.rules.read_timeout else { return call.await };
        tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
            let url = &upstream.url;
            Err(CallError::Broken(format!("{url} took longer than --proxy-read-timeout")))
        })
    }

    pub(super) fn metadata(&self, caller: &Caller) -> HeaderMap {
        let mut metadata = HeaderMap::new();
        let token =
            caller.token.as_ref().and_then(|it| HeaderValue::from_bytes(it.as_bytes()).ok());
        metadata.extend(token.map(|token| (TOKEN, token)));
        metadata.extend(caller.require_leader.then_some((HAS_LEADER, TRUE)));
        metadata.extend(on_behalf_of(caller));
        metadata.extend(traces::headers_to_pass_on(caller.trace.as_deref()));
        let lends = self.settings.rules.lend_identity && caller.token.is_none();
        metadata.extend((!lends).then_some(NOT_AS_PROXY));
        metadata
    }
}

pub(super) fn to_client(error: CallError) -> RpcError {
    match error {
        CallError::Status(status) => status,
        lost => RpcError::new(Code::Unavailable, format!("proxy: {lost}")),
    }
}
