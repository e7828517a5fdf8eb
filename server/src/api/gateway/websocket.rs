//! A gateway call over a WebSocket: a message for each request, and one for each reply.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use http::header::{COOKIE, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use quorate_proto::{Code, Method, RpcError, Shape};
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_util::io::InspectReader;

use super::input::Input;
use super::transcode::Json;
use super::{error_body, split, stream_error, through_first_error, transcode};
use crate::api::connection::RequestBody;
use crate::api::context::ConnectionContext;
use crate::api::{Api, SKIP_COMMON_NAME, access, respond};
use crate::net::{self, Body};
use crate::service::shares::Unfinished;
use crate::service::{Caller, RpcResult};

const BEARER: &str = "Bearer";
/// Of a client's ping or pong: the kind, the length and the mask.
const CONTROL_HEADER_BYTES: usize = 6;
/// For a watch or a lease renewal. Their sockets last, and keep room for their largest message.
const TWO_WAY_MESSAGE_BYTES: usize = 256 << 10;
const READ_BUFFER_BYTES: usize = 8 << 10;
/// The codec never shrinks its buffers, so a large reply goes out in frames of this size. Pongs
/// that a client does not read may take as much again, and are then dropped.
const FRAME_BYTES: usize = 64 << 10;

pub(super) fn is_requested(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Answers the handshake, and leaves the call for the connection to run once HTTP has ended.
pub(super) fn accept(
    connection: &ConnectionContext,
    mut caller: Caller,
    mut request: Request<RequestBody>,
    method: Method,
    deadline: Option<Duration>,
) -> Response<Body> {
    let (api, headers) = (connection.api.clone(), request.headers());
    if !access::may_open_websocket(&api.settings, headers) {
        let advice = "this page's origin may not open a WebSocket: add it to --cors";
        return respond::line(StatusCode::FORBIDDEN, advice);
    }
    let mut response = match create_response_with_body(&request, net::empty) {
        Ok(response) => response,
        Err(error) => return respond::line(StatusCode::BAD_REQUEST, error),
    };
    let offered = token_offered(headers);
    if offered.is_some() {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(BEARER));
    }
    if let (None, Some(token)) = (&caller.token, offered.or_else(|| token_in_cookie(headers))) {
        caller = connection.with_token(caller, token);
    }
    let upgrade = hyper::upgrade::on(&mut request);
    connection.continue_with(
        caller.party.clone(),
        upgrade
            .and_then(move |socket| converse(socket, api, method, caller, deadline).map(Ok))
            .map(drop),
    );
    response
}

/// A browser can set no header, so it offers the protocols `Bearer` and the token.
fn token_offered(headers: &HeaderMap) -> Option<&str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).into_iter();
    let mut protocols = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    protocols.next().filter(|first| first.trim() == BEARER)?;
    protocols.next().map(str::trim)
}

/// A browser sends its cookies for any page, so they count only where its certificate would.
fn token_in_cookie(headers: &HeaderMap) -> Option<&str> {
    let lists = headers.get_all(COOKIE).into_iter();
    let mut cookies = lists.flat_map(|list| list.to_str().unwrap_or_default().split(';'));
    let token = cookies.find_map(|cookie| cookie.trim().strip_prefix("token="));
    token.filter(|_| !headers.contains_key(SKIP_COMMON_NAME)).map(|token| token.trim_matches('"'))
}

async fn converse(
    socket: Upgraded,
    api: Arc<Api>,
    method: Method,
    caller: Caller,
    deadline: Option<Duration>,
) {
    let max_message_bytes = api.settings.max_message_bytes();
    let is_two_way = method.shape() == Shape::TwoWay;
    let limit =
        if is_two_way { TWO_WAY_MESSAGE_BYTES } else { Input::max_json_bytes(max_message_bytes) };
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(2 * FRAME_BYTES)
        .max_message_size(Some(limit))
        .max_frame_size(Some(limit));
    let received = AtomicUsize::new(0);
    let socket = InspectReader::new(TokioIo::new(socket), |bytes| {
        received.fetch_add(bytes.len(), Relaxed);
    });
    let (mut outgoing, incoming) =
        WebSocketStream::from_raw_socket(socket, Role::Server, Some(config)).await.split();

    let (payloads, mut queue) = mpsc::channel(1);
    let queue = stream::poll_fn(move |context| queue.poll_recv(context)).boxed();
    let input = Input::of_messages(&caller.party, method, queue, max_message_bytes);
    let unfinished = Unfinished::of(&caller.party);
    let mut is_mid_reply = false;
    let answer = async {
        let mut replies = call(&api, method, caller, input, deadline).await;
        while let Some(json) = replies.next().await {
            is_mid_reply = true;
            send(&mut outgoing, json).await?;
            is_mid_reply = false;
        }
        Ok::<_, Error>(())
    };
    let code = tokio::select! {
        sent = answer => if sent.is_ok() { CloseCode::Normal } else { CloseCode::Error },
        ended = receive(incoming, &received, unfinished, limit, is_two_way, payloads) => match ended {
            Ok(()) => CloseCode::Normal,
            Err(error) => {
                if !is_mid_reply {
                    _ = send(&mut outgoing, stream_error(&error).into()).await;
                }
                CloseCode::Policy
            }
        },
    };
    _ = outgoing.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await;
    _ = outgoing.flush().await;
}

