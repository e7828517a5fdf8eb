use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, pending};
use futures_util::{FutureExt, SinkExt};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use prost::Message;
use quorate_proto::error::CORRUPT;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::{
    DeleteRangeResponse, LeaseLeasesResponse, LeaseStatus, LeaseTimeToLiveResponse, PutResponse,
    RangeResponse, ResponseHeader, ResponseOp, TxnResponse, WatchResponse,
};
use quorate_proto::mvccpb::{Event, KeyValue};
use quorate_proto::{Code, Method};
use tokio::io::{DuplexStream, duplex};
use tokio_tungstenite::tungstenite::Message as Sent;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::*;
use crate::api::gateway::transcode::{self, AS_RESULT, reply_kind};
use crate::api::{Api, ApiSettings, Routes, V2Route};
use crate::runtime::Runtime;
use crate::service::{Caller, Probe, Replies, Requests, Service, Shares, Versions};

fn whole(method: Method, encoded: &[u8]) -> RpcResult<String> {
    let mut json = Vec::new();
    write_json(reply_kind(method), Bytes::copy_from_slice(encoded), &mut json)?;
    Ok(format!("{{\"result\":{}}}\n", String::from_utf8(json).unwrap()))
}

/// The pieces take their lengths from `cuts`, and the last has the rest.
fn in_pieces(len: usize, encoded: &[u8], cuts: &[usize]) -> Reply {
    let mut rest = Bytes::copy_from_slice(encoded);
    let mut pieces: Vec<_> = cuts.iter().map(|&cut| rest.split_to(cut.min(rest.len()))).collect();
    pieces.push(rest);
    Reply::Pieces { len, pieces: stream::iter(pieces).map(Ok).boxed() }
}

fn streamed(method: Method, reply: Reply, chunk_bytes: usize) -> RpcResult<String> {
    let mut converter = Converter::new(reply_kind(method), reply, AS_RESULT, chunk_bytes);
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let mut text = Vec::new();
        while !converter.is_finished() {
            let chunk = converter.next_chunk().await?;
            assert!(!chunk.is_empty());
            text.extend(chunk);
        }
        Ok(String::from_utf8(text).unwrap())
    })
}

fn number() -> impl Strategy<Value = i64> {
    prop_oneof![Just(0), 0..300_i64, any::<i64>()]
}

fn blob() -> impl Strategy<Value = Bytes> {
    prop_oneof![vec(any::<u8>(), 0..4), vec(any::<u8>(), 0..200)].prop_map(Bytes::from)
}

fn header() -> impl Strategy<Value = Option<ResponseHeader>> {
    option::of(number().prop_map(|revision| ResponseHeader { revision, ..Default::default() }))
}

prop_compose! {
    fn kv()(key in blob(), value in blob(), version in number(), lease in number()) -> KeyValue {
        KeyValue { key, value, version, lease, ..Default::default() }
    }
}

prop_compose! {
    fn range()(header in header(), kvs in vec(kv(), 0..6), more: bool, count in number())
    -> RangeResponse {
        RangeResponse { header, kvs, more, count }
    }
}

prop_compose! {
    fn delete()(header in header(), deleted in number(), prev_kvs in vec(kv(), 0..6))
    -> DeleteRangeResponse {
        DeleteRangeResponse { header, deleted, prev_kvs }
    }
}

