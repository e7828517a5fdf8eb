//! A stream of renewals. It may carry many leases, so nothing that one waits for may hold up the rest.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{LeaseKeepAliveRequest, LeaseKeepAliveResponse};

use super::{Leases, RENEW_LIVE_ROUTE, RENEW_ROUTE, pack, unpack};
use crate::member::peers::Repeat;
use crate::net::Url;
use crate::peer::PeerError;
use crate::service::{Caller, Replies, Reply, Requests, RpcResult, decode};
use crate::state::auth::authorize_lease_renew;

/// Renewals that wait on one stream share one trip to the leader.
const RENEWALS_PER_TRIP: usize = 1024;
const TRIPS_IN_FLIGHT: usize = 16;

/// An etcd leader takes one renewal per request.
const RENEWALS_IN_FLIGHT: usize = 16;

/// Replies keep their order, unless one that says that a lease is gone takes longer than this.
const OVERTAKEN_AFTER: Duration = Duration::from_millis(200);

/// With this many renewals overtaken, the stream is not read on.
const MAX_OVERTAKEN: usize = 1 << 20;

type Answers = Vec<RpcResult<Reply>>;

/// The renewals of one stream that wait for the leader to apply.
#[derive(Default)]
struct Overtaken {
    ids: VecDeque<i64>,
    settling: Option<BoxFuture<'static, Answers>>,
}

impl Overtaken {
    /// One trip at a time, however many wait. Cancel-safe.
    async fn next_answers(&mut self, leases: &Arc<Leases>) -> Option<Answers> {
        if self.settling.is_none() && !self.ids.is_empty() {
            let ids = self.ids.drain(..self.ids.len().min(RENEWALS_PER_TRIP)).collect();
            self.settling = Some(leases.clone().settle_overtaken(ids).boxed());
        }
        let answers = self.settling.as_mut()?.await;
        self.settling = None;
        Some(answers)
    }
}

impl Leases {
    pub(in crate::member) fn keep_alive(
        self: Arc<Self>,
        caller: Caller,
        requests: Requests,
    ) -> Replies {
        let this = self.clone();
        let trips = (requests.ready_chunks(RENEWALS_PER_TRIP))
            .map(move |batch| this.clone().renew_batch(caller.clone(), batch))
            .buffered(TRIPS_IN_FLIGHT);
        let waiting = (self, trips.boxed().fuse(), Overtaken::default());
        let answered = stream::unfold(waiting, |(this, mut trips, mut overtaken)| async {
            let has_room = overtaken.ids.len() < MAX_OVERTAKEN;
            let answers = tokio::select! {
                biased;
                Some(answers) = overtaken.next_answers(&this) => answers,
                Some((answers, in_doubt)) = trips.next(), if has_room => {
                    overtaken.ids.extend(in_doubt);
                    answers
                }
                else => return None,
            };
            Some((answers, (this, trips, overtaken)))
        });
        answered.flat_map(stream::iter).boxed()
    }

    /// The answers that are ready, and the leases to be overtaken. Requests before a bad one are
    /// still answered.
    async fn renew_batch(
        self: Arc<Self>,
        caller: Caller,
        requests: Vec<RpcResult<Bytes>>,
    ) -> (Answers, Vec<i64>) {
        caller.party.note_call();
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
        let reply = self.renewal_reply();
        let mut renewals = match self.renew_live(ids).await {
            Ok(renewals) => renewals,
            Err(error) => return (vec![Err(error)], Vec::new()),
        };
        let mut in_doubt: Vec<_> =
            renewals.iter().filter(|(_, ttl)| *ttl == 0).map(|(id, _)| *id).collect();
        match self.runtime.timeout(OVERTAKEN_AFTER, self.renew_or_find_gone(&in_doubt)).await {
            Ok(Ok(settled)) => {
                let places = renewals.iter_mut().filter(|(_, ttl)| *ttl == 0);
                places.zip(settled).for_each(|(place, settled)| *place = settled);
                in_doubt.clear();
            }
            _ => renewals.retain(|(_, ttl)| *ttl != 0),
        }
        (renewals.into_iter().map(reply).chain(refusal).collect(), in_doubt)
    }

    async fn settle_overtaken(self: Arc<Self>, ids: Vec<i64>) -> Answers {
        loop {
            let reply = self.renewal_reply();
            match self.renew_or_find_gone(&ids).await {
                Ok(settled) => return settled.into_iter().map(reply).collect(),
                // An error would end the stream, for the live leases on it too.
                Err(refusal) if refusal == error::TIMEOUT => {
                    self.runtime.sleep(OVERTAKEN_AFTER).await
                }
                Err(refusal) => return vec![Err(refusal)],
            }
        }
    }

    /// Call first, so that the lease was certainly alive at the revision reported.
    fn renewal_reply(&self) -> impl Fn((i64, i64)) -> RpcResult<Reply> + use<> {
        let header = Some(self.board.header(self.board.revision()));
        move |(id, ttl)| Ok(Reply::encode(&LeaseKeepAliveResponse { header, id, ttl }))
    }

    async fn admit_renewal(&self, caller: &Caller, request: RpcResult<Bytes>) -> RpcResult<i64> {
        let LeaseKeepAliveRequest { id } = decode(request?)?;
        // With auth off, apply may have withdrawn the view.
        if self.board.auth().enabled() {
            self.access.admit(caller, |view, who| authorize_lease_renew(view, who, id)).await?;
        }
        Ok(id)
    }

    /// Each ID with its new TTL, or with 0 if the lease may be gone.
    async fn renew_live(&self, ids: Vec<i64>) -> RpcResult<Vec<(i64, i64)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let there = |url| self.renew_at(url, &[RENEW_LIVE_ROUTE, RENEW_ROUTE], &ids);
        let ttls =
            self.peers.on_leader(Repeat::Freely, || self.keeper.renew_live(&ids), there).await?;
        Ok(ids.into_iter().zip(ttls).collect())
    }

    /// Each ID with its new TTL, or with 0 if the lease is gone.
    async fn renew_or_find_gone(&self, ids: &[i64]) -> RpcResult<Vec<(i64, i64)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let there = |url| self.renew_at(url, &[RENEW_ROUTE], ids);
        let ttls = self.peers.on_leader(Repeat::Freely, || self.keeper.renew(ids), there).await?;
        Ok(ids.iter().copied().zip(ttls).collect())
    }

    /// Through the first of `routes` that the leader has, or else through etcd's.
    async fn renew_at(
        &self,
        leader: Url,
        routes: &[&str],
        ids: &[i64],
    ) -> Result<Vec<i64>, PeerError> {
        if !self.versions.is_known_as_etcd(self.board.status().leader) {
            for route in routes {
                let answer = self.peers.client.extension(&leader, route, pack(ids)).await?;
                if let Some(ttls) = answer.map(unpack).filter(|ttls| ttls.len() == ids.len()) {
                    return Ok(ttls);
                }
            }
        }
        let leader = &leader;
        let renewals = stream::iter(ids.to_vec()).map(|id| async move {
            match self.peers.client.renew_lease(leader, id).await {
                Err(PeerError::Refused(refusal)) if refusal == error::LEASE_NOT_FOUND => Ok(0),
                renewed => renewed,
            }
        });
        renewals.buffered(RENEWALS_IN_FLIGHT).try_collect().await
    }
}
