//! The routes that put a question to the member.

use http::header::AUTHORIZATION;
use prost::Message;
use quorate_proto::error::{CLUSTER_ID_MISMATCH, MEMBER_NOT_FOUND};
use quorate_proto::etcdserverpb::{LeaseKeepAliveRequest, LeaseKeepAliveResponse};
use quorate_proto::leasepb::{LeaseInternalRequest, LeaseInternalResponse};

use super::{Connection, Handled, Rejection, Request, Response, content, json};
use crate::peer::handshake::{self, CLUSTER_ID};
use crate::peer::hash_json::{HashReply, Revision};

const MAX_QUESTION_BYTES: usize = 64 << 10;

/// Room for the remaining time of millions of leases.
const MAX_EXTENSION_BYTES: usize = 64 << 20;

impl Connection {
    /// Joiners and older members name no cluster.
    pub(super) fn check_caller(&self, request: &Request) -> Result<(), Rejection> {
        if request.headers().contains_key(CLUSTER_ID) {
            let checked = self.transport.local.handshake.check_cluster(request.headers());
            checked
                .inspect_err(|cause| self.log_refusal(None, cause))
                .or(Err(CLUSTER_ID_MISMATCH))?;
        }
        Ok(())
    }

    pub(super) async fn renew_lease(&self, request: Request) -> Handled {
        let LeaseKeepAliveRequest { id } = self.read_protobuf(request).await?;
        let ttl = self.host.renew_lease(id).await?;
        Ok(protobuf(&LeaseKeepAliveResponse { header: None, id, ttl }))
    }

    pub(super) async fn lease_time_to_live(&self, request: Request) -> Handled {
        let wrapped: LeaseInternalRequest = self.read_protobuf(request).await?;
        let request = wrapped.lease_time_to_live_request.unwrap_or_default();
        let mut lease = self.host.lease_time_to_live(request).await?;
        // etcd fills in the header without checking that there is one.
        lease.header.get_or_insert_default();
        Ok(protobuf(&LeaseInternalResponse { lease_time_to_live_response: Some(lease) }))
    }

    pub(super) async fn hash_kv(&self, request: Request) -> Handled {
        let body = self.read_body(request, MAX_QUESTION_BYTES).await?;
        let Revision { revision } =
            serde_json::from_slice(&body).map_err(|cause| self.bad_request(None, cause))?;
        Ok(json(&HashReply::from(self.host.hash_kv(revision).await?)))
    }

    pub(super) async fn promote(&self, id: &str, request: Request) -> Handled {
        let id = id.parse().or(Err(MEMBER_NOT_FOUND))?;
        let token = handshake::text(request.headers(), &AUTHORIZATION);
        let token = token.strip_prefix("Bearer ").unwrap_or(token);
        let token = (!token.is_empty()).then(|| token.into());
        Ok(json(&self.host.promote(id, token).await?))
    }

    pub(super) async fn extension(&self, path: &str, request: Request) -> Handled {
        let body = self.read_body(request, MAX_EXTENSION_BYTES).await?;
        let answer = self.host.extension(path, body, &self.info).await;
        Ok(content("application/octet-stream", answer.ok_or_else(Rejection::no_route)??))
    }

    async fn read_protobuf<M: Message + Default>(&self, request: Request) -> Result<M, Rejection> {
        let body = self.read_body(request, MAX_QUESTION_BYTES).await?;
        M::decode(body).map_err(|cause| self.bad_request(None, cause))
    }
}

fn protobuf(message: &impl Message) -> Response {
    content("application/protobuf", message.encode_to_vec().into())
}
