//! Compacts on a schedule, while this member leads.

use std::sync::Arc;

use quorate_proto::etcdserverpb::CompactionRequest;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::{Method, error};
use tracing::warn;

use super::auditor::{Auditor, follow_own};
use super::pipeline::{Board, Log};
use crate::replica::auto_compaction::Schedule;
use crate::runtime::Runtime;

pub(super) async fn run(
    (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
    auditor: Option<Auditor>,
    mut schedule: Schedule,
) {
    loop {
        let (view, now) = (board.views.current().await, runtime.now());
        let target = schedule.target(view.revision(), view.compact_revision(), now);
        drop(view);
        if let Some(revision) = target.filter(|_| board.is_leader()) {
            let request = CompactionRequest { revision, physical: false };
            let compact = log.propose_own(None, Operation::Compaction(request));
            match follow_own(&auditor, (Method::Compact, request), compact).await {
                Err(error) if error != error::COMPACTED => {
                    warn!(revision, %error, "automatic compaction failed, and will be retried");
                }
                _ => schedule.compacted(now),
            }
        }
        runtime.sleep(schedule.sample_interval()).await;
    }
}