/// If the text breaks off, the message is left unfinished, and the socket must be closed.
async fn send(
    socket: &mut (impl Sink<Message, Error = Error> + Unpin),
    mut json: Json,
) -> Result<(), Error> {
    let mut kind = Data::Text;
    while let Some(mut rest) = json.next_chunk().await.map_err(std::io::Error::other)? {
        if json.is_finished() {
            rest.truncate(rest.trim_ascii_end().len());
        }
        while !rest.is_empty() {
            let part = rest.split_to(rest.len().min(FRAME_BYTES));
            let is_last = rest.is_empty() && json.is_finished();
            let frame = Frame::message(part, OpCode::Data(kind), is_last);
            // Any pongs go first, so that the frame has room.
            socket.flush().await?;
            socket.send(Message::Frame(frame)).await?;
            kind = Data::Continue;
        }
    }
    Ok(())
}

/// What an HTTP body would hold, line by line.
async fn call(
    api: &Api,
    method: Method,
    caller: Caller,
    mut input: Input,
    deadline: Option<Duration>,
) -> BoxStream<'static, Json> {
    if method.shape() == Shape::Unary {
        let answer = async {
            let request = input.first().await?.unwrap_or_default();
            drop(input);
            let reply = api.unary(method, &caller, Ok(request), deadline).await?;
            transcode::reply(method, reply, (b"", b"")).await
        };
        let json = answer.await.unwrap_or_else(|error| error_body(&error).into());
        return stream::iter([json]).boxed();
    }
    let open = async {
        // A page may open its socket long before it has something to watch.
        let first = if method.shape() == Shape::TwoWay { None } else { input.first().await? };
        api.stream(method, caller, input.into_requests(first), deadline).await
    };
    let lines = stream::iter([open.await])
        .try_flatten()
        .and_then(move |reply| transcode::reply(method, reply, transcode::AS_RESULT));
    through_first_error(lines.boxed()).boxed()
}

/// Ends when the client has gone. `received` counts the bytes that have been read from the socket.
async fn receive(
    mut incoming: impl Stream<Item = Result<Message, Error>> + Unpin,
    received: &AtomicUsize,
    mut unfinished: Unfinished,
    limit: usize,
    is_two_way: bool,
    payloads: mpsc::Sender<RpcResult<Bytes>>,
) -> RpcResult<()> {
    loop {
        let message = poll_fn(|context| {
            let polled = incoming.poll_next_unpin(context);
            match unfinished.grow_to(received.load(Relaxed)) {
                Ok(()) => polled.map(Ok),
                Err(refusal) => Poll::Ready(Err(refusal)),
            }
        });
        let payload = match message.await? {
            Some(Ok(Message::Text(text))) => text.into(),
            Some(Ok(Message::Binary(bytes))) => bytes,
            Some(Ok(Message::Close(_)) | Err(Error::Io(_))) | None => return Ok(()),
            // A ping may come between the parts of a message, which are still held.
            Some(Ok(other)) => {
                let frame_bytes = other.len() + CONTROL_HEADER_BYTES;
                received.store(received.load(Relaxed).saturating_sub(frame_bytes), Relaxed);
                continue;
            }
            Some(Err(Error::Capacity(_))) if is_two_way => {
                let text =
                    format!("the message is larger than {limit} bytes; send one request in each");
                return Err(RpcError::new(Code::ResourceExhausted, text));
            }
            Some(Err(Error::Capacity(_))) => return Err(split::too_large(limit)),
            Some(Err(error)) => {
                return Err(RpcError::new(Code::InvalidArgument, error.to_string()));
            }
        };
        // A call that takes one request has stopped listening after it.
        _ = payloads.send(Ok(payload)).await;
        received.store(0, Relaxed);
        // The codec keeps its room, which for other calls may be large, and so stays counted.
        if is_two_way {
            unfinished.clear();
        }
    }
}
