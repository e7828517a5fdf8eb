//! The peer listener: one connection, and the route that each request takes.

mod calls;
mod raft;

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use quorate_proto::RpcError;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::local::Local;
use super::post::Probe;
use super::stream_queue::StreamKind;
use super::{PeerHost, Transport, path, refusal};
use crate::net::{self, Body, ConnectionInfo, Stream};

/// For a request's head, which also ends idle connections, and again for its body.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How a connection begins that is to carry raft's messages.
const STREAM_REQUEST: &[u8] = b"GET /raft/stream/message/";

type Request = http::Request<Incoming>;
type Response = http::Response<Body>;
type Handled = Result<Response, Rejection>;

/// Serves every route of the peer listener, until the connection closes or the transport stops.
/// A stream of messages moves to the raft thread; all else stays on the calling runtime.
pub(crate) async fn serve_connection(
    stream: Stream,
    info: ConnectionInfo,
    transport: Transport,
    host: Arc<dyn PeerHost>,
) {
    let Local { stop, raft_runtime, .. } = &*transport.local.clone();
    let connection = Connection { info, transport, host, hang_up: stop.child_token() };
    let mut stream = BufReader::with_capacity(STREAM_REQUEST.len(), stream);
    let opening = stop.run_until_cancelled(timeout(REQUEST_TIMEOUT, stream.fill_buf())).await;
    let Some(Ok(Ok(opening))) = opening else { return };
    if opening != STREAM_REQUEST {
        return connection.serve(stream, true).await;
    }
    let serving = raft_runtime.spawn(async move {
        match stream.get_mut().move_to_this_runtime() {
            // No request for another route may follow this one there.
            Ok(()) => connection.serve(stream, false).await,
            Err(cause) => connection.log_refusal(None, cause),
        }
    });
    let _stopping = serving.await;
}

struct Connection {
    info: ConnectionInfo,
    transport: Transport,
    host: Arc<dyn PeerHost>,
    hang_up: CancellationToken,
}

