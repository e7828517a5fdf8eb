//! The gateway's calls over WebSockets.

use futures_util::{SinkExt, StreamExt};
use quorate_harness::{Io, Node, eventually, in_time};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{WebSocketStream, client_async};

use crate::{QUORATE, b64, enable_auth};

struct Socket(WebSocketStream<Box<dyn Io>>);

impl Socket {
    /// `Err` holds the HTTP status of a refusal.
    async fn open(node: &Node, path: &str, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let target = node.target();
        let mut request =
            format!("ws://{}{path}", target.authority()).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match client_async(request, target.connect("http/1.1").await.unwrap()).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    async fn ask(&mut self, request: Value) -> Value {
        self.0.send(Message::text(request.to_string())).await.unwrap();
        self.next().await.unwrap()
    }

    /// `None` for an orderly close.
    async fn next(&mut self) -> Option<Value> {
        match in_time("a message", self.0.next()).await.unwrap().unwrap() {
            Message::Text(text) => Some(serde_json::from_str(&text).unwrap()),
            Message::Close(_) => None,
            other => panic!("{other:?}"),
        }
    }
}

fn create(key: &str) -> Value {
    json!({"create_request": {"key": b64(key)}})
}

#[tokio::test]
async fn a_watch_sends_a_message_for_each_reply_and_ends_with_its_socket() {
    let mut node = Node::single(QUORATE, &[]).await;
    let mut socket = Socket::open(&node, "/v3/watch", &[]).await.unwrap();
    assert_eq!(socket.ask(create("a")).await["result"]["created"], true);
    assert_eq!(socket.ask(create("b")).await["result"]["watch_id"], "1");
    let large = "v".repeat(1 << 20);
    node.client().put("b", &large).await.unwrap();
    assert_eq!(socket.next().await.unwrap()["result"]["events"][0]["kv"]["value"], b64(large));
    socket.0.send(Message::Ping("there?".into())).await.unwrap();
    assert_eq!(socket.0.next().await.unwrap().unwrap(), Message::Pong("there?".into()));
    drop(socket);
    let none = "\netcd_debugging_mvcc_watcher_total 0\n";
    eventually(none, async || node.http().get("/metrics").await.text().contains(none)).await;

    let mut socket = Socket::open(&node, "/v3beta/watch", &[]).await.unwrap();
    socket.ask(create("a")).await;
    let (status, last) = tokio::join!(node.stop(), socket.next());
    assert!(status.success());
    assert_eq!(last.unwrap()["error"]["code"], 14);
    assert_eq!(socket.next().await, None);
}

#[tokio::test]
async fn a_call_with_one_request_is_answered_and_closed() {
    let node = Node::single(QUORATE, &["--max-request-bytes=1024"]).await;
    let once = async |request| {
        let mut socket = Socket::open(&node, "/v3/kv/put", &[]).await.unwrap();
        let reply = socket.ask(request).await;
        assert_eq!(socket.next().await, None);
        reply
    };
    assert_eq!(once(json!({"key": b64("k")})).await["header"]["revision"], "2");
    assert_eq!(once(json!({})).await["message"], "etcdserver: key is not provided");
    assert_eq!(once(json!([])).await["code"], 3);
    let refusal = once(json!({"key": b64("k"), "value": "v".repeat(2 << 20)})).await;
    assert!(refusal["error"]["message"].as_str().unwrap().contains("--max-request-bytes"));
    let mut watch = Socket::open(&node, "/v3/watch", &[]).await.unwrap();
    assert_eq!(watch.ask(create(&"k".repeat(256 << 10))).await["error"]["code"], 8);
    assert_eq!(Socket::open(&node, "/v3/nothing", &[]).await.err(), Some(404));
}

#[tokio::test]
async fn tokens_origins_and_hosts_count_as_they_do_for_http() {
    let flags = ["--bcrypt-cost=4", "--cors=https://app.example", "--host-whitelist=127.0.0.1"];
    let node = Node::single(QUORATE, &flags).await;
    enable_auth(&node.client()).await;
    let token = node.client().authenticate("root", "secret").await.unwrap();
    let (offer, cookie) = (format!("Bearer, {token}"), format!("a=b; token={token}"));
    let may_watch = async |headers: &[(&'static str, &str)]| {
        let mut socket = Socket::open(&node, "/v3/watch", headers).await?;
        Ok(socket.ask(create("k")).await["result"]["canceled"].is_null())
    };
    assert_eq!(may_watch(&[]).await, Ok(false));
    assert_eq!(may_watch(&[("authorization", &token)]).await, Ok(true));
    assert_eq!(may_watch(&[("sec-websocket-protocol", &offer)]).await, Ok(true));
    assert_eq!(may_watch(&[("cookie", &cookie)]).await, Ok(true));
    assert_eq!(
        may_watch(&[("cookie", &cookie), ("origin", "https://app.example")]).await,
        Ok(true)
    );
    assert_eq!(may_watch(&[("cookie", &cookie), ("origin", &node.client_url)]).await, Ok(false));
    assert_eq!(may_watch(&[("origin", "https://other.example")]).await, Err(403_u16));
    assert_eq!(may_watch(&[("host", "rebound.example")]).await, Err(421));

    let node = Node::single(QUORATE, &["--enable-grpc-gateway=false"]).await;
    assert_eq!(Socket::open(&node, "/v3/watch", &[]).await.err(), Some(404));
}

#[tokio::test]
async fn pongs_that_are_not_read_do_not_pile_up() {
    let node = Node::single(QUORATE, &[]).await;
    let mut socket = Socket::open(&node, "/v3/watch", &[]).await.unwrap();
    // Their pongs are several times what the sockets' buffers hold.
    const PINGS: usize = 200_000;
    for _ in 0..PINGS {
        socket.0.feed(Message::Ping(vec![0; 125].into())).await.unwrap();
    }
    socket.0.send(Message::text(create("k").to_string())).await.unwrap();
    let mut pongs = 0;
    while in_time("a message", socket.0.next()).await.unwrap().unwrap().is_pong() {
        pongs += 1;
    }
    assert!(pongs < PINGS / 2, "{pongs}");
}
