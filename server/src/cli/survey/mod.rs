//! Finds a cluster's members from any of them, and asks each what it is. It changes no data.

mod cluster;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::HeaderValue;
use parking_lot::Mutex;
use quorate_proto::{Code, RpcError, error, etcdserverpb as pb};
use tokio::sync::OnceCell;

pub(super) use self::cluster::{Cluster, Member, REFUSES_LOGIN, Running};
use self::cluster::{client_urls, find};
use super::endpoint::Endpoint;
use super::remote::Remote;
use crate::config::{Flag, Group, Kind, Values};
use crate::net::{BoxError, Channel, Url};

const AS_ETCDCTL: &str = "Accepted for scripts that call etcdctl too. It has no effect.";

#[rustfmt::skip]
pub(super) const CONNECTION: Group = Group {
    title: "Connection",
    flags: &[
        Flag::new("endpoints", Kind::List, "127.0.0.1:2379", "Some members, or a proxy. The rest are found from them."),
        Flag::new("dial-timeout", Kind::Duration, "2s", "How long each step of connecting may take: TCP, TLS and the first answer."),
        Flag::new("command-timeout", Kind::Duration, "5s", "How long the members have to answer. Zero is no limit."),
        Flag::new("keepalive-time", Kind::Duration, "", AS_ETCDCTL),
        Flag::new("keepalive-timeout", Kind::Duration, "", AS_ETCDCTL),
        Flag::new("max-request-bytes", Kind::BYTES, "", AS_ETCDCTL),
        Flag::new("max-recv-bytes", Kind::BYTES, "", AS_ETCDCTL),
    ],
};

/// The parts of `--command-timeout` by which the members must be listed, and must have answered.
/// The rest is left for the command's own questions.
const TO_LIST: f64 = 0.6;
const TO_ANSWER: f64 = 0.8;

const LEADER_CHANGED: &str = "etcdserver: leader changed";

/// etcd before 3.6 checks no token in a survey, so one could expire unnoticed.
const LOGIN_LASTS: Duration = Duration::from_secs(240);

/// Each refused login is an audit line, and `top` and the console survey every few seconds.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);

/// Whoever runs the command: their flags, and their connections and login, kept between surveys.
pub(super) struct Operator {
    pub values: Values,
    pub remote: Remote,
    login: Mutex<Option<Login>>,
    refusal: Mutex<Option<(String, Instant)>>,
    /// Those of the last survey, so that the next does not depend on `--endpoints`.
    voters: Mutex<Vec<Url>>,
}

#[derive(Clone)]
struct Login {
    token: Option<HeaderValue>,
    renew_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// It waits for a quorum to confirm the list, and gives each call the whole timeout.
    Exact,
    /// It needs no quorum, and ends within the timeout.
    Prompt,
}

impl Operator {
    pub(super) fn new(values: &Values) -> Result<Self, BoxError> {
        let (remote, (login, refusal, voters)) =
            (Remote::new(values)?.keeping_connections(), Default::default());
        Ok(Self { values: values.clone(), remote, login, refusal, voters })
    }

    pub(super) async fn survey(&self) -> Result<Cluster, String> {
        let last_refusal = self.refusal.lock().clone();
        if let Some((failure, _)) = last_refusal.filter(|(_, at)| at.elapsed() < REFUSAL_LASTS) {
            return Err(failure);
        }
        self.survey_in(Manner::Prompt).await.inspect_err(|failure| {
            if tells_of_refused_login(failure) {
                *self.refusal.lock() = Some((failure.clone(), Instant::now()));
            }
        })
    }

    async fn survey_exactly(&self) -> Result<Cluster, String> {
        self.survey_in(Manner::Exact).await
    }

    pub(super) fn endpoint(&self, channel: Channel) -> Endpoint {
        Endpoint::new(channel, &self.remote, &self.values, "--command-timeout")
    }

    pub(super) fn patience(&self) -> Option<Duration> {
        self.values.optional_duration("command-timeout")
    }

    async fn survey_in(&self, manner: Manner) -> Result<Cluster, String> {
        let (remote, began) = (&self.remote, Instant::now());
        let limit = self.patience().filter(|_| manner == Manner::Prompt);
        let part = |part| limit.map(|limit| (began, limit.mul_f64(part)));
        let mut seeds = remote.endpoints.clone();
        seeds.extend(
            self.voters.lock().iter().filter(|url| !remote.endpoints.contains(url)).cloned(),
        );
        let ask = async |channel: Channel| {
            let url = channel.url().clone();
            let listed = by(part(TO_LIST), &url, self.list(channel, manner)).await;
            listed.inspect_err(|_| remote.forget(&url))?
        };
        let to_connect = limit.map(|it| it.mul_f64(TO_LIST)).or(self.patience());
        let (first, listed) =
            remote.first_answer(&seeds, to_connect, ask).await.map_err(|failures| {
                format!("no member in --endpoints lists the cluster: {}", failures.join("; "))
            })?;
        *self.voters.lock() =
            listed.iter().filter(|it| !it.is_learner).flat_map(client_urls).collect();

        // A member's advertised URLs may not be reachable from here, so those given are tried too.
        let advertised: Vec<Url> = listed.iter().flat_map(client_urls).collect();
        let others = remote.endpoints.iter().filter(|url| !advertised.contains(url));
        let urls: Vec<Url> = advertised.iter().chain(others).cloned().collect();
        let second_login = OnceCell::new();
        let answers = urls.iter().map(async |url| {
            let answer = by(part(TO_ANSWER), url, self.reach(url, &first, &second_login)).await;
            answer.flatten().inspect_err(|_| remote.forget(url))
        });
        let answers = join_all(answers).await;
        let mut members: Vec<_> = listed.into_iter().map(|it| find(it, &urls, &answers)).collect();
        members.sort_by_key(Member::label);
        Ok(Cluster { members })
    }

