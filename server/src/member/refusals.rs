//! Tells a caller, on whichever member, that the leader has dropped its proposal.

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::{RpcError, error};
use serde::{Deserialize, Serialize};

use super::leader::ask_member;
use super::{Member, request_timeout};
use crate::bootstrap::auto::protocol::to_json;

pub(super) const REFUSAL_ROUTE: &str = "refused";

#[derive(Serialize, Deserialize)]
struct Refusal {
    request_id: u64,
    error: String,
}

impl Member {
    /// A proposal does not say who made it, so all are told. On etcd, the call times out instead.
    pub(super) fn refuse_proposal(&self, request_id: u64, refusal: RpcError) {
        let body = to_json(&Refusal { request_id, error: refusal.to_string() });
        if self.pipeline.refuse(request_id, refusal) {
            return;
        }
        let Some(this) = self.this.upgrade() else { return };
        self.chores.spawn(async move {
            let (this, body, others) = (&this, &body, this.other_members());
            let tell = |url| async move {
                this.peers.extension(&url, REFUSAL_ROUTE, Bytes::clone(body)).await
            };
            let told = join_all(others.iter().map(|member| ask_member(Some(member), tell)));
            let _ = tokio::time::timeout(request_timeout(&this.config), told).await;
        });
    }

    pub(super) fn take_refusal(&self, body: &[u8]) {
        let Ok(Refusal { request_id, error }) = serde_json::from_slice(body) else { return };
        let known = [error::MEMBER_NOT_ENOUGH_STARTED, error::NO_SPACE];
        let refusal = known.into_iter().find(|known| known.message == error);
        self.pipeline.refuse(request_id, refusal.unwrap_or(error::UNHEALTHY));
    }
}
