//! The way of every client's write, once it is known to be well formed.

use std::sync::Arc;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;

use super::auth::Access;
use super::pipeline::{Board, Log};
use super::quota::Quota;
use super::replies::reply_with;
use crate::service::{Caller, Reply, RpcResult};
use crate::state::Outcome;

#[derive(Clone)]
pub(super) struct Writer {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub quota: Arc<Quota>,
}

impl Writer {
    pub(super) async fn write(&self, caller: &Caller, operation: Operation) -> RpcResult<Reply> {
        let who = self.access.admit_operation(caller, &operation).await?;
        if self.quota.may_refuse(&operation) {
            Box::pin(self.quota.check(&operation)).await?;
        }
        let Outcome { revision, body } = self.log.propose(operation, &who).await?;
        Ok(reply_with(self.board.header(revision), body))
    }
}
