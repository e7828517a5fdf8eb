//! One client connection, HTTP/1.1 or HTTP/2.
//!
//! A connection and all its calls are one task. A batch of results from the apply thread then
//! costs one wake-up, and the replies leave in one write.

mod authority;
mod calls;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
#[cfg(test)]
mod tests;
mod wire;

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use self::calls::{Calls, Spawner};
use self::wire::Wire;
use super::context::ConnectionContext;
use super::{Api, ApiSettings, Routes, router};
use crate::net::{BoxError, ConnectionInfo};

/// For a new connection to show which protocol it speaks.
const GREETING_TIMEOUT: Duration = Duration::from_secs(120);
/// For the next HTTP/1.1 request's headers, so it also ends idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(300);
/// For calls under way when the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// For the last bytes to reach the client.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// h2 ends a connection whose unread small frames weigh half of this, at 256 bytes each. A stream
/// window full of keep-alive requests must fit.
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const STREAM_SEND_BUFFER_BYTES: usize = 256 << 10;
const HEADER_LIST_BYTES: u32 = 256 << 10;
/// Calls that were cancelled before they were even accepted. h2 would end the connection at 20,
/// which one expired deadline reaches in a busy client.
const EARLY_CANCELLATIONS: usize = 1 << 16;

impl Api {
    /// Serves one connection until it closes. On `stop`, the client is told to go away and the
    /// calls under way may finish.
    pub(crate) async fn serve_connection(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        info: ConnectionInfo,
        routes: Routes,
        stop: CancellationToken,
    ) {
        let wire = Wire::new(stream);
        let remote = info.remote.map(tracing::field::display);
        // A token of its own keeps each poll off a lock that all connections share.
        let connection = Arc::new(ConnectionContext::new(self, info, routes, stop.child_token()));
        tokio::select! {
            biased;
            ended = serve(&connection, &wire) => if let Err(error) = ended {
                debug!(remote, %error, "client connection failed");
            },
            () = overstays(&connection.stop, &wire) => debug!(remote, "closing a silent connection"),
        }
        _ = timeout(CLOSE_TIMEOUT, wire.close()).await;
    }
}

async fn serve<S>(connection: &Arc<ConnectionContext>, wire: &Wire<S>) -> Result<(), BoxError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let mut calls = Calls::default();
    let builder = protocols(&connection.api.settings, calls.spawner());
    let service =
        service_fn(|request| router::route(connection.clone(), request).map(Ok::<_, Infallible>));
    let mut protocol =
        pin!(builder.serve_connection_with_upgrades(TokioIo::new(wire.clone()), service));
    let mut stopping = pin!(Some(connection.stop.cancelled()));

    poll_fn(|cx| {
        if stopping.as_mut().as_pin_mut().is_some_and(|stop| stop.poll(cx).is_ready()) {
            stopping.set(None);
            protocol.as_mut().graceful_shutdown();
        }
        let mut ended = protocol.as_mut().poll(cx);
        if ended.is_pending() && calls.advance(cx) {
            ended = protocol.as_mut().poll(cx);
        }
        if calls.has_new() {
            cx.waker().wake_by_ref();
        }
        send_gathered(wire, cx, ended)
    })
    .await?;

    let Some(mut sequel) = connection.take_sequel() else { return Ok(()) };
    poll_fn(|cx| {
        let ended = sequel.poll_unpin(cx).map(Ok);
        send_gathered(wire, cx, ended)
    })
    .await
}

async fn overstays<S>(stop: &CancellationToken, wire: &Wire<S>) {
    if timeout(GREETING_TIMEOUT, stop.cancelled()).await.is_err() && !wire.was_greeted() {
        return;
    }
    stop.cancelled().await;
    sleep(DRAIN_TIMEOUT).await;
}

/// Passes `ended` on, unless the socket has failed.
fn send_gathered<S: AsyncRead + AsyncWrite + Unpin>(
    wire: &Wire<S>,
    cx: &mut Context<'_>,
    ended: Poll<Result<(), BoxError>>,
) -> Poll<Result<(), BoxError>> {
    match wire.poll_send(cx) {
        Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
        _ => ended,
    }
}

fn protocols(settings: &ApiSettings, spawner: Spawner) -> auto::Builder<Spawner> {
    let streams = settings.max_concurrent_streams;
    let mut builder = auto::Builder::new(spawner);
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    // Scripts that parse etcd's replies by hand expect `X-Etcd-Index`, not `x-etcd-index`.
    builder.http1().title_case_headers(true);
    builder
        .http2()
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buf_size(STREAM_SEND_BUFFER_BYTES)
        .max_header_list_size(HEADER_LIST_BYTES)
        .max_concurrent_streams((streams != 0 && streams != u32::MAX).then_some(streams))
        .max_pending_accept_reset_streams(EARLY_CANCELLATIONS)
        // This one counts over the connection's whole life, which can be months.
        .max_local_error_reset_streams(None);
    if let Some(pings) = settings.keepalive {
        builder.http2().keep_alive_interval(pings.interval).keep_alive_timeout(pings.timeout);
    }
    builder
}
