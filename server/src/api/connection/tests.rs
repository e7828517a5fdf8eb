//! gRPC and the connection handler, against a service that echoes.

use std::io::Write;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::{BoxFuture, join_all, pending};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http::Request;
use quorate_proto::{Code, Method, RpcError};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadBuf, duplex};
use tokio::sync::Barrier;
use tokio::task::JoinHandle;

use super::authority::AuthorityMask;
use super::*;
use crate::api::{ApiSettings, V2Route};
use crate::config::Keepalive;
use crate::net::grpc_frame::{self, Decoder, framed};
use crate::runtime::Runtime;
use crate::service::{
    Budget, Caller, Probe, Replies, Reply, Requests, RpcResult, Service, Shares, Versions,
};

const BATCH: usize = 300;
const PIECE_BYTES: usize = 64 << 10;
const PIECES: usize = 200;

struct Echo {
    shares: Arc<Shares>,
    batch: Barrier,
    pieces_made: Arc<AtomicUsize>,
    /// Each waiting call holds a clone.
    waiting: Arc<()>,
}

impl Service for Echo {
    fn shares(&self) -> &Arc<Shares> {
        &self.shares
    }

    fn user_of(&self, _: &str) -> Option<Arc<str>> {
        None
    }

    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        Box::pin(async move {
            match method {
                Method::Txn => _ = self.batch.wait().await,
                Method::Lock => {
                    let _held = self.waiting.clone();
                    pending::<()>().await;
                }
                Method::Hash => {
                    let room = caller.party.take(Budget::Backups, 32)?;
                    return Ok(Reply::Whole(vec![0; 8 << 20].into()).holding(Some(room)));
                }
                Method::Compact => return Err(RpcError::new(Code::OutOfRange, "100% é\n")),
                Method::Status => {
                    let Caller { token, common_name, require_leader, .. } = caller;
                    return Ok(Reply::Whole(
                        format!("{token:?} {common_name:?} {require_leader}").into(),
                    ));
                }
                Method::Range => {
                    let made = self.pieces_made.clone();
                    let pieces = (0..PIECES).map(move |at| {
                        made.fetch_add(1, SeqCst);
                        Ok(vec![at as u8; PIECE_BYTES].into())
                    });
                    return Ok(Reply::Pieces {
                        len: PIECES * PIECE_BYTES,
                        pieces: futures_util::stream::iter(pieces).boxed(),
                    });
                }
                _ => {}
            }
            Ok(Reply::Whole(request))
        })
    }

    fn stream(
        self: Arc<Self>,
        _: Method,
        _: Caller,
        requests: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>> {
        async { Ok(requests.map_ok(Reply::Whole).boxed()) }.boxed()
    }

    fn probe(&self, _: Probe) -> BoxFuture<'_, Result<(), String>> {
        pending().boxed()
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        pending().boxed()
    }
}

struct CountedWrites(DuplexStream, Arc<AtomicUsize>);

type Io<T> = Poll<std::io::Result<T>>;

