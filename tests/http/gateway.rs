//! The v3 API as JSON.

use quorate_harness::{Http, Node};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Chunks, QUORATE, b64, enable_auth};

async fn call(http: &Http, path: &str, request: Value) -> Value {
    let reply = http.post(path, request.to_string()).await;
    assert_eq!(reply.status, 200, "{path}: {reply:?}");
    reply.json()
}

#[tokio::test]
async fn a_limited_range_counts_every_key_in_any_spelling() {
    let node = Node::single(QUORATE, &[]).await;
    let http = node.http();
    for n in 1..=5 {
        call(&http, "/v3/kv/put", json!({"key": b64(format!("n{n}")), "value": b64("v")})).await;
    }
    let requests = [
        (
            "/v3",
            json!({"key": b64("n1"), "range_end": b64("n5"), "limit": 2, "sort_order": "ASCEND"}),
        ),
        ("/v3", json!({"key": b64("n1"), "rangeEnd": b64("n5"), "limit": "0.2e1"})),
        ("/v3", json!({"key": b64("n1"), "rangeEnd": b64("n5"), "limit": 2.0})),
        ("/v3beta", json!({"key": b64("n1"), "rangeEnd": b64("n5"), "limit": "2", "sortOrder": 1})),
        (
            "/v3alpha",
            json!({"key": "bjE", "rangeEnd": "bjU", "limit": 2, "new": [{}], "revision": null}),
        ),
    ];
    for (prefix, request) in requests {
        let mut reply = call(&http, &format!("{prefix}/kv/range"), request).await;
        assert_eq!(reply["header"].take()["revision"], "6");
        let kv = |key, revision| json!({"key": b64(key), "create_revision": revision, "mod_revision": revision, "version": "1", "value": b64("v")});
        let expected = json!({"header": null, "kvs": [kv("n1", "2"), kv("n2", "3")], "more": true, "count": "4"});
        assert_eq!(reply, expected);
    }
    call(&http, "/v3/kv/put", json!({"key": "-_8="})).await;
    assert!(node.client().get([0xfb, 0xff]).await.unwrap().is_some());
    let nothing = call(&http, "/v3/kv/range", json!({"key": b64("absent")})).await;
    assert_eq!(Vec::from_iter(nothing.as_object().unwrap().keys()), ["header"]);
    assert_eq!(
        http.post("/v3/cluster/member/list", "").await.json()["members"][0]["name"],
        *node.name
    );
}

fn nested_txn(depth: usize) -> String {
    let put = r#"{"success":[{"request_put":{"key":"YQ=="}}]}"#;
    r#"{"success":[{"request_txn":"#.repeat(depth) + put + &"}]}".repeat(depth)
}

