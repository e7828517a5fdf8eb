//! The Watch service on real processes.
//!
//! `WATCH_SERVER=/path/to/etcd` runs these against etcd 3.7, which should pass all of `protocol`.

mod access;
mod faults;
mod protocol;

use quorate_harness::{Client, Duplex, Node, request};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    WatchCancelRequest, WatchCreateRequest, WatchProgressRequest, WatchRequest, WatchResponse,
};
use quorate_proto::mvccpb::Event;

fn server() -> String {
    std::env::var("WATCH_SERVER").unwrap_or_else(|_| env!("CARGO_BIN_EXE_quorate").into())
}

async fn single(flags: &[&str]) -> (Node, Client) {
    let node = Node::single(server(), flags).await;
    let client = node.client();
    (node, client)
}

fn key(key: &str) -> WatchCreateRequest {
    range(key, "")
}

fn range(key: &str, end: &str) -> WatchCreateRequest {
    let (key, range_end) = (request::bytes(key), request::bytes(end));
    WatchCreateRequest { key, range_end, ..Default::default() }
}

fn from(start_revision: i64, request: WatchCreateRequest) -> WatchCreateRequest {
    WatchCreateRequest { start_revision, ..request }
}

struct Stream(Duplex<WatchRequest, WatchResponse>);

impl Stream {
    /// With one watch, which has been created.
    async fn open(client: &Client, request: WatchCreateRequest) -> Self {
        let mut stream = Self(client.open_watch(request).await.unwrap());
        let reply = stream.next().await;
        assert!(reply.created && !reply.canceled, "{reply:?}");
        stream
    }

    async fn next(&mut self) -> WatchResponse {
        self.0.next().await.unwrap()
    }

    async fn ask(&mut self, request: RequestUnion) -> WatchResponse {
        self.send(request);
        self.next().await
    }

    fn send(&self, request: RequestUnion) {
        self.0.send(WatchRequest { request_union: Some(request) });
    }

    async fn create(&mut self, request: WatchCreateRequest) -> WatchResponse {
        let reply = self.ask(RequestUnion::CreateRequest(request)).await;
        assert!(reply.created, "{reply:?}");
        reply
    }

    /// Gives the reason.
    async fn refused(&mut self, request: WatchCreateRequest) -> String {
        let reply = self.create(request).await;
        assert!(reply.canceled && reply.watch_id == -1, "{reply:?}");
        reply.cancel_reason
    }

    async fn events(&mut self, count: usize) -> Vec<Event> {
        let mut events = Vec::new();
        while events.len() < count {
            let reply = self.next().await;
            assert!(!reply.events.is_empty(), "{reply:?}");
            events.extend(reply.events);
        }
        events
    }

    /// Events as `key=value@revision` or `-key@revision`, with ` was value` for a `prev_kv`.
    async fn expect(&mut self, expected: &[&str]) {
        let text = |event: Event| {
            let kv = event.kv.unwrap();
            let (key, value, at) =
                (kv.key.escape_ascii(), kv.value.escape_ascii(), kv.mod_revision);
            let was = event.prev_kv.map(|old| format!(" was {}", old.value.escape_ascii()));
            let change =
                if event.r#type == 0 { format!("{key}={value}") } else { format!("-{key}") };
            format!("{change}@{at}{}", was.unwrap_or_default())
        };
        let events = self.events(expected.len()).await;
        assert_eq!(events.into_iter().map(text).collect::<Vec<_>>(), expected);
    }
}

fn cancel(watch_id: i64) -> RequestUnion {
    RequestUnion::CancelRequest(WatchCancelRequest { watch_id })
}

fn progress() -> RequestUnion {
    RequestUnion::ProgressRequest(WatchProgressRequest {})
}

fn revision(reply: &WatchResponse) -> i64 {
    reply.header.unwrap().revision
}

fn revisions(events: &[Event]) -> Vec<i64> {
    events.iter().map(|event| event.kv.as_ref().unwrap().mod_revision).collect()
}
