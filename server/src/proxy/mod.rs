//! The service as a proxy: it holds no vote and no keys, and forwards every call to a member.

mod calls;
mod directory;
mod grpc_proxy;
mod health;
mod http;
mod keep_alive;
mod logins;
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
use self::logins::Logins;
use self::upstream::Upstreams;
use self::watch::{Groups, Sharer, Watches};
use crate::api::{ApiSettings, ORIGIN, on_own_behalf};
use crate::config::{Config, ProxyConfig};
use crate::net::{ClientTls, Dialer, HttpClient, Resolver, TlsError, TlsSettings, Url};
use crate::service::{
    Caller, Probe, Replies, Reply, Requests, RpcResult, Service, Shares, Versions, cut_short,
};

pub(crate) use directory::has_run_before;
pub(crate) use grpc_proxy::GrpcProxy;

/// How long the start waits for a first list of members before it serves without one.
const FIRST_LOOK: Duration = Duration::from_secs(3);

struct ProxySettings {
    rules: ProxyConfig,
    /// For a read-only proxy, which has to understand each txn.
    max_txn_ops: usize,
    max_form_bytes: usize,
}

pub(crate) struct Proxy {
    settings: ProxySettings,
    shares: Arc<Shares>,
    upstreams: Arc<Upstreams>,
    http: HttpClient,
    logins: Logins,
    equal_watches: Arc<Groups>,
    stopping: CancellationToken,
}

impl Proxy {
    /// It has yet to be told of any member.
    fn new(settings: ProxySettings, shares: Arc<Shares>, dialer: Dialer) -> Arc<Self> {
        let dialer = timed(dialer, &settings.rules);
        Arc::new(Self {
            upstreams: Arc::new(Upstreams::new(dialer.clone(), settings.rules.failure_wait)),
            http: HttpClient::new(dialer),
            logins: Logins::default(),
            equal_watches: Arc::default(),
            stopping: CancellationToken::new(),
            settings,
            shares,
        })
    }

    /// Follows the cluster on the calling runtime. `peer_urls` are those that discovery has
    /// already found.
    pub(crate) async fn start(
        config: Arc<Config>,
        shares: Arc<Shares>,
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
        let settings = ProxySettings {
            rules: config.proxy.clone(),
            max_txn_ops: config.limits.max_txn_ops,
            max_form_bytes: ApiSettings::from(&*config).max_form_bytes(),
        };
        let proxy =
            Self::new(settings, shares, Dialer::new(resolver.clone(), ClientTls::load(&tls)?));
        let peer_dialer = timed(peer_dialer.clone(), &config.proxy);
        let directory = Directory::open(config, resolver.clone(), peer_dialer, peer_urls);
        let (looked, first_look) = oneshot::channel();
        tokio::spawn(directory.follow(proxy.upstreams.clone(), looked));
        let _ = tokio::time::timeout(FIRST_LOOK, first_look).await;
        Ok(proxy)
    }

    fn watches_of(&self, caller: &Caller) -> Watches {
        // A shared watch is the proxy's own, and must not suffer from its first reader's limits.
        let mut metadata = self.metadata(caller);
        metadata.remove(ORIGIN);
        metadata.extend([on_own_behalf()]);
        Watches::new(
            caller.party.clone(),
            Sharer {
                groups: self.equal_watches.clone(),
                identity: self.logins.identify(caller),
                require_leader: caller.require_leader,
                metadata,
            },
        )
    }

    /// Streams never end by themselves, so a shutdown would wait for them.
    pub(crate) fn end_streams(&self) {
        self.stopping.cancel();
    }
}

fn timed(dialer: Dialer, rules: &ProxyConfig) -> Dialer {
    let dialer = dialer.with_timeout(rules.dial_timeout.unwrap_or(Duration::MAX));
    dialer.with_write_timeout(rules.write_timeout)
}

impl Service for Proxy {
    fn shares(&self) -> &Arc<Shares> {
        &self.shares
    }

    fn user_of(&self, token: &str) -> Option<Arc<str>> {
        self.logins.user_of(token)
    }

    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        async move {
            let request = policy::admit(&self.settings, method, caller, request)?;
            let (reply, room) = self.call(method, caller, request.clone()).await?;
            if method == Method::Authenticate {
                self.logins.note(request, reply.clone());
            }
            Ok(Reply::Whole(reply).holding(room))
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
            policy::admit(&self.settings, method, &caller, Bytes::new())?;
            let end = self.stopping.child_token().cancelled_owned().map(|()| error::STOPPED);
            let replies = match method {
                Method::Watch => {
                    let watches = self.watches_of(&caller);
                    relay::open(self, caller, requests, watches).await?
                }
                Method::LeaseKeepAlive => {
                    relay::open(self, caller, requests, KeepAlives::default()).await?
                }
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
