//! The way of every client's write, once it is known to be well formed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::{Code, RpcError, error};
use tokio::sync::oneshot;

use super::auth::Access;
use super::pipeline::{Board, Log};
use super::quota::Quota;
use super::replies::ReplyBuilder;
use crate::insight::audit::Slot;
use crate::service::{Budget, Caller, Party, Reply, Room, RpcResult};
use crate::state::auth::Identity;
use crate::state::{Inputs, Outcome, may_be_heavy};
use crate::telemetry::traces::{StageSpan, Trace};

/// How long a large write waits behind others of its kind.
const HEAVY_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Writer {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub quota: Arc<Quota>,
    pub replies: ReplyBuilder,
}

impl Writer {
    pub(super) async fn write(&self, caller: &Caller, operation: Operation) -> RpcResult<Reply> {
        let party = &caller.party;
        let who = self.access.admit_operation(caller, &operation).await?;
        if self.quota.may_refuse(&operation) {
            Box::pin(self.quota.check(&operation)).await?;
        }
        if let Some(inputs) = Inputs::of(&operation) {
            let on_disk = inputs.on_disk(&*self.board.views.current().await);
            Box::pin(self.replies.values.bring_into_memory(party, on_disk)).await?;
        }
        let outcome =
            if may_be_heavy(&operation) && self.board.views.current().await.is_heavy(&operation) {
                Box::pin(self.propose_heavy(party, operation, who)).await?
            } else {
                self.log.propose(party, operation, &who).await?
            };
        let _stage = StageSpan::begin("reply", &self.replies.runtime);
        let reply = self.replies.reply(party, self.board.header(outcome.revision), outcome).await;
        // A plain error would tell the client that nothing was written.
        reply.map_err(|cause| {
            RpcError::new(Code::Unknown, format!("the request was applied, but {cause}"))
        })
    }

    /// For room that a write needs before it is proposed.
    pub(super) async fn wait_for(
        &self,
        party: &Party,
        budget: Budget,
        amount: usize,
    ) -> RpcResult<Room> {
        let _stage = StageSpan::begin("waiting_for_room", &self.replies.runtime);
        let room = self.replies.runtime.timeout(HEAVY_PATIENCE, party.reserve(budget, amount));
        room.await.map_err(|_| party.refuse(budget))
    }

    /// Every write behind it must wait while it is applied, so a client has one at a time.
    async fn propose_heavy(
        &self,
        party: &Party,
        operation: Operation,
        who: Identity,
    ) -> RpcResult<Outcome> {
        let runtime = self.replies.runtime.clone();
        let turn = self.wait_for(party, Budget::HeavyWrites, 1).await?;
        let (log, party, (done, outcome)) = (self.log.clone(), party.clone(), oneshot::channel());
        // A task of its own, since the turn must last even if the caller goes.
        let propose = async move {
            let began = runtime.now();
            let _caller_has_gone = done.send(log.propose(&party, operation, &who).await);
            if party.has_company() {
                // The others get the apply thread for as long again.
                runtime.sleep(runtime.since(began).min(LONGEST_REST)).await;
            }
            drop(turn);
        };
        let propose = Slot::current().scope(propose);
        self.replies.runtime.spawn(match Trace::current() {
            Some(trace) => trace.scope(propose).boxed(),
            None => propose.boxed(),
        });
        outcome.await.unwrap_or(Err(error::STOPPED))
    }
}
