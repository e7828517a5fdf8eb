//! The peer listener: one connection, and the route that each request takes.

mod calls;
mod raft;
mod reply;

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::local::Local;
use super::stream_queue::StreamKind;
use super::{PeerHost, Transport, path};
use crate::net::{self, Body, ConnectionInfo, Stream};
pub(crate) use calls::{Calls, Unread};
use reply::Rejection;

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

/// Raft's own. All others are `Calls`.
enum Route<'path> {
    Message,
    Snapshot,
    Stream(StreamKind, &'path str),
}

impl<'path> Route<'path> {
    fn at(path: &'path str) -> Option<(Method, Self)> {
        Some(match path {
            path::MESSAGE => (Method::POST, Self::Message),
            path::SNAPSHOT => (Method::POST, Self::Snapshot),
            _ if let Some(id) = path.strip_prefix(path::MESSAGE_STREAM) => {
                (Method::GET, Self::Stream(StreamKind::Message, id))
            }
            _ => (
                Method::GET,
                Self::Stream(StreamKind::Append, path.strip_prefix(path::APPEND_STREAM)?),
            ),
        })
    }
}

impl Unread for Incoming {
    async fn read(self, max_bytes: usize) -> Result<Bytes, String> {
        let body = timeout(REQUEST_TIMEOUT, net::read_limited(self, max_bytes)).await;
        body.map_err(|_| "the request's body did not arrive in time")?
            .map_err(|cause| cause.to_string())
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
        let (uri, asked) = (request.uri().clone(), request.headers().clone());
        let handshake = &self.transport.local.handshake;
        let mut response = match Route::at(uri.path()) {
            Some((method, route)) => {
                let handled = self.handle(&method, route, request).await;
                handled.unwrap_or_else(|rejection| rejection.into_answer().map(net::full))
            }
            None => {
                let log_refusal = &|cause: &dyn Display| self.log_refusal(None, cause);
                let calls = Calls { handshake, host: &*self.host, info: &self.info, log_refusal };
                calls.answer(request).await.map(net::full)
            }
        };
        response.headers_mut().extend(handshake.reply_headers(&asked));
        response
    }

    async fn handle(&self, method: &Method, route: Route<'_>, request: Request) -> Handled {
        Rejection::unless_method(method, request.method())?;
        match route {
            Route::Message => self.receive_message(request).await,
            Route::Snapshot => self.receive_snapshot(request).await,
            Route::Stream(kind, dialer) => self.open_stream(kind, dialer, request.headers()),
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
