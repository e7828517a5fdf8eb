//! Typed gRPC clients for one server. Nothing here retries.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, Uri};
use hyper_util::rt::TokioIo;
use quorate_proto::etcdserverpb::{self as pb};
use quorate_proto::{healthpb, mvccpb, v3electionpb, v3lockpb};
use tokio::sync::mpsc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status, Streaming};
use tower_service::Service;

use crate::{Io, PATIENCE, Target, in_time, request};

/// One HTTP/2 connection, made on first use and again after it breaks. Clones share it.
#[derive(Clone)]
pub struct Client(Connection);

/// What the generated clients run on: a channel, and the metadata that every call carries.
#[derive(Clone)]
pub struct Connection {
    channel: Channel,
    metadata: HeaderMap,
}

macro_rules! services {
    ($($name:ident: $($path:ident)::+,)*) => {$(
        pub fn $name(&self) -> $($path)::+<Connection> {
            $($path)::+::new(self.0.clone()).max_decoding_message_size(usize::MAX)
        }
    )*};
}

impl Client {
    pub fn new(target: Target) -> Self {
        Self::with_timeout(target, PATIENCE)
    }

    pub fn with_timeout(target: Target, timeout: Duration) -> Self {
        let endpoint = Endpoint::from_shared(format!("http://{}", target.authority())).unwrap();
        let channel = endpoint.timeout(timeout).connect_with_connector_lazy(Connector(target));
        Self(Connection { channel, metadata: HeaderMap::new() })
    }

    /// A client on the same connection whose calls carry this metadata too.
    pub fn with_metadata(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.0.metadata.insert(HeaderName::from_static(name), value.parse().unwrap());
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_metadata("token", token)
    }

    /// Turns auth on, with a root who has this password.
    pub async fn enable_auth(&self, password: &str) -> Result<(), Status> {
        let (name, password) = (String::from("root"), password.into());
        let grant = pb::AuthUserGrantRoleRequest { user: name.clone(), role: name.clone() };
        let mut auth = self.auth();
        auth.user_add(pb::AuthUserAddRequest { name, password, ..Default::default() }).await?;
        auth.user_grant_role(grant).await?;
        auth.auth_enable(pb::AuthEnableRequest {}).await.map(drop)
    }

    /// Logs in, and returns the token.
    pub async fn authenticate(&self, user: &str, password: &str) -> Result<String, Status> {
        let request = pb::AuthenticateRequest { name: user.into(), password: password.into() };
        Ok(self.auth().authenticate(request).await?.into_inner().token)
    }

    pub async fn login(&self, user: &str, password: &str) -> Result<Self, Status> {
        Ok(self.with_token(&self.authenticate(user, password).await?))
    }

    /// For calls that the generated clients cannot make: `tonic::client::Grpc::new(connection)`.
    pub fn connection(&self) -> Connection {
        self.0.clone()
    }

    services! {
        kv: pb::kv_client::KvClient,
        watch: pb::watch_client::WatchClient,
        lease: pb::lease_client::LeaseClient,
        cluster: pb::cluster_client::ClusterClient,
        maintenance: pb::maintenance_client::MaintenanceClient,
        auth: pb::auth_client::AuthClient,
        lock: v3lockpb::lock_client::LockClient,
        election: v3electionpb::election_client::ElectionClient,
        health: healthpb::health_client::HealthClient,
    }

    /// Returns the put's revision.
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<i64, Status> {
        let reply = self.kv().put(request::put(key, value)).await?.into_inner();
        Ok(reply.header.expect("a reply has a header").revision)
    }

