//! Finds a cluster's members and asks each what it is. It changes no data.

use futures_util::future::join_all;
use quorate_proto::RpcError;
use quorate_proto::etcdserverpb::{self as pb, StatusResponse};
use semver::Version;

use crate::cli::endpoint::Endpoint;
use crate::cli::program::Program;
use crate::cli::remote::Remote;
use crate::config::Values;
use crate::net::{BoxError, Url};

pub(super) struct Member {
    pub listed: pb::Member,
    pub running: Result<Running, String>,
}

#[derive(Clone)]
pub(super) struct Running {
    pub endpoint: Endpoint,
    pub status: StatusResponse,
    pub program: Program,
}

impl Member {
    /// Its name, or its ID until it has started.
    pub(super) fn label(&self) -> String {
        let name = &self.listed.name;
        if name.is_empty() {
            format!("{:x}", self.listed.id)
        } else {
            name.escape_debug().to_string()
        }
    }

    pub(super) fn is_etcd(&self) -> bool {
        self.running.as_ref().is_ok_and(|running| running.program == Program::Etcd)
    }

    /// How many entries up to `index` it has yet to apply, if it answers.
    pub(super) fn lag(&self, index: u64) -> Option<u64> {
        Some(index.saturating_sub(self.running.as_ref().ok()?.status.raft_applied_index))
    }

    pub(super) fn is_behind(&self, index: u64) -> bool {
        self.lag(index).is_some_and(|lag| lag > 0)
    }

    pub(super) fn leads(&self) -> bool {
        self.running.as_ref().is_ok_and(|running| running.status.leader == self.listed.id)
    }

    pub(super) fn role(&self) -> &'static str {
        match (self.listed.is_learner, self.leads()) {
            (true, _) => "learner",
            (_, true) => "leader",
            _ => "follower",
        }
    }
}

impl Running {
    async fn at(endpoint: Endpoint) -> Result<Self, RpcError> {
        endpoint.connect().await?;
        let (status, program) = tokio::try_join!(endpoint.status(), endpoint.program())?;
        Ok(Self { endpoint, status, program })
    }

    pub(super) fn url(&self) -> &Url {
        self.endpoint.channel.url()
    }

    pub(super) fn release(&self) -> String {
        let program = match self.program {
            Program::Quorate => "quorate as",
            Program::Etcd => "etcd",
            Program::Unknown => "an unknown program as",
        };
        format!("{program} {}", self.status.version.escape_debug())
    }

    pub(super) fn revision(&self) -> i64 {
        self.status.header.unwrap_or_default().revision
    }
}

pub(super) struct Cluster {
    pub members: Vec<Member>,
}

impl Cluster {
    pub(super) async fn survey(values: &Values) -> Result<Self, BoxError> {
        let remote = Remote::new(values)?;
        let endpoint = |channel| Endpoint::new(channel, &remote, values, "--command-timeout");
        let ask = async |channel| list(endpoint(channel), values).await;
        let patience = values.optional_duration("command-timeout");
        let (first, listed) =
            remote.first_answer(&remote.endpoints, patience, ask).await.map_err(|failures| {
                format!("no member in --endpoints lists the cluster: {}", failures.join("; "))
            })?;

        // A member's advertised URLs may not be reachable from here, so those given are tried too.
        let advertised: Vec<Url> = listed.iter().flat_map(client_urls).collect();
        let others = remote.endpoints.iter().filter(|url| !advertised.contains(url));
        let urls: Vec<Url> = advertised.iter().chain(others).cloned().collect();
        let answers = urls.iter().map(|url| {
            let channel = remote.channel(url).with_token(first.channel.token().cloned());
            Running::at(endpoint(channel))
        });
        let answers = join_all(answers).await;
        let mut members: Vec<_> = listed.into_iter().map(|it| find(it, &urls, &answers)).collect();
        members.sort_by_key(Member::label);
        Ok(Self { members })
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (&Member, &Running)> + Clone {
        self.members.iter().filter_map(|member| Some((member, member.running.as_ref().ok()?)))
    }

    /// quorate reports the cluster's version, and etcd its own.
    pub(super) fn oldest_version(&self) -> Option<Version> {
        self.running().flat_map(|(_, running)| Version::parse(&running.status.version)).min()
    }

    /// A refusal counts as yes.
    pub(super) async fn has_auth(&self, values: &Values) -> bool {
        let Some((_, Running { endpoint, .. })) = self.running().find(|(it, _)| it.leads()) else {
            return false;
        };
        if endpoint.channel.token().is_some() {
            return true;
        }
        // AuthStatus goes through the log, where it would crash an etcd 3.4.
        if self.running().count() == self.members.len()
            && self.oldest_version().is_some_and(|oldest| oldest >= Version::new(3, 5, 0))
        {
            return endpoint.is_auth_enabled().await.unwrap_or(true);
        }
        // With auth on, only a certificate gets this answer without a token, and root exists.
        let has_certificate = values.path("cert").is_some();
        let may_be_on = |users: Vec<String>| has_certificate && users.iter().any(|it| it == "root");
        endpoint.users().await.map_or(true, may_be_on)
    }
}

/// Asks only what this member can answer.
async fn list(
    mut endpoint: Endpoint,
    values: &Values,
) -> Result<(Endpoint, Vec<pb::Member>), BoxError> {
    let status = endpoint.log_in_to_voter(values).await?;
    let members = endpoint.members(status.leader != 0).await?;
    Ok((endpoint, members))
}

fn client_urls(listed: &pb::Member) -> impl Iterator<Item = Url> {
    listed.client_ur_ls.iter().flat_map(|url| url.parse())
}

fn find(listed: pb::Member, urls: &[Url], answers: &[Result<Running, RpcError>]) -> Member {
    let mut running = Err("it has not started".to_owned());
    for (url, answer) in urls.iter().zip(answers) {
        let is_advertised = client_urls(&listed).any(|own| own == *url);
        match answer {
            Ok(found) if found.status.header.unwrap_or_default().member_id == listed.id => {
                running = Ok(found.clone());
                if found.program != Program::Unknown {
                    break;
                }
            }
            _ if running.is_ok() => {}
            Ok(_) if is_advertised => running = Err(format!("another member is at {url}")),
            Err(error) if is_advertised => running = Err(error.to_string()),
            _ => {}
        }
    }
    Member { listed, running }
}
