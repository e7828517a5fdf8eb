//! The leader's part: keeping time, revoking what runs out, and passing the times on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    LeaseCheckpoint, LeaseCheckpointRequest, LeaseRevokeRequest, LeaseTimeToLiveRequest,
    LeaseTimeToLiveResponse,
};
use tracing::warn;

use super::timers::{LeaseTimers, Renewal};
use super::{HANDOVER_ROUTE, pack};
use crate::consensus::RaftStatus;
use crate::member::leader::ask_member;
use crate::member::{Member, request_timeout};
use crate::metrics;
use crate::service::RpcResult;
use crate::state::View;

const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);

/// With the interval, this paces mass expiry so that it does not crowd out clients' writes.
const EXPIRIES_PER_ROUND: usize = 1000;

const LEASES_PER_MESSAGE: usize = 10_000;

impl Member {
    /// On the apply thread, so that no grant or revocation falls between the view and the timers.
    pub(in crate::member) fn start_lease_timers_if_leading(&self, view: &View) {
        let RaftStatus { leader, term } = self.status();
        if leader != self.id || view.applied_term() != term {
            return;
        }
        let mut timers = self.lease_timers.lock();
        if timers.as_ref().is_none_or(|timers| timers.term() != term) {
            // A deposed leader may have gone on renewing for this long.
            let from = Instant::now() + self.config.raft.election_timeout;
            let leases = view.leases().map(|lease| (lease.id, lease.ttl));
            *timers = Some(LeaseTimers::inherit(term, leases, from));
        }
    }

    /// Runs `act` on the timers, once a quorum has confirmed that this member leads.
    async fn with_timers<T>(&self, act: impl FnOnce(&mut LeaseTimers) -> T) -> RpcResult<T> {
        if !self.is_leader() {
            return Err(error::NOT_LEADER);
        }
        self.linearize().await?;
        let mut timers = self.lease_timers.lock();
        let status = self.status();
        let current =
            timers.as_mut().filter(|t| status.leader == self.id && t.term() == status.term);
        current.map(act).ok_or(error::NOT_LEADER)
    }

    /// The new TTLs, with 0 for a lease that is gone.
    pub(in crate::member) async fn renew_here(&self, ids: &[i64]) -> RpcResult<Vec<i64>> {
        let renew = |timers: &mut LeaseTimers| {
            let now = Instant::now();
            ids.iter().map(|&id| timers.renew(id, now)).collect::<Vec<_>>()
        };
        let mut ttls = Vec::with_capacity(ids.len());
        for (&id, renewal) in ids.iter().zip(self.with_timers(renew).await?) {
            ttls.push(match renewal {
                Renewal::Renewed { ttl } => ttl,
                Renewal::Unknown => 0,
                Renewal::Overdue => self.wait_for_revocation(id).await.map(|()| 0)?,
            });
        }
        metrics::LEASES_RENEWED.inc_by(ttls.iter().filter(|&&ttl| ttl > 0).count() as u64);
        Ok(ttls)
    }

    /// A client that is told its lease is gone must find its keys gone too.
    async fn wait_for_revocation(&self, id: i64) -> RpcResult<()> {
        let is_settled = |view: &View| {
            let remaining = self.lease_timers.lock().as_ref()?.remaining(id, Instant::now());
            // Time left means that the ID has been granted again.
            Some(view.lease(id).is_none() || remaining.is_some_and(|left| !left.is_zero()))
        };
        let settled = self.views.wait_for(|view| is_settled(view) != Some(false));
        let view = tokio::time::timeout(request_timeout(&self.config), settled).await;
        let is_gone = view.map_err(|_| error::TIMEOUT)?.lease(id).is_none();
        if is_gone { Ok(()) } else { Err(error::NOT_LEADER) }
    }

    pub(in crate::member) async fn time_to_live_here(
        &self,
        LeaseTimeToLiveRequest { id, keys }: LeaseTimeToLiveRequest,
    ) -> RpcResult<LeaseTimeToLiveResponse> {
        let remaining = self.with_timers(|timers| timers.remaining(id, Instant::now())).await?;
        let view = self.views.current().await;
        let (remaining, lease) = remaining.zip(view.lease(id)).ok_or(error::LEASE_NOT_FOUND)?;
        Ok(LeaseTimeToLiveResponse {
            header: Some(self.header(view.revision())),
            id,
            ttl: remaining.as_secs() as i64,
            granted_ttl: lease.ttl,
            keys: view.lease_keys(id).take_while(|_| keys).map(Bytes::copy_from_slice).collect(),
        })
    }

