//! The member, as the admin service sees it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Member;
use crate::insight::Inspected;
use crate::service::{Caller, RpcResult};
use crate::state::View;

/// These answers are wanted most when the cluster or the disk is unwell.
const PATIENCE: Duration = Duration::from_millis(500);

#[async_trait]
impl Inspected for Member {
    async fn admit(&self, caller: &Caller, operation: &'static str) -> RpcResult<()> {
        let admitted = self.access.require_root_for(caller, operation).await;
        if let Some(auditor) = &self.auditor {
            auditor.end(
                auditor.log.begin_admin(operation, caller),
                caller,
                admitted.as_ref().err(),
            );
        }
        admitted.map(drop)
    }

    async fn view(&self) -> Arc<View> {
        self.board.views.current().await
    }

    async fn catch_up(&self) {
        self.log.catch_up_within(PATIENCE).await;
    }

    async fn disk_free_bytes(&self) -> Option<u64> {
        self.runtime.timeout(PATIENCE, self.monitor.disk_free_bytes()).await.ok()?
    }
}
