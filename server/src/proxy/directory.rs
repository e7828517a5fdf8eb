//! Finds the cluster, follows its membership, and remembers where it was last seen.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorate_proto::MemberInfo;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::upstream::Upstreams;
use crate::bootstrap::{self, comma_separated};
use crate::config::{ClusterSource, Config};
use crate::disk::{files, os, unless_missing};
use crate::log_limiter::LogLimiter;
use crate::net::{Dialer, Resolver, Url};
use crate::peer::PeerClient;

const RETRY: Duration = Duration::from_millis(500);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the other members have to answer once one has.
const STRAGGLERS: Duration = Duration::from_millis(250);
/// A discovery service makes us wait until all founders have signed in.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(30);

type Cluster = (u64, Vec<MemberInfo>);

/// The file that etcd's proxy keeps, with the cluster's ID added.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    #[serde(rename = "PeerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "ClusterID", default)]
    cluster_id: Option<u64>,
}

fn memory_file(config: &Config) -> PathBuf {
    config.storage.data_dir.join("proxy").join("cluster")
}

/// Whether the data directory is a proxy's, and no member's.
pub(crate) fn has_run_before(config: &Config) -> bool {
    memory_file(config).exists() && !config.storage.data_dir.join("member").exists()
}

pub(super) struct Directory {
    config: Arc<Config>,
    resolver: Resolver,
    peers: PeerClient,
    memory: Memory,
    warnings: LogLimiter,
}

impl Directory {
    pub(super) fn open(
        config: Arc<Config>,
        resolver: Resolver,
        dialer: Dialer,
        discovered: Option<Vec<Url>>,
    ) -> Self {
        let path = memory_file(&config);
        let remembered = unless_missing(std::fs::read(&path))
            .and_then(|file| Ok(file.map(|file| serde_json::from_slice(&file)).transpose()?))
            .inspect_err(
                |error| warn!(path = %path.display(), %error, "ignoring the proxy's file"),
            );
        let memory = remembered.ok().flatten().unwrap_or_else(|| Memory {
            peer_urls: discovered.iter().flatten().map(Url::to_string).collect(),
            cluster_id: None,
        });
        let (peers, warnings) = (PeerClient::new(dialer), LogLimiter::default());
        Self { config, resolver, peers, memory, warnings }
    }

    /// Runs for ever. Drops `looked` after its first try.
    pub(super) async fn follow(mut self, upstreams: Arc<Upstreams>, looked: oneshot::Sender<()>) {
        let mut looked = Some(looked);
        loop {
            let is_settled = match self.fetch().await {
                Ok(cluster) => self.adopt(cluster, &upstreams).await,
                Err(reasons) => {
                    upstreams.explain_absence(reasons.join("; "));
                    false
                }
            };
            drop(looked.take());
            let pause = self.config.proxy.refresh_interval;
            sleep(RETRY.min(pause)).await;
            if is_settled && upstreams.is_any_well() {
                let _ = timeout(pause.saturating_sub(RETRY), upstreams.trouble.notified()).await;
            }
        }
    }

    /// Asks the members last seen, and failing those whatever the flags lead to. Only the flags can
    /// lead to another cluster, since an old member's address may since have been given to one.
    async fn fetch(&self) -> Result<Cluster, Vec<String>> {
        let mut reasons = Vec::new();
        let remembered = self.memory.peer_urls.iter().filter_map(|url| url.parse().ok()).collect();
        if let Some(cluster) = self.ask(remembered, self.memory.cluster_id, &mut reasons).await {
            return Ok(cluster);
        }
        let found = bootstrap::find_peer_urls(&self.config, &self.resolver);
        match timeout(DISCOVERY_TIMEOUT, found).await {
            Ok(Ok(urls)) => {
                reasons.clear();
                return self.ask(urls, None, &mut reasons).await.ok_or(reasons);
            }
            Ok(Err(error)) => reasons.push(self.report("discovery", error.to_string())),
            Err(_) => reasons.push(self.report("discovery", "the cluster is not complete".into())),
        }
        Err(reasons)
    }

