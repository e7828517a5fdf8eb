//! The calling side of the peer routes that are not raft's.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request, StatusCode};
use prost::Message;
use quorate_proto::etcdserverpb::{
    HashKvResponse, LeaseKeepAliveRequest, LeaseKeepAliveResponse, LeaseTimeToLiveRequest,
    LeaseTimeToLiveResponse,
};
use quorate_proto::leasepb::{LeaseInternalRequest, LeaseInternalResponse};
use quorate_proto::{MemberInfo, error};
use serde::de::DeserializeOwned;

use super::exchange::{Answer, Exchange, PeerError, request};
use super::handshake::{self, CLUSTER_ID, Handshake, excerpt, id_header};
use super::hash_json::{HashReply, Revision};
use super::{path, refusal};
use crate::net::{Dialer, HttpClient, Url};
use crate::replica::founding::Mark;
use crate::runtime::{Runtime, TimedOut};
use crate::service::Versions;

/// etcd's limit, which the keys of one lease can approach.
const MAX_ANSWER_BYTES: usize = 100 << 20;

/// A last resort, with room for hashing a large store. A caller in a hurry sets its own deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct PeerClient {
    runtime: Runtime,
    exchange: Arc<dyn Exchange>,
    /// A running member names its cluster, so that no other at the same URL answers in its place.
    member: Option<Arc<Handshake>>,
}

impl PeerClient {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self::over(Runtime::current(), Arc::new(HttpClient::new(dialer)), None)
    }

    pub(crate) fn over(
        runtime: Runtime,
        exchange: Arc<dyn Exchange>,
        member: Option<Arc<Handshake>>,
    ) -> Self {
        Self { runtime, exchange, member }
    }

    /// The one that its limits are timed on.
    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// `call`, with a limit that begins once the URL's host has been looked up. A check that takes
    /// silence for absence must not be passed by a dead name server.
    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        url: &Url,
        call: impl Future<Output = T>,
    ) -> Result<T, TimedOut> {
        self.exchange.prepare(url).await;
        self.runtime.timeout(limit, call).await
    }

    /// The cluster's ID and members.
    pub(crate) async fn members(&self, url: &Url) -> Result<(u64, Vec<MemberInfo>), PeerError> {
        let answer = self.get(url, path::MEMBERS).await?;
        let cluster_id = handshake::cluster_id_in(answer.headers())
            .ok_or_else(|| PeerError::at(url, "the answer names no cluster; is it a peer URL?"))?;
        Ok((cluster_id, from_json::<Option<_>>(url, &answer)?.unwrap_or_default()))
    }

    pub(crate) async fn mark(&self, url: &Url) -> Result<Option<Mark>, PeerError> {
        Ok(handshake::mark(self.get(url, path::PROBE).await?.headers()))
    }

    pub(crate) async fn version(&self, url: &Url) -> Result<Versions, PeerError> {
        from_json(url, &self.get(url, path::VERSION).await?)
    }

    /// Gives the new TTL.
    pub(crate) async fn renew_lease(&self, url: &Url, id: i64) -> Result<i64, PeerError> {
        let renewed: LeaseKeepAliveResponse =
            self.post(url, path::RENEW_LEASE, &LeaseKeepAliveRequest { id }).await?;
        (renewed.id == id).then_some(renewed.ttl).ok_or_else(|| wrong_lease(url))
    }

    pub(crate) async fn lease_time_to_live(
        &self,
        url: &Url,
        request: LeaseTimeToLiveRequest,
    ) -> Result<LeaseTimeToLiveResponse, PeerError> {
        let wrapped = LeaseInternalRequest { lease_time_to_live_request: Some(request) };
        let answer: LeaseInternalResponse =
            self.post(url, path::LEASE_TIME_TO_LIVE, &wrapped).await?;
        let lease = answer.lease_time_to_live_response.filter(|lease| lease.id == request.id);
        lease.ok_or_else(|| wrong_lease(url))
    }

    pub(crate) async fn hash_kv(
        &self,
        url: &Url,
        cluster_id: u64,
        revision: i64,
    ) -> Result<HashKvResponse, PeerError> {
        let body = serde_json::to_vec(&Revision { revision }).expect("a number serializes");
        let mut request = request(Method::GET, path::HASH_KV, body.into())?;
        request.headers_mut().insert(CLUSTER_ID, id_header(cluster_id));
        from_json::<HashReply>(url, &self.call(url, request).await?).map(Into::into)
    }

    /// Gives the members after the promotion.
    pub(crate) async fn promote(
        &self,
        url: &Url,
        id: u64,
        token: Option<&str>,
    ) -> Result<Vec<MemberInfo>, PeerError> {
        let mut request = request(Method::POST, &format!("{}{id}", path::PROMOTE), Bytes::new())?;
        if let Some(token) = token {
            let token = token.parse().map_err(|_| PeerError::Refused(error::INVALID_AUTH_TOKEN))?;
            request.headers_mut().insert(AUTHORIZATION, token);
        }
        from_json(url, &self.call(url, request).await?)
    }

    /// `None` if the peer has no such route, as etcd has none.
    pub(crate) async fn extension(
        &self,
        url: &Url,
        path: &str,
        body: Bytes,
    ) -> Result<Option<Bytes>, PeerError> {
        let request = request(Method::POST, &[path::EXTENSION, path].concat(), body)?;
        let answer = self.ask(url, request).await?;
        match accepted(url, &answer) {
            Ok(()) => Ok(Some(answer.into_body())),
            Err(PeerError::Failed(_)) if answer.status() == StatusCode::NOT_FOUND => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn get(&self, url: &Url, path: &str) -> Result<Answer, PeerError> {
        self.call(url, request(Method::GET, path, Bytes::new())?).await
    }

    async fn post<Reply: Message + Default>(
        &self,
        url: &Url,
        path: &str,
        message: &impl Message,
    ) -> Result<Reply, PeerError> {
        let request = request(Method::POST, path, message.encode_to_vec().into())?;
        let answer = self.call(url, request).await?;
        Reply::decode(answer.into_body()).map_err(|cause| PeerError::at(url, cause))
    }

    async fn call(&self, url: &Url, request: Request<Bytes>) -> Result<Answer, PeerError> {
        let answer = self.ask(url, request).await?;
        accepted(url, &answer).map(|()| answer)
    }

    async fn ask(&self, url: &Url, mut request: Request<Bytes>) -> Result<Answer, PeerError> {
        if let Some(member) = &self.member {
            request.headers_mut().extend(member.cluster_headers());
        }
        let answer = self
            .runtime
            .timeout(CALL_TIMEOUT, self.exchange.exchange(url, request, MAX_ANSWER_BYTES));
        answer.await.map_err(|_| PeerError::at(url, "no answer in time"))?
    }
}

fn accepted(url: &Url, answer: &Answer) -> Result<(), PeerError> {
    if answer.status() == StatusCode::OK {
        return Ok(());
    }
    let text = excerpt(answer.body());
    if text.contains(&*error::NOT_LEADER.message) {
        return Err(PeerError::NotTaken(format!("{url}: {text}")));
    }
    let refusal = refusal::from_http(answer.status(), &text);
    Err(refusal.map_or_else(|| PeerError::unexpected(url, answer), PeerError::Refused))
}

fn from_json<Value: DeserializeOwned>(url: &Url, answer: &Answer) -> Result<Value, PeerError> {
    serde_json::from_slice(answer.body())
        .map_err(|cause| PeerError::at(url, format_args!("the answer is not etcd's JSON: {cause}")))
}

fn wrong_lease(url: &Url) -> PeerError {
    PeerError::at(url, "the answer is about another lease")
}
