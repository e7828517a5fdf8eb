//! Requests and answers as etcd would send them, and as nobody should.

use bytes::BytesMut;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use prost::Message as _;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::net::{self, HttpClient};

/// Member 2, which knows member 1 and has seen member 9 removed.
fn receiver() -> End {
    let end = End::start(2);
    end.transport.set_members(&[MemberInfo { id: 1, ..Default::default() }], &[9]);
    end
}

/// With the headers of member 1, but for `changes`.
async fn call(
    end: &End,
    line: &str,
    changes: &[(&'static str, &str)],
    body: &[u8],
) -> Response<Incoming> {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method.parse::<Method>().unwrap()).uri(path);
    let mut request = request.body(net::full(body.to_vec())).unwrap();
    let usual = [
        ("x-server-from", "1"),
        ("x-server-version", "3.4.23"),
        ("x-min-cluster-version", "3.0.0"),
        ("x-etcd-cluster-id", "c1"),
        ("x-raft-to", "2"),
    ];
    for (name, value) in usual.iter().chain(changes) {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    HttpClient::new(dialer()).request(&end.url, request).await.unwrap()
}

#[tokio::test]
async fn both_streams_open_with_a_heartbeat() {
    let end = receiver();
    let mut link_heartbeat = BytesMut::new();
    frames::encode(&message(MessageType::MsgHeartbeat, 0, 0), &mut link_heartbeat);
    for (kind, heartbeat) in [("msgapp", &[0][..]), ("message", &link_heartbeat)] {
        let mut response = call(&end, &format!("GET /raft/stream/{kind}/1"), &[], b"").await;
        assert_eq!(response.status(), 200);
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), heartbeat);
    }
}

#[tokio::test]
async fn only_a_removed_sender_gets_a_status_that_would_stop_it() {
    let mut end = receiver();
    end.transport.handshake().set_version("3.5.33".parse().unwrap());
    let (stream, post, snapshot) =
        ("GET /raft/stream/message/1", "POST /raft", "POST /raft/snapshot");
    let (good, astray) = (append(1, 1), Message { to: 3, ..append(1, 1) });
    let (good, astray) = (&good.encode_to_vec()[..], &astray.encode_to_vec()[..]);
    let framed = [&(good.len() as u64).to_be_bytes(), good].concat();
    let removed = [("x-server-from", "9")];
    let cases: [(&str, &[_], &[u8], u16, &str); _] = [
        (stream, &[("x-etcd-cluster-id", "c2")], b"", 412, "cluster ID mismatch\n"),
        (post, &[("x-etcd-cluster-id", "c2"), removed[0]], good, 412, "cluster ID mismatch\n"),
        (stream, &[("x-server-version", "2.3.0")], b"", 412, "incompatible version\n"),
        (stream, &[("x-server-version", "new")], b"", 412, "incompatible version\n"),
        (post, &[("x-min-cluster-version", "3.6.0")], good, 412, "incompatible version\n"),
        (stream, &[("x-raft-to", "3")], b"", 412, "to field mismatch\n"),
        ("GET /raft/stream/message/5", &[("x-server-from", "5")], b"", 404, "sender not found"),
        ("GET /raft/stream/message/x", &[], b"", 404, "invalid from"),
        ("GET /raft/stream/other/1", &[], b"", 404, "not found"),
        ("GET /raft/stream/msgapp/9", &removed, b"", 410, "removed member"),
        (post, &removed, good, 403, "removed member"),
        (snapshot, &removed, b"", 403, "removed member"),
        (post, &[], astray, 400, "addressed to member 3"),
        (post, &[], b"\xff\xff", 400, "decode"),
        (snapshot, &[], &framed, 400, "type 3"),
        (snapshot, &[], &framed[..10], 400, "ends inside"),
        (snapshot, &[], &[0xff; 8], 400, "over the limit"),
        ("GET /raft", &[], b"", 405, "Method Not Allowed"),
        ("POST /leases", &[], b"\xff", 400, "decode"),
        ("GET /members/hashkv", &[], b"{", 400, "EOF"),
        ("GET /raft/probing", &[], b"", 200, "{\"OK\":true,\"Now\":\"2"),
    ];
    for (line, changes, body, status, text) in cases {
        let (head, answer) = call(&end, line, changes, body).await.into_parts();
        let answer = String::from_utf8(answer.collect().await.unwrap().to_bytes().into()).unwrap();
        assert!(head.status == status && answer.contains(text), "{line} {changes:?}: {answer}");
        assert_eq!(head.headers["x-server-version"], "3.5.33");
        assert_eq!(head.headers["x-etcd-cluster-id"], "c1");
    }
    assert!(end.events.try_recv().is_err(), "nothing refused may reach raft");
    assert_eq!(call(&end, post, &[], good).await.status(), 204);
    assert_eq!(end.messages(1).await, [append(1, 1)]);
}

#[tokio::test]
async fn a_bad_stream_is_dropped_and_dialed_again() {
    let mock = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut end = End::start(2);
    end.transport
        .set_members(&[member_at(1, &format!("http://{}", mock.local_addr().unwrap()))], &[]);
    let answer = |status: &str, cluster: &str, messages: &[Message], tail: &[u8]| {
        let head = format!("HTTP/1.1 {status}\r\nX-Etcd-Cluster-ID: {cluster}\r\n\r\n");
        let mut wire = BytesMut::from(head.as_bytes());
        messages.iter().for_each(|message| frames::encode(message, &mut wire));
        [&wire, tail].concat()
    };
    for bad in [
        b"\x15\x03\x01\x00\x02\x02\x0a".to_vec(),
        answer("200 OK", "c2", &[append(1, 1)], b""),
        answer("410 Gone", "c2", &[], b""),
        answer("200 OK", "c1", &[], &[0xff; 8]),
        answer("200 OK", "c1", &[], b"\0\0\0\0\0\0\0\x01\xff"),
    ] {
        let (mut socket, _) = in_time("a dial", mock.accept()).await.unwrap();
        socket.write_all(&bad).await.unwrap();
        let _ = in_time("a hang-up", socket.read_to_end(&mut Vec::new())).await;
    }

    let (mut socket, _) = in_time("a dial", mock.accept()).await.unwrap();
    let forged = Message { from: 3, ..append(2, 1) };
    socket.write_all(&answer("200 OK", "c1", &[forged, append(3, 1)], b"")).await.unwrap();
    assert_eq!(end.event().await, PeerEvent::Messages(vec![append(3, 1)]));
}

#[tokio::test]
async fn members_of_two_clusters_never_exchange_a_message() {
    let (mut one, mut two) = (End::start(1), End::start_in(CLUSTER + 1, 2));
    one.transport.set_members(&[two.info()], &[]);
    two.transport.set_members(&[], &[1]);
    one.transport.send(append(1, 1));
    assert_eq!(one.event().await, PeerEvent::Unreachable(2));
    assert!(two.events.try_recv().is_err());
}