    pub(in crate::member) async fn expire_leases(self: Arc<Self>) {
        let mut cleared_in_term = 0;
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            let RaftStatus { leader, term } = self.status();
            let overdue = match &mut *self.lease_timers.lock() {
                Some(timers) if leader == self.id && timers.term() == term => {
                    timers.overdue(Instant::now(), EXPIRIES_PER_ROUND)
                }
                _ => continue,
            };
            let revoke = |id| {
                self.propose_own(Some(term), Operation::LeaseRevoke(LeaseRevokeRequest { id }))
            };
            let revoked = stream::iter(overdue).map(revoke).buffer_unordered(EXPIRIES_PER_ROUND);
            let count = revoked.filter(|outcome| std::future::ready(outcome.is_ok())).count().await;
            metrics::LEASES_EXPIRED.inc_by(count as u64);
            if cleared_in_term != term && self.clear_checkpoints(term).await.is_ok() {
                cleared_in_term = term;
            }
        }
    }

    /// An etcd leader may have logged the time that leases had left. Renewals here outdate that,
    /// and the next etcd leader would believe it.
    async fn clear_checkpoints(&self, term: u64) -> RpcResult<()> {
        let stale: Vec<_> = (self.views.current().await.leases())
            .filter(|lease| lease.remaining_ttl > 0)
            .map(|lease| LeaseCheckpoint { id: lease.id, remaining_ttl: 0 })
            .collect();
        for checkpoints in stale.chunks(LEASES_PER_MESSAGE) {
            let request = LeaseCheckpointRequest { checkpoints: checkpoints.to_vec() };
            self.propose_own(Some(term), Operation::LeaseCheckpoint(request)).await?;
        }
        Ok(())
    }

    /// Call when another member is seen to lead. If this one handed over to it, the successor is
    /// told what each lease had left; after any other election, leases get their full TTL again.
    pub(in crate::member) async fn hand_over_leases(&self, successor: RaftStatus) {
        let _one_at_a_time = self.lease_handover.lock().await;
        let Some(timers) = self.lease_timers.lock().take_if(|t| t.term() < successor.term) else {
            return;
        };
        let patience = 2 * self.config.raft.election_timeout;
        let Some(resigned) = self.pipeline.resignation.lock().take().filter(|resigned| {
            (resigned.term, resigned.term + 1) == (timers.term(), successor.term)
                && resigned.to == successor.leader
                && resigned.at.elapsed() < patience
        }) else {
            return;
        };
        let membership = self.membership();
        for leases in timers.all_remaining(resigned.at).chunks(LEASES_PER_MESSAGE) {
            let mut numbers = vec![successor.term as i64];
            numbers.extend(leases.iter().flat_map(|(id, left)| [*id, left.as_millis() as i64 + 1]));
            let body = &pack(&numbers);
            let send = ask_member(membership.get(successor.leader), |url| async move {
                self.peers.extension(&url, HANDOVER_ROUTE, body.clone()).await
            });
            if !matches!(tokio::time::timeout(patience, send).await, Ok(Ok(_))) {
                return warn!("the new leader did not take the leases' times, so it restarts them");
            }
        }
    }

    /// `numbers` holds the term, then each lease's ID and its milliseconds left.
    pub(in crate::member) async fn take_over_leases(&self, numbers: &[i64]) -> RpcResult<()> {
        let Some((&term, leases)) = numbers.split_first() else { return Ok(()) };
        let carry_over = |timers: &mut LeaseTimers| {
            let (now, is_for_this_term) = (Instant::now(), timers.term() == term as u64);
            for lease in leases.chunks_exact(2).filter(|_| is_for_this_term) {
                timers.carry_over(lease[0], Duration::from_millis(lease[1] as u64), now);
            }
        };
        self.with_timers(carry_over).await
    }
}
