//! Replies that the gateway converts as the client reads them.

use futures_util::{SinkExt, StreamExt};
use quorate_harness::{Node, in_time};
use serde_json::{Value, json};
use tokio_tungstenite::client_async;
use tokio_tungstenite::tungstenite::Message;

use crate::{QUORATE, b64};

/// The only message that answers `request`.
async fn over_websocket(node: &Node, path: &str, request: &str) -> String {
    let target = node.target();
    let url = format!("ws://{}{path}", target.authority());
    let stream = target.connect("http/1.1").await.unwrap();
    let (mut socket, _) = client_async(url, stream).await.unwrap();
    socket.send(Message::text(request)).await.unwrap();
    let reply = in_time("the reply", socket.next()).await.unwrap().unwrap();
    assert!(reply.is_text());
    assert!(in_time("the close", socket.next()).await.unwrap().unwrap().is_close());
    reply.to_text().unwrap().into()
}

#[tokio::test]
async fn a_large_list_arrives_whole_over_http_and_a_websocket() {
    let node = Node::single(QUORATE, &[]).await;
    let (client, http) = (node.client(), node.http());
    let mut kvs = Vec::new();
    for index in 0..120 {
        let key = format!("k{index:03}");
        let value = key.repeat(if index % 40 == 7 { 50_000 } else { 10 * index + 1 });
        let revision = client.put(&key, &value).await.unwrap().to_string();
        kvs.push(json!({
            "key": b64(key),
            "create_revision": revision,
            "mod_revision": revision,
            "version": "1",
            "value": b64(value),
        }));
    }
    let small = http.post("/v3/kv/range", json!({"key": b64("k000")}).to_string()).await;
    assert_eq!(small.header("content-length"), Some(&*small.body.len().to_string()));
    let expected = json!({"header": small.json()["header"], "kvs": kvs, "count": "120"});

    let request = json!({"key": b64("k"), "range_end": b64("l")}).to_string();
    let list = http.post("/v3/kv/range", request.clone()).await;
    assert_eq!(list.header("content-type"), Some("application/json"));
    assert_eq!(list.header("content-length"), None);
    assert!(list.json() == expected);
    assert!(over_websocket(&node, "/v3/kv/range", &request).await == list.text());

    let lines = http.post("/v3/kv/rangestream", request).await.text();
    assert!(lines.ends_with("}\n"));
    let streamed = lines.lines().flat_map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        line["result"]["range_response"]["kvs"].as_array().cloned().unwrap_or_default()
    });
    assert!(streamed.eq(kvs));
}
