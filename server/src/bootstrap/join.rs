//! `--initial-cluster-state=existing`: learns this member's ID from the cluster it was added to.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorate_proto::MemberInfo;
use semver::Version;

use super::names::{Names, are_equal};
use super::{BootstrapError, FirstStart, comma_separated, urls_of_others};
use crate::config::{Config, InitialCluster};
use crate::etcd_version::{NEWEST, minor_of};
use crate::net::Url;
use crate::peer::{PeerClient, PeerError};

const PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer may not have applied the addition yet, or may have just looked for our name in vain.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn plan(
    config: &Config,
    cluster: &InitialCluster,
    names: &Names<'_>,
    peers: &PeerClient,
) -> Result<FirstStart, BootstrapError> {
    let joiner = Joiner { config, cluster, names, peers };
    let deadline = peers.runtime().now() + PATIENCE;
    loop {
        match joiner.ask_everyone().await {
            Err(error) if error.may_pass() && peers.runtime().now() < deadline => {
                tracing::info!(%error, "cannot join yet");
                peers.runtime().sleep(RETRY_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

impl BootstrapError {
    fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::NotAdded { .. } | Self::DifferentMembers { .. }
        )
    }
}

struct Joiner<'a> {
    config: &'a Config,
    cluster: &'a InitialCluster,
    names: &'a Names<'a>,
    peers: &'a PeerClient,
}

impl Joiner<'_> {
    /// The first peer that knows this member decides, so that a dead one costs no time.
    async fn ask_everyone(&self) -> Result<FirstStart, BootstrapError> {
        let urls = urls_of_others(self.config, self.cluster);
        if urls.is_empty() {
            return Err(BootstrapError::NobodyToJoin);
        }
        let mut answers: FuturesUnordered<_> = urls.into_iter().map(|url| self.ask(url)).collect();
        let (mut failures, mut disagreement) = (Vec::new(), None);
        while let Some(answer) = answers.next().await {
            match answer {
                Err(BootstrapError::Unreachable { causes }) => failures.push(causes),
                Err(error) if error.may_pass() => disagreement = Some(error),
                outcome => return outcome,
            }
        }
        Err(disagreement.unwrap_or(BootstrapError::Unreachable { causes: failures.join("; ") }))
    }

    async fn ask(&self, url: &Url) -> Result<FirstStart, BootstrapError> {
        let both = async { tokio::try_join!(self.peers.members(url), self.peers.version(url)) };
        let silent =
            |_| Err(PeerError::Failed(format!("{url} did not answer in {PEER_TIMEOUT:?}")));
        let ((cluster_id, members), versions) = self
            .peers
            .within(PEER_TIMEOUT, url, both)
            .await
            .unwrap_or_else(silent)
            .map_err(|error| BootstrapError::Unreachable { causes: error.to_string() })?;

        let own = self.find_self(&members).await?;
        if !own.client_urls.is_empty() {
            return Err(BootstrapError::AlreadyBootstrapped { id: own.id });
        }
        let cluster_version = Version::parse(&versions.cluster).ok().as_ref().map(minor_of);
        let newest = minor_of(&NEWEST);
        match cluster_version {
            Some(found) if found > newest => Err(BootstrapError::ClusterTooNew { found, newest }),
            _ => Ok(FirstStart::Join { member_id: own.id, cluster_id, members, cluster_version }),
        }
    }

    /// Pairs the running members with the listed ones. Pairs that are equal as written go first,
    /// so that a stopped member whose name is gone from DNS is never looked up.
    async fn find_self<'m>(
        &self,
        members: &'m [MemberInfo],
    ) -> Result<&'m MemberInfo, BootstrapError> {
        let own_name = &self.config.member.name;
        let mut unpaired: Vec<_> = self.cluster.iter().collect();
        let mut running: Vec<(&MemberInfo, Vec<Url>)> = members
            .iter()
            .map(|member| (member, member.peer_urls.iter().flat_map(|url| url.parse()).collect()))
            .collect();
        let mut own = None;
        for by_lookup in [false, true] {
            for (name, listed) in std::mem::take(&mut unpaired) {
                let mut partner = None;
                for (position, (_, urls)) in running.iter().enumerate() {
                    if are_equal(listed, urls)
                        || by_lookup && self.names.are_same_places(listed, urls).await
                    {
                        partner = Some(position);
                        break;
                    }
                }
                match partner.map(|position| running.remove(position).0) {
                    Some(member) if name == own_name => own = Some(member),
                    Some(_) => {}
                    None => unpaired.push((name, listed)),
                }
            }
        }
        match own {
            Some(own) if unpaired.is_empty() && running.is_empty() => Ok(own),
            Some(_) => Err(BootstrapError::DifferentMembers {
                running: describe(members),
                listed: comma_separated(self.cluster.iter().map(|(name, urls)| entry(name, urls))),
            }),
            None => Err(BootstrapError::NotAdded {
                name: own_name.clone(),
                own: comma_separated(&self.cluster[own_name]),
                running: describe(members),
            }),
        }
    }
}

fn describe(members: &[MemberInfo]) -> String {
    comma_separated(members.iter().map(|member| entry(&member.name, &member.peer_urls)))
}

/// One member, as `--initial-cluster` lists it.
pub(super) fn entry(name: &str, urls: &[impl std::fmt::Display]) -> String {
    comma_separated(urls.iter().map(|url| format!("{name}={url}")))
}
