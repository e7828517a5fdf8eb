//! The Lease service. The leases are replicated; how long each has left is the leader's alone.

mod keeper;
mod owners;
mod renewals;

use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    LeaseGrantRequest, LeaseLeasesRequest, LeaseLeasesResponse, LeaseRevokeRequest, LeaseStatus,
    LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
};

use super::auth::Access;
use super::peers::{Peers, Repeat};
use super::pipeline::Board;
use super::versions::Versions;
use super::writer::Writer;
use crate::insight::audit::Slot;
use crate::runtime::Runtime;
use crate::service::{Caller, Reply, RpcResult};
use crate::state::auth::{
    authorize_lease_list, authorize_lease_time_to_live, authorize_listed_keys,
};
pub(super) use keeper::Keeper;
use owners::Owners;

/// Peer routes. Each body is a list of big-endian 64-bit numbers.
pub(super) const RENEW_ROUTE: &str = "leases/renew";
pub(super) const RENEW_LIVE_ROUTE: &str = "leases/renew-live";
pub(super) const HANDOVER_ROUTE: &str = "leases/handover";

pub(super) struct Leases {
    pub runtime: Runtime,
    pub board: Arc<Board>,
    pub access: Arc<Access>,
    pub writer: Writer,
    pub peers: Arc<Peers>,
    pub versions: Arc<Versions>,
    pub keeper: Arc<Keeper>,
    pub owners: Mutex<Owners>,
}

impl Leases {
    pub(super) async fn grant(
        &self,
        caller: &Caller,
        mut request: LeaseGrantRequest,
    ) -> RpcResult<Reply> {
        while request.id == 0 {
            request.id = self.writer.log.next_request_id() as i64 & i64::MAX;
        }
        let is_claimed = self.owners.lock().claim(&caller.party, request.id, self.runtime.now())?;
        let granted = self.writer.write(caller, Operation::LeaseGrant(request)).await;
        // One that timed out may still be applied, but must not block grants after an outage.
        if is_claimed && granted.is_err() {
            self.owners.lock().withdraw(request.id);
        }
        granted
    }

    pub(super) async fn revoke(
        &self,
        caller: &Caller,
        request: LeaseRevokeRequest,
    ) -> RpcResult<Reply> {
        if Slot::current().is_in_use() {
            let view = self.board.views.current().await;
            Slot::current().edit(|line| line.expect_to_end(view.lease(request.id)));
        }
        self.writer.write(caller, Operation::LeaseRevoke(request)).await
    }

    pub(super) async fn time_to_live(
        &self,
        caller: &Caller,
        request: LeaseTimeToLiveRequest,
    ) -> RpcResult<Reply> {
        let LeaseTimeToLiveRequest { id, keys } = request;
        self.access
            .admit(caller, |view, who| authorize_lease_time_to_live(view, who, id, keys))
            .await?;
        let here = || self.keeper.time_to_live(request);
        let there = |url| async move { self.peers.client.lease_time_to_live(&url, request).await };
        let mut response = match self.peers.on_leader(Repeat::Freely, here, there).await {
            Err(refusal) if refusal == error::LEASE_NOT_FOUND => {
                LeaseTimeToLiveResponse { id, ttl: -1, ..Default::default() }
            }
            answer => answer?,
        };
        // The leader may have listed keys that this member had not yet seen attached.
        self.access
            .admit(caller, |view, who| authorize_listed_keys(view, who, &response.keys))
            .await?;
        response.header = Some(self.board.current_header().await);
        Ok(Reply::encode(&response))
    }

    pub(super) async fn list(&self, caller: &Caller, _: LeaseLeasesRequest) -> RpcResult<Reply> {
        let (_, view) = self.access.admit(caller, authorize_lease_list).await?;
        let leases = view.leases().map(|lease| LeaseStatus { id: lease.id }).collect();
        let header = Some(self.board.header(view.revision()));
        Ok(Reply::encode(&LeaseLeasesResponse { header, leases }))
    }
}

pub(super) fn pack(numbers: &[i64]) -> Bytes {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

pub(super) fn unpack(mut body: Bytes) -> Vec<i64> {
    std::iter::from_fn(|| body.try_get_i64().ok()).collect()
}
