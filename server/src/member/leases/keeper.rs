//! The leader's part: keeping time, revoking what runs out, and passing the times on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use parking_lot::{Mutex, MutexGuard};
use quorate_proto::error;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    LeaseCheckpoint, LeaseCheckpointRequest, LeaseRevokeRequest, LeaseTimeToLiveRequest,
    LeaseTimeToLiveResponse,
};
use tracing::warn;

use super::{HANDOVER_ROUTE, pack};
use crate::consensus::RaftStatus;
use crate::insight::audit::Audit;
use crate::member::peers::{Peers, ask_member};
use crate::member::pipeline::{Board, Log};
use crate::member::timeouts::Timeouts;
use crate::metrics;
use crate::replica::leases::{ExpiryRound, LeaseKeeper};
use crate::runtime::Runtime;
use crate::service::RpcResult;

const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);

const LEASES_PER_MESSAGE: usize = 10_000;

pub(in crate::member) struct Keeper {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    audit: Option<Arc<Audit>>,
    request_timeout: Duration,
    /// Calls, apply and the gate all feed it.
    pub machine: Mutex<LeaseKeeper>,
    /// Held while the times go to a successor, so that a member does not stop in the middle.
    handover: tokio::sync::Mutex<()>,
}

impl Keeper {
    pub(in crate::member) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        log: Arc<Log>,
        audit: Option<Arc<Audit>>,
        timeouts: Timeouts,
    ) -> Self {
        let (machine, handover) = (LeaseKeeper::new(timeouts.election).into(), Default::default());
        Self { runtime, board, log, audit, request_timeout: timeouts.request, machine, handover }
    }

    /// Fails unless this member still leads in `term`.
    fn in_term(&self, term: u64) -> RpcResult<MutexGuard<'_, LeaseKeeper>> {
        let machine = self.machine.lock();
        machine.check_term(term, self.board.leading_term()?).map(|()| machine)
    }

    /// Never waits for apply. Gives the new TTLs, with 0 where only apply can tell.
    pub(in crate::member) async fn renew_live(&self, ids: &[i64]) -> RpcResult<Vec<i64>> {
        let term = self.board.leading_term()?;
        let restart = || {
            let (mut machine, now) = (self.in_term(term)?, self.runtime.now());
            RpcResult::Ok(
                ids.iter().map(|&id| machine.renew(id, now).unwrap_or(0)).collect::<Vec<_>>(),
            )
        };
        // First so that none runs out meanwhile, and again so that each lasts from its answer.
        restart()?;
        self.log.check_quorum().await?;
        let ttls = restart()?;
        metrics::LEASES_RENEWED.inc_by(ttls.iter().filter(|&&ttl| ttl > 0).count() as u64);
        Ok(ttls)
    }

    /// The new TTLs, with 0 for a lease that is gone.
    pub(in crate::member) async fn renew(&self, ids: &[i64]) -> RpcResult<Vec<i64>> {
        let term = self.board.leading_term()?;
        let ttls = self.renew_live(ids).await?;
        let settle = |(&id, ttl)| async move {
            if ttl > 0 { Ok(ttl) } else { self.renew_once_applied(term, id).await }
        };
        let settled = try_join_all(ids.iter().zip(ttls).map(settle));
        self.runtime.timeout(self.request_timeout, settled).await.map_err(|_| error::TIMEOUT)?
    }

    /// Its grant may be waiting for apply. And a client that is told its lease is gone must find
    /// its keys gone too.
    async fn renew_once_applied(&self, term: u64, id: i64) -> RpcResult<i64> {
        self.log.linearize().await?;
        let mut changes = self.board.views.subscribe();
        let mut is_listed = self.board.views.current().await.lease(id).is_some();
        loop {
            let renewed = self.in_term(term)?.renew(id, self.runtime.now());
            match renewed {
                Some(ttl) => {
                    metrics::LEASES_RENEWED.inc();
                    return Ok(ttl);
                }
                None if !is_listed => return Ok(0),
                None => is_listed = changes.changed().await.lease(id).is_some(),
            }
        }
    }

    pub(in crate::member) async fn time_to_live(
        &self,
        LeaseTimeToLiveRequest { id, keys }: LeaseTimeToLiveRequest,
    ) -> RpcResult<LeaseTimeToLiveResponse> {
        let term = self.board.leading_term()?;
        self.log.linearize().await?;
        let remaining = self.in_term(term)?.remaining(id, self.runtime.now());
        let view = self.board.views.current().await;
        let (remaining, lease) = remaining.zip(view.lease(id)).ok_or(error::LEASE_NOT_FOUND)?;
        Ok(LeaseTimeToLiveResponse {
            header: Some(self.board.header(view.revision())),
            id,
            ttl: remaining.as_secs() as i64,
            granted_ttl: lease.ttl,
            keys: view.lease_keys(id).take_while(|_| keys).map(Bytes::copy_from_slice).collect(),
        })
    }

    /// A quorum confirms the leader in each round, so one that is cut off logs nothing.
    pub(in crate::member) async fn expire(self: Arc<Self>) {
        let mut cleared_in_term = 0;
        loop {
            self.runtime.sleep(EXPIRY_INTERVAL).await;
            let term = self.board.leading_term();
            let round = self.machine.lock().begin_round(term.is_ok(), self.runtime.now());
            let Ok(term) = term else { continue };
            if let Some(round) = round {
                self.revoke_overdue(term, round).await;
            }
            if cleared_in_term != term && self.clear_checkpoints(term).await.is_ok() {
                cleared_in_term = term;
            }
        }
    }

    async fn revoke_overdue(&self, term: u64, round: ExpiryRound) {
        // Taken first, since nothing may come between the quorum's word and the proposals.
        let audited = match &self.audit {
            Some(audit) => Some((audit, self.board.views.current().await)),
            None => None,
        };
        if self.log.check_quorum().await.is_err() {
            return;
        }
        let overdue = self.in_term(term).map(|mut machine| machine.confirm_round(round));
        let revoke = |id| {
            let line = audited.as_ref().map(|(audit, view)| audit.begin_expiry(id, view.lease(id)));
            self.log.propose_at_once(term, Operation::LeaseRevoke(LeaseRevokeRequest { id }), line)
        };
        let outcomes = join_all(overdue.unwrap_or_default().into_iter().map(revoke));
        drop(audited);
        let outcomes = outcomes.await;
        metrics::LEASES_EXPIRED.inc_by(outcomes.iter().flatten().count() as u64);
    }

    /// An etcd leader may have logged the time that leases had left. Renewals here outdate that,
    /// and the next etcd leader would believe it.
    async fn clear_checkpoints(&self, term: u64) -> RpcResult<()> {
        self.log.linearize().await?;
        let stale: Vec<_> = (self.board.views.current().await.leases())
            .filter(|lease| lease.remaining_ttl > 0)
            .map(|lease| LeaseCheckpoint { id: lease.id, remaining_ttl: 0 })
            .collect();
        for checkpoints in stale.chunks(LEASES_PER_MESSAGE) {
            let request = LeaseCheckpointRequest { checkpoints: checkpoints.to_vec() };
            self.log.propose_own(Some(term), Operation::LeaseCheckpoint(request)).await?;
        }
        Ok(())
    }

    /// Call when another member is seen to lead.
    pub(in crate::member) async fn hand_over(&self, successor: RaftStatus, peers: &Peers) {
        let _one_at_a_time = self.handover.lock().await;
        let (remaining, patience) = {
            let mut machine = self.machine.lock();
            (machine.hand_over(successor, self.runtime.now()), machine.handover_patience())
        };
        let membership = self.board.membership();
        for leases in remaining.chunks(LEASES_PER_MESSAGE) {
            let mut numbers = vec![successor.term as i64];
            numbers.extend(leases.iter().flat_map(|(id, left)| [*id, left.as_millis() as i64 + 1]));
            let body = &pack(&numbers);
            let send = ask_member(membership.get(successor.leader), |url| async move {
                peers.client.extension(&url, HANDOVER_ROUTE, body.clone()).await
            });
            if !matches!(self.runtime.timeout(patience, send).await, Ok(Ok(_))) {
                return warn!("the new leader did not take the leases' times, so it restarts them");
            }
        }
    }

    /// `numbers` holds the term, then each lease's ID and its milliseconds left.
    pub(in crate::member) async fn take_over(&self, numbers: &[i64]) -> RpcResult<()> {
        let Some((&term, leases)) = numbers.split_first() else { return Ok(()) };
        self.log.check_quorum().await?;
        let (mut machine, now) = (self.in_term(term as u64)?, self.runtime.now());
        for lease in leases.chunks_exact(2) {
            machine.take_over(lease[0], Duration::from_millis(lease[1] as u64), now);
        }
        Ok(())
    }
}
