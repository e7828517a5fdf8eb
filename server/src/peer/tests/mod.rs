//! Transports on loopback, against each other and against hand-written bytes.

mod calls;
mod decoding;
mod links;
mod strangers;
mod threads;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use quorate_harness::{eventually, in_time};
use quorate_proto::etcdserverpb::{
    HashKvResponse, LeaseTimeToLiveRequest, LeaseTimeToLiveResponse, ResponseHeader,
};
use quorate_proto::raftpb::{Entry, Message, MessageType};
use quorate_proto::{MemberInfo, error};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::*;
use crate::net::{
    ClientTls, ConnectionInfo, Dialer, Listener, Resolver, SocketOptions, TlsSettings, Url, Workers,
};
use crate::service::{RpcResult, Versions};

const CLUSTER: u64 = 0xc1;
const TIMEOUT: Duration = Duration::from_secs(5);

/// A transport behind a listener. Dropping it closes both.
struct End {
    id: u64,
    url: Url,
    transport: Transport,
    events: mpsc::Receiver<PeerEvent>,
    host: Arc<Host>,
    _listening: DropGuard,
}

impl End {
    fn start(id: u64) -> Self {
        Self::start_in(CLUSTER, id)
    }

    fn start_in(cluster_id: u64, id: u64) -> Self {
        Self::start_with(cluster_id, id, Handle::current())
    }

    fn start_with(cluster_id: u64, id: u64, raft_runtime: Handle) -> Self {
        let url: Url =
            format!("http://127.0.0.1:{}", quorate_harness::free_port()).parse().unwrap();
        let listener = Listener::bind(&url, "--listen-peer-urls", None, SocketOptions::default());
        let (sender, events) = mpsc::channel(64);
        let settings = TransportSettings {
            member_id: id,
            cluster_id,
            peer_urls: vec![url.clone()],
            read_timeout: TIMEOUT,
            write_timeout: TIMEOUT,
            raft_runtime,
        };
        let (transport, host) = (Transport::start(settings, dialer(), sender), Arc::default());
        let stop = CancellationToken::new();
        let end = Self { id, url, transport, events, host, _listening: stop.clone().drop_guard() };
        let (transport, host) = (end.transport.clone(), end.host.clone());
        let serve = move |io, info| serve_connection(io, info, transport.clone(), host.clone());
        tokio::spawn(
            async move { listener.unwrap().serve(&Workers::current(), stop, serve).await },
        );
        end
    }

    /// Members 1 and 2, with streams both ways.
    async fn pair() -> (Self, Self) {
        let ends = [Self::start(1), Self::start(2)];
        ends.iter()
            .for_each(|end| end.transport.set_members(&ends.each_ref().map(Self::info), &[]));
        let [one, two] = ends;
        let hears = |end: &Self, id| end.transport.active_since(id).is_some();
        eventually("streams", async || hears(&one, 2) && hears(&two, 1)).await;
        (one, two)
    }

    fn info(&self) -> MemberInfo {
        member_at(self.id, self.url.as_str())
    }

    async fn event(&mut self) -> PeerEvent {
        in_time("a peer event", self.events.recv()).await.unwrap()
    }

    async fn wait_for(&mut self, wanted: PeerEvent) {
        while self.event().await != wanted {}
    }

    async fn messages(&mut self, count: usize) -> Vec<Message> {
        let mut all = Vec::new();
        while all.len() < count {
            if let PeerEvent::Messages(messages) = self.event().await {
                all.extend(messages);
            }
        }
        all
    }
}

fn dialer() -> Dialer {
    Dialer::new(Resolver::system(), ClientTls::load(&TlsSettings::default()).unwrap())
}

fn member_at(id: u64, url: &str) -> MemberInfo {
    MemberInfo { id, peer_urls: vec![url.into()], ..Default::default() }
}

fn message(kind: MessageType, from: u64, to: u64) -> Message {
    Message { r#type: kind.into(), from, to, ..Default::default() }
}

/// From member 1 to member 2.
fn append(index: u64, bytes: usize) -> Message {
    let entry = Entry { index, data: Some(vec![index as u8; bytes].into()), ..Default::default() };
    Message { entries: vec![entry], ..message(MessageType::MsgApp, 1, 2) }
}

/// Knows lease 7, learner 3 and revision 5, and keeps the snapshots that it gets.
#[derive(Default)]
struct Host {
    snapshots: Mutex<Vec<(Message, Vec<u8>)>>,
}

fn ready<T: Send + 'static>(value: T) -> BoxFuture<'static, T> {
    async { value }.boxed()
}

impl PeerHost for Host {
    fn members(&self) -> BoxFuture<'_, Vec<MemberInfo>> {
        ready(vec![member_at(u64::MAX, "http://a:1")])
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        ready(Ok(Versions { server: "3.5.9".into(), cluster: "3.5.0".into(), storage: None }))
    }

    fn renew_lease(&self, id: i64) -> BoxFuture<'_, RpcResult<i64>> {
        ready(match id {
            7 => Ok(60),
            8 => Err(error::NOT_LEADER),
            _ => Err(error::LEASE_NOT_FOUND),
        })
    }

    fn lease_time_to_live(
        &self,
        LeaseTimeToLiveRequest { id, .. }: LeaseTimeToLiveRequest,
    ) -> BoxFuture<'_, RpcResult<LeaseTimeToLiveResponse>> {
        let lease = move |ttl| LeaseTimeToLiveResponse { id, ttl, ..Default::default() };
        self.renew_lease(id).map(move |ttl| ttl.map(lease)).boxed()
    }

    fn hash_kv(&self, revision: i64) -> BoxFuture<'_, RpcResult<HashKvResponse>> {
        let header = Some(ResponseHeader { revision: 9, ..Default::default() });
        ready(match revision {
            5 => Ok(HashKvResponse {
                header,
                hash: u32::MAX,
                compact_revision: -1,
                hash_revision: 5,
            }),
            ..5 => Err(error::COMPACTED),
            _ => Err(error::FUTURE_REVISION),
        })
    }

    fn promote(
        &self,
        id: u64,
        token: Option<Arc<str>>,
    ) -> BoxFuture<'_, RpcResult<Vec<MemberInfo>>> {
        ready(match (id, token.as_deref()) {
            (_, None) => Err(error::USER_EMPTY),
            (1, _) => Err(error::MEMBER_NOT_LEARNER),
            (2, _) => Err(error::LEARNER_NOT_READY),
            (3, Some("root.1")) => Ok(vec![member_at(3, "http://c:1")]),
            (3, _) => Err(error::PERMISSION_DENIED),
            _ => Err(error::MEMBER_NOT_FOUND),
        })
    }

    fn downgrade_enabled(&self) -> BoxFuture<'_, RpcResult<bool>> {
        ready(Ok(true))
    }

    fn receive_snapshot(
        &self,
        message: Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), String>> {
        async move {
            let file: Vec<Bytes> = body.try_collect().await.map_err(|error| error.to_string())?;
            if file.iter().all(Bytes::is_empty) {
                return Err("the file is empty".into());
            }
            self.snapshots.lock().push((message, file.concat()));
            Ok(())
        }
        .boxed()
    }

    fn extension<'a>(
        &'a self,
        path: &'a str,
        body: Bytes,
        _: &'a ConnectionInfo,
    ) -> BoxFuture<'a, Option<RpcResult<Bytes>>> {
        ready((path == "echo").then_some(Ok(body)))
    }
}
