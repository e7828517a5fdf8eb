//! Discovery by DNS: `_etcd-server-ssl._tcp` lists https peers, `_etcd-server._tcp` http ones.

use futures_util::future::join_all;
use tracing::{info, warn};

use crate::bootstrap::names::Names;
use crate::bootstrap::{BootstrapError, comma_separated};
use crate::config::{Config, InitialCluster};
use crate::net::{Resolver, Url};

pub(crate) async fn peer_urls(
    resolver: &Resolver,
    domain: &str,
    suffix: Option<&str>,
) -> Result<Vec<Url>, BootstrapError> {
    let suffix = suffix.map(|suffix| format!("-{suffix}")).unwrap_or_default();
    let (mut urls, mut failures) = (Vec::new(), Vec::new());
    for (service, scheme) in [("etcd-server-ssl", "https"), ("etcd-server", "http")] {
        match resolver.lookup_srv(&format!("_{service}{suffix}._tcp.{domain}")).await {
            Err(error) => failures.push(error.to_string()),
            Ok(targets) => {
                for target in targets {
                    match format!("{scheme}://{}:{}", target.host, target.port).parse() {
                        Ok(url) if urls.contains(&url) => {}
                        Ok(url) => urls.push(url),
                        Err(error) => {
                            return Err(BootstrapError::Discovery(format!("SRV {error}")));
                        }
                    }
                }
            }
        }
    }
    if urls.is_empty() {
        let failures = failures.join("; ");
        return Err(BootstrapError::Discovery(format!(
            "--discovery-srv finds nothing: {failures}"
        )));
    }
    Ok(urls)
}

/// Waits until the records include this member. Those of others count even if their hosts do not
/// resolve yet: founders that left them out would each found a different cluster.
pub(crate) async fn initial_cluster(
    config: &Config,
    names: &Names<'_>,
    domain: &str,
    suffix: Option<&str>,
) -> Result<InitialCluster, BootstrapError> {
    loop {
        let cluster = match peer_urls(names.resolver, domain, suffix).await {
            Ok(urls) => name_members(config, names, urls).await,
            Err(error) => Err(error),
        };
        let Err(error) = &cluster else { return cluster };
        warn!(domain, %error, "waiting for this member's SRV record");
        if !names.pause().await {
            return cluster;
        }
    }
}

/// Records carry no member names, so the others get numbers until they publish their own.
async fn name_members(
    config: &Config,
    names: &Names<'_>,
    found: Vec<Url>,
) -> Result<InitialCluster, BootstrapError> {
    let (own_name, advertised) = (&config.member.name, &config.peer.advertise);
    let mut numbers = (0..).map(|number: u32| number.to_string()).filter(|name| name != own_name);
    let mut cluster = InitialCluster::new();
    for url in &found {
        // A port speaks one scheme. If it is listed under both, ours tells which.
        let has_twin =
            found.iter().any(|other| other != url && other.authority() == url.authority());
        if has_twin && advertised.iter().all(|own| own.scheme() != url.scheme()) {
            continue;
        }
        let likes = join_all(advertised.iter().map(|own| names.share_a_socket(own, url))).await;
        let name = if likes.contains(&true) { Some(own_name.clone()) } else { numbers.next() };
        cluster.entry(name.unwrap_or_default()).or_default().push(url.clone());
    }
    let found = comma_separated(&found);
    if !cluster.contains_key(own_name) {
        let advertised = comma_separated(advertised);
        return Err(BootstrapError::Discovery(format!(
            "cannot find local member {own_name:?} in SRV records: they have {found}, \
             and --initial-advertise-peer-urls has {advertised}"
        )));
    }
    info!(peer_urls = found, "found the cluster in SRV records");
    Ok(cluster)
}