    /// The answer that most give: a member that lags or is cut off has an old list.
    async fn ask(
        &self,
        urls: Vec<Url>,
        cluster_id: Option<u64>,
        reasons: &mut Vec<String>,
    ) -> Option<Cluster> {
        let ask_one = |url| async move {
            let answer = match timeout(ANSWER_TIMEOUT, self.peers.members(&url)).await {
                Ok(Ok((id, _))) if cluster_id.is_some_and(|known| known != id) => {
                    Err(format!("{url} now belongs to cluster {id:x}"))
                }
                Ok(Ok((_, members))) if members.is_empty() => {
                    Err(format!("{url} knows no members"))
                }
                Ok(answer) => answer.map_err(|error| error.to_string()),
                Err(_) => Err(format!("{url} did not answer in {ANSWER_TIMEOUT:?}")),
            };
            answer.map_err(|error| self.report(self.name_of(&url), error))
        };
        let mut asking: FuturesUnordered<_> = urls.into_iter().map(ask_one).collect();
        let (mut answers, mut deadline) = (Vec::new(), Instant::now() + 2 * ANSWER_TIMEOUT);
        while let Ok(Some(answer)) = timeout_at(deadline, asking.next()).await {
            match answer {
                Ok(cluster) => {
                    answers.push(cluster);
                    deadline = deadline.min(Instant::now() + STRAGGLERS);
                }
                Err(reason) => reasons.push(reason),
            }
        }
        let votes = |cluster: &Cluster| answers.iter().filter(|other| *other == cluster).count();
        answers.iter().max_by_key(|cluster| (votes(cluster), cluster.1.len())).cloned()
    }

    /// False while a member has yet to publish its client URLs.
    async fn adopt(&mut self, (cluster_id, members): Cluster, upstreams: &Arc<Upstreams>) -> bool {
        let mut usable = Vec::new();
        for member in members.iter().filter(|member| !member.is_learner) {
            for url in member.client_urls.iter().filter_map(|url| url.parse::<Url>().ok()) {
                if self.config.client.listen.iter().any(|own| url.leads_to(own)) {
                    let fault = "is this proxy's own; correct its --advertise-client-urls";
                    self.report(&member.name, format!("its client URL {url} {fault}"));
                } else {
                    usable.push((member.name.clone(), url));
                }
            }
        }
        if usable.is_empty() {
            upstreams.explain_absence("no member has published a usable client URL".into());
        } else {
            upstreams.set(usable);
        }
        let peer_urls = members.iter().flat_map(|member| member.peer_urls.clone()).collect();
        self.remember(Memory { peer_urls, cluster_id: Some(cluster_id) }).await;
        members.iter().all(|member| !member.client_urls.is_empty())
    }

    async fn remember(&mut self, memory: Memory) {
        if memory == self.memory {
            return;
        }
        let cluster = format!("{:x}", memory.cluster_id.unwrap_or_default());
        if self.memory.cluster_id.is_some() && self.memory.cluster_id != memory.cluster_id {
            warn!(cluster, "the cluster is gone, and the flags lead to another; following that");
        }
        let (path, text) = (memory_file(&self.config), serde_json::json!(memory).to_string());
        let write = move || {
            path.parent().map(|dir| os::volume().create_dir(dir)).transpose()?;
            files::write_atomically(&os::volume(), &path, text.as_bytes())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            warn!(%error, "cannot remember the members; a restart will depend on the flags");
        }
        info!(cluster, peer_urls = comma_separated(&memory.peer_urls), "proxy found the members");
        self.memory = memory;
    }

    fn name_of<'a>(&'a self, url: &'a Url) -> &'a str {
        let ClusterSource::Static(cluster) = &self.config.cluster.source else {
            return url.as_str();
        };
        cluster.iter().find(|(_, urls)| urls.contains(url)).map_or(url.as_str(), |(name, _)| name)
    }

    fn report(&self, member: &str, error: String) -> String {
        if self.warnings.admit(&error).is_some() {
            warn!(member, error, "proxy cannot use a member");
        }
        error
    }
}
