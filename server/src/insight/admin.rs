//! The admin service. `api` hands each call to tonic's generated server, with its `Caller`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_proto::quoratepb::{self as pb, admin_server};
use quorate_proto::{Code, RpcError};
use tonic::{Request, Response, Status};

use super::{Backups, Insight, space};
use crate::net;
use crate::service::{Caller, Party, RpcResult, Work};
use crate::state::{Record, View};

/// The most changes of a key in one answer.
const MOST_CHANGES: u32 = 1000;
const MOST_LEASES_AND_WATCHERS: usize = 100;

/// The member, as the admin service sees it.
#[async_trait]
pub(crate) trait Inspected: Send + Sync {
    /// With auth on, only root passes. The audit log hears of it either way.
    async fn admit(&self, caller: &Caller, operation: &'static str) -> RpcResult<()>;
    async fn view(&self) -> Arc<View>;
    /// Waits a moment for the writes that other members have acknowledged.
    async fn catch_up(&self);
    /// `None` if the disk does not say, or not at once.
    async fn disk_free_bytes(&self) -> Option<u64>;
}

pub(crate) struct Admin {
    pub member: Arc<dyn Inspected>,
    pub insight: Arc<Insight>,
    pub backups: Option<Backups>,
}

type Answer<T> = Result<Response<T>, Status>;

impl Admin {
    async fn answer<Question, T, Work: Future<Output = RpcResult<T>>>(
        &self,
        operation: &'static str,
        request: Request<Question>,
        handle: impl FnOnce(Party, Question) -> Work,
    ) -> Answer<T> {
        let (_, mut extensions, question) = request.into_parts();
        let answer = async {
            let unknown = RpcError::new(Code::Internal, "the call has no caller");
            let caller = extensions.remove::<Caller>().ok_or(unknown)?;
            let refused = |error: &_| self.insight.counters.count_refusal(&caller, error);
            self.member.admit(&caller, operation).await.inspect_err(refused)?;
            handle(caller.party, question).await
        };
        answer.await.map(Response::new).map_err(|it| Status::new(it.code, it.message))
    }
}

#[async_trait]
impl admin_server::Admin for Admin {
    async fn overview(
        &self,
        request: Request<pb::OverviewRequest>,
    ) -> Answer<pb::OverviewResponse> {
        let Insight { history, audit, .. } = &*self.insight;
        let certificate = |file: net::TlsFileState| pb::Certificate {
            flag: file.flag,
            expires: file.expires.unwrap_or(0),
            reload_error: file.fault.unwrap_or_default(),
        };
        let dropped_lines = history.audit_lines_dropped_in_last_hour();
        self.answer("AdminOverview", request, async |_, request| {
            Ok(pb::OverviewResponse {
                version: env!("CARGO_PKG_VERSION").into(),
                fsync_p99_seconds: history.fsync_p99_of_last_minute(),
                disk_free_bytes: self.member.disk_free_bytes().await,
                certificates: net::tls_file_states().into_iter().map(certificate).collect(),
                backup: self.backups.as_ref().map(Backups::standing),
                audit_log: audit.as_ref().map(|audit| pb::AuditLog {
                    dropped_lines,
                    waited_seconds: audit.waited().as_secs_f64(),
                }),
                history: if request.with_history { history.moments() } else { Vec::new() },
            })
        })
        .await
    }

    async fn top(&self, request: Request<pb::TopRequest>) -> Answer<pb::TopResponse> {
        self.answer("AdminTop", request, async |party, pb::TopRequest { limit }| {
            let limit = if limit == 0 { usize::MAX } else { limit as usize };
            let (insight, view) = (self.insight.clone(), self.member.view().await);
            // Not at low priority, since it takes locks that client threads take.
            party.run(Work::Pages, move |_| top(&insight, &view, limit)).await
        })
        .await
    }

    async fn space(&self, request: Request<pb::SpaceRequest>) -> Answer<pb::SpaceResponse> {
        self.answer("AdminSpace", request, async |party, request| {
            self.member.catch_up().await;
            let view = self.member.view().await;
            party
                .run(Work::Hashes, move |is_wanted| space::measure(&view, request, is_wanted))
                .await
        })
        .await
    }

    async fn key_history(
        &self,
        request: Request<pb::KeyHistoryRequest>,
    ) -> Answer<pb::KeyHistoryResponse> {
        self.answer("AdminKeyHistory", request, async |_, request| {
            self.member.catch_up().await;
            Ok(key_history(&*self.member.view().await, &request))
        })
        .await
    }

    async fn archive(&self, request: Request<pb::ArchiveRequest>) -> Answer<pb::ArchiveResponse> {
        self.answer("AdminArchive", request, async |_, _| match &self.backups {
            Some(backups) => backups.list().await,
            None => Ok(pb::ArchiveResponse::default()),
        })
        .await
    }

    async fn changers(
        &self,
        request: Request<pb::ChangersRequest>,
    ) -> Answer<pb::ChangersResponse> {
        self.answer("AdminChangers", request, async |party, pb::ChangersRequest { key, limit }| {
            let Some(audit) = self.insight.audit.clone() else {
                let blind_spot = "it has no --audit-log".into();
                return Ok(pb::ChangersResponse { blind_spot, ..Default::default() });
            };
            let unwritten_lines = audit.catch_up().await;
            let search = move |is_wanted: &dyn Fn() -> bool| {
                let found = audit.search(&key, changes_wanted(limit), is_wanted);
                found.map(|found| pb::ChangersResponse { unwritten_lines, ..found })
            };
            party.run(Work::Hashes, search).await?.map_err(|cause| {
                RpcError::new(Code::Unavailable, format!("cannot read the audit log: {cause}"))
            })
        })
        .await
    }
}

fn changes_wanted(limit: u32) -> usize {
    (if limit == 0 { MOST_CHANGES } else { limit.min(MOST_CHANGES) }) as usize
}

fn top(insight: &Insight, view: &View, limit: usize) -> pb::TopResponse {
    let (mut report, few) = (insight.counters.report(limit), limit.min(MOST_LEASES_AND_WATCHERS));
    report.slow_watchers = insight.watchers.slowest(view.revision(), Instant::now(), few);
    let (leases, mut largest) = (report.leases.get_or_insert_default(), BinaryHeap::new());
    for lease in view.leases() {
        leases.count += 1;
        largest.push((Reverse(lease.key_count()), lease.id, lease.ttl));
        if largest.len() > few {
            largest.pop();
        }
    }
    let describe = |(Reverse(keys), id, ttl)| {
        let first_key = Bytes::copy_from_slice(view.lease_keys(id).next().unwrap_or_default());
        pb::Lease { id, ttl, keys: keys as u64, first_key }
    };
    leases.largest = largest.into_sorted_vec().into_iter().map(describe).collect();
    report
}

fn key_history(view: &View, request: &pb::KeyHistoryRequest) -> pb::KeyHistoryResponse {
    let before = if request.before > 0 { request.before } else { i64::MAX };
    let describe = |record: &Record| pb::KeyChange {
        revision: record.mod_revision(),
        deleted: record.is_tombstone(),
        version: record.version(),
        lease: record.lease(),
        value_bytes: record.value().len() as u64,
    };
    let mut changes = view.key_changes_before(&request.key, before).map(describe);
    pb::KeyHistoryResponse {
        revision: view.revision(),
        compact_revision: view.compact_revision(),
        changes: changes.by_ref().take(changes_wanted(request.limit)).collect(),
        more: changes.next().is_some(),
    }
}
