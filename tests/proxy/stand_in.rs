//! Members played by the test, which can count what reaches them and fail at a chosen moment.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use prost::Message;
use quorate_harness::request::{self, Op};
use quorate_harness::{Node, eventually, eventually_ok};
use quorate_proto::Code;
use quorate_proto::etcdserverpb::{SnapshotRequest, SnapshotResponse};
use tokio::net::{TcpListener, TcpSocket};

use crate::QUORATE;

const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Counts {
    /// Calls that were read whole and then dropped without an answer.
    swallowed: AtomicUsize,
    streamed_bytes: AtomicUsize,
}

/// A proxy in front of two members that swallow most calls, and stream some without end.
async fn start(flags: &[&str]) -> (Node, Arc<Counts>) {
    let (url, counts) = start_members(None).await;
    let proxy = start_proxy(&url, flags).await;
    eventually("the proxy to be live", async || proxy.http().get("/livez").await.status == 200)
        .await;
    (proxy, counts)
}

/// Returns the peer URL of one. Given a `client_url`, they advertise that in place of their own.
async fn start_members(client_url: Option<&str>) -> (String, Arc<Counts>) {
    let (counts, mut listeners) = (Arc::<Counts>::default(), Vec::new());
    for _ in 0..2 {
        listeners.push(TcpListener::bind("127.0.0.1:0").await.unwrap());
    }
    let urls =
        Vec::from_iter(listeners.iter().map(|it| format!("http://{}", it.local_addr().unwrap())));
    let members = urls.iter().zip(1..).map(|(url, id)| {
        let (name, clients) = (id.to_string(), [client_url.unwrap_or(url)]);
        serde_json::json!({"id": id, "name": name, "peerURLs": [url], "clientURLs": clients})
    });
    let members = Bytes::from(serde_json::Value::from_iter(members).to_string());
    for (listener, id) in listeners.into_iter().zip(1..) {
        let (counts, members) = (counts.clone(), members.clone());
        let service =
            hyper::service::service_fn(move |it| answer(it, id, counts.clone(), members.clone()));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, service) = (auto::Builder::new(TokioExecutor::new()), service.clone());
                tokio::spawn(async move {
                    server.serve_connection(TokioIo::new(stream), service).await
                });
            }
        });
    }
    (urls[0].clone(), counts)
}

async fn start_proxy(peer_url: &str, flags: &[&str]) -> Node {
    let mut proxy = Node::new(QUORATE, "proxy");
    proxy.flags = vec!["--proxy=on".into(), format!("--initial-cluster=1={peer_url}")];
    proxy.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
    proxy.start().await;
    proxy
}

async fn answer(
    request: Request<Incoming>,
    id: u8,
    counts: Arc<Counts>,
    members: Bytes,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>, &'static str> {
    let (head, body) = request.into_parts();
    if head.uri.path() == "/v2/keys/unread" {
        std::future::pending().await
    }
    let is_ping = body.collect().await.map_err(|_| "hung up")?.to_bytes() == [0; 5].as_slice();
    let reply = Response::builder().header("x-etcd-cluster-id", "1");
    let reply = match head.uri.path() {
        "/members" => reply.body(Full::new(members).boxed_unsync()),
        "/etcdserverpb.KV/Range" if is_ping => {
            reply.header("grpc-status", "3").body(Default::default())
        }
        "/etcdserverpb.Maintenance/Snapshot" | "/v2/keys/endless" => {
            let piece =
                SnapshotResponse { blob: vec![0; PIECE_BYTES].into(), ..Default::default() };
            let len = (piece.encoded_len() as u32).to_be_bytes();
            let piece = Bytes::from([&[0], &len[..], &piece.encode_to_vec()].concat());
            let pieces = stream::repeat(piece).map(move |piece| {
                counts.streamed_bytes.fetch_add(piece.len(), SeqCst);
                Ok(Frame::data(piece))
            });
            reply.body(StreamBody::new(pieces).boxed_unsync())
        }
        "/v2/keys/who" => reply.body(Full::from(id.to_string()).boxed_unsync()),
        "/v2/keys/slow" => std::future::pending().await,
        _ => {
            counts.swallowed.fetch_add(1, SeqCst);
            return Err("swallowed");
        }
    };
    Ok(reply.unwrap())
}

