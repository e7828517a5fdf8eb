//! What `grpc-proxy start` adds to a proxy: members by their client URLs, a namespace, a list of
//! proxies in place of members, and a member's metrics.

mod endpoints;
mod namespace;
mod ordering;
mod registration;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use quorate_proto::Method;

use self::namespace::Namespace;
use self::registration::Registration;
use super::{Proxy, ProxySettings};
use crate::config::GrpcProxyConfig;
use crate::net::{Dialer, Url};
use crate::service::{
    Caller, Probe, Replies, Reply, Requests, RpcResult, Service, Shares, Versions,
};

const MAX_METRICS_BYTES: usize = 64 << 20;

pub(crate) struct GrpcProxy {
    proxy: Arc<Proxy>,
    /// The proxy, behind any namespace.
    keys: Arc<dyn Service>,
    orders_reads: bool,
    /// `None` passes the members' own list through.
    registration: Option<Arc<Registration>>,
}

impl GrpcProxy {
    pub(crate) fn start(
        config: &GrpcProxyConfig,
        shares: Arc<Shares>,
        dialer: Dialer,
        seeds: Vec<Url>,
        own: Url,
    ) -> Arc<Self> {
        let settings = ProxySettings {
            rules: config.proxy.clone(),
            max_txn_ops: usize::MAX,
            max_form_bytes: 0,
        };
        let proxy = Proxy::new(settings, shares, dialer);
        endpoints::follow(proxy.clone(), seeds, config.sync_interval, own);
        let keys: Arc<dyn Service> = match &config.namespace {
            Some(prefix) => Arc::new(Namespace::new(proxy.clone(), prefix)),
            None => proxy.clone(),
        };
        let registration = config
            .advertise
            .clone()
            .map(|address| Registration::start(keys.clone(), address, config.resolver.clone()));
        Arc::new(Self { proxy, keys, orders_reads: config.orders_reads, registration })
    }

    /// Leaves the list of proxies before it sends its clients to look for another.
    pub(crate) async fn stop(&self) {
        if let Some(registration) = &self.registration {
            registration.leave().await;
        }
        self.proxy.end_streams();
    }
}

impl Service for GrpcProxy {
    fn shares(&self) -> &Arc<Shares> {
        self.proxy.shares()
    }

    fn user_of(&self, token: &str) -> Option<Arc<str>> {
        self.proxy.user_of(token)
    }

    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        match (method, &self.registration) {
            (Method::MemberList, Some(registration)) => {
                registration.members().map(|list| Ok(Reply::encode(&list))).boxed()
            }
            _ if self.orders_reads => std::future::ready(ordering::linearizable(method, request))
                .and_then(move |request| self.keys.unary(method, caller, request))
                .boxed(),
            _ => self.keys.unary(method, caller, request),
        }
    }

    fn stream(
        self: Arc<Self>,
        method: Method,
        caller: Caller,
        requests: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>> {
        let requests = match self.orders_reads {
            true => ordering::all_linearizable(method, requests),
            false => requests,
        };
        self.keys.clone().stream(method, caller, requests)
    }

    fn probe(&self, probe: Probe) -> BoxFuture<'_, Result<(), String>> {
        match probe {
            // etcd's proxy is healthy while it can read. Probes must not restart it for an alarm.
            Probe::NoSpaceAlarm | Probe::NoCorruptAlarm => std::future::ready(Ok(())).boxed(),
            _ => self.proxy.probe(probe),
        }
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        self.proxy.versions()
    }

    fn member_metrics(&self) -> Option<BoxFuture<'_, RpcResult<Bytes>>> {
        Some(self.proxy.get("/metrics", MAX_METRICS_BYTES).boxed())
    }
}