#[tokio::test]
async fn bad_bodies_are_refused_and_change_nothing() {
    let node = Node::single(QUORATE, &["--max-request-bytes=100000"]).await;
    let http = node.http();
    let put_of = |len| json!({"key": "YQ==", "value": b64(vec![0; len])}).to_string();
    #[rustfmt::skip]
    let cases = [
        ("kv/put", r#"{"key": "YQ==""#.into(), 400, "ends too early"),
        ("kv/put", r#"{"key" "YQ=="}"#.into(), 400, "not a valid PutRequest"),
        ("kv/put", r#"{"key": "YQ=="} {}"#.into(), 400, "second object"),
        ("kv/put", r#"{"key": "YQ=="}}"#.into(), 400, "not a JSON object"),
        ("kv/put", r#"["key"]"#.into(), 400, "not a JSON object"),
        ("kv/put", r#"{"key": "a key!"}"#.into(), 400, "base64"),
        ("kv/put", r#"{"key": "YQ==", "lease": 1.5}"#.into(), 400, "not a valid PutRequest"),
        ("kv/put", "{}".into(), 400, "etcdserver: key is not provided"),
        ("kv/put", put_of(200_000), 400, "etcdserver: request is too large"),
        ("kv/put", put_of(700_000), 413, "larger than max"),
        ("kv/put", put_of(6_000_000), 413, "--max-request-bytes"),
        ("kv/txn", nested_txn(42), 400, "nests deeper"),
        ("kv/txn", format!(r#"{{"a":{}"#, "[".repeat(100_000)), 400, "nests deeper"),
        ("watch", r#"{"create_request": {"key": "!"}}"#.into(), 400, "base64"),
        ("lease/revoke", r#"{"ID": "7"}"#.into(), 404, "etcdserver: requested lease not found"),
        ("kv/get", "{}".into(), 404, "Not Found"),
    ];
    for (path, body, status, text) in cases {
        let reply = http.post(&format!("/v3/{path}"), body).await;
        let error = reply.json();
        assert_eq!(reply.status, status, "{error}");
        assert!(error["message"].as_str().unwrap().contains(text), "{error}");
        assert!(error["error"] == error["message"] && error["code"].is_u64(), "{error}");
    }
    assert_eq!(http.get("/v3/kv/range").await.status, 501);
    assert_eq!(http.post("/v3/kv/txn", nested_txn(41)).await.status, 200);
    assert_eq!(node.client().put("a", "the second change").await.unwrap(), 3);
}

#[tokio::test]
async fn a_watch_outlives_its_body_and_flushes_each_message() {
    let node = Node::single(QUORATE, &[]).await;
    let create = |key| json!({"create_request": {"key": b64(key)}});
    let body = format!("{}\n{}", create("a"), create("b"));
    let mut watch = Chunks::open(&node.http(), "POST", "/v3/watch", body).await;
    assert_eq!(watch.next().await["result"]["created"], true);
    assert_eq!(watch.next().await["result"]["watch_id"], "1");
    for key in ["b", "a", "b"] {
        node.client().put(key, "v").await.unwrap();
        assert_eq!(watch.next().await["result"]["events"][0]["kv"]["key"], b64(key));
    }
}

#[tokio::test]
async fn a_stream_answers_each_request_while_its_body_is_open() {
    let node = Node::single(QUORATE, &[]).await;
    let lease = node.client().grant(600).await.unwrap();
    let mut stream = node.target().connect("http/1.1").await.unwrap();
    let head = "POST /v3/lease/keepalive HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).await.unwrap();
    let renewal = json!({"ID": lease.to_string()}).to_string();
    let mut seen = Vec::new();
    for (request, mark, count) in [
        (&*renewal, r#""TTL":"600""#, 1),
        (&renewal, r#""TTL":"600""#, 2),
        ("?", r#"{"error":{"code":3"#, 1),
    ] {
        for byte in request.chars() {
            stream.write_all(format!("1\r\n{byte}\r\n").as_bytes()).await.unwrap();
        }
        while String::from_utf8_lossy(&seen).matches(mark).count() < count {
            assert_ne!(
                quorate_harness::in_time(mark, stream.read_buf(&mut seen)).await.unwrap(),
                0
            );
        }
    }
}

#[tokio::test]
async fn a_token_is_taken_bare_or_as_bearer() {
    let node = Node::single(QUORATE, &["--bcrypt-cost=4"]).await;
    let http = node.http();
    enable_auth(&node.client()).await;
    let put = json!({"key": b64("a")});
    assert_eq!(
        http.post("/v3/kv/put", put.to_string()).await.json()["error"],
        "etcdserver: user name is empty"
    );
    let wrong = http.with_header("authorization", "wrong");
    assert_eq!(wrong.post("/v3/kv/put", put.to_string()).await.status, 401);
    let snapshot = wrong.post("/v3/maintenance/snapshot", "").await;
    assert_eq!((snapshot.status.as_u16(), &snapshot.json()["error"]["code"]), (401, &json!(16)));

    let login =
        call(&http, "/v3/auth/authenticate", json!({"name": "root", "password": "secret"})).await;
    let token = login["token"].as_str().unwrap();
    for (name, value) in [
        ("authorization", token),
        ("authorization", &format!("Bearer {token}")),
        ("grpc-metadata-token", token),
    ] {
        call(&http.with_header(name, value), "/v3/kv/put", put.clone()).await;
    }
}

#[tokio::test]
async fn a_reply_of_megabytes_arrives_whole() {
    let node = Node::single(QUORATE, &[]).await;
    for key in ["a", "b"] {
        node.client().put(key, vec![0xfb; 600_000]).await.unwrap();
    }
    let all = json!({"key": "AA==", "range_end": "AA=="});
    let reply = call(&node.http(), "/v3/kv/range", all.clone()).await;
    assert!(reply["kvs"][1]["value"] == b64(vec![0xfb; 600_000]));
    let streamed = node.http().post("/v3/kv/rangestream", all.to_string()).await.text();
    let last: Value = serde_json::from_str(streamed.lines().last().unwrap()).unwrap();
    assert_eq!(last["result"]["range_response"]["count"], "2");
}
