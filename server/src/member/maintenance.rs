//! The Maintenance service, but for Downgrade, which is in `version`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{self as pb};
use quorate_proto::{Code, Method, RpcError, error};
use tracing::info;

use super::pipeline::stream_from_background;
use super::{Member, request_timeout, scan_in_turn};
use crate::background;
use crate::disk::snapshot;
use crate::service::{Caller, Replies, Reply, RpcResult};

/// Stands for the members and other bookkeeping. Tools divide by the size in use, and JSON omits a 0.
const LEAST_BYTES_IN_USE: u64 = 4096;

impl Member {
    pub(super) async fn alarm(
        &self,
        caller: &Caller,
        request: pb::AlarmRequest,
    ) -> RpcResult<Reply> {
        Ok(self.reply(self.propose_for(caller, Operation::Alarm(request)).await?))
    }

    pub(super) async fn report_status(
        &self,
        caller: &Caller,
        _: pb::StatusRequest,
    ) -> RpcResult<Reply> {
        self.require_user(caller, Method::Status).await?;
        let (view, status) = (self.views.current().await, self.status());
        let mut errors = Vec::from_iter((status.leader == 0).then(|| error::NO_LEADER.to_string()));
        errors.extend(view.alarms().iter().map(|alarm| {
            format!("memberID:{} alarm:{}", alarm.member_id, alarm.alarm().as_str_name())
        }));
        errors.extend(self.disk_fault());
        let (db_size, db_size_in_use) = self.db_sizes();
        let versions = self.version_report(false);
        let downgrade = view.membership().downgrade();
        Ok(Reply::encode(&pb::StatusResponse {
            header: Some(self.header(view.revision())),
            version: versions.server,
            db_size,
            leader: status.leader,
            raft_index: self.pipeline.gauges.commit_index.load(Relaxed).max(view.applied_index()),
            raft_term: status.term,
            raft_applied_index: view.applied_index(),
            errors,
            db_size_in_use,
            is_learner: self.is_learner.load(Relaxed),
            storage_version: versions.storage.unwrap_or_default(),
            db_size_quota: self.config.storage.quota_bytes.try_into().unwrap_or(-1),
            downgrade_info: Some(pb::DowngradeInfo {
                enabled: downgrade.is_some(),
                target_version: downgrade.map(ToString::to_string).unwrap_or_default(),
            }),
        }))
    }

    /// The store's size, which is never less than the data that it is about to hold, and that data.
    pub(super) fn db_sizes(&self) -> (i64, i64) {
        let gauges = &self.pipeline.gauges;
        let retained = gauges.retained_bytes.load(Relaxed).max(LEAST_BYTES_IN_USE);
        (gauges.store_bytes.load(Relaxed).max(retained) as i64, retained as i64)
    }

    pub(super) fn disk_fault(&self) -> Option<String> {
        let storage = &self.config.storage;
        let dir = storage.wal_dir.as_ref().unwrap_or(&storage.data_dir).display();
        (*self.pipeline.gauges.disk_is_stalled.borrow())
            .then(|| format!("the disk that holds {dir} is stalled or full"))
    }

    pub(super) async fn defragment(
        &self,
        caller: &Caller,
        _: pb::DefragmentRequest,
    ) -> RpcResult<Reply> {
        self.require_root(caller, Method::Defragment).await?;
        let bytes_before = self.db_sizes().0;
        self.pipeline.defragment().await?.map_err(|cause| RpcError::new(Code::Unknown, cause))?;
        info!(bytes_before, bytes_after = self.db_sizes().0, "defragmented the checkpoint store");
        Ok(Reply::encode(&pb::DefragmentResponse::default()))
    }

    pub(super) async fn hash(&self, caller: &Caller, _: pb::HashRequest) -> RpcResult<Reply> {
        self.require_root(caller, Method::Hash).await?;
        let view = self.views.current().await;
        let header = Some(self.header(view.revision()));
        Ok(Reply::encode(&pb::HashResponse {
            header,
            hash: scan_in_turn("hash", move || view.hash(background::give_way)).await?,
        }))
    }

    pub(super) async fn hash_kv(
        &self,
        caller: &Caller,
        request: pb::HashKvRequest,
    ) -> RpcResult<Reply> {
        self.require_root(caller, Method::HashKV).await?;
        Ok(Reply::encode(&self.hash_history(request.revision).await?))
    }

    pub(super) async fn backup(
        self: Arc<Self>,
        caller: Caller,
        _: pb::SnapshotRequest,
    ) -> RpcResult<Replies> {
        self.require_root(&caller, Method::Snapshot).await?;
        // A backup should hold what was just written elsewhere, but is needed most without a quorum.
        let _ = tokio::time::timeout(self.config.raft.election_timeout, self.linearize()).await;
        let view = self.views.current().await;
        let sized = view.clone();
        let mut remaining_bytes = scan_in_turn("snapshot", move || snapshot::size(&sized)).await?;
        info!(bytes = remaining_bytes, revision = view.revision(), "sending a backup to a client");
        let version = self.version_report(false).storage.unwrap_or_default();
        let chunks = stream_from_background(move |out| snapshot::write_backup(&view, out));
        let replies = chunks.map(move |blob| {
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
        Ok(replies.boxed())
    }

    pub(super) async fn move_leader(
        &self,
        caller: &Caller,
        pb::MoveLeaderRequest { target_id }: pb::MoveLeaderRequest,
    ) -> RpcResult<Reply> {
        self.require_root(caller, Method::MoveLeader).await?;
        if !self.is_leader() {
            return Err(error::NOT_LEADER);
        }
        if self.membership().get(target_id).is_none_or(|target| target.is_learner) {
            return Err(error::BAD_LEADER_TRANSFEREE);
        }
        if target_id != self.id {
            let mut status = self.raft_status();
            self.pipeline.transfer_leadership(Some(target_id)).await?;
            let moved = status.wait_for(|status| status.leader == target_id);
            if tokio::time::timeout(request_timeout(&self.config), moved).await.is_err() {
                return Err(error::TIMEOUT_LEADER_TRANSFER);
            }
        }
        Ok(Reply::encode(&pb::MoveLeaderResponse::default()))
    }
}
