//! Turns the names in the flags into an address to listen on, and members to forward to.

use std::net::SocketAddr;

use futures_util::future::join_all;
use tracing::{info, warn};

use crate::bootstrap::comma_separated;
use crate::config::{ClientSrv, Endpoints};
use crate::net::{BoxError, Resolver, Url};

pub(super) struct Endpoint {
    pub url: Url,
    /// An SRV record's priority, of which the lowest is preferred, and its weight.
    pub rank: Option<(u16, u16)>,
}

/// With a host name replaced by its first address, of IPv4 if it has one.
pub(super) async fn bindable(url: &Url, resolver: &Resolver) -> Result<Url, BoxError> {
    if url.is_unix() || url.ip().is_some() || ["", "localhost"].contains(&url.host()) {
        return Ok(url.clone());
    }
    let urls =
        by_address(url, resolver).await.map_err(|why| format!("cannot listen on {url}: {why}"))?;
    let first = urls.iter().find(|url| url.ip().is_some_and(|ip| ip.is_ipv4())).or(urls.first());
    Ok(first.unwrap_or(url).clone())
}

/// At least one, and none that leads back to `own`.
pub(super) async fn members(
    endpoints: &Endpoints,
    own: &Url,
    resolver: &Resolver,
) -> Result<Vec<Endpoint>, BoxError> {
    let mut members = match &endpoints.srv {
        Some(srv) => discover(srv, resolver).await?,
        None => Vec::new(),
    };
    if members.is_empty() {
        members.extend(endpoints.given.iter().map(|url| Endpoint { url: url.clone(), rank: None }));
    }
    if members.is_empty() {
        return Err(
            "--discovery-srv finds only endpoints without TLS; add --insecure-discovery".into()
        );
    }
    let loops = join_all(members.iter().map(async |Endpoint { url, .. }| {
        // One that does not resolve yet is a member that is still to start.
        let is_loop = url.leads_to(own)
            || (url.port() == own.port()
                && by_address(url, resolver).await.iter().flatten().any(|it| it.leads_to(own)));
        is_loop.then_some(url)
    }));
    if let Some(url) = loops.await.into_iter().flatten().next() {
        return Err(format!("the endpoint {url} leads back to --listen-addr; change one").into());
    }
    Ok(members)
}

async fn by_address(url: &Url, resolver: &Resolver) -> Result<Vec<Url>, BoxError> {
    let with = |ip| format!("{}://{}", url.scheme().as_str(), SocketAddr::new(ip, url.port()));
    let ips = resolver.lookup_ip(url.host()).await?;
    Ok(ips.into_iter().map(|ip| with(ip).parse()).collect::<Result<_, _>>()?)
}

async fn discover(srv: &ClientSrv, resolver: &Resolver) -> Result<Vec<Endpoint>, BoxError> {
    let suffix = srv.service_suffix.as_ref().map(|name| format!("-{name}")).unwrap_or_default();
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for (service, scheme) in [("etcd-client-ssl", "https"), ("etcd-client", "http")] {
        let records = resolver.lookup_srv(&format!("_{service}{suffix}._tcp.{}", srv.domain)).await;
        for target in records.map_err(|error| failures.push(error.to_string())).unwrap_or_default()
        {
            let url = format!("{scheme}://{}:{}", target.host, target.port).parse::<Url>()?;
            found.push(Endpoint { url, rank: Some((target.priority, target.weight)) });
        }
    }
    if found.is_empty() {
        return Err(format!("--discovery-srv finds nothing: {}", failures.join("; ")).into());
    }
    for Endpoint { url, .. } in found.extract_if(.., |it| !it.url.is_tls() && !srv.takes_plain) {
        warn!(%url, "ignoring an endpoint without TLS; --insecure-discovery would use it");
    }
    info!(endpoints = comma_separated(found.iter().map(|it| &it.url)), "read the SRV records");
    Ok(found)
}
