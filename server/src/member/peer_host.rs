//! What the member answers on its peer routes.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quorate_proto::etcdserverpb::{
    HashKvResponse, LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
};
use quorate_proto::{MemberInfo, Method, error, raftpb};

use super::Member;
use super::admissions::ABSENCE_ROUTE;
use super::founding::FOUNDING_ROUTE;
use super::leases::{HANDOVER_ROUTE, RENEW_LIVE_ROUTE, RENEW_ROUTE, pack, unpack};
use super::pipeline::HELD_ROUTE;
use super::refusals::{self, REFUSAL_ROUTE};
use super::values::VALUES_ROUTE;
use super::versions::HELLO_ROUTE;
use crate::bootstrap::auto::protocol::{JOIN_ROUTE, PROMOTE_ROUTE, STANDING_ROUTE};
use crate::net::ConnectionInfo;
use crate::peer::{PeerHost, SnapshotBody};
use crate::service::{Caller, RpcResult, Versions};

impl PeerHost for Member {
    fn members(&self) -> BoxFuture<'_, Vec<MemberInfo>> {
        async {
            // A joiner asks at once, perhaps before this member has applied its addition.
            if self.board.has_leader() {
                self.log.catch_up_within(self.admissions.settings.election_timeout / 2).await;
            }
            self.board.membership().members().cloned().collect()
        }
        .boxed()
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        async { Ok(self.versions.report(true)) }.boxed()
    }

    fn renew_lease(&self, id: i64) -> BoxFuture<'_, RpcResult<i64>> {
        async move {
            let ttls = self.leases.keeper.renew(&[id]).await?;
            ttls.into_iter().find(|&ttl| ttl > 0).ok_or(error::LEASE_NOT_FOUND)
        }
        .boxed()
    }

    fn lease_time_to_live(
        &self,
        request: LeaseTimeToLiveRequest,
    ) -> BoxFuture<'_, RpcResult<LeaseTimeToLiveResponse>> {
        self.leases.keeper.time_to_live(request).boxed()
    }

    fn hash_kv(&self, revision: i64) -> BoxFuture<'_, RpcResult<HashKvResponse>> {
        self.integrity.hash_history(&self.log.own_party, revision).boxed()
    }

    fn promote(
        &self,
        id: u64,
        token: Option<Arc<str>>,
    ) -> BoxFuture<'_, RpcResult<Vec<MemberInfo>>> {
        async move {
            self.access
                .require_root(
                    &Caller { token, ..Caller::without_credentials(self.log.own_party.clone()) },
                    Method::MemberPromote,
                )
                .await?;
            self.members.promote_here(id).await
        }
        .boxed()
    }

    fn downgrade_enabled(&self) -> BoxFuture<'_, RpcResult<bool>> {
        async { self.log.linearize().await.map(|()| self.board.membership().downgrade().is_some()) }
            .boxed()
    }

    fn receive_snapshot(
        &self,
        message: raftpb::Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), String>> {
        let quota = self.quota.clone();
        let prepare = Box::new(move |view: &_| quota.prepare_for_snapshot(view));
        let received = self.snapshots.receive(message, body, prepare);
        received.map(|outcome| outcome.map_err(|error| error.to_string())).boxed()
    }

    fn extension<'a>(
        &'a self,
        path: &'a str,
        body: Bytes,
        connection: &'a ConnectionInfo,
    ) -> BoxFuture<'a, Option<RpcResult<Bytes>>> {
        async move {
            Some(match path {
                HELLO_ROUTE => Ok(Bytes::from_static(env!("CARGO_PKG_VERSION").as_bytes())),
                RENEW_ROUTE => {
                    self.leases.keeper.renew(&unpack(body)).await.map(|ttls| pack(&ttls))
                }
                RENEW_LIVE_ROUTE => {
                    self.leases.keeper.renew_live(&unpack(body)).await.map(|it| pack(&it))
                }
                REFUSAL_ROUTE => {
                    refusals::take(&self.log, &body);
                    Ok(Bytes::new())
                }
                HANDOVER_ROUTE => {
                    self.leases.keeper.take_over(&unpack(body)).await.map(|()| Bytes::new())
                }
                VALUES_ROUTE => self.values.mender.give_copies(body).await,
                HELD_ROUTE => self.snapshots.report_held(body).await,
                FOUNDING_ROUTE => Ok(self.mark.report()),
                ABSENCE_ROUTE => self.admissions.report_absence(&body),
                STANDING_ROUTE => Ok(self.admissions.standing().await),
                JOIN_ROUTE => Ok(self.admissions.consider_application(&body, connection).await),
                PROMOTE_ROUTE => self.admissions.promote_applicant(&body, connection).await,
                _ => return None,
            })
        }
        .boxed()
    }
}