prop_compose! {
    fn event()(r#type in 0..3, kv in option::of(kv()), prev_kv in option::of(kv())) -> Event {
        Event { r#type, kv, prev_kv }
    }
}

prop_compose! {
    fn watch()(
        header in header(),
        watch_id in number(),
        cancel_reason in "[a:\"\\\\\n é{}\\[\\],]{0,20}",
        fragment: bool,
        events in vec(event(), 0..6),
    ) -> WatchResponse {
        WatchResponse { header, watch_id, cancel_reason, fragment, events, ..Default::default() }
    }
}

prop_compose! {
    fn time_to_live()(header in header(), ttl in number(), keys in vec(blob(), 0..9))
    -> LeaseTimeToLiveResponse {
        LeaseTimeToLiveResponse { header, ttl, keys, ..Default::default() }
    }
}

prop_compose! {
    fn leases()(header in header(), ids in vec(number(), 0..40)) -> LeaseLeasesResponse {
        let leases = ids.into_iter().map(|id| LeaseStatus { id }).collect();
        LeaseLeasesResponse { header, leases }
    }
}

fn txn_of(response: impl Strategy<Value = Response>) -> impl Strategy<Value = TxnResponse> {
    let op = option::weighted(0.9, response).prop_map(|response| ResponseOp { response });
    (header(), any::<bool>(), vec(op, 0..4))
        .prop_map(|(header, succeeded, responses)| TxnResponse { header, succeeded, responses })
}

fn txn() -> impl Strategy<Value = TxnResponse> {
    let put = |prev_kv| Response::ResponsePut(PutResponse { header: None, prev_kv });
    let plain = prop_oneof![
        range().prop_map(Response::ResponseRange),
        delete().prop_map(Response::ResponseDeleteRange),
        option::of(kv()).prop_map(put),
    ];
    txn_of(plain.prop_recursive(4, 16, 3, |inner| txn_of(inner).prop_map(Response::ResponseTxn)))
}

fn any_reply() -> impl Strategy<Value = (Method, Vec<u8>)> {
    prop_oneof![
        range().prop_map(|it| (Method::Range, it.encode_to_vec())),
        txn().prop_map(|it| (Method::Txn, it.encode_to_vec())),
        delete().prop_map(|it| (Method::DeleteRange, it.encode_to_vec())),
        watch().prop_map(|it| (Method::Watch, it.encode_to_vec())),
        time_to_live().prop_map(|it| (Method::LeaseTimeToLive, it.encode_to_vec())),
        leases().prop_map(|it| (Method::LeaseLeases, it.encode_to_vec())),
    ]
}

/// Small chunks make small replies take every path of large ones.
fn chunk_bytes() -> impl Strategy<Value = usize> {
    prop_oneof![1..20_usize, 1..600_usize]
}

proptest! {
    #[test]
    fn the_text_is_that_of_the_whole_conversion(
        (method, encoded) in any_reply(),
        cuts in vec(prop_oneof![0..4_usize, 0..100_usize], 0..60),
        chunk_bytes in chunk_bytes(),
    ) {
        let expected = Ok(whole(method, &encoded).unwrap());
        let pieces = in_pieces(encoded.len(), &encoded, &cuts);
        prop_assert_eq!(&streamed(method, pieces, chunk_bytes), &expected);
        prop_assert_eq!(&streamed(method, Reply::Whole(encoded.into()), chunk_bytes), &expected);
    }

    #[test]
    fn a_reply_of_the_wrong_length_is_an_error(
        (method, encoded) in any_reply(),
        at: prop::sample::Index,
        chunk_bytes in chunk_bytes(),
    ) {
        prop_assume!(!encoded.is_empty());
        let start = &encoded[..at.index(encoded.len())];
        prop_assert!(streamed(method, in_pieces(encoded.len(), start, &[]), chunk_bytes).is_err());
        prop_assert!(streamed(method, in_pieces(start.len(), &encoded, &[]), chunk_bytes).is_err());
        // A cut between two fields leaves a good message.
        let cut = streamed(method, in_pieces(start.len(), start, &[]), chunk_bytes);
        prop_assert_eq!(cut.ok(), whole(method, start).ok());
    }

    #[test]
    fn a_damaged_reply_gives_an_error_or_the_right_text(
        (method, mut encoded) in any_reply(),
        tail in vec(0..40_u8, 0..4),
        damage in vec((any::<prop::sample::Index>(), prop_oneof![0..64_u8, any::<u8>()]), 0..4),
        chunk_bytes in chunk_bytes(),
    ) {
        encoded.extend(tail);
        for (at, byte) in damage.into_iter().take(encoded.len()) {
            *at.get_mut(&mut encoded) = byte;
        }
        if let Ok(text) = streamed(method, Reply::Whole(encoded.clone().into()), chunk_bytes) {
            prop_assert_eq!(Ok(text), whole(method, &encoded));
        }
    }
}

#[test]
fn fields_that_would_change_what_was_sent_are_refused() {
    let cases: [(_, Method, &[u8]); 4] = [
        ("count, then more", Method::Range, b"\x20\x01\x18\x01"),
        ("count twice", Method::Range, b"\x20\x01\x20\x02"),
        ("a list in two parts", Method::Range, b"\x12\x00\x18\x01\x12\x00"),
        ("both a range and a put", Method::Txn, b"\x1a\x04\x0a\x00\x12\x00"),
    ];
    for (case, method, encoded) in cases {
        let error = streamed(method, Reply::Whole(encoded.into()), 1).expect_err(case);
        assert!(error.message.ends_with("is out of order"), "{case}: {error}");
    }
}

#[test]
fn unknown_fields_and_default_values_are_left_out() {
    let encoded = b"\x12\x00\x78\x01\x7a\x02ab\x7d1234\x7912345678\x12\x00\x18\x00\x20\x00";
    let text = streamed(Method::Range, Reply::Whole(encoded[..].into()), 1);
    assert_eq!(text.unwrap(), "{\"result\":{\"kvs\":[{},{}]}}\n");
}

#[test]
fn nesting_is_bounded() {
    let nested = (0..MAX_DEPTH).fold(TxnResponse::default(), |inner, _| TxnResponse {
        responses: vec![ResponseOp { response: Some(Response::ResponseTxn(inner)) }],
        ..Default::default()
    });
    let error = streamed(Method::Txn, Reply::encode(&nested), 1).unwrap_err();
    assert!(error.message.contains("nests deeper"), "{error}");
}

/// The JSON of a map or of a well-known type is not that of its fields, so it cannot be spliced.
#[test]
fn every_reply_is_made_of_plain_messages() {
    let mut kinds: Vec<_> = Method::ALL.iter().copied().map(reply_kind).collect();
    let mut seen = Vec::new();
    while let Some(kind) = kinds.pop() {
        assert!(!kind.is_map_entry() && kind.package_name() != "google.protobuf", "{kind:?}");
        if !seen.contains(&kind) {
            kinds.extend(kind.fields().filter_map(|field| field.kind().as_message().cloned()));
            seen.push(kind);
        }
    }
}

fn long_list() -> Bytes {
    let kv = KeyValue { value: vec![b'v'; 1000].into(), ..Default::default() };
    RangeResponse { kvs: vec![kv; 200], ..Default::default() }.encode_to_vec().into()
}

#[tokio::test]
async fn chunks_are_small_and_the_reply_is_let_go_with_the_last() {
    let encoded = long_list();
    let reply = Reply::Whole(encoded.clone());
    let mut json = transcode::reply(Method::Range, reply, AS_RESULT).await.unwrap();
    let mut text = Vec::new();
    while let Some(chunk) = json.next_chunk().await.unwrap() {
        assert!(chunk.len() < 2 * CHUNK_BYTES);
        assert_eq!(encoded.is_unique(), json.is_finished());
        text.extend(chunk);
    }
    assert_eq!(text, whole(Method::Range, &encoded).unwrap().as_bytes());
}

fn broken_at(at: usize) -> Reply {
    let pieces = [Ok(long_list().slice(..at)), Err(CORRUPT)];
    Reply::Pieces { len: long_list().len(), pieces: stream::iter(pieces).boxed() }
}

#[tokio::test]
async fn a_failure_is_the_answer_until_a_chunk_has_been_made() {
    let failing_at = |at| transcode::reply(Method::Range, broken_at(at), AS_RESULT);
    assert_eq!(failing_at(100).await.err().map(|error| error.code), Some(Code::DataLoss));
    for at in [3 * CHUNK_BYTES, long_list().len()] {
        let json = failing_at(at).await.unwrap();
        let lines = stream::iter([json, Bytes::from("next").into()]);
        let mut sent: Vec<_> = transcode::chunks(lines).collect().await;
        assert_eq!(sent.pop(), Some(Err(CORRUPT)));
        assert!(sent.into_iter().all(|chunk| !chunk.unwrap().ends_with(b"\n")));
    }
}

struct BreaksOff(Arc<Shares>);

impl Service for BreaksOff {
    fn shares(&self) -> &Arc<Shares> {
        &self.0
    }

    fn user_of(&self, _: &str) -> Option<Arc<str>> {
        None
    }

    fn unary<'a>(&'a self, _: Method, _: &'a Caller, _: Bytes) -> BoxFuture<'a, RpcResult<Reply>> {
        async { Ok(broken_at(3 * CHUNK_BYTES)) }.boxed()
    }

    fn stream(
        self: Arc<Self>,
        _: Method,
        _: Caller,
        _: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>> {
        pending().boxed()
    }

    fn probe(&self, _: Probe) -> BoxFuture<'_, Result<(), String>> {
        pending().boxed()
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        pending().boxed()
    }
}

fn connect() -> DuplexStream {
    let settings = ApiSettings {
        max_request_bytes: 1 << 20,
        max_concurrent_streams: u32::MAX,
        keepalive: None,
        slow_request: Duration::MAX,
        gateway: true,
        pprof: false,
        cors: Vec::new(),
        host_whitelist: Vec::new(),
    };
    let (api, (near, far)) = (
        Api::new(
            Arc::new(BreaksOff(Shares::new(Runtime::current(), 1))),
            settings,
            V2Route::Off,
            Default::default(),
            None,
        ),
        duplex(1 << 20),
    );
    tokio::spawn(api.serve_connection(far, Default::default(), Routes::All, Default::default()));
    near
}

#[tokio::test]
async fn no_client_takes_a_broken_reply_for_complete() {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(connect())).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post("/v3/kv/range").header("host", "localhost");
    let response = sender.send_request(request.body(Full::new(&b"{}"[..])).unwrap());
    assert!(async { response.await?.collect().await }.await.is_err());

    let (mut socket, _) =
        tokio_tungstenite::client_async("ws://localhost/v3/kv/range", connect()).await.unwrap();
    socket.send(Sent::text("{}")).await.unwrap();
    let first = socket.next().await.unwrap().unwrap();
    assert!(matches!(&first, Sent::Close(Some(it)) if it.code == CloseCode::Error), "{first:?}");
}
