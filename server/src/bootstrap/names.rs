//! Resolves URLs, waiting for names that come late, and tells whether two lead to the same place.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::warn;

use super::{BootstrapError, comma_separated};
use crate::config::{ClusterSource, Config, InitialCluster};
use crate::net::{ResolveError, Resolver, Url};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// All waiting shares one deadline, `--resolve-timeout` after the start.
pub(super) struct Names<'a> {
    pub(super) resolver: &'a Resolver,
    patience: Duration,
    deadline: Instant,
}

impl<'a> Names<'a> {
    pub(super) fn new(resolver: &'a Resolver, patience: Duration) -> Self {
        Self { resolver, patience, deadline: Instant::now() + patience }
    }

    /// Peers check a caller's address against DNS, so calling before the name exists is futile.
    pub(super) async fn wait_for_own(&self, advertised: &[Url]) -> Result<(), BootstrapError> {
        if self.patience.is_zero() {
            return Ok(());
        }
        self.wait_for_all("--initial-advertise-peer-urls", advertised).await
    }

    pub(super) async fn warn_of_unresolved(&self, advertised: &[Url]) {
        if advertised.iter().all(|url| url.ip().is_some()) {
            return;
        }
        let limit = self.resolver.time_for_a_round().await;
        let lookups = advertised.iter().map(|url| timeout(limit, self.addresses(url)));
        for (url, lookup) in advertised.iter().zip(join_all(lookups).await) {
            if let Err(error) = lookup.unwrap_or_else(|_| Err(no_answer(url))) {
                warn!(%url, %error, "a host in --advertise-client-urls does not resolve");
            }
        }
    }

    /// The cluster must list this member, under its name, at the places that it advertises.
    pub(super) async fn check_own_entry(
        &self,
        config: &Config,
        cluster: &InitialCluster,
    ) -> Result<(), BootstrapError> {
        let (name, advertised) = (config.member.name.clone(), &config.peer.advertise);
        let Some(listed) = cluster.get(&name) else {
            return Err(BootstrapError::NotListed {
                name,
                listed: comma_separated(cluster.keys()),
            });
        };
        if are_equal(advertised, listed) {
            return Ok(());
        }
        let is_static = matches!(config.cluster.source, ClusterSource::Static(_));
        let flag = if is_static { "--initial-cluster" } else { "discovery" };
        self.wait_for_all(flag, listed).await?;
        if self.are_same_places(advertised, listed).await {
            return Ok(());
        }
        let (advertised, listed) = (self.describe(advertised).await, self.describe(listed).await);
        Err(BootstrapError::Mismatch { flag, name, advertised, listed })
    }

    /// Whether each URL of either list has its like in the other.
    pub(super) async fn are_same_places(&self, left: &[Url], right: &[Url]) -> bool {
        for (urls, others) in [(left, right), (right, left)] {
            for url in urls.iter().filter(|url| !others.contains(url)) {
                let same_scheme = others.iter().filter(|other| other.scheme() == url.scheme());
                let likes = join_all(same_scheme.map(|other| self.share_a_socket(url, other)));
                if !likes.await.contains(&true) {
                    return false;
                }
            }
        }
        true
    }

    /// Ignores the schemes. A name that does not resolve is like nothing but itself.
    pub(super) async fn share_a_socket(&self, left: &Url, right: &Url) -> bool {
        if left.is_unix() || right.is_unix() || left.port() != right.port() {
            return left == right;
        }
        if left.host() == right.host() {
            return true;
        }
        match tokio::join!(self.addresses(left), self.addresses(right)) {
            (Ok(left), Ok(right)) => left.iter().any(|address| right.contains(address)),
            _ => false,
        }
    }

    /// Sleeps until the next attempt is due; false if there is no time for one.
    pub(super) async fn pause(&self) -> bool {
        let now = Instant::now();
        sleep_until(self.deadline.min(now + RETRY_INTERVAL)).await;
        now < self.deadline
    }

    async fn wait_for_all(&self, flag: &'static str, urls: &[Url]) -> Result<(), BootstrapError> {
        for url in urls {
            loop {
                // Whatever the deadline, a dead name server must not keep the next from answering.
                let round = self.resolver.time_for_a_round().await;
                let limit = self.deadline.max(Instant::now() + round);
                let lookup = timeout_at(limit, self.addresses(url)).await;
                let Err(cause) = lookup.unwrap_or_else(|_| Err(no_answer(url))) else { break };
                warn!(
                    host = url.host(),
                    flag,
                    answer = cause.answer,
                    "waiting for a name to resolve"
                );
                if !self.pause().await {
                    return Err(BootstrapError::Unresolved { flag, cause, waited: self.patience });
                }
            }
        }
        Ok(())
    }

    /// Empty for a Unix socket.
    async fn addresses(&self, url: &Url) -> Result<Vec<IpAddr>, ResolveError> {
        match url.ip() {
            _ if url.is_unix() => Ok(Vec::new()),
            Some(address) => Ok(vec![address]),
            None => self.resolver.lookup_ip(url.host()).await,
        }
    }

    /// The URLs, each name followed by what it resolves to.
    async fn describe(&self, urls: &[Url]) -> String {
        let described = urls.iter().map(async |url| match self.addresses(url).await {
            _ if url.is_unix() || url.ip().is_some() => url.to_string(),
            Ok(addresses) => format!("{url} ({})", comma_separated(addresses)),
            Err(error) => format!("{url} ({error})"),
        });
        comma_separated(join_all(described).await)
    }
}

/// Equal as sets, without a lookup.
pub(super) fn are_equal(left: &[Url], right: &[Url]) -> bool {
    left.iter().all(|url| right.contains(url)) && right.iter().all(|url| left.contains(url))
}

fn no_answer(url: &Url) -> ResolveError {
    ResolveError { name: url.host().into(), answer: "no name server answered in time".into() }
}