enum Route<'path> {
    Message,
    Snapshot,
    Probe,
    Stream(StreamKind, &'path str),
    Members,
    Promote(&'path str),
    HashKv,
    Version,
    RenewLease,
    LeaseTimeToLive,
    DowngradeEnabled,
    Extension(&'path str),
}

impl<'path> Route<'path> {
    fn at(path: &'path str) -> Option<(Method, Self)> {
        let under = |prefix| path.strip_prefix(prefix);
        Some(match path {
            path::MESSAGE => (Method::POST, Self::Message),
            path::SNAPSHOT => (Method::POST, Self::Snapshot),
            path::PROBE => (Method::GET, Self::Probe),
            path::MEMBERS => (Method::GET, Self::Members),
            path::HASH_KV => (Method::GET, Self::HashKv),
            path::VERSION => (Method::GET, Self::Version),
            path::RENEW_LEASE => (Method::POST, Self::RenewLease),
            path::LEASE_TIME_TO_LIVE => (Method::POST, Self::LeaseTimeToLive),
            path::DOWNGRADE_ENABLED => (Method::GET, Self::DowngradeEnabled),
            _ if let Some(id) = under(path::MESSAGE_STREAM) => {
                (Method::GET, Self::Stream(StreamKind::Message, id))
            }
            _ if let Some(id) = under(path::APPEND_STREAM) => {
                (Method::GET, Self::Stream(StreamKind::Append, id))
            }
            _ if let Some(id) = under(path::PROMOTE) => (Method::POST, Self::Promote(id)),
            _ => (Method::POST, Self::Extension(under(path::EXTENSION)?)),
        })
    }
}

impl Connection {
    async fn serve(&self, stream: BufReader<Stream>, keep_alive: bool) {
        let _tell_streams = self.hang_up.clone().drop_guard();
        let service =
            service_fn(|request| async move { Ok::<_, Infallible>(self.respond(request).await) });
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .keep_alive(keep_alive)
            .serve_connection(TokioIo::new(stream), service)
            .boxed();
        match self.hang_up.run_until_cancelled(serving).await {
            Some(Err(cause)) if cause.is_parse() => self.log_refusal(None, cause),
            Some(Err(cause)) => debug!(error = %cause, "a peer connection ended"),
            Some(Ok(())) | None => {}
        }
    }

    async fn respond(&self, request: Request) -> Response {
        let uri = request.uri().clone();
        let notice = self.transport.local.handshake.notice_for(request.headers());
        let mut response = match Route::at(uri.path()) {
            Some((method, route)) if method == request.method() => {
                self.handle(route, request).await.unwrap_or_else(Rejection::into_response)
            }
            Some((method, _)) => {
                let rejection =
                    Rejection::new(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed");
                let mut response = rejection.into_response();
                response.headers_mut().extend(method.as_str().parse().map(|name| (ALLOW, name)));
                response
            }
            None => Rejection::no_route().into_response(),
        };
        // etcd parses the version on any answer to a stream request, whatever its status.
        response.headers_mut().extend(self.transport.local.handshake.reply_headers());
        response.headers_mut().extend(notice);
        response
    }

    async fn handle(&self, route: Route<'_>, request: Request) -> Handled {
        // Raft's own routes check more.
        if !matches!(route, Route::Message | Route::Snapshot | Route::Stream(..)) {
            self.check_caller(&request)?;
        }
        match route {
            Route::Message => self.receive_message(request).await,
            Route::Snapshot => self.receive_snapshot(request).await,
            Route::Probe => Ok(json(&Probe { ok: true, now: jiff::Timestamp::now().to_string() })),
            Route::Stream(kind, dialer) => self.open_stream(kind, dialer, request.headers()),
            Route::Members => Ok(json(&self.host.members().await)),
            Route::Promote(id) => self.promote(id, request).await,
            Route::HashKv => self.hash_kv(request).await,
            Route::Version => Ok(json(&self.host.versions().await?)),
            Route::RenewLease => self.renew_lease(request).await,
            Route::LeaseTimeToLive => self.lease_time_to_live(request).await,
            Route::DowngradeEnabled => Ok(json(&self.host.downgrade_enabled().await?)),
            Route::Extension(path) => self.extension(path, request).await,
        }
    }

    async fn read_body(&self, request: Request, max_bytes: usize) -> Result<Bytes, Rejection> {
        match timeout(REQUEST_TIMEOUT, net::read_limited(request.into_body(), max_bytes)).await {
            Ok(body) => body.map_err(|cause| self.bad_request(None, cause)),
            Err(_) => Err(self.bad_request(None, "the request's body did not arrive in time")),
        }
    }

    fn bad_request(&self, sender: Option<u64>, cause: impl Display) -> Rejection {
        self.log_refusal(sender, &cause);
        Rejection::new(StatusCode::BAD_REQUEST, cause)
    }

    fn log_refusal(&self, sender: Option<u64>, cause: impl Display) {
        let cause = cause.to_string();
        if self.transport.local.stranger_log.admit(&cause).is_some() {
            let peer = sender.map(|id| format!("{id:x}"));
            let address = self.info.remote.map(tracing::field::display);
            warn!(peer, address, error = cause, "refused a request on the peer port");
        }
    }
}

struct Rejection {
    status: StatusCode,
    text: String,
}

impl Rejection {
    fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: format!("{text}\n") }
    }

    fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "404 page not found")
    }

    fn into_response(self) -> Response {
        let mut response = content("text/plain; charset=utf-8", self.text.into());
        *response.status_mut() = self.status;
        response
    }
}

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        let (status, text) = refusal::to_http(&error);
        Self::new(status, text)
    }
}

fn content(kind: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(net::full(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn json(value: &impl serde::Serialize) -> Response {
    content("application/json", serde_json::to_vec(value).expect("plain data serializes").into())
}
