//! A cluster's members, as they were found.

use quorate_proto::RpcError;
use quorate_proto::etcdserverpb::{self as pb, StatusResponse};
use semver::Version;

use super::{Operator, is_outdated_login};
use crate::cli::endpoint::Endpoint;
use crate::cli::program::Program;
use crate::config::Values;
use crate::net::{BoxError, Url};

/// How the reason begins if a member runs, but will not tell this caller about itself.
pub(in crate::cli) const REFUSES_LOGIN: &str = "it refuses this login";

pub(in crate::cli) struct Member {
    pub listed: pb::Member,
    pub running: Result<Running, String>,
}

#[derive(Clone)]
pub(in crate::cli) struct Running {
    pub endpoint: Endpoint,
    pub status: StatusResponse,
    pub program: Program,
}

impl Member {
    /// Its name, or its ID until it has started.
    pub(in crate::cli) fn label(&self) -> String {
        let name = &self.listed.name;
        if name.is_empty() {
            format!("{:x}", self.listed.id)
        } else {
            name.escape_debug().to_string()
        }
    }

    pub(in crate::cli) fn is_etcd(&self) -> bool {
        self.running.as_ref().is_ok_and(|running| running.program == Program::Etcd)
    }

    /// How many entries up to `index` it has yet to apply, if it answers.
    pub(in crate::cli) fn lag(&self, index: u64) -> Option<u64> {
        Some(index.saturating_sub(self.running.as_ref().ok()?.status.raft_applied_index))
    }

    pub(in crate::cli) fn is_behind(&self, index: u64) -> bool {
        self.lag(index).is_some_and(|lag| lag > 0)
    }

    pub(in crate::cli) fn leads(&self) -> bool {
        self.running.as_ref().is_ok_and(|running| running.status.leader == self.listed.id)
    }

    pub(in crate::cli) fn role(&self) -> &'static str {
        match (self.listed.is_learner, self.leads()) {
            (true, _) => "learner",
            (_, true) => "leader",
            _ => "follower",
        }
    }
}

impl Running {
    pub(super) async fn at(endpoint: Endpoint) -> Result<Self, RpcError> {
        endpoint.connect().await?;
        let (status, program) = tokio::try_join!(endpoint.status(), endpoint.program())?;
        Ok(Self { endpoint, status, program })
    }

    pub(in crate::cli) fn url(&self) -> &Url {
        self.endpoint.channel.url()
    }

    pub(in crate::cli) fn release(&self) -> String {
        let program = match self.program {
            Program::Quorate => "quorate as",
            Program::Etcd => "etcd",
            Program::Unknown => "an unknown program as",
        };
        format!("{program} {}", self.status.version.escape_debug())
    }

    pub(in crate::cli) fn revision(&self) -> i64 {
        self.status.header.unwrap_or_default().revision
    }
}

pub(in crate::cli) struct Cluster {
    pub members: Vec<Member>,
}

impl Cluster {
    /// For a command that goes on to change the cluster. The list of members is the newest.
    pub(in crate::cli) async fn survey(values: &Values) -> Result<Self, BoxError> {
        Ok(Operator::new(values)?.survey_exactly().await?)
    }

    /// Those that answer. First come those with a leader, then quorate members, then voters.
    pub(in crate::cli) fn ranked(&self) -> Vec<(&Member, &Running)> {
        let mut all: Vec<_> = self.running().collect();
        all.sort_by_key(|(member, running)| {
            (
                running.status.leader == 0,
                running.program != Program::Quorate,
                member.listed.is_learner,
            )
        });
        all
    }

    pub(in crate::cli) fn best(&self) -> Result<(&Member, &Running), String> {
        self.ranked().into_iter().next().ok_or_else(|| self.absences().join("; "))
    }

    /// A sentence for each member that does not answer.
    pub(in crate::cli) fn absences(&self) -> Vec<String> {
        let absence = |member: &Member| {
            let cause = member.running.as_ref().err()?;
            let state =
                if cause.starts_with(REFUSES_LOGIN) { "runs, but" } else { "does not answer:" };
            Some(format!("{} {state} {cause}", member.label()))
        };
        self.members.iter().filter_map(absence).collect()
    }

    pub(in crate::cli) fn running(&self) -> impl Iterator<Item = (&Member, &Running)> + Clone {
        self.members.iter().filter_map(|member| Some((member, member.running.as_ref().ok()?)))
    }

    /// quorate reports the cluster's version, and etcd its own.
    pub(in crate::cli) fn oldest_version(&self) -> Option<Version> {
        self.running().flat_map(|(_, running)| Version::parse(&running.status.version)).min()
    }

    /// A refusal counts as yes.
    pub(in crate::cli) async fn has_auth(&self, values: &Values) -> bool {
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

pub(super) fn client_urls(listed: &pb::Member) -> impl Iterator<Item = Url> {
    listed.client_ur_ls.iter().flat_map(|url| url.parse())
}

pub(super) fn find(
    listed: pb::Member,
    urls: &[Url],
    answers: &[Result<Running, RpcError>],
) -> Member {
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
            Err(error) if is_advertised && is_outdated_login(error) => {
                running = Err(format!("{REFUSES_LOGIN}: {error}"));
            }
            Err(error) if is_advertised => running = Err(error.to_string()),
            _ => {}
        }
    }
    Member { listed, running }
}