    /// A member forgets tokens when it restarts, and each expires them by its own clock. So one may
    /// refuse the token that `first` took.
    async fn reach(
        &self,
        url: &Url,
        first: &Endpoint,
        second_login: &OnceCell<Option<Endpoint>>,
    ) -> Result<Running, RpcError> {
        let with_token_of = |logged_in: &Endpoint| {
            let token = logged_in.channel.token().cloned();
            Running::at(self.endpoint(self.remote.channel(url).with_token(token)))
        };
        let log_in = async || {
            first.status().await.ok().filter(|status| status.leader != 0)?;
            Some(self.log_in_anew(first.channel.clone()).await.ok()?.0)
        };
        match with_token_of(first).await {
            Err(refusal) if is_outdated_login(&refusal) => {
                let logged_in = second_login.get_or_init(log_in).await;
                with_token_of(logged_in.as_ref().ok_or(refusal)?).await
            }
            answer => answer,
        }
    }

    /// Asks only what this member can answer.
    async fn list(
        &self,
        channel: Channel,
        manner: Manner,
    ) -> Result<(Endpoint, Vec<pb::Member>), BoxError> {
        let (endpoint, status) = self.log_in(channel).await?;
        let members = endpoint.members(manner == Manner::Exact && status.leader != 0).await?;
        if members.iter().all(|it| it.id == 0 || it.peer_ur_ls.is_empty()) {
            return Err("it is a grpc-proxy, which lists no members; name a member".into());
        }
        Ok((endpoint, members))
    }

    /// A login needs a quorum, so the last one is used for as long as it is good.
    async fn log_in(&self, channel: Channel) -> Result<(Endpoint, pb::StatusResponse), BoxError> {
        let kept = self.login.lock().clone();
        if let Some(Login { token, renew_at }) = kept {
            let endpoint = self.endpoint(channel.with_token(token));
            match endpoint.status().await {
                Err(refusal) if is_outdated_login(&refusal) => {}
                Ok(status) if status.leader != 0 && renew_at <= Instant::now() => {}
                status => return Ok((endpoint, status?)),
            }
        }
        self.log_in_anew(channel).await
    }

    async fn log_in_anew(
        &self,
        channel: Channel,
    ) -> Result<(Endpoint, pb::StatusResponse), BoxError> {
        let mut endpoint = self.endpoint(channel);
        let status = match endpoint.log_in_to_voter(&self.values).await {
            // etcd answers so when it has waited for a leader that is frozen.
            Err(failure) if failure.to_string().contains(LEADER_CHANGED) => {
                endpoint.log_in_to_voter(&self.values).await?
            }
            status => status?,
        };
        let (token, renew_at) = (endpoint.channel.token().cloned(), Instant::now() + LOGIN_LASTS);
        *self.login.lock() = Some(Login { token, renew_at });
        Ok((endpoint, status))
    }

    /// Has the next survey log in again, if the cluster has a leader.
    pub(super) fn doubt_login(&self) {
        self.login.lock().iter_mut().for_each(|login| login.renew_at = Instant::now());
    }
}

pub(super) fn is_outdated_login(refusal: &RpcError) -> bool {
    [error::INVALID_AUTH_TOKEN, error::AUTH_OLD_REVISION, error::USER_EMPTY].contains(refusal)
}

/// These two read the text of a survey's failure.
pub(super) fn tells_of_refused_login(failure: &str) -> bool {
    let refusals = [error::USER_EMPTY, error::AUTH_FAILED, error::INVALID_AUTH_TOKEN];
    refusals.iter().any(|refusal| failure.contains(&*refusal.message))
}

pub(super) fn tells_of_silence(failure: &str, url: &Url) -> bool {
    failure.contains(&silence_of(url))
}

fn silence_of(url: &Url) -> String {
    format!("{url} did not answer")
}

/// Gives up when so much time has passed since that instant.
pub(super) async fn by<T>(
    limit: Option<(Instant, Duration)>,
    url: &Url,
    work: impl Future<Output = T>,
) -> Result<T, RpcError> {
    let Some((began, limit)) = limit else { return Ok(work.await) };
    tokio::time::timeout(limit.saturating_sub(began.elapsed()), work).await.map_err(|_| {
        let text = format!("{} in {limit:.1?}; see --command-timeout", silence_of(url));
        RpcError::new(Code::DeadlineExceeded, text)
    })
}
