//! The Maintenance service.

use std::sync::Arc;

use futures_util::StreamExt;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{self as pb};
use quorate_proto::{Code, Method, RpcError, error};
use tracing::info;

use super::auth::Access;
use super::integrity::{Integrity, scan};
use super::monitor::Monitor;
use super::pipeline::{Board, Log};
use super::replies::ReplyBuilder;
use super::timeouts::Timeouts;
use super::versions::Versions;
use crate::disk::snapshot;
use crate::replica::members::check_can_lead;
use crate::replica::quota::Limit;
use crate::runtime::Runtime;
use crate::service::{Budget, Caller, Replies, Reply, RpcResult};

pub(super) struct Maintenance {
    pub runtime: Runtime,
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub versions: Arc<Versions>,
    pub integrity: Arc<Integrity>,
    pub monitor: Arc<Monitor>,
    pub replies: ReplyBuilder,
    pub timeouts: Timeouts,
    pub limit: Limit,
}

impl Maintenance {
    pub(super) async fn alarm(
        &self,
        caller: &Caller,
        request: pb::AlarmRequest,
    ) -> RpcResult<Reply> {
        let operation = Operation::Alarm(request);
        let who = self.access.admit_operation(caller, &operation).await?;
        let outcome = self.log.propose(&caller.party, operation, &who).await?;
        self.replies.reply(&caller.party, self.board.header(outcome.revision), outcome).await
    }

    pub(super) async fn report_status(
        &self,
        caller: &Caller,
        _: pb::StatusRequest,
    ) -> RpcResult<Reply> {
        self.access.require_user(caller, Method::Status).await?;
        let (view, status) = (self.board.views.current().await, self.board.status());
        let mut errors = Vec::from_iter((status.leader == 0).then(|| error::NO_LEADER.to_string()));
        errors.extend(view.alarms().iter().map(|alarm| {
            format!("memberID:{} alarm:{}", alarm.member_id, alarm.alarm().as_str_name())
        }));
        errors.extend(self.monitor.disk_fault());
        let (db_size, db_size_in_use) = self.monitor.db_sizes();
        let versions = self.versions.report(false);
        let downgrade = view.membership().downgrade();
        Ok(Reply::encode(&pb::StatusResponse {
            header: Some(self.board.header(view.revision())),
            version: versions.server,
            db_size,
            leader: status.leader,
            raft_index: self.board.commit_index().max(view.applied_index()),
            raft_term: status.term,
            raft_applied_index: view.applied_index(),
            errors,
            db_size_in_use,
            is_learner: self.board.is_learner(),
            storage_version: versions.storage.unwrap_or_default(),
            db_size_quota: self.limit.bytes.try_into().unwrap_or(-1),
            downgrade_info: Some(pb::DowngradeInfo {
                enabled: downgrade.is_some(),
                target_version: downgrade.map(ToString::to_string).unwrap_or_default(),
            }),
        }))
    }

    pub(super) async fn downgrade(
        &self,
        caller: &Caller,
        request: pb::DowngradeRequest,
    ) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::Downgrade).await?;
        self.versions.downgrade(request).await
    }

    pub(super) async fn defragment(
        &self,
        caller: &Caller,
        _: pb::DefragmentRequest,
    ) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::Defragment).await?;
        let bytes_before = self.monitor.db_sizes().0;
        self.log
            .defragment(&caller.party)
            .await?
            .map_err(|cause| RpcError::new(Code::Unknown, cause))?;
        info!(
            bytes_before,
            bytes_after = self.monitor.db_sizes().0,
            "defragmented the checkpoint store"
        );
        Ok(Reply::encode(&pb::DefragmentResponse::default()))
    }

    pub(super) async fn hash(&self, caller: &Caller, _: pb::HashRequest) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::Hash).await?;
        Ok(Reply::encode(&self.integrity.hash_all(&caller.party).await?))
    }

    pub(super) async fn hash_kv(
        &self,
        caller: &Caller,
        request: pb::HashKvRequest,
    ) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::HashKV).await?;
        Ok(Reply::encode(&self.integrity.hash_history(&caller.party, request.revision).await?))
    }

    pub(super) async fn backup(
        self: Arc<Self>,
        caller: Caller,
        _: pb::SnapshotRequest,
    ) -> RpcResult<Replies> {
        self.access.require_root(&caller, Method::Snapshot).await?;
        let room = caller.party.reserve(Budget::Backups, 1).await;
        // A backup should hold what was just written elsewhere, but is needed most without a quorum.
        self.log.catch_up_within(self.timeouts.election).await;
        let view = self.board.views.current().await;
        let sized = view.clone();
        let mut remaining_bytes = scan(&caller.party, move || snapshot::size(&sized)).await?;
        info!(bytes = remaining_bytes, revision = view.revision(), "sending a backup to a client");
        let version = self.versions.report(false).storage.unwrap_or_default();
        let chunks = self
            .runtime
            .stream_from_background(Box::new(move |out| snapshot::write_backup(&view, out)));
        let replies = chunks.map(move |blob| {
            let blob = blob.inspect_err(|error| self.board.repairs.report_cause_of(error));
            let blob = blob.map_err(|error| RpcError::new(Code::Internal, error.to_string()))?;
            remaining_bytes = remaining_bytes.saturating_sub(blob.len() as u64);
            let version = version.clone();
            Ok(Reply::encode(&pb::SnapshotResponse {
                header: None,
                remaining_bytes,
                blob,
                version,
            }))
        });
        Ok(room.until_read(replies.boxed()))
    }

    pub(super) async fn move_leader(
        &self,
        caller: &Caller,
        pb::MoveLeaderRequest { target_id }: pb::MoveLeaderRequest,
    ) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::MoveLeader).await?;
        self.board.leading_term()?;
        check_can_lead(&self.board.membership(), target_id)?;
        if target_id != self.board.id {
            let mut status = self.board.status_changes();
            self.log.transfer_leadership(Some(target_id)).await?;
            let moved = status.wait_for(|status| status.leader == target_id);
            if self.runtime.timeout(self.timeouts.request, moved).await.is_err() {
                return Err(error::TIMEOUT_LEADER_TRANSFER);
            }
        }
        Ok(Reply::encode(&pb::MoveLeaderResponse::default()))
    }
}
