//! A connection that speaks HTTP/2. It uses h2 without hyper, which would not let us decide when a
//! client may send more, nor count what waits to be sent.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use h2::server::{Builder, SendResponse};
use h2::{Ping, PingPong, RecvStream};
use http::{Method, Request};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep_until, timeout};

use super::calls::Calls;
use super::inflow::Inflow;
use super::outflow::{self, Outgoing};
use super::wire::Wire;
use crate::api::context::ConnectionContext;
use crate::api::{ApiSettings, router};
use crate::config::Keepalive;
use crate::net::BoxError;
use crate::service::shares::turns;

const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 64 << 20;
const HEADER_LIST_BYTES: u32 = 256 << 10;
/// A client keeps further calls back. This many small ones fit its share of `Budget::Calls`.
const MOST_STREAMS: u32 = 1 << 16;

pub(super) async fn serve<S>(
    connection: &Arc<ConnectionContext>,
    wire: &Wire<S>,
) -> Result<(), BoxError>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let settings = &connection.api.settings;
    let mut protocol = builder(settings).handshake::<_, Outgoing>(wire.clone()).await?;
    let mut silence = pin!(silence(settings.keepalive.zip(protocol.ping_pong()), wire));
    let mut stopping = pin!(connection.stop.cancelled().fuse());
    let mut calls = Calls::default();
    poll_fn(|cx| {
        if silence.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err("the client did not answer a ping".into()));
        }
        if stopping.as_mut().poll(cx).is_ready() {
            protocol.graceful_shutdown();
        }
        let mut exchange = |calls: &mut Calls, cx: &mut Context| {
            turns::next_slice();
            while let Some((request, respond)) = ready!(protocol.poll_accept(cx)).transpose()? {
                calls.add(call(connection.clone(), request, respond).map(drop).boxed());
            }
            Poll::Ready(Ok(()))
        };
        let mut ended = exchange(&mut calls, cx);
        if ended.is_pending() && calls.advance(cx) {
            ended = exchange(&mut calls, cx);
        }
        if calls.has_new() {
            cx.waker().wake_by_ref();
        }
        wire.send_gathered(cx, ended)
    })
    .await
}

fn builder(settings: &ApiSettings) -> Builder {
    let streams = Some(settings.max_concurrent_streams).filter(|it| (1..u32::MAX).contains(it));
    let mut builder = Builder::new();
    builder
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_header_list_size(HEADER_LIST_BYTES)
        .max_concurrent_streams(streams.unwrap_or(MOST_STREAMS))
        // Past these three, h2 would end the connection. `Inflow` packs small frames instead.
        .data_frame_budget(usize::MAX)
        .max_pending_accept_reset_streams(MOST_STREAMS as usize)
        .max_local_error_reset_streams(None);
    builder
}

/// Ends when a ping has gone unanswered.
async fn silence<S>(keepalive: Option<(Keepalive, PingPong)>, wire: &Wire<S>) {
    let Some((Keepalive { interval, timeout: patience }, mut pings)) = keepalive else {
        return pending().await;
    };
    loop {
        let heard = wire.last_heard();
        let Some(due) = heard.checked_add(interval) else { return pending().await };
        sleep_until(due).await;
        if wire.last_heard() == heard
            && !matches!(timeout(patience, pings.ping(Ping::opaque())).await, Ok(Ok(_)))
        {
            return;
        }
    }
}

/// It ends, and drops the call's work, as soon as the client cancels it.
async fn call(
    connection: Arc<ConnectionContext>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Outgoing>,
) -> Option<()> {
    let (mut head, body) = request.into_parts();
    let caller = connection.identify(&mut head.headers).await;
    let (party, wants_body) = (caller.party.clone(), head.method != Method::HEAD);
    let (body, inflow) = Inflow::open(body, &party);
    let response = {
        let mut response = pin!(router::route(connection, caller, Request::from_parts(head, body)));
        let unless_cancelled = poll_fn(|cx| {
            if respond.poll_reset(cx).is_ready() {
                return Poll::Ready(None);
            }
            inflow.pack_if_pending(response.as_mut().poll(cx), cx).map(Some)
        });
        unless_cancelled.await?
    };
    let mut outflow = outflow::begin(respond, response, wants_body, party)?;
    poll_fn(|cx| inflow.pack_if_pending(outflow.poll_send(cx), cx)).await
}
