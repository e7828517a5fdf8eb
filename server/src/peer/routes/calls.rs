//! The routes that put a question to the member.

use std::fmt::Display;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, Request, StatusCode};
use prost::Message;
use quorate_proto::error::{CLUSTER_ID_MISMATCH, MEMBER_NOT_FOUND};
use quorate_proto::etcdserverpb::{LeaseKeepAliveRequest, LeaseKeepAliveResponse};
use quorate_proto::leasepb::{LeaseInternalRequest, LeaseInternalResponse};

use super::reply::{Rejection, content, json};
use crate::net::ConnectionInfo;
use crate::peer::exchange::Answer;
use crate::peer::handshake::{self, CLUSTER_ID, Handshake};
use crate::peer::hash_json::{HashReply, Revision};
use crate::peer::post::Probe;
use crate::peer::{PeerHost, path};

const MAX_QUESTION_BYTES: usize = 64 << 10;

/// Room for the remaining time of millions of leases.
const MAX_EXTENSION_BYTES: usize = 64 << 20;

/// A request's body, which is read only once its route is known.
pub(crate) trait Unread: Send {
    /// `Err` holds the cause, for people.
    fn read(self, max_bytes: usize) -> impl Future<Output = Result<Bytes, String>> + Send;
}

enum Call<'path> {
    Probe,
    Members,
    Promote(&'path str),
    HashKv,
    Version,
    RenewLease,
    LeaseTimeToLive,
    DowngradeEnabled,
    Extension(&'path str),
}

impl<'path> Call<'path> {
    fn at(path: &'path str) -> Option<(Method, Self)> {
        Some(match path {
            path::PROBE => (Method::GET, Self::Probe),
            path::MEMBERS => (Method::GET, Self::Members),
            path::HASH_KV => (Method::GET, Self::HashKv),
            path::VERSION => (Method::GET, Self::Version),
            path::RENEW_LEASE => (Method::POST, Self::RenewLease),
            path::LEASE_TIME_TO_LIVE => (Method::POST, Self::LeaseTimeToLive),
            path::DOWNGRADE_ENABLED => (Method::GET, Self::DowngradeEnabled),
            _ if let Some(id) = path.strip_prefix(path::PROMOTE) => {
                (Method::POST, Self::Promote(id))
            }
            _ => (Method::POST, Self::Extension(path.strip_prefix(path::EXTENSION)?)),
        })
    }
}

type Handled = Result<Answer, Rejection>;

pub(crate) struct Calls<'a> {
    pub handshake: &'a Handshake,
    pub host: &'a dyn PeerHost,
    pub info: &'a ConnectionInfo,
    pub log_refusal: &'a (dyn Fn(&dyn Display) + Sync),
}

impl Calls<'_> {
    pub(crate) async fn answer(&self, request: Request<impl Unread>) -> Answer {
        self.handle(request).await.unwrap_or_else(Rejection::into_answer)
    }

    async fn handle(&self, request: Request<impl Unread>) -> Handled {
        let (head, body) = request.into_parts();
        let (method, call) = Call::at(head.uri.path()).ok_or_else(Rejection::no_route)?;
        Rejection::unless_method(&method, &head.method)?;
        self.check_caller(&head.headers)?;
        match call {
            Call::Probe => Ok(json(&Probe { ok: true, now: jiff::Timestamp::now().to_string() })),
            Call::Members => Ok(json(&self.host.members().await)),
            Call::Promote(id) => self.promote(id, &head.headers).await,
            Call::HashKv => self.hash_kv(body).await,
            Call::Version => Ok(json(&self.host.versions().await?)),
            Call::RenewLease => self.renew_lease(body).await,
            Call::LeaseTimeToLive => self.lease_time_to_live(body).await,
            Call::DowngradeEnabled => Ok(json(&self.host.downgrade_enabled().await?)),
            Call::Extension(path) => self.extension(path, body).await,
        }
    }

    /// Joiners and older members name no cluster.
    fn check_caller(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        if headers.contains_key(CLUSTER_ID) {
            let checked = self.handshake.check_cluster(headers);
            checked.inspect_err(|cause| (self.log_refusal)(cause)).or(Err(CLUSTER_ID_MISMATCH))?;
        }
        Ok(())
    }

    async fn renew_lease(&self, body: impl Unread) -> Handled {
        let LeaseKeepAliveRequest { id } = self.read_protobuf(body).await?;
        let ttl = self.host.renew_lease(id).await?;
        Ok(protobuf(&LeaseKeepAliveResponse { header: None, id, ttl }))
    }

    async fn lease_time_to_live(&self, body: impl Unread) -> Handled {
        let wrapped: LeaseInternalRequest = self.read_protobuf(body).await?;
        let request = wrapped.lease_time_to_live_request.unwrap_or_default();
        let mut lease = self.host.lease_time_to_live(request).await?;
        // etcd fills in the header without checking that there is one.
        lease.header.get_or_insert_default();
        Ok(protobuf(&LeaseInternalResponse { lease_time_to_live_response: Some(lease) }))
    }

    async fn hash_kv(&self, body: impl Unread) -> Handled {
        let body = self.read(body, MAX_QUESTION_BYTES).await?;
        let Revision { revision } =
            serde_json::from_slice(&body).map_err(|cause| self.bad_request(cause))?;
        Ok(json(&HashReply::from(self.host.hash_kv(revision).await?)))
    }

    async fn promote(&self, id: &str, headers: &HeaderMap) -> Handled {
        let id = id.parse().or(Err(MEMBER_NOT_FOUND))?;
        let token = handshake::text(headers, &AUTHORIZATION);
        let token = token.strip_prefix("Bearer ").unwrap_or(token);
        let token = (!token.is_empty()).then(|| token.into());
        Ok(json(&self.host.promote(id, token).await?))
    }

    async fn extension(&self, path: &str, body: impl Unread) -> Handled {
        let body = self.read(body, MAX_EXTENSION_BYTES).await?;
        let answer = self.host.extension(path, body, self.info).await;
        Ok(content("application/octet-stream", answer.ok_or_else(Rejection::no_route)??))
    }

    async fn read_protobuf<M: Message + Default>(&self, body: impl Unread) -> Result<M, Rejection> {
        M::decode(self.read(body, MAX_QUESTION_BYTES).await?)
            .map_err(|cause| self.bad_request(cause))
    }

    async fn read(&self, body: impl Unread, max_bytes: usize) -> Result<Bytes, Rejection> {
        body.read(max_bytes).await.map_err(|cause| self.bad_request(cause))
    }

    fn bad_request(&self, cause: impl Display) -> Rejection {
        (self.log_refusal)(&cause);
        Rejection::new(StatusCode::BAD_REQUEST, cause)
    }
}

fn protobuf(message: &impl Message) -> Answer {
    content("application/protobuf", message.encode_to_vec().into())
}