#[tokio::test]
async fn a_write_that_was_sent_is_never_sent_again() {
    let (proxy, counts) = start(&[]).await;
    let (client, http) = (proxy.client(), proxy.http());
    let times_sent = || counts.swallowed.swap(0, SeqCst);
    let txn = |op| client.txn(request::txn([op]));

    assert_eq!(
        (client.put("k", "v").await.unwrap_err().code(), times_sent()),
        (Code::Unavailable, 1)
    );
    assert_eq!((txn(request::delete("k").op()).await.is_err(), times_sent()), (true, 1));
    assert_eq!((http.send("PUT", "/v2/keys/k", "").await.status.as_u16(), times_sent()), (503, 1));

    assert_eq!((client.get("k").await.unwrap_err().code(), times_sent()), (Code::Unavailable, 2));
    assert_eq!((txn(request::get("k").op()).await.is_err(), times_sent()), (true, 2));
    assert_eq!((http.get("/v2/keys/k").await.status.as_u16(), times_sent()), (503, 2));
}

#[tokio::test]
async fn a_slow_client_holds_the_member_back_and_nobody_else() {
    const SOCKET_BUFFERS: usize = 64 << 20;
    let (proxy, counts) = start(&[]).await;
    let _grpc = proxy.client().maintenance().snapshot(SnapshotRequest {}).await.unwrap();
    let _v2 = proxy.http().open("GET", "/v2/keys/endless", "").await.unwrap();
    let mut streamed = 0;
    eventually("the members to stall", async || {
        tokio::time::sleep(Duration::from_millis(300)).await;
        let before = std::mem::replace(&mut streamed, counts.streamed_bytes.load(SeqCst));
        assert!(streamed < SOCKET_BUFFERS, "the proxy took {streamed} bytes");
        streamed == before
    })
    .await;
    let mut other = proxy.client().maintenance().snapshot(SnapshotRequest {}).await.unwrap();
    for _ in 0..50 {
        assert_eq!(other.get_mut().message().await.unwrap().unwrap().blob.len(), PIECE_BYTES);
    }
}

#[tokio::test]
async fn the_read_timeout_bounds_the_wait_for_a_reply() {
    let (proxy, _) = start(&["--proxy-read-timeout=200"]).await;
    let reply = proxy.http().get("/v2/keys/slow").await;
    assert!(reply.status == 503 && reply.text().contains("--proxy-read-timeout"), "{reply:?}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_write_timeout_drops_a_member_that_takes_no_data() {
    let (proxy, _) = start(&["--proxy-write-timeout=1000"]).await;
    let reply = proxy.http().send("PUT", "/v2/keys/unread", "v".repeat(1 << 20)).await;
    assert!(reply.status == 503 && reply.text().contains("timed out"), "{reply:?}");
}

#[tokio::test]
async fn a_member_that_answers_again_is_avoided_until_the_failure_wait_is_over() {
    for (wait, is_over) in
        [("--proxy-failure-wait=3600000", false), ("--proxy-failure-wait=0", true)]
    {
        let (mut proxy, _) = start(&[wait]).await;
        let http = proxy.http();
        let who = async || http.get("/v2/keys/who").await.text().parse::<u8>().unwrap();
        let first = who().await;
        assert_eq!(http.send("PUT", "/v2/keys/k", "").await.status, 503);
        proxy.wait_for_log("a member answers again").await;
        assert_eq!(who().await == first, is_over, "{wait}");
    }
}

#[tokio::test]
async fn the_dial_timeout_bounds_the_wait_for_a_peer_port_and_a_client_port() {
    // Once its backlog is full, a listener ignores callers as a dead host does.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let (address, mut backlog) = (listener.local_addr().unwrap(), Vec::new());
    let ignored = loop {
        match TcpStream::connect_timeout(&address, Duration::from_millis(250)) {
            Ok(stream) => backlog.push(stream),
            Err(error) => break error,
        }
    };
    assert_eq!(ignored.kind(), ErrorKind::TimedOut);

    let silent = format!("http://{address}");
    let (leads_to_silence, _) = start_members(Some(&silent)).await;
    for peer_url in [&silent, &leads_to_silence] {
        let proxy = start_proxy(peer_url, &["--proxy-dial-timeout=150"]).await;
        let reason = format!("{silent}: 127.0.0.1 did not answer in 150ms");
        eventually_ok("the reason", async || {
            let refusal = proxy.client().get("k").await.unwrap_err();
            assert_eq!(refusal.code(), Code::Unavailable);
            refusal.message().contains(&reason).then_some(()).ok_or(refusal)
        })
        .await;
    }
}
