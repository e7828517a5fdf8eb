//! The Lease service. The leases are replicated; how long each has left is the leader's alone.

mod keep_alive;
mod keeper;
mod ledger;
mod timers;

use bytes::{Buf, Bytes};
use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    LeaseGrantRequest, LeaseLeasesRequest, LeaseLeasesResponse, LeaseRevokeRequest, LeaseStatus,
    LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
};

use super::Member;
use super::leader::Repeat;
use crate::service::{Caller, Reply, RpcResult};
use crate::state::auth::{
    authorize_lease_list, authorize_lease_time_to_live, authorize_listed_keys,
};
pub(super) use ledger::LeaseLedger;
#[cfg(test)]
pub(crate) use timers::{LeaseTimers, Renewal};

/// Peer routes. Each body is a list of big-endian 64-bit numbers.
pub(super) const RENEW_ROUTE: &str = "leases/renew";
pub(super) const RENEW_LIVE_ROUTE: &str = "leases/renew-live";
pub(super) const HANDOVER_ROUTE: &str = "leases/handover";

impl Member {
    pub(super) async fn lease_grant(
        &self,
        caller: &Caller,
        mut request: LeaseGrantRequest,
    ) -> RpcResult<Reply> {
        while request.id == 0 {
            request.id = self.pipeline.next_request_id() as i64 & i64::MAX;
        }
        self.write(caller, Operation::LeaseGrant(request)).await
    }

    pub(super) async fn lease_revoke(
        &self,
        caller: &Caller,
        request: LeaseRevokeRequest,
    ) -> RpcResult<Reply> {
        self.write(caller, Operation::LeaseRevoke(request)).await
    }

    pub(super) async fn lease_time_to_live(
        &self,
        caller: &Caller,
        request: LeaseTimeToLiveRequest,
    ) -> RpcResult<Reply> {
        let LeaseTimeToLiveRequest { id, keys } = request;
        self.admit(caller, |view, who| authorize_lease_time_to_live(view, who, id, keys)).await?;
        let there = |url| async move { self.peers.lease_time_to_live(&url, request).await };
        let mut response =
            match self.on_leader(Repeat::Freely, || self.time_to_live_here(request), there).await {
                Err(refusal) if refusal == error::LEASE_NOT_FOUND => {
                    LeaseTimeToLiveResponse { id: request.id, ttl: -1, ..Default::default() }
                }
                answer => answer?,
            };
        // The leader may have listed keys that this member had not yet seen attached.
        self.admit(caller, |view, who| authorize_listed_keys(view, who, &response.keys)).await?;
        response.header = Some(self.current_header().await);
        Ok(Reply::encode(&response))
    }

    pub(super) async fn lease_leases(
        &self,
        caller: &Caller,
        _: LeaseLeasesRequest,
    ) -> RpcResult<Reply> {
        let (_, view) = self.admit(caller, authorize_lease_list).await?;
        let leases = view.leases().map(|lease| LeaseStatus { id: lease.id }).collect();
        Ok(Reply::encode(&LeaseLeasesResponse {
            header: Some(self.header(view.revision())),
            leases,
        }))
    }
}

pub(super) fn pack(numbers: &[i64]) -> Bytes {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

pub(super) fn unpack(mut body: Bytes) -> Vec<i64> {
    std::iter::from_fn(|| body.try_get_i64().ok()).collect()
}
