//! The Lease service. The leases are replicated; how long each has left is the leader's alone.

mod keeper;
mod timers;

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    LeaseGrantRequest, LeaseKeepAliveRequest, LeaseKeepAliveResponse, LeaseLeasesRequest,
    LeaseLeasesResponse, LeaseRevokeRequest, LeaseStatus, LeaseTimeToLiveRequest,
    LeaseTimeToLiveResponse,
};

use super::Member;
use super::leader::Repeat;
use crate::net::Url;
use crate::peer::PeerError;
use crate::service::{Caller, Replies, Reply, Requests, RpcResult, decode};
use crate::state::auth::{
    authorize_lease_list, authorize_lease_renew, authorize_lease_time_to_live,
    authorize_listed_keys,
};
pub(crate) use timers::LeaseTimers;
#[cfg(test)]
pub(crate) use timers::Renewal;

/// Peer routes. Each body is a list of big-endian 64-bit numbers.
pub(super) const RENEW_ROUTE: &str = "leases/renew";
pub(super) const HANDOVER_ROUTE: &str = "leases/handover";

/// Renewals that wait on one stream share one trip to the leader.
const RENEWALS_PER_TRIP: usize = 1024;

/// An etcd leader takes one renewal per request.
const RENEWALS_IN_FLIGHT: usize = 16;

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

    pub(super) fn lease_keep_alive(self: Arc<Self>, caller: Caller, requests: Requests) -> Replies {
        let batches = requests.ready_chunks(RENEWALS_PER_TRIP);
        let answered = batches.then(move |batch| self.clone().keep_alive(caller.clone(), batch));
        answered.flat_map(stream::iter).boxed()
    }

    /// Those before a bad request are still answered.
    async fn keep_alive(
        self: Arc<Self>,
        caller: Caller,
        requests: Vec<RpcResult<Bytes>>,
    ) -> Vec<RpcResult<Reply>> {
        let (mut ids, mut refusal) = (Vec::new(), None);
        for request in requests {
            match self.admit_renewal(&caller, request).await {
                Ok(id) => ids.push(id),
                Err(error) => {
                    refusal = Some(Err(error));
                    break;
                }
            }
        }
        // Taken first, so that the lease was certainly alive at the revision reported.
        let header = Some(self.current_header().await);
        let renewed = self.on_leader(
            Repeat::Freely,
            || self.renew_here(&ids),
            |url| self.renew_at(url, &ids),
        );
        let ttls = if ids.is_empty() { Ok(Vec::new()) } else { renewed.await };
        let reply = |(&id, ttl)| Ok(Reply::encode(&LeaseKeepAliveResponse { header, id, ttl }));
        match ttls {
            Ok(ttls) => ids.iter().zip(ttls).map(reply).chain(refusal).collect(),
            Err(error) => vec![Err(error)],
        }
    }

    async fn admit_renewal(&self, caller: &Caller, request: RpcResult<Bytes>) -> RpcResult<i64> {
        let LeaseKeepAliveRequest { id } = decode(request?)?;
        self.admit(caller, |view, who| authorize_lease_renew(view, who, id)).await?;
        Ok(id)
    }

    /// The new TTLs, with 0 for a lease that is gone.
    async fn renew_at(&self, leader: Url, ids: &[i64]) -> Result<Vec<i64>, PeerError> {
        if ids.len() > 1 {
            let answer = self.peers.extension(&leader, RENEW_ROUTE, pack(ids)).await?;
            if let Some(ttls) = answer.map(unpack).filter(|ttls| ttls.len() == ids.len()) {
                return Ok(ttls);
            }
        }
        let leader = &leader;
        let renewals = stream::iter(ids.to_vec()).map(|id| async move {
            match self.peers.renew_lease(leader, id).await {
                Err(PeerError::Refused(refusal)) if refusal == error::LEASE_NOT_FOUND => Ok(0),
                renewed => renewed,
            }
        });
        renewals.buffered(RENEWALS_IN_FLIGHT).try_collect().await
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
