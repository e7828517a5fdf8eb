//! How a member comes to be: from its data directory, or by founding or joining a cluster.

pub(crate) mod auto;
pub(crate) mod barred;
mod discovery;
mod error;
mod force_new;
mod found;
pub(crate) mod founding;
pub(crate) mod import;
mod join;
pub(crate) mod lobby;
mod names;
pub(crate) mod reconcile;
pub(crate) mod replay;
pub(crate) mod stored;

use std::time::Duration;

use quorate_proto::MemberInfo;
use semver::Version;
use tracing::warn;

use self::discovery::{Admission, Registry, srv};
pub(crate) use self::error::BootstrapError;
pub(crate) use self::force_new::Survivor;
pub(crate) use self::found::check_nobody_awaits;
use self::names::Names;
use crate::config::{ClusterSource, Config, InitialCluster, InitialState};
use crate::net::{Resolver, Url};
use crate::peer::PeerClient;

/// What a member without data is to do.
#[derive(Debug)]
pub(crate) enum FirstStart {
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
) -> Result<FirstStart, BootstrapError> {
    let names = resolve_own(config, resolver).await?;
    let cluster = match listed_members(config, &names).await? {
        Some(cluster) => cluster,
        None => match Registry::new(config, resolver)?.join(config).await? {
            Admission::Founder(cluster) => cluster,
            Admission::Full(cluster) if config.cluster.fall_back_to_proxy => {
                warn!("discovery found the cluster full; falling back to a proxy");
                return Ok(FirstStart::Proxy { peer_urls: all_urls(cluster) });
            }
            Admission::Full(cluster) => return Err(BootstrapError::Full { size: cluster.len() }),
        },
    };
    plan(config, &cluster, &names, peers).await
}

/// Whom to ask with `--initial-cluster-state=auto`, where a member that is not listed can join.
pub(crate) async fn members_to_ask(
    config: &Config,
    resolver: &Resolver,
) -> Result<InitialCluster, BootstrapError> {
    let names = resolve_own(config, resolver).await?;
    let cluster =
        listed_members(config, &names).await?.ok_or(BootstrapError::DiscoveryWhileJoining)?;
    if cluster.contains_key(&config.member.name) {
        names.check_own_entry(config, &cluster).await?;
    }
    Ok(cluster)
}

async fn resolve_own<'a>(
    config: &Config,
    resolver: &'a Resolver,
) -> Result<Names<'a>, BootstrapError> {
    let names = Names::new(resolver, config.cluster.resolve_timeout);
    names.wait_for_own(&config.peer.advertise).await?;
    names.warn_of_unresolved(&config.client.advertise).await;
    Ok(names)
}

/// What a first start would decide now, without waiting for DNS. `None` with a discovery service,
/// where finding out means signing in, and where the other members decide it.
pub(crate) async fn rehearse(
    config: &Config,
    resolver: &Resolver,
    peers: &PeerClient,
) -> Result<Option<FirstStart>, BootstrapError> {
    let names = Names::new(resolver, Duration::ZERO);
    match listed_members(config, &names).await? {
        Some(cluster) if config.cluster.state != InitialState::Auto => {
            plan(config, &cluster, &names, peers).await.map(Some)
        }
        _ => Ok(None),
    }
}

/// `None` if a discovery service has to be asked.
async fn listed_members(
    config: &Config,
    names: &Names<'_>,
) -> Result<Option<InitialCluster>, BootstrapError> {
    match (&config.cluster.source, config.cluster.state) {
        (ClusterSource::Static(cluster), _) => Ok(Some(cluster.clone())),
        (ClusterSource::Srv { domain, service_suffix }, _) => {
            srv::initial_cluster(config, names, domain, service_suffix.as_deref()).await.map(Some)
        }
        (_, InitialState::New) => Ok(None),
        _ => Err(BootstrapError::DiscoveryWhileJoining),
    }
}

async fn plan(
    config: &Config,
    cluster: &InitialCluster,
    names: &Names<'_>,
    peers: &PeerClient,
) -> Result<FirstStart, BootstrapError> {
    names.check_own_entry(config, cluster).await?;
    if config.cluster.state == InitialState::New {
        found::plan(config, cluster, peers).await
    } else {
        join::plan(config, cluster, names, peers).await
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

/// Only a member that has run has published its client URLs.
fn has_run_among(members: &[MemberInfo], id: u64) -> bool {
    members.iter().any(|member| member.id == id && !member.client_urls.is_empty())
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
