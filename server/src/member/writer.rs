//! The way of every client's write, once it is known to be well formed.

use std::sync::Arc;

use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::{Code, RpcError};

use super::auth::Access;
use super::pipeline::{Board, Log};
use super::quota::Quota;
use super::values::Values;
use crate::service::{Caller, Reply, RpcResult};
use crate::state::Inputs;

#[derive(Clone)]
pub(super) struct Writer {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub quota: Arc<Quota>,
    pub values: Arc<Values>,
}

impl Writer {
    pub(super) async fn write(&self, caller: &Caller, operation: Operation) -> RpcResult<Reply> {
        let who = self.access.admit_operation(caller, &operation).await?;
        if self.quota.may_refuse(&operation) {
            Box::pin(self.quota.check(&operation)).await?;
        }
        if let Some(inputs) = Inputs::of(&operation) {
            let on_disk = inputs.on_disk(&*self.board.views.current().await);
            Box::pin(self.values.bring_into_memory(on_disk)).await?;
        }
        let outcome = self.log.propose(operation, &who).await?;
        let reply = self.values.reply_with(self.board.header(outcome.revision), outcome).await;
        // A plain error would tell the client that nothing was written.
        reply.map_err(|cause| {
            RpcError::new(Code::Unknown, format!("the request was applied, but {cause}"))
        })
    }
}
