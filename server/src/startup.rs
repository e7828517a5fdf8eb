//! From a data directory, with or without data, to a member that can run.

use std::sync::Arc;

use quorate_proto::MemberInfo;
use tracing::{error, warn};

use crate::bootstrap::auto::{self, Others};
use crate::bootstrap::lobby::Doors;
use crate::bootstrap::stored::{self, Stored};
use crate::bootstrap::{self, FirstStart, Survivor, barred, founding};
use crate::config::{ClusterSource, Config, InitialState};
use crate::disk::{DataDir, DirSettings, DiskError};
use crate::member::{local_rules, remember_joined_version};
use crate::net::{BoxError, PeerHosts, Resolver, Url};
use crate::peer::PeerClient;
use crate::runtime::Runtime;

pub(crate) enum Found {
    /// `known` are the members that a joiner has been told of.
    Member { stored: Box<Stored>, known: Vec<MemberInfo> },
    /// Discovery found the cluster full.
    NoPlace { peer_urls: Vec<Url> },
}

/// What a start has of its machine.
pub(crate) struct Site<'a> {
    pub dir: DirSettings,
    pub resolver: &'a Resolver,
    pub peers: PeerClient,
    pub peer_hosts: &'a PeerHosts,
    pub bind_peers: &'a dyn Fn() -> Result<Box<dyn Doors>, BoxError>,
}

pub(crate) async fn find_member(config: &Config, site: Site<'_>) -> Result<Found, BoxError> {
    let Site { dir: settings, resolver, peers, peer_hosts, bind_peers } = site;
    let runtime = peers.runtime();
    let is_auto = config.cluster.state == InitialState::Auto;
    let layout = settings.layout();
    if let ClusterSource::Static(cluster) = &config.cluster.source {
        peer_hosts.expect(cluster.values().flatten().cloned());
    }
    let mut former_peers = Vec::new();
    match reopen(config, settings.clone(), runtime).await? {
        Ok(Some(mut stored)) => {
            if config.cluster.force_new {
                let survivor = runtime.off_thread(|| Survivor::new(stored)).await??;
                survivor.check_is_needed(&peers, config.raft.election_timeout).await?;
                let random = runtime.random();
                stored = runtime.off_thread(move || survivor.found_alone(random)).await??;
            }
            founding::check_is_not_restored_again(&stored, &peers).await?;
            return Ok(Found::Member { stored: stored.into(), known: Vec::new() });
        }
        Ok(None) => {}
        Err(damage) if damage.is_damage() && replaces_itself(config) => {
            let mut cluster = bootstrap::members_to_ask(config, resolver).await?;
            former_peers = auto::former_peers(&layout)?;
            auto::list_if_alone(&mut cluster, &config.member.name, &former_peers);
            let mut others = Others::new(config, &cluster, &peers);
            if others.is_empty() {
                return Err(damage.into());
            }
            error!(%damage, "this member's files are damaged; it will rejoin with a new copy");
            others.wait_for_quorum().await;
            let path = settings.set_aside()?;
            warn!(path = %path.display(), "set the damaged files aside; delete them when done");
        }
        Err(error) => return Err(error.into()),
    }

    let dir = DataDir::open(&settings)?;
    if !former_peers.is_empty() {
        // Restarted without them, it would found a cluster again.
        auto::note_peers(&dir, &former_peers)?;
    }
    let plan = if is_auto {
        let mut cluster = bootstrap::members_to_ask(config, resolver).await?;
        auto::list_if_alone(&mut cluster, &config.member.name, &auto::former_peers(&layout)?);
        peer_hosts.expect(cluster.values().flatten().cloned());
        Others::new(config, &cluster, &peers).plan(&dir, bind_peers()?).await?
    } else {
        let plan = bootstrap::first_start(config, resolver, &peers).await?;
        if let FirstStart::Found { member_id, cluster_id, members } = &plan
            && members.len() == 1
        {
            bootstrap::check_nobody_awaits(*member_id, *cluster_id, bind_peers()?, runtime).await?;
        }
        plan
    };
    if let FirstStart::Found { members, .. } | FirstStart::Join { members, .. } = &plan {
        peer_hosts.expect(members.iter().flat_map(|it| &it.peer_urls).flat_map(|url| url.parse()));
    }
    Ok(carry_out(plan, config, dir)?)
}

/// Whether a member whose files cannot be used joins again with a new copy.
pub(crate) fn replaces_itself(config: &Config) -> bool {
    config.cluster.state == InitialState::Auto && !config.cluster.force_new
}

async fn reopen(
    config: &Config,
    settings: DirSettings,
    runtime: &Runtime,
) -> Result<Result<Option<Stored>, DiskError>, BoxError> {
    let (rules, force_new) = (local_rules(config), config.cluster.force_new);
    let open = move || {
        let dir = DataDir::open(&settings)?;
        if !force_new {
            barred::check(&dir.layout)?;
        }
        let Some(stored) = stored::open(dir, rules)? else { return Ok(None) };
        auto::retire_nonce(&stored.dir)?;
        // Here, damage to it can still be mended like any other.
        founding::load(&stored)?;
        Ok(Some(stored))
    };
    Ok(runtime.off_thread(open).await?)
}

fn carry_out(plan: FirstStart, config: &Config, dir: Arc<DataDir>) -> Result<Found, DiskError> {
    let (member_id, cluster_id, founders, known) = match plan {
        FirstStart::Found { member_id, cluster_id, members } => {
            founding::note_token(&dir, &config.cluster.token)?;
            (member_id, cluster_id, members, Vec::new())
        }
        FirstStart::Join { member_id, cluster_id, members, cluster_version } => {
            if let Some(version) = &cluster_version {
                remember_joined_version(&dir, version)?;
            }
            (member_id, cluster_id, Vec::new(), members)
        }
        FirstStart::Proxy { peer_urls } => return Ok(Found::NoPlace { peer_urls }),
    };
    founders.iter().chain(&known).for_each(|it| crate::logging::name_member(it.id, &it.name));
    let stored = stored::create(dir, local_rules(config), member_id, cluster_id, &founders)?;
    auto::retire_nonce(&stored.dir)?;
    Ok(Found::Member { stored: stored.into(), known })
}
