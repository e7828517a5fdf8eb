//! `--initial-cluster-state=auto`: a member without data asks the others what to do.

pub(crate) mod decision;
pub(crate) mod protocol;

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::MemberInfo;
use serde::de::DeserializeOwned;
use tracing::info;

use self::decision::{Decider, Decision, MIXING_NONCE};
use self::protocol::{Application, Founder, Standing, Verdict, to_json};
use self::protocol::{FOUNDERS_NOTE, JOIN_ROUTE, SELF_JOINED_NOTE, STANDING_ROUTE};
use super::lobby::{Doors, Lobby};
use super::{BootstrapError, FirstStart, comma_separated};
use crate::config::{Config, InitialCluster};
use crate::disk::{DataDir, DiskError, Layout};
use crate::net::Url;
use crate::peer::PeerClient;
use crate::replica::ids;
use crate::runtime::Runtime;

const NONCE_NOTE: &str = "nonce";
const PEERS_NOTE: &str = "former-peers";

/// Several times as long as running members wait between dials.
const ROUND_INTERVAL: Duration = Duration::from_millis(400);
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);

/// The other members of `--initial-cluster`, and how to ask them.
pub(crate) struct Others<'a> {
    config: &'a Config,
    cluster: &'a InitialCluster,
    peers: &'a PeerClient,
    last_logged: Option<(String, Instant)>,
}

impl<'a> Others<'a> {
    pub(crate) fn new(
        config: &'a Config,
        cluster: &'a InitialCluster,
        peers: &'a PeerClient,
    ) -> Self {
        Self { config, cluster, peers, last_logged: None }
    }

    fn listed(&self) -> Vec<(&'a String, &'a Vec<Url>)> {
        self.cluster.iter().filter(|(name, _)| **name != self.config.member.name).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.listed().is_empty()
    }

    /// Waits for as long as it takes, and answers the others at `doors` meanwhile.
    pub(crate) async fn plan(
        mut self,
        dir: &DataDir,
        doors: Box<dyn Doors>,
    ) -> Result<FirstStart, BootstrapError> {
        let (token, listed) = (&self.config.cluster.token, self.listed());
        let runtime = self.peers.runtime();
        let members = ids::founders(self.cluster, token);
        let cluster_id = ids::cluster_id(members.iter().map(|member| member.id));
        let own_entry = self.cluster.get(&self.config.member.name);
        let member_id = ids::member_id(own_entry.unwrap_or(&self.config.peer.advertise), token);
        let own = Founder { id: member_id, nonce: nonce(dir, runtime)? };
        let standing = Standing::Empty { founder: own.clone(), cluster_id };
        let lobby = Lobby::new(Some(&standing));
        let (closing, opened) = (doors.open(lobby.clone()), runtime.now());
        let mut decider = Decider::new(own_entry.map(|_| own.clone()), cluster_id);
        let plan = loop {
            let answers = self.ask_standings().await;
            let ids = listed.iter().map(|(_, urls)| ids::member_id(urls, token));
            let round: Vec<_> = ids.zip(answers.iter().map(|answer| answer.clone().ok())).collect();
            let (decision, was_dialed) = (decider.decide(&round), !lobby.take_dialers().is_empty());
            let runs = |answer| matches!(answer, &Ok(Standing::Running { .. }));
            match decision {
                Decision::Found { .. } if was_dialed && !answers.iter().any(runs) => {
                    self.log_wait(
                        "a member that --initial-cluster does not list is running; list it".into(),
                    );
                }
                // With nobody to ask, only a dial from a running member can show that there is one.
                Decision::Found { .. }
                    if listed.is_empty() && runtime.since(opened) < QUESTION_TIMEOUT => {}
                Decision::Found { founders, cluster_id } => {
                    info!("founding a new cluster: every member was empty");
                    dir.write_note(FOUNDERS_NOTE, &to_json(&founders))?;
                    break FirstStart::Found { member_id, cluster_id, members };
                }
                Decision::Join(mut running) => {
                    // The others would admit whom the best judges have reason to refuse.
                    let knows_token = |at: &usize| match answers[*at] {
                        Ok(Standing::Running { knows_token, .. }) => knows_token,
                        _ => None,
                    };
                    let best = running.iter().filter_map(knows_token).max();
                    running.retain(|at| knows_token(at) == best);
                    let hosts = running.into_iter().map(|position| listed[position]);
                    if let Some(plan) = self.apply(hosts.collect(), &own.nonce, dir).await? {
                        break plan;
                    }
                }
                Decision::Wait(missing) if missing.is_empty() && own_entry.is_some() => {}
                Decision::Wait(missing) if missing.is_empty() => {
                    self.log_wait(
                        "the members of --initial-cluster have not founded it yet".into(),
                    );
                }
                Decision::Wait(missing) => {
                    let other = "it has another --initial-cluster or --initial-cluster-token";
                    let why =
                        |at: usize| answers[at].as_ref().map_or_else(String::as_str, |_| other);
                    let each =
                        missing.into_iter().map(|at| format!("{} ({})", listed[at].0, why(at)));
                    self.log_wait(format!(
                        "no answer as an empty member from {}",
                        comma_separated(each)
                    ));
                }
            }
            self.peers.runtime().sleep(ROUND_INTERVAL).await;
        };
        closing.await;
        Ok(plan)
    }

