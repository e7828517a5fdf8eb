//! A connection that speaks HTTP/1.1, and perhaps WebSocket after it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use futures_util::FutureExt;
use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use super::RequestBody;
use super::stall::Stall;
use super::wire::Wire;
use crate::api::context::ConnectionContext;
use crate::api::router;
use crate::net::BoxError;

/// For the next request's headers, so it also ends idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) async fn serve<S>(
    connection: &Arc<ConnectionContext>,
    wire: &Wire<S>,
) -> Result<(), BoxError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let latest_call = Arc::new(Mutex::new(None));
    let service = service_fn(|request: Request<Incoming>| {
        let (connection, latest_call) = (connection.clone(), latest_call.clone());
        async move {
            let (mut head, body) = request.into_parts();
            let caller = connection.identify(&mut head.headers).await;
            *latest_call.lock() = Some(caller.party.clone());
            let request = Request::from_parts(head, RequestBody::Http1(body));
            Ok::<_, Infallible>(router::route(connection, caller, request).await)
        }
    });
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    // Scripts that parse etcd's replies by hand expect `X-Etcd-Index`, not `x-etcd-index`.
    builder.title_case_headers(true);
    let mut protocol =
        pin!(builder.serve_connection(TokioIo::new(wire.clone()), service).with_upgrades());
    let mut stopping = pin!(connection.stop.cancelled().fuse());
    let mut stall = Stall::default();
    let mut send = |cx: &mut Context, ended| {
        let ended = wire.send_gathered(cx, ended);
        let blocked =
            wire.blocked_at().and_then(|written| Some((written, latest_call.lock().clone()?)));
        match blocked {
            Some((written, party)) if ended.is_pending() => {
                stall.poll(cx, written, &party).map(|()| Err("its reply was left unread".into()))
            }
            _ => ended,
        }
    };
    poll_fn(|cx| {
        if stopping.as_mut().poll(cx).is_ready() {
            protocol.as_mut().graceful_shutdown();
        }
        let ended = protocol.as_mut().poll(cx).map_err(BoxError::from);
        send(cx, ended)
    })
    .await?;

    let Some((mut sequel, party)) = connection.take_sequel() else { return Ok(()) };
    *latest_call.lock() = Some(party);
    poll_fn(|cx| {
        let ended = sequel.poll_unpin(cx).map(Ok);
        send(cx, ended)
    })
    .await
}
