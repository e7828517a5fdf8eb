//! Discovery through another cluster, in which an operator has stored the new cluster's size.
//!
//! Each member signs in under its ID. The first ones, in the order of creation, are the founders.

pub(super) mod srv;
mod v2;
mod v3;

use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::{BootstrapError, comma_separated, join};
use crate::config::{ClusterSource, Config, InitialCluster, parse_initial_cluster};
use crate::log_limiter::LogLimiter;
use crate::net::Resolver;
use crate::replica::ids;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);

pub(super) enum Admission {
    Founder(InitialCluster),
    Full(InitialCluster),
}

pub(super) enum Registry {
    V2(Box<v2::Service>),
    V3(v3::Service),
}

/// What a service holds for one cluster.
struct Roll {
    size: String,
    entries: Vec<Entry>,
}

struct Entry {
    /// Ends in the member's ID.
    key: String,
    /// As in `--initial-cluster`.
    value: String,
    created: i64,
}

enum Failure {
    /// Worth another attempt, for ever: the service may start after its members.
    Passing(String),
    Final(String),
}

impl Registry {
    pub(super) fn new(config: &Config, resolver: &Resolver) -> Result<Self, BootstrapError> {
        match &config.cluster.source {
            ClusterSource::V2 { service, path } => {
                v2::Service::new(service, path, resolver).map(Box::new).map(Self::V2)
            }
            ClusterSource::V3(settings) => {
                v3::Service::new(settings, &config.cluster.token, resolver).map(Self::V3)
            }
            _ => unreachable!("only a discovery service has a registry"),
        }
    }

    pub(super) async fn join(&self, config: &Config) -> Result<Admission, BootstrapError> {
        let id = format!("{:x}", ids::member_id(&config.peer.advertise, &config.cluster.token));
        let value = join::entry(&config.member.name, &config.peer.advertise);
        let (size, entries) = self.read().await?;
        if entries.len() < size {
            persist(|| self.sign_in(&id, &value)).await?;
        }
        let entries = self.wait_until_full().await?;
        let is_founder = entries.iter().any(|entry| entry.key.rsplit('/').next() == Some(&id));
        cluster_of(&entries).map(if is_founder { Admission::Founder } else { Admission::Full })
    }

    pub(super) async fn founders(&self) -> Result<InitialCluster, BootstrapError> {
        cluster_of(&self.wait_until_full().await?)
    }

    async fn wait_until_full(&self) -> Result<Vec<Entry>, BootstrapError> {
        let reports = LogLimiter::default();
        loop {
            let (size, entries) = self.read().await?;
            if entries.len() == size {
                return Ok(entries);
            }
            if reports.admit(entries.len()).is_some() {
                info!(found = entries.len(), size, "waiting for peers in the discovery service");
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The cluster's size, and at most that many entries, oldest first.
    async fn read(&self) -> Result<(usize, Vec<Entry>), BootstrapError> {
        let Roll { size, mut entries } = persist(|| self.roll()).await?;
        let Some(size) = size.trim().parse().ok().filter(|size| *size > 0) else {
            return Err(BootstrapError::Discovery(format!(
                "the key _config/size holds {size:?}; set it to the number of members"
            )));
        };
        entries.sort_by_key(|entry| entry.created);
        entries.truncate(size);
        Ok((size, entries))
    }

    async fn roll(&self) -> Result<Roll, Failure> {
        match self {
            Self::V2(service) => service.roll().await,
            Self::V3(service) => service.roll().await,
        }
    }

    async fn sign_in(&self, id: &str, value: &str) -> Result<(), Failure> {
        match self {
            Self::V2(service) => service.sign_in(id, value).await,
            Self::V3(service) => service.sign_in(id, value).await,
        }
    }
}

async fn persist<T, F>(attempt: impl Fn() -> F) -> Result<T, BootstrapError>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut backoff = POLL_INTERVAL;
    loop {
        match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(Failure::Final(reason)) => return Err(BootstrapError::Discovery(reason)),
            Err(Failure::Passing(error)) => warn!(error, "retrying the discovery service"),
        }
        sleep(backoff).await;
        backoff = LONGEST_BACKOFF.min(2 * backoff);
    }
}

fn cluster_of(entries: &[Entry]) -> Result<InitialCluster, BootstrapError> {
    let listed = comma_separated(entries.iter().map(|entry| entry.value.trim()));
    let cluster = parse_initial_cluster(&listed)
        .map_err(|reason| BootstrapError::Discovery(format!("an entry is invalid: {reason}")))?;
    if cluster.len() != entries.len() {
        return Err(BootstrapError::Discovery(format!(
            "two members signed in with the same --name ({listed}); correct it and use a new token"
        )));
    }
    Ok(cluster)
}
