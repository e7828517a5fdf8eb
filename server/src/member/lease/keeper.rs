//! The leader's part: keeping time, revoking what runs out, and passing the times on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use parking_lot::MutexGuard;
use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    LeaseCheckpoint, LeaseCheckpointRequest, LeaseRevokeRequest, LeaseTimeToLiveRequest,
    LeaseTimeToLiveResponse,
};
use tracing::warn;

use super::timers::Renewal;
use super::{HANDOVER_ROUTE, LeaseLedger, pack};
use crate::consensus::RaftStatus;
use crate::member::leader::ask_member;
use crate::member::{Member, request_timeout};
use crate::metrics;
use crate::service::RpcResult;

const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);

/// With the interval, this paces mass expiry so that it does not crowd out clients' writes.
const EXPIRIES_PER_ROUND: usize = 1000;

const LEASES_PER_MESSAGE: usize = 10_000;

impl Member {
    /// Fails unless this member still leads in `term`.
    fn ledger_in(&self, term: u64) -> RpcResult<MutexGuard<'_, LeaseLedger>> {
        let ledger = self.leases.lock();
        let is_current = self.leading_term()? == term && ledger.timers.term() == term;
        if is_current { Ok(ledger) } else { Err(error::NOT_LEADER) }
    }

    /// Never waits for apply. Gives the new TTLs, with 0 where only apply can tell.
    pub(in crate::member) async fn renew_live_here(&self, ids: &[i64]) -> RpcResult<Vec<i64>> {
        let term = self.leading_term()?;
        let restart = || {
            let (mut ledger, now) = (self.ledger_in(term)?, Instant::now());
            let ttl = |&id| match ledger.renew(id, now) {
                Renewal::Renewed { ttl } => ttl,
                Renewal::Overdue | Renewal::Unknown => 0,
            };
            RpcResult::Ok(ids.iter().map(ttl).collect::<Vec<_>>())
        };
        // First so that none runs out meanwhile, and again so that each lasts from its answer.
        restart()?;
        self.pipeline.check_quorum().await?;
        let ttls = restart()?;
        metrics::LEASES_RENEWED.inc_by(ttls.iter().filter(|&&ttl| ttl > 0).count() as u64);
        Ok(ttls)
    }

    /// The new TTLs, with 0 for a lease that is gone.
    pub(in crate::member) async fn renew_here(&self, ids: &[i64]) -> RpcResult<Vec<i64>> {
        let term = self.leading_term()?;
        let ttls = self.renew_live_here(ids).await?;
        let settle = |(&id, ttl)| async move {
            if ttl > 0 { Ok(ttl) } else { self.renew_once_applied(term, id).await }
        };
        let settled = try_join_all(ids.iter().zip(ttls).map(settle));
        let settled = tokio::time::timeout(request_timeout(&self.config), settled).await;
        settled.map_err(|_| error::TIMEOUT)?
    }

    /// Its grant may be waiting for apply. And a client that is told its lease is gone must find
    /// its keys gone too.
    async fn renew_once_applied(&self, term: u64, id: i64) -> RpcResult<i64> {
        self.linearize().await?;
        let mut changes = self.views.subscribe();
        let mut is_listed = self.views.current().await.lease(id).is_some();
        loop {
            let renewal = self.ledger_in(term)?.renew(id, Instant::now());
            match renewal {
                Renewal::Renewed { ttl } => {
                    metrics::LEASES_RENEWED.inc();
                    return Ok(ttl);
                }
                _ if !is_listed => return Ok(0),
                _ => is_listed = changes.changed().await.lease(id).is_some(),
            }
        }
    }

    pub(in crate::member) async fn time_to_live_here(
        &self,
        LeaseTimeToLiveRequest { id, keys }: LeaseTimeToLiveRequest,
    ) -> RpcResult<LeaseTimeToLiveResponse> {
        let term = self.leading_term()?;
        self.linearize().await?;
        let remaining = self.ledger_in(term)?.timers.remaining(id, Instant::now());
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

    /// A lease is revoked in the round after the one that finds it overdue, and a quorum confirms
    /// the leader in both. So one that is cut off logs nothing, and renewals that waited out a
    /// pause or a break get in first.
    pub(in crate::member) async fn expire_leases(self: Arc<Self>) {
        let (mut cleared_in_term, mut last_round) = (0, None);
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            let (cutoff, now) = (last_round.take(), Instant::now());
            let Ok(term) = self.leading_term() else { continue };
            let has_work = self.leases.lock().timers.may_have_overdue(now);
            if has_work && self.pipeline.check_quorum().await.is_ok() {
                last_round = Some(now);
                if let Some(cutoff) = cutoff {
                    self.revoke_overdue(term, cutoff).await;
                }
            }
            if cleared_in_term != term && self.clear_checkpoints(term).await.is_ok() {
                cleared_in_term = term;
            }
        }
    }

    async fn revoke_overdue(&self, term: u64, cutoff: Instant) {
        let overdue = self.ledger_in(term).map(|mut it| it.overdue(cutoff, EXPIRIES_PER_ROUND));
        let revoke = |id| {
            let (request_id, payload) =
                self.encode_own(Operation::LeaseRevoke(LeaseRevokeRequest { id }));
            self.pipeline.submit_at_once(request_id, payload, term)
        };
        let outcomes = join_all(overdue.unwrap_or_default().into_iter().map(revoke)).await;
        metrics::LEASES_EXPIRED.inc_by(outcomes.iter().flatten().count() as u64);
    }

    /// An etcd leader may have logged the time that leases had left. Renewals here outdate that,
    /// and the next etcd leader would believe it.
    async fn clear_checkpoints(&self, term: u64) -> RpcResult<()> {
        self.linearize().await?;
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
        let patience = 2 * self.config.raft.election_timeout;
        let Some(resigned) = self.pipeline.resignation.lock().take().filter(|resigned| {
            resigned.term + 1 == successor.term
                && resigned.to == successor.leader
                && resigned.at.elapsed() < patience
        }) else {
            return;
        };
        let remaining = self.leases.lock().all_remaining(resigned.at);
        let membership = self.membership();
        for leases in remaining.chunks(LEASES_PER_MESSAGE) {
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
        self.pipeline.check_quorum().await?;
        let (mut ledger, now) = (self.ledger_in(term as u64)?, Instant::now());
        for lease in leases.chunks_exact(2) {
            ledger.timers.carry_over(lease[0], Duration::from_millis(lease[1] as u64), now);
        }
        Ok(())
    }
}
