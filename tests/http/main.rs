//! The client listener's HTTP APIs, on real processes.

mod alerts;
mod gateway;
mod listener;
mod long_json;
mod metrics;
mod v2_auth;
mod v2_cluster;
mod v2_keys;
mod v2_watch;
mod websocket;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use quorate_harness::{Client, Http, HttpReply, Node, in_time};
use quorate_proto::etcdserverpb::{AuthUserAddRequest, AuthUserGrantRoleRequest};
use serde_json::Value;

const QUORATE: &str = env!("CARGO_BIN_EXE_quorate");

fn b64(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

/// A reply that streams JSON messages.
struct Chunks {
    headers: HeaderMap,
    body: Incoming,
}

impl Chunks {
    /// Returns once the headers are in, which must be before any message.
    async fn open(http: &Http, method: &str, path: &str, body: String) -> Self {
        let (head, body) = in_time(path, http.open(method, path, body)).await.unwrap().into_parts();
        assert_eq!(head.status, 200);
        Self { headers: head.headers, body }
    }

    /// One chunk, which must be one whole message on a line.
    async fn try_next(&mut self) -> Option<Value> {
        let chunk = in_time("a chunk", self.body.frame()).await?.unwrap().into_data().unwrap();
        assert!(chunk.ends_with(b"\n"), "{chunk:?}");
        Some(serde_json::from_slice(&chunk).unwrap())
    }

    async fn next(&mut self) -> Value {
        self.try_next().await.expect("the stream has ended")
    }
}

/// A client of `/v2/keys`.
#[derive(Clone)]
struct Keys(Http);

impl Keys {
    fn of(node: &Node) -> Self {
        Self(node.http().with_header("content-type", "application/x-www-form-urlencoded"))
    }

    /// `request` is like `PUT /a?value=1`.
    async fn send(&self, request: &str) -> HttpReply {
        let (method, path) = request.split_once(' ').unwrap();
        self.0.send(method, &format!("/v2/keys{path}"), "").await
    }

    async fn ok(&self, request: &str) -> Value {
        let reply = self.send(request).await;
        assert!(reply.status.is_success(), "{request}: {reply:?}");
        reply.json()
    }

    /// The HTTP status, the error code and the cause.
    async fn refused(&self, request: &str) -> String {
        let reply = self.send(request).await;
        let error = reply.json();
        let cause = error["cause"].as_str().unwrap_or_default();
        format!("{} {} {cause}", reply.status.as_u16(), error["errorCode"])
    }

    /// `path` ends in `?` or `&`.
    async fn watch(&self, path: &str) -> Chunks {
        Chunks::open(&self.0, "GET", &format!("/v2/keys{path}wait=true"), String::new()).await
    }
}

async fn add_user(client: &Client, name: &str, password: &str, role: &str) {
    let add =
        AuthUserAddRequest { name: name.into(), password: password.into(), ..Default::default() };
    client.auth().user_add(add).await.unwrap();
    let grant = AuthUserGrantRoleRequest { user: name.into(), role: role.into() };
    client.auth().user_grant_role(grant).await.unwrap();
}

/// Root's password is `secret`.
async fn enable_auth(client: &Client) {
    client.enable_auth("secret").await.unwrap();
}