    async fn apply(
        &mut self,
        hosts: Vec<(&String, &Vec<Url>)>,
        nonce: &str,
        dir: &DataDir,
    ) -> Result<Option<FirstStart>, BootstrapError> {
        let application = to_json(&Application {
            name: self.config.member.name.clone(),
            peer_urls: self.config.peer.advertise.iter().map(Url::to_string).collect(),
            nonce: nonce.into(),
            token: Some(self.config.cluster.token.clone()),
        });
        let (mut refusals, mut with_other_token) = (Vec::new(), Vec::new());
        for (host, urls) in hosts {
            match self.ask(urls, JOIN_ROUTE, &application, JOIN_TIMEOUT).await {
                Ok(Verdict::Admitted { member_id, cluster_id, members, version }) => {
                    info!(through = host, "joining the running cluster as a learner");
                    dir.write_note(SELF_JOINED_NOTE, member_id.to_string().as_bytes())?;
                    let cluster_version = version.parse().ok();
                    return Ok(Some(FirstStart::Join {
                        member_id,
                        cluster_id,
                        members,
                        cluster_version,
                    }));
                }
                Ok(Verdict::OtherToken) => with_other_token.push(host),
                Ok(Verdict::NotNow { reason }) | Err(reason) => {
                    refusals.push(format!("{host} ({reason})"))
                }
            }
        }
        if refusals.is_empty() {
            return Err(BootstrapError::OtherToken { hosts: comma_separated(with_other_token) });
        }
        refusals.extend(
            with_other_token
                .iter()
                .map(|host| format!("{host} (it has another --initial-cluster-token)")),
        );
        self.log_wait(format!("not admitted by {}", comma_separated(refusals)));
        Ok(None)
    }

    /// Waits until the others have shown that they can commit without this member.
    pub(crate) async fn wait_for_quorum(&mut self) {
        let has_quorum = |answer| matches!(answer, Ok(Standing::Running { has_quorum: true, .. }));
        while !self.ask_standings().await.into_iter().any(has_quorum) {
            self.log_wait(
                "the other members have no quorum, so the damaged files stay in place".into(),
            );
            self.peers.runtime().sleep(ROUND_INTERVAL).await;
        }
    }

    async fn ask_standings(&self) -> Vec<Result<Standing, String>> {
        let (listed, question) = (self.listed(), Bytes::new());
        join_all(
            listed
                .iter()
                .map(|(_, urls)| self.ask(urls, STANDING_ROUTE, &question, QUESTION_TIMEOUT)),
        )
        .await
    }

    async fn ask<Answer: DeserializeOwned>(
        &self,
        urls: &[Url],
        route: &str,
        body: &Bytes,
        patience: Duration,
    ) -> Result<Answer, String> {
        let mut failure = String::new();
        for url in urls {
            failure = match self
                .peers
                .runtime()
                .timeout(patience, self.peers.extension(url, route, body.clone()))
                .await
            {
                Ok(Ok(Some(answer))) => {
                    return serde_json::from_slice(&answer)
                        .map_err(|error| format!("{url}: {error}"));
                }
                Ok(Ok(None)) => format!("{url} is etcd, which cannot admit a member that way"),
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("{url} did not answer in {patience:?}"),
            };
        }
        Err(failure)
    }

    fn log_wait(&mut self, reason: String) {
        let now = self.peers.runtime().now();
        let is_known =
            |(last, at): &(String, Instant)| *last == reason && now - *at < REMINDER_INTERVAL;
        if !self.last_logged.as_ref().is_some_and(is_known) {
            info!(reason, "waiting for the other members");
            self.last_logged = Some((reason, now));
        }
    }
}

/// Kept in the directory, so that a founder that restarts before it has a log is still a founder.
fn nonce(dir: &DataDir, runtime: &Runtime) -> Result<String, DiskError> {
    if let Some(kept) = dir.read_note(NONCE_NOTE)? {
        return Ok(String::from_utf8_lossy(&kept).into());
    }
    let nonce = format!("{MIXING_NONCE}{:016x}{:016x}", runtime.random(), runtime.random());
    dir.write_note(NONCE_NOTE, nonce.as_bytes())?;
    Ok(nonce)
}

/// For a member that rejoins, in case it founded alone and lists nobody to ask.
pub(crate) fn note_peers(dir: &DataDir, others: &[MemberInfo]) -> Result<(), DiskError> {
    dir.write_note(PEERS_NOTE, &to_json(&others))
}

pub(crate) fn former_peers(layout: &Layout) -> Result<Vec<MemberInfo>, DiskError> {
    let note = layout.read_note(PEERS_NOTE)?.unwrap_or_default();
    Ok(serde_json::from_slice(&note).unwrap_or_default())
}

/// Lists them by their IDs, unless `cluster` has another member than `own_name`.
pub(crate) fn list_if_alone(cluster: &mut InitialCluster, own_name: &str, former: &[MemberInfo]) {
    if cluster.keys().all(|name| name == own_name) {
        let urls = |it: &MemberInfo| it.peer_urls.iter().flat_map(|url| url.parse()).collect();
        cluster.extend(former.iter().map(|member| (format!("{:x}", member.id), urls(member))));
    }
}

/// Call before anything can be logged: the nonce vouches that nothing has been. A member with a
/// log has no more need of its former peers either.
pub(crate) fn retire_nonce(dir: &DataDir) -> Result<(), DiskError> {
    dir.remove_note(PEERS_NOTE)?;
    dir.remove_note(NONCE_NOTE)
}
