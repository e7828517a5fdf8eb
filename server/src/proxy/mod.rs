//! The service as a proxy: it holds no vote and no keys, and forwards every call to a member.

mod calls;
mod directory;
mod health;
mod http;
mod keep_alive;
mod policy;
mod relay;
mod upstream;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use quorate_proto::{Method, error};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use self::directory::Directory;
use self::keep_alive::KeepAlives;
use self::upstream::Upstreams;
use self::watch::Watches;
use crate::config::Config;
use crate::net::{ClientTls, Dialer, HttpClient, Resolver, TlsError, TlsSettings, Url};
use crate::service::{
    Caller, Probe, Replies, Reply, Requests, RpcResult, Service, Versions, cut_short,
};

pub(crate) use directory::has_run_before;

/// How long the start waits for a first list of members before it serves without one.
const FIRST_LOOK: Duration = Duration::from_secs(3);

pub(crate) struct Proxy {
    config: Arc<Config>,
    upstreams: Arc<Upstreams>,
    http: HttpClient,
    stopping: CancellationToken,
}

impl Proxy {
    /// Follows the cluster on the calling runtime. `peer_urls` are those that discovery has
    /// already found.
    pub(crate) async fn start(
        config: Arc<Config>,
        resolver: &Resolver,
        peer_dialer: &Dialer,
        peer_urls: Option<Vec<Url>>,
    ) -> Result<Arc<Self>, TlsError> {
        // These three describe the members' peer certificates, not those of their client ports.
        let tls = TlsSettings {
            allowed_cns: Vec::new(),
            allowed_hostnames: Vec::new(),
            server_name: None,
            ..config.peer.tls.clone()
        };
        let timed = |dialer: Dialer| {
            let dialer = dialer.with_timeout(config.proxy.dial_timeout.unwrap_or(Duration::MAX));
            dialer.with_write_timeout(config.proxy.write_timeout)
        };
        let dialer = timed(Dialer::new(resolver.clone(), ClientTls::load(&tls)?));
        let upstreams = Arc::new(Upstreams::new(dialer.clone(), config.proxy.failure_wait));
        let directory = Directory::open(
            config.clone(),
            resolver.clone(),
            timed(peer_dialer.clone()),
            peer_urls,
        );
        let (looked, first_look) = oneshot::channel();
        tokio::spawn(directory.follow(upstreams.clone(), looked));
        let _ = tokio::time::timeout(FIRST_LOOK, first_look).await;
        let (http, stopping) = (HttpClient::new(dialer), CancellationToken::new());
        Ok(Arc::new(Self { config, upstreams, http, stopping }))
    }

    /// Streams never end by themselves, so a shutdown would wait for them.
    pub(crate) fn end_streams(&self) {
        self.stopping.cancel();
    }
}

impl Service for Proxy {
    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        async move {
            let request = policy::admit(&self.config, method, caller, request)?;
            self.call(method, caller, request).await.map(Reply::Whole)
        }
        .boxed()
    }

    fn stream(
        self: Arc<Self>,
        method: Method,
        caller: Caller,
        requests: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>> {
        async move {
            policy::admit(&self.config, method, &caller, Bytes::new())?;
            let end = self.stopping.child_token().cancelled_owned().map(|()| error::STOPPED);
            let replies = match method {
                Method::Watch => relay::open::<Watches>(self, caller, requests).await?,
                Method::LeaseKeepAlive => relay::open::<KeepAlives>(self, caller, requests).await?,
                _ => self.read_stream(method, caller, requests).try_flatten_stream().boxed(),
            };
            Ok(cut_short(replies, end.boxed()))
        }
        .boxed()
    }

    fn probe(&self, probe: Probe) -> BoxFuture<'_, Result<(), String>> {
        self.check(probe).boxed()
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        self.member_versions().boxed()
    }
}