impl AsyncRead for CountedWrites {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Io<()> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl AsyncWrite for CountedWrites {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Io<usize> {
        self.1.fetch_add(1, SeqCst);
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Io<()> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Io<()> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

struct Server {
    echo: Arc<Echo>,
    writes: Arc<AtomicUsize>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

fn settings() -> ApiSettings {
    ApiSettings {
        max_request_bytes: 1536 << 10,
        max_concurrent_streams: u32::MAX,
        keepalive: None,
        slow_request: Duration::from_secs(1),
        gateway: true,
        pprof: false,
        cors: Vec::new(),
        host_whitelist: Vec::new(),
    }
}

fn start(settings: ApiSettings) -> (Server, DuplexStream) {
    let (pieces_made, waiting, writes) = Default::default();
    let echo = Arc::new(Echo {
        shares: Shares::new(Runtime::current(), 1),
        batch: Barrier::new(BATCH),
        pieces_made,
        waiting,
    });
    let (near, far) = duplex(1 << 20);
    let stream = CountedWrites(far, Arc::clone(&writes));
    let info = ConnectionInfo { common_name: Some("alice".into()), ..Default::default() };
    let (api, stop) = (
        Api::new(echo.clone(), settings, V2Route::Off, Default::default(), None),
        CancellationToken::new(),
    );
    let task = tokio::spawn(api.serve_connection(stream, info, Routes::All, stop.clone()));
    (Server { echo, writes, stop, task }, near)
}

struct Client(SendRequest<Bytes>);

async fn connect_with(settings: ApiSettings) -> (Server, Client) {
    let (server, stream) = start(settings);
    let mut builder = h2::client::Builder::new();
    let handshake = builder.initial_connection_window_size(16 << 20).handshake(stream);
    let (client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    (server, Client(client))
}

async fn connect() -> (Server, Client) {
    connect_with(settings()).await
}

type Headers<'a> = &'a [(&'a str, &'a str)];

impl Client {
    fn open(&self, path: &str, headers: Headers) -> (ResponseFuture, SendStream<Bytes>) {
        let mut request = Request::post(format!("http://host{path}"));
        for (name, value) in [("content-type", "application/grpc")].iter().chain(headers) {
            request = request.header(*name, *value);
        }
        self.0.clone().send_request(request.body(()).unwrap(), false).unwrap()
    }

    fn send(&self, path: &str, headers: Headers, body: Bytes) -> ResponseFuture {
        let (response, mut requests) = self.open(path, headers);
        requests.send_data(body, true).unwrap();
        response
    }

    async fn call(&self, method: Method, headers: Headers<'_>, request: &[u8]) -> RpcResult<Bytes> {
        finish(self.send(method.path(), headers, framed(request))).await
    }

    async fn refusal(&self, path: &str, headers: Headers<'_>, body: Bytes) -> String {
        let error = finish(self.send(path, headers, body)).await.unwrap_err();
        format!("{:?}: {error}", error.code)
    }
}

async fn finish(response: ResponseFuture) -> RpcResult<Bytes> {
    let (head, mut body) = response.await.unwrap().into_parts();
    if let Some(status) = grpc_frame::read_status(&head.headers) {
        assert!(body.is_end_stream());
        return Err(status.unwrap_err());
    }
    let mut decoder = Decoder::new(usize::MAX);
    while let Some(data) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(data.len()).unwrap();
        decoder.push(data);
    }
    grpc_frame::read_status(&body.trailers().await.unwrap().unwrap()).unwrap()?;
    Ok(decoder.pop().unwrap().unwrap().bytes)
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.unwrap();
}

fn gzipped(message: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    [&[1], &framed(&encoder.finish().unwrap())[1..]].concat().into()
}

#[tokio::test]
async fn messages_up_to_the_limit_come_back_whole() {
    let (_server, client) = connect().await;
    for len in [0, 1, 255, 16_384, 2 << 20] {
        let message: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        assert!(client.call(Method::Put, &[], &message).await.unwrap() == message, "{len}");
    }
    let zipped = client.send(Method::Put.path(), &[("grpc-encoding", "gzip")], gzipped(b"teal"));
    assert_eq!(finish(zipped).await.unwrap(), "teal");
}

#[tokio::test]
async fn refusals_have_grpc_gos_texts_and_leave_the_connection_usable() {
    let (_server, client) = connect().await;
    let (put, gzip, one) = (Method::Put.path(), [("grpc-encoding", "gzip")], framed(b"x"));
    let too_large = vec![0; (2 << 20) + 1];
    #[rustfmt::skip]
    let cases: [(&str, Headers, Bytes, &str); 13] = [
        (put, &[], framed(&too_large), "ResourceExhausted: grpc: received message larger than max (2097153 vs. 2097152)"),
        (put, &gzip, gzipped(&too_large), "ResourceExhausted: grpc: received message after decompression larger than max 2097152"),
        (put, &gzip, Bytes::from_static(b"\x01\0\0\0\x01x"), "Internal: grpc: failed to decompress"),
        (put, &[], gzipped(b"x"), "Internal: grpc: compressed flag set with identity or empty encoding"),
        (put, &[("grpc-encoding", "snappy")], one.clone(), r#"Unimplemented: grpc: Decompressor is not installed for grpc-encoding "snappy""#),
        (put, &[], one.slice(..5), "Internal: unexpected EOF"),
        (put, &[], Bytes::new(), "Internal: cardinality violation: received no request message"),
        (put, &[], one.repeat(2).into(), "Internal: cardinality violation: received multiple"),
        (put, &[("grpc-timeout", "123456789S")], one.clone(), "Internal: malformed grpc-timeout"),
        ("/etcdserverpb.KV/Get", &[], one.clone(), "Unimplemented: unknown method Get for service etcdserverpb.KV"),
        ("/other.KV/Put", &[], one.clone(), "Unimplemented: unknown service other.KV"),
        ("/Put", &[], one.clone(), r#"Unimplemented: malformed method name: "/Put""#),
        (Method::Compact.path(), &[], one.clone(), "OutOfRange: 100% é\n"),
    ];
    for (path, headers, body, expected) in cases {
        let refusal = client.refusal(path, headers, body).await;
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    assert_eq!(client.call(Method::Put, &[], b"still").await.unwrap(), "still");
}

#[tokio::test]
async fn the_caller_comes_from_metadata_and_the_certificate() {
    let (_server, client) = connect().await;
    let cases: [(Headers, &str); 4] = [
        (&[], r#"None Some("alice") false"#),
        (&[("grpcgateway-accept", "*/*"), ("hasleader", "true")], "None None true"),
        (&[("authorization", "Bearer b")], r#"Some("b") Some("alice") false"#),
        (&[("authorization", "b"), ("token", "t")], r#"Some("t") Some("alice") false"#),
    ];
    for (headers, expected) in cases {
        assert_eq!(client.call(Method::Status, headers, b"").await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_deadline_ends_a_call_and_a_stream() {
    let (server, client) = connect().await;
    let soon = [("grpc-timeout", "5m")];
    assert_eq!(
        client.call(Method::Lock, &soon, b"").await.unwrap_err().code,
        Code::DeadlineExceeded
    );
    assert_eq!(Arc::strong_count(&server.echo.waiting), 1);
    let (response, _open) = client.open(Method::Watch.path(), &soon);
    assert_eq!(finish(response).await.unwrap_err().code, Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_stream_sends_its_headers_before_any_message() {
    let (_server, client) = connect().await;
    let (response, mut requests) = client.open(Method::Watch.path(), &[]);
    let mut replies = response.await.unwrap().into_body();
    for message in [&b"one"[..], b"two"] {
        requests.send_data(framed(message), false).unwrap();
        assert_eq!(replies.data().await.unwrap().unwrap(), framed(message));
    }
}

#[tokio::test]
async fn hundreds_of_calls_run_at_once_and_their_replies_share_writes() {
    let (server, client) = connect().await;
    client.call(Method::Put, &[], b"settings are exchanged").await.unwrap();
    let replies = join_all((0..BATCH).map(|_| client.call(Method::Txn, &[], &[7; 2000]))).await;
    assert!(replies.into_iter().all(|reply| reply.unwrap().len() == 2000));
    assert!(server.writes.load(SeqCst) < BATCH / 10, "{:?}", server.writes);
}

#[tokio::test]
async fn a_large_reply_is_made_only_as_fast_as_it_is_read() {
    let (server, client) = connect().await;
    let unread = client.send(Method::Range.path(), &[], framed(b""));
    for _ in 0..20 {
        client.call(Method::Put, &[], b"others go on").await.unwrap();
    }
    assert!((1..10).contains(&server.echo.pieces_made.load(SeqCst)));
    let reply = finish(unread).await.unwrap();
    assert!(reply.chunks(PIECE_BYTES).map(|piece| usize::from(piece[0])).eq(0..PIECES));
}

#[tokio::test]
async fn cancelled_calls_are_dropped_and_cost_no_connection() {
    let (server, client) = connect().await;
    let waiting = || Arc::strong_count(&server.echo.waiting) - 1;
    let mut calls: Vec<_> = (0..1500).map(|_| client.open(Method::Lock.path(), &[])).collect();
    calls.iter_mut().for_each(|call| call.1.send_data(framed(b""), true).unwrap());
    until(|| waiting() == calls.len()).await;
    calls.iter_mut().for_each(|call| call.1.send_reset(Reason::CANCEL));
    until(|| waiting() == 0).await;
    assert_eq!(client.call(Method::Put, &[], b"still").await.unwrap(), "still");
}

#[tokio::test]
async fn stopping_lets_calls_finish_and_then_closes() {
    let (server, client) = connect().await;
    let (response, mut request) = client.open(Method::Put.path(), &[]);
    client.call(Method::Put, &[], b"the first has arrived").await.unwrap();
    server.stop.cancel();
    until(|| client.0.clone().ready().now_or_never().is_some_and(|ready| ready.is_err())).await;
    request.send_data(framed(b"late"), true).unwrap();
    assert_eq!(finish(response).await.unwrap(), "late");
    server.task.await.unwrap();
}

#[tokio::test]
async fn max_concurrent_streams_is_announced() {
    let (_server, client) =
        connect_with(ApiSettings { max_concurrent_streams: 3, ..settings() }).await;
    client.call(Method::Put, &[], b"").await.unwrap();
    assert_eq!(client.0.current_max_send_streams(), 3);
}

const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A Put whose `:authority` is the given HPACK field, and whose message is `mark`.
fn raw_put(stream: u32, authority: &[u8], mark: &[u8]) -> Vec<u8> {
    let rest = b"\x04\x14/etcdserverpb.KV/Put\x0f\x10\x10application/grpc";
    let block = [b"\x83\x86", authority, rest].concat();
    [frame(1, END_HEADERS, stream, &block), frame(0, END_STREAM, stream, &framed(mark))].concat()
}

async fn read_until(stream: &mut DuplexStream, mark: &[u8]) {
    let mut seen = Vec::new();
    while !seen.windows(mark.len()).any(|window| window == mark) {
        let read = timeout(Duration::from_secs(60), stream.read_buf(&mut seen)).await;
        assert_ne!(read.unwrap().unwrap(), 0, "closed after {}", seen.escape_ascii());
    }
}

#[tokio::test]
async fn any_authority_is_accepted() {
    let (_server, mut stream) = start(settings());
    stream.write_all(GREETING).await.unwrap();
    let long = [&b"\x01\x7f\x49"[..], &[b'/'; 200]].concat();
    let authorities: [&[u8]; 7] = [
        b"\x41\x0b/run/a.sock",
        b"\xbe",
        b"\x01\x13#initially=[a:2379]",
        b"\x40\x0a:authority\x0dunix%2Fa.sock",
        b"\x41\x83\x61\x86\x18",
        b"\x41\x85\x61\x86\x18\x61\x8f",
        &long,
    ];
    for (id, authority) in (1..).step_by(2).zip(authorities) {
        let mark = format!("echo {id}");
        stream.write_all(&raw_put(id, authority, mark.as_bytes())).await.unwrap();
        read_until(&mut stream, mark.as_bytes()).await;
    }
}

#[test]
fn only_the_authority_is_masked_however_the_input_is_cut() {
    let input = |host: &[u8; 4]| {
        let padded = [b"\x02prior\x3f\xe1\x1f\x41\x04", &host[..2], b"\x41\x04"].concat();
        let continued = [&host[2..], b"\x40\x0a:authoritx\x02/a\x00\x00\x00"].concat();
        let data = frame(0, 0, 1, b"\x41\x04/a/b");
        let next = raw_put(3, &[b"\x10\x0a:authority\x04", &host[..]].concat(), b"");
        [GREETING, &frame(1, 0x28, 1, &padded), &frame(9, 4, 1, &continued), &data, &next].concat()
    };
    for size in 1..60 {
        let (mut mask, mut bytes) = (AuthorityMask::default(), input(b"/a/b"));
        bytes.chunks_mut(size).for_each(|chunk| mask.apply(chunk));
        assert_eq!(bytes, input(b"xxxx"), "in pieces of {size}");
    }
}

#[test]
fn a_huffman_coded_authority_of_any_length_stays_valid_and_does_not_grow() {
    let (tilde, a) = ("1111111111101", "00011");
    for (code, letters) in (1..50).flat_map(|letters| [(tilde, letters), (a, letters)]) {
        let bits = code.repeat(letters) + "1111111";
        let to_byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | (bit - b'0'));
        let text: Vec<u8> = bits.as_bytes().chunks_exact(8).map(to_byte).collect();
        let field = [&[0x41, 0x80 | text.len() as u8], &text[..]].concat();
        fuzzing::authority(&[GREETING, &raw_put(1, &field, b"")].concat());
    }
}

proptest::proptest! {
    #[test]
    fn masking_noise_does_not_depend_on_where_it_is_cut(block: Vec<u8>, flags: u8, size in 1..20usize) {
        let mut whole = [GREETING, &frame(1, flags, 1, &block), &block].concat();
        let (mut cut, mut mask) = (whole.clone(), AuthorityMask::default());
        AuthorityMask::default().apply(&mut whole);
        cut.chunks_mut(size).for_each(|chunk| mask.apply(chunk));
        proptest::prop_assert_eq!(whole, cut);
    }
}

#[tokio::test]
async fn calls_cancelled_before_they_are_accepted_cost_no_connection() {
    let (_server, mut stream) = start(settings());
    let mut burst = GREETING.to_vec();
    for id in (1..1000).step_by(2) {
        burst.extend(raw_put(id, b"\x01\x01a", b""));
        burst.extend(frame(3, 0, id, &u32::from(Reason::CANCEL).to_be_bytes()));
    }
    burst.extend(raw_put(1001, b"\x01\x01a", b"still served"));
    stream.write_all(&burst).await.unwrap();
    read_until(&mut stream, b"still served").await;
}

#[tokio::test]
async fn a_client_that_answers_no_ping_is_dropped() {
    let brief = Duration::from_millis(10);
    let keepalive = Some(Keepalive { interval: brief, timeout: brief });
    let (server, mut stream) = start(ApiSettings { keepalive, ..settings() });
    stream.write_all(GREETING).await.unwrap();
    timeout(Duration::from_secs(60), server.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_http1_head_that_never_ends_is_refused_at_its_limit() {
    let (_server, mut stream) = start(settings());
    stream.write_all(b"GET /version HTTP/1.1\r\nX-Long: ").await.unwrap();
    stream.write_all(&vec![b'a'; 408 << 10]).await.unwrap();
    read_until(&mut stream, b"HTTP/1.1 431").await;
}

#[tokio::test(start_paused = true)]
async fn a_whole_reply_gives_its_room_up_though_the_socket_is_full() {
    let (server, stream) = start(settings());
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(16 << 20).initial_connection_window_size(16 << 20);
    let (client, mut connection) = builder.handshake(stream).await.unwrap();
    let _reply = Client(client).send(Method::Hash.path(), &[], framed(b""));
    assert!((&mut connection).now_or_never().is_none());
    tokio::time::sleep(Duration::from_millis(100)).await;

    let other = server.echo.shares.party("other");
    assert!(other.try_reserve(Budget::Backups, 32).is_none());
    timeout(Duration::from_secs(3), other.reserve(Budget::Backups, 32)).await.unwrap();
}
