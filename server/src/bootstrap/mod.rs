//! How a member comes to be: from its data directory, or by founding or joining a cluster.

mod discovery;
mod error;
mod found;
pub(crate) mod ids;
pub(crate) mod import;
mod join;
pub(crate) mod names;
pub(crate) mod stored;

use quorate_proto::MemberInfo;
use semver::Version;
use tracing::warn;

pub(crate) use self::discovery::srv;
use self::discovery::{Admission, Registry};
pub(crate) use self::error::BootstrapError;
use self::names::Names;
use crate::config::{ClusterSource, Config, InitialCluster, InitialState};
use crate::net::{Resolver, Url};
use crate::peer::PeerClient;

/// What a member without data is to do.
#[derive(Debug)]
pub(crate) enum Plan {
    Found {
        member_id: u64,
        cluster_id: u64,
        members: Vec<MemberInfo>,
    },
    /// `cluster_version` is `None` if the cluster has not decided on one yet.
    Join {
        member_id: u64,
        cluster_id: u64,
        members: Vec<MemberInfo>,
        cluster_version: Option<Version>,
    },
    /// Discovery found the cluster full, and `--discovery-fallback` is `proxy`.
    Proxy {
        peer_urls: Vec<Url>,
    },
}

/// Resolves this member's own names, then compares, and only then calls anyone.
pub(crate) async fn first_start(
    config: &Config,
    resolver: &Resolver,
    peers: &PeerClient,
) -> Result<Plan, BootstrapError> {
    let names = Names::new(resolver, config.cluster.resolve_timeout);
    names.wait_for_own(&config.peer.advertise).await?;
    names.warn_of_unresolved(&config.client.advertise).await;

    let is_new = config.cluster.state == InitialState::New;
    let cluster = match &config.cluster.source {
        ClusterSource::Static(cluster) => cluster.clone(),
        ClusterSource::Srv { domain, service_suffix } => {
            srv::initial_cluster(config, &names, domain, service_suffix.as_deref()).await?
        }
        _ if !is_new => return Err(BootstrapError::DiscoveryWhileJoining),
        _ => match Registry::new(config, resolver)?.join(config).await? {
            Admission::Founder(cluster) => cluster,
            Admission::Full(cluster) if config.cluster.fall_back_to_proxy => {
                warn!("discovery found the cluster full; falling back to a proxy");
                return Ok(Plan::Proxy { peer_urls: all_urls(cluster) });
            }
            Admission::Full(cluster) => return Err(BootstrapError::Full { size: cluster.len() }),
        },
    };
    names.check_own_entry(config, &cluster).await?;
    if is_new {
        found::plan(config, &cluster, peers).await
    } else {
        join::plan(config, &cluster, &names, peers).await
    }
}

/// Where a proxy asks for the members. With a discovery service, it waits until all have signed in.
pub(crate) async fn find_peer_urls(
    config: &Config,
    resolver: &Resolver,
) -> Result<Vec<Url>, BootstrapError> {
    match &config.cluster.source {
        ClusterSource::Static(cluster) => Ok(all_urls(cluster.clone())),
        ClusterSource::Srv { domain, service_suffix } => {
            srv::peer_urls(resolver, domain, service_suffix.as_deref()).await
        }
        _ => Registry::new(config, resolver)?.founders().await.map(all_urls),
    }
}

fn all_urls(cluster: InitialCluster) -> Vec<Url> {
    cluster.into_values().flatten().collect()
}

fn urls_of_others<'a>(config: &Config, cluster: &'a InitialCluster) -> Vec<&'a Url> {
    let others = cluster.iter().filter(|(name, _)| **name != config.member.name);
    others.flat_map(|(_, urls)| urls).collect()
}

/// As in a flag.
pub(crate) fn comma_separated(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}
