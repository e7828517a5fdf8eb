//! What the member answers on its peer routes.

use std::error::Error;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use quorate_proto::etcdserverpb::{
    HashKvResponse, LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
};
use quorate_proto::{MemberInfo, Method, error, raftpb};
use tokio::sync::mpsc;

use super::founding::FOUNDING_ROUTE;
use super::lease::{HANDOVER_ROUTE, RENEW_LIVE_ROUTE, RENEW_ROUTE, pack, unpack};
use super::pipeline::ReceivedSnapshot;
use super::refusals::REFUSAL_ROUTE;
use super::self_join::ABSENCE_ROUTE;
use super::version::HELLO_ROUTE;
use super::{Member, local_rules};
use crate::bootstrap::auto::protocol::{JOIN_ROUTE, PROMOTE_ROUTE, STANDING_ROUTE};
use crate::net::ConnectionInfo;
use crate::peer::{PeerHost, SnapshotBody};
use crate::service::{Caller, RpcResult, Versions};

/// Network reads of a snapshot that may wait for the disk.
const CHUNKS_AHEAD: usize = 16;

impl PeerHost for Member {
    fn members(&self) -> BoxFuture<'_, Vec<MemberInfo>> {
        async {
            // A joiner asks at once, perhaps before this member has applied its addition.
            if self.status().leader != 0 {
                let patience = self.config.raft.election_timeout / 2;
                let _ = tokio::time::timeout(patience, self.linearize()).await;
            }
            self.membership().members().cloned().collect()
        }
        .boxed()
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        async { Ok(self.version_report(true)) }.boxed()
    }

    fn renew_lease(&self, id: i64) -> BoxFuture<'_, RpcResult<i64>> {
        async move {
            let ttls = self.renew_here(&[id]).await?;
            ttls.into_iter().find(|&ttl| ttl > 0).ok_or(error::LEASE_NOT_FOUND)
        }
        .boxed()
    }

    fn lease_time_to_live(
        &self,
        request: LeaseTimeToLiveRequest,
    ) -> BoxFuture<'_, RpcResult<LeaseTimeToLiveResponse>> {
        self.time_to_live_here(request).boxed()
    }

    fn hash_kv(&self, revision: i64) -> BoxFuture<'_, RpcResult<HashKvResponse>> {
        self.hash_history(revision).boxed()
    }

    fn promote(
        &self,
        id: u64,
        token: Option<Arc<str>>,
    ) -> BoxFuture<'_, RpcResult<Vec<MemberInfo>>> {
        async move {
            self.require_root(&Caller { token, ..Default::default() }, Method::MemberPromote)
                .await?;
            self.promote_here(id).await
        }
        .boxed()
    }

    fn downgrade_enabled(&self) -> BoxFuture<'_, RpcResult<bool>> {
        async { self.linearize().await.map(|()| self.membership().downgrade().is_some()) }.boxed()
    }

    fn receive_snapshot(
        &self,
        message: raftpb::Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), String>> {
        async { self.take_snapshot(message, body).await.map_err(|error| error.to_string()) }.boxed()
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
                RENEW_ROUTE => self.renew_here(&unpack(body)).await.map(|ttls| pack(&ttls)),
                RENEW_LIVE_ROUTE => self.renew_live_here(&unpack(body)).await.map(|it| pack(&it)),
                REFUSAL_ROUTE => {
                    self.take_refusal(&body);
                    Ok(Bytes::new())
                }
                HANDOVER_ROUTE => self.take_over_leases(&unpack(body)).await.map(|()| Bytes::new()),
                FOUNDING_ROUTE => Ok(self.report_founding()),
                ABSENCE_ROUTE => self.report_absence(&body),
                STANDING_ROUTE => Ok(self.standing().await),
                JOIN_ROUTE => Ok(self.consider_application(&body, connection).await),
                PROMOTE_ROUTE => self.promote_applicant(&body, connection).await,
                _ => return None,
            })
        }
        .boxed()
    }
}

impl Member {
    /// The file is read whole before raft hears of it, so a bad one changes nothing.
    async fn take_snapshot(
        &self,
        message: raftpb::Message,
        mut body: SnapshotBody,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let _slot = self.snapshot_slot.try_acquire().map_err(|_| "another snapshot is arriving")?;
        let (dir, rules) = (self.dir.clone(), local_rules(&self.config));
        let snapshot = message.snapshot.clone().unwrap_or_default();
        // `None` marks the end, so that a transfer that breaks off is not taken for a whole one.
        let (sender, mut chunks) = mpsc::channel::<Option<Bytes>>(CHUNKS_AHEAD);
        let stored = tokio::task::spawn_blocking(move || {
            let mut file = dir.incoming_snapshot()?;
            while let Some(chunk) = chunks.blocking_recv().ok_or("the transfer broke off")? {
                file.write_all(&chunk)?;
            }
            let state = file.load(rules, &snapshot)?;
            Ok::<_, Box<dyn Error + Send + Sync>>(ReceivedSnapshot { file, state })
        });
        loop {
            let chunk = body.next().await.transpose()?;
            let is_last = chunk.is_none();
            if sender.send(chunk).await.is_err() || is_last {
                break;
            }
        }
        Ok(self.pipeline.offer_snapshot(message, stored.await??).await?)
    }
}