    /// A linearizable read of one key.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<mvccpb::KeyValue>, Status> {
        Ok(self.range(request::get(key)).await?.kvs.pop())
    }

    /// Like `get`, for the value alone, as text.
    pub async fn value(&self, key: impl AsRef<[u8]>) -> Result<Option<String>, Status> {
        Ok(self.get(key).await?.map(|kv| String::from_utf8_lossy(&kv.value).into_owned()))
    }

    pub async fn range(&self, request: pb::RangeRequest) -> Result<pb::RangeResponse, Status> {
        self.kv().range(request).await.map(Response::into_inner)
    }

    pub async fn txn(&self, request: pb::TxnRequest) -> Result<pb::TxnResponse, Status> {
        self.kv().txn(request).await.map(Response::into_inner)
    }

    /// Returns once the history is physically gone from this member.
    pub async fn compact(&self, revision: i64) -> Result<(), Status> {
        self.kv().compact(pb::CompactionRequest { revision, physical: true }).await.map(drop)
    }

    /// Returns the new lease's ID.
    pub async fn grant(&self, ttl: i64) -> Result<i64, Status> {
        Ok(self.lease().lease_grant(pb::LeaseGrantRequest { ttl, id: 0 }).await?.into_inner().id)
    }

    /// The ID of the member that it reaches, once that answers.
    pub async fn member_id(&self) -> u64 {
        let status = crate::eventually_ok("a status", async || self.status().await).await;
        status.header.expect("a reply has a header").member_id
    }

    pub async fn status(&self) -> Result<pb::StatusResponse, Status> {
        self.maintenance().status(pb::StatusRequest {}).await.map(Response::into_inner)
    }

    pub async fn hash_kv(&self, revision: i64) -> Result<pb::HashKvResponse, Status> {
        self.maintenance().hash_kv(pb::HashKvRequest { revision }).await.map(Response::into_inner)
    }

    pub async fn members(&self) -> Result<Vec<pb::Member>, Status> {
        let request = pb::MemberListRequest { linearizable: true };
        Ok(self.cluster().member_list(request).await?.into_inner().members)
    }

    /// Opens a watch stream with its first watch. The first reply says whether that was created.
    pub async fn open_watch(
        &self,
        create: pb::WatchCreateRequest,
    ) -> Result<Duplex<pb::WatchRequest, pb::WatchResponse>, Status> {
        let (requests, stream) = outbox(request::create_watch(create));
        Ok(Duplex { requests, replies: self.watch().watch(stream).await?.into_inner() })
    }

    /// Opens a keep-alive stream with its first renewal.
    pub async fn open_keep_alive(
        &self,
        id: i64,
    ) -> Result<Duplex<pb::LeaseKeepAliveRequest, pb::LeaseKeepAliveResponse>, Status> {
        let (requests, stream) = outbox(pb::LeaseKeepAliveRequest { id });
        Ok(Duplex { requests, replies: self.lease().lease_keep_alive(stream).await?.into_inner() })
    }
}

/// Both directions of a streaming call. Dropping `requests` half-closes it.
pub struct Duplex<Request, Reply> {
    pub requests: mpsc::UnboundedSender<Request>,
    pub replies: Streaming<Reply>,
}

impl<Request, Reply> Duplex<Request, Reply> {
    /// If the call has ended, `next` tells why.
    pub fn send(&self, request: Request) {
        self.requests.send(request).ok();
    }

    /// The next reply. A stream that the server ends cleanly gives a status with code `Ok`.
    pub async fn next(&mut self) -> Result<Reply, Status> {
        let reply = in_time("a reply on a stream", self.replies.message()).await?;
        reply.ok_or_else(|| Status::ok("end of stream"))
    }
}

/// etcd sends no headers before its first reply, so a call must open with a request.
fn outbox<T>(first: T) -> (mpsc::UnboundedSender<T>, impl Stream<Item = T>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    sender.send(first).ok();
    (sender, futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)))
}

type GrpcRequest = http::Request<tonic::body::Body>;

impl Service<GrpcRequest> for Connection {
    type Response = <Channel as Service<GrpcRequest>>::Response;
    type Error = <Channel as Service<GrpcRequest>>::Error;
    type Future = <Channel as Service<GrpcRequest>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(context)
    }

    fn call(&mut self, mut request: GrpcRequest) -> Self::Future {
        request.headers_mut().extend(self.metadata.clone());
        self.channel.call(request)
    }
}

struct Connector(Target);

impl Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Io>>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let target = self.0.clone();
        Box::pin(async move { target.connect("h2").await.map(TokioIo::new) })
    }
}
