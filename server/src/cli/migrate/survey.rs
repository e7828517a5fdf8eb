//! Finds a cluster's members and asks each what it is. It changes no data.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderMap, Request, Response};
use prost::Message;
use quorate_proto::etcdserverpb::{self as pb, MemberListResponse, StatusResponse};
use quorate_proto::{Method, error};
use tokio::time::timeout;

use crate::cli::remote;
use crate::config::Values;
use crate::net::{self, BoxError, CallError, Dialer, GrpcClient, HttpClient, Url};

const MAX_PAGE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(super) struct Endpoint {
    pub url: Url,
    grpc: GrpcClient,
    http: HttpClient,
    metadata: HeaderMap,
    patience: Duration,
}

impl Endpoint {
    fn new(url: Url, dialer: &Dialer, metadata: HeaderMap, values: &Values) -> Self {
        let patience = values.optional_duration("command-timeout").unwrap_or(Duration::MAX);
        let (grpc, http) =
            (GrpcClient::new(dialer.clone(), url.clone()), HttpClient::new(dialer.clone()));
        Self { url, grpc, http, metadata, patience }
    }

    pub(super) async fn call<Reply: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> Result<Reply, BoxError> {
        let call = self.grpc.unary(method, self.metadata.clone(), request.encode_to_vec().into());
        Ok(Reply::decode(timeout(self.patience, call).await??)?)
    }

    /// A client that is known by its certificate has no token, and etcd 3.4 has no AuthStatus. A
    /// login as nobody tells on every release, and proposes nothing.
    async fn has_auth(&self) -> bool {
        let nobody = pb::AuthenticateRequest::default();
        let login = self.call::<pb::AuthenticateResponse>(Method::Authenticate, &nobody);
        !self.metadata.is_empty()
            || login.await.is_err_and(|refusal| {
                matches!(refusal.downcast_ref(), Some(CallError::Status(it)) if *it == error::AUTH_FAILED)
            })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Response<Bytes>, BoxError> {
        let get = async {
            let request = Request::get(path).body(net::empty())?;
            let (head, body) = self.http.request(&self.url, request).await?.into_parts();
            Ok(Response::from_parts(head, net::read_limited(body, MAX_PAGE_BYTES).await?))
        };
        timeout(self.patience, get).await?
    }
}

pub(super) struct Member {
    pub listed: pb::Member,
    pub running: Result<Running, String>,
}

pub(super) struct Running {
    pub endpoint: Endpoint,
    pub status: StatusResponse,
    pub is_quorate: bool,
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
        self.running.as_ref().is_ok_and(|running| !running.is_quorate)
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
    pub(super) fn program(&self) -> String {
        let program = if self.is_quorate { "quorate as" } else { "etcd" };
        format!("{program} {}", self.status.version.escape_debug())
    }

    pub(super) fn revision(&self) -> i64 {
        self.status.header.unwrap_or_default().revision
    }
}

pub(super) struct Cluster {
    pub members: Vec<Member>,
    pub has_auth: bool,
}

impl Cluster {
    pub(super) async fn survey(values: &Values) -> Result<Self, BoxError> {
        let (dialer, urls) = remote::endpoints(values)?;
        let mut failures = Vec::new();
        for url in &urls {
            let mut first = Endpoint::new(url.clone(), &dialer, HeaderMap::new(), values);
            let listed = async {
                first.metadata =
                    timeout(first.patience, remote::log_in(&first.grpc, values)).await??;
                let request = pb::MemberListRequest { linearizable: true };
                first.call::<MemberListResponse>(Method::MemberList, &request).await
            };
            match listed.await {
                Err(error) => failures.push(format!("{url}: {error}")),
                Ok(MemberListResponse { members, .. }) => {
                    let endpoint =
                        |url| Endpoint::new(url, &dialer, first.metadata.clone(), values);
                    let members = members.into_iter().map(|listed| find(listed, &urls, &endpoint));
                    let mut members = join_all(members).await;
                    members.sort_by_key(Member::label);
                    return Ok(Self { members, has_auth: first.has_auth().await });
                }
            }
        }
        Err(format!("no member in --endpoints lists the cluster: {}", failures.join("; ")).into())
    }

    pub(super) fn running(&self) -> impl Iterator<Item = (&Member, &Running)> + Clone {
        self.members.iter().filter_map(|member| Some((member, member.running.as_ref().ok()?)))
    }
}

/// A member's advertised URLs may not be reachable from here, so those given are tried too.
async fn find(listed: pb::Member, given: &[Url], endpoint: impl Fn(Url) -> Endpoint) -> Member {
    let advertised: Vec<Url> = listed.client_ur_ls.iter().flat_map(|url| url.parse()).collect();
    let mut failure = "it has not started".to_owned();
    for url in advertised.iter().chain(given) {
        let endpoint = endpoint(url.clone());
        match endpoint.call::<StatusResponse>(Method::Status, &pb::StatusRequest {}).await {
            Ok(status) if status.header.unwrap_or_default().member_id == listed.id => {
                let version = endpoint.get("/version").await.ok();
                let server =
                    version.as_ref().and_then(|page| page.headers().get(http::header::SERVER));
                let is_quorate =
                    server.is_some_and(|server| server.as_bytes().starts_with(b"quorate/"));
                return Member { listed, running: Ok(Running { endpoint, status, is_quorate }) };
            }
            Err(error) if advertised.contains(url) => failure = error.to_string(),
            _ => {}
        }
    }
    Member { listed, running: Err(failure) }
}
