//! The one interface between the wire formats in `api` and whatever answers: a member or a proxy.
//!
//! Messages cross it encoded, so a member answers from its stored bytes and a proxy forwards
//! without decoding.

mod caller;
mod reply;
pub(crate) mod shares;
mod trace_headers;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use quorate_proto::{Code, Method, RpcError};

pub(crate) use caller::{Caller, Origin, Relayed};
pub(crate) use reply::{Pieces, Reply};
pub(crate) use shares::{Budget, Party, Room, Shares, Work};
pub(crate) use trace_headers::TraceHeaders;

pub(crate) type RpcResult<T> = Result<T, RpcError>;

/// The client's messages. It ends when the client has finished sending, which ends no watch.
pub(crate) type Requests = BoxStream<'static, RpcResult<Bytes>>;

/// Polled only as fast as the client reads, and dropped when the client goes away.
pub(crate) type Replies = BoxStream<'static, RpcResult<Reply>>;

/// One condition that `/health`, `/livez` and `/readyz` are put together from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    SerializableRead,
    LinearizableRead,
    HasLeader,
    NoCorruptAlarm,
    NoSpaceAlarm,
    NonLearner,
    DiskResponds,
}

/// The body of `/version`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Versions {
    #[serde(rename = "etcdserver")]
    pub server: String,
    #[serde(rename = "etcdcluster")]
    pub cluster: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<String>,
}

pub(crate) trait Service: Send + Sync + 'static {
    /// Whether calls are answered here, rather than passed on.
    fn is_member(&self) -> bool {
        false
    }

    fn shares(&self) -> &Arc<Shares>;

    /// The user that a token stands for, as far as is known here. It authorizes nothing.
    fn user_of(&self, token: &str) -> Option<Arc<str>>;

    /// Answers a `Shape::Unary` method. Dropping the future abandons the call.
    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>>;

    /// Opens any other method. It resolves without waiting for a first message either way.
    fn stream(
        self: Arc<Self>,
        method: Method,
        caller: Caller,
        requests: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>>;

    /// `Err` holds the reason, for people.
    fn probe(&self, probe: Probe) -> BoxFuture<'_, Result<(), String>>;

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>>;

    /// `Some` if `/metrics` is to be those of a member behind this service. Its own metrics and
    /// health are then under `/proxy`.
    fn member_metrics(&self) -> Option<BoxFuture<'_, RpcResult<Bytes>>> {
        None
    }
}

impl dyn Service {
    /// A unary call on decoded messages, for the APIs that are built on top of others.
    pub(crate) async fn call<Response: prost::Message + Default>(
        &self,
        method: Method,
        caller: &Caller,
        request: &impl prost::Message,
    ) -> RpcResult<Response> {
        let request = request.encode_to_vec().into();
        decode(self.unary(method, caller, request).await?.into_bytes().await?)
    }
}

pub(crate) fn decode<M: prost::Message + Default>(message: Bytes) -> RpcResult<M> {
    M::decode(message).map_err(|error| {
        // The path to a fault deep in a nested txn can run to many kilobytes.
        let cause = error.to_string();
        let cause = cause.rsplit(": ").next().unwrap_or_default();
        RpcError::new(Code::Internal, format!("grpc: error unmarshalling request: {cause}"))
    })
}

/// Ends a stream with the error that `end` resolves to, if it does.
pub(crate) fn cut_short<T: 'static, E: 'static>(
    mut replies: BoxStream<'static, Result<T, E>>,
    end: BoxFuture<'static, E>,
) -> BoxStream<'static, Result<T, E>> {
    let mut end = Some(end);
    stream::poll_fn(move |context| {
        let Some(waiting) = &mut end else { return None.into() };
        if let std::task::Poll::Ready(error) = waiting.poll_unpin(context) {
            end = None;
            return Some(Err(error)).into();
        }
        replies.poll_next_unpin(context)
    })
    .boxed()
}
