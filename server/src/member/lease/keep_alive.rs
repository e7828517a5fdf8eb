//! A stream of renewals. It may carry many leases, so nothing that one waits for may hold up the rest.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use quorate_proto::error;
use quorate_proto::etcdserverpb::{LeaseKeepAliveRequest, LeaseKeepAliveResponse};

use super::{RENEW_LIVE_ROUTE, RENEW_ROUTE, pack, unpack};
use crate::member::Member;
use crate::member::leader::Repeat;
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
const MAX_OVERTAKEN_TRIPS: usize = 256;

type Answers = Vec<RpcResult<Reply>>;

impl Member {
    pub(in crate::member) fn lease_keep_alive(
        self: Arc<Self>,
        caller: Caller,
        requests: Requests,
    ) -> Replies {
        let trips = (requests.ready_chunks(RENEWALS_PER_TRIP))
            .map(move |batch| self.clone().keep_alive(caller.clone(), batch))
            .buffered(TRIPS_IN_FLIGHT);
        let waiting = (trips.boxed().fuse(), FuturesUnordered::new());
        let answered = stream::unfold(waiting, |(mut trips, mut overtaken)| async {
            let has_room = overtaken.len() < MAX_OVERTAKEN_TRIPS;
            let answers = tokio::select! {
                Some(answers) = overtaken.next() => answers,
                Some((answers, rest)) = trips.next(), if has_room => {
                    overtaken.extend(rest);
                    answers
                }
                else => return None,
            };
            Some((answers, (trips, overtaken)))
        });
        answered.flat_map(stream::iter).boxed()
    }

    /// The answers that are ready, and those to be overtaken. Requests before a bad one are still
    /// answered.
    async fn keep_alive(
        self: Arc<Self>,
        caller: Caller,
        requests: Vec<RpcResult<Bytes>>,
    ) -> (Answers, Option<BoxFuture<'static, Answers>>) {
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
        let header = Some(self.header(self.pipeline.gauges.revision.load(Relaxed)));
        let reply = move |(id, ttl)| Ok(Reply::encode(&LeaseKeepAliveResponse { header, id, ttl }));
        let mut renewals = match self.renew_live(ids).await {
            Ok(renewals) => renewals,
            Err(error) => return (vec![Err(error)], None),
        };
        let in_doubt = renewals.iter().filter(|(_, ttl)| *ttl == 0).map(|(id, _)| *id).collect();
        let mut settling = self.renew_or_find_gone(in_doubt).boxed();
        let overtaken = match tokio::time::timeout(OVERTAKEN_AFTER, &mut settling).await {
            Ok(Ok(settled)) => {
                let places = renewals.iter_mut().filter(|(_, ttl)| *ttl == 0);
                places.zip(settled).for_each(|(place, settled)| *place = settled);
                None
            }
            Ok(Err(error)) => return (vec![Err(error)], None),
            Err(_) => {
                renewals.retain(|(_, ttl)| *ttl != 0);
                let answers = settling.map(move |settled| match settled {
                    Ok(settled) => settled.into_iter().map(reply).collect(),
                    Err(error) => vec![Err(error)],
                });
                Some(answers.boxed())
            }
        };
        (renewals.into_iter().map(reply).chain(refusal).collect(), overtaken)
    }

    async fn admit_renewal(&self, caller: &Caller, request: RpcResult<Bytes>) -> RpcResult<i64> {
        let LeaseKeepAliveRequest { id } = decode(request?)?;
        // With auth off, apply may have withdrawn the view.
        if self.authenticator.latest().enabled() {
            self.admit(caller, |view, who| authorize_lease_renew(view, who, id)).await?;
        }
        Ok(id)
    }

    /// Each ID with its new TTL, or with 0 if the lease may be gone.
    async fn renew_live(&self, ids: Vec<i64>) -> RpcResult<Vec<(i64, i64)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let there = |url| self.renew_at(url, &[RENEW_LIVE_ROUTE, RENEW_ROUTE], &ids);
        let ttls = self.on_leader(Repeat::Freely, || self.renew_live_here(&ids), there).await?;
        Ok(ids.into_iter().zip(ttls).collect())
    }

    /// Each ID with its new TTL, or with 0 if the lease is gone.
    async fn renew_or_find_gone(self: Arc<Self>, ids: Vec<i64>) -> RpcResult<Vec<(i64, i64)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let there = |url| self.renew_at(url, &[RENEW_ROUTE], &ids);
        let ttls = self.on_leader(Repeat::Freely, || self.renew_here(&ids), there).await?;
        Ok(ids.into_iter().zip(ttls).collect())
    }

    /// Through the first of `routes` that the leader has, or else through etcd's.
    async fn renew_at(
        &self,
        leader: Url,
        routes: &[&str],
        ids: &[i64],
    ) -> Result<Vec<i64>, PeerError> {
        if !self.is_known_as_etcd(self.status().leader) {
            for route in routes {
                let answer = self.peers.extension(&leader, route, pack(ids)).await?;
                if let Some(ttls) = answer.map(unpack).filter(|ttls| ttls.len() == ids.len()) {
                    return Ok(ttls);
                }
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
}
