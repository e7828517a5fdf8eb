//! The KV service.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    CompactionRequest, DeleteRangeRequest, PutRequest, RangeRequest, TxnRequest,
};

use super::{Member, reply_in_pieces, reply_with};
use crate::metrics::{self, CallClock};
use crate::service::{Caller, Replies, Reply, RpcResult};
use crate::state::auth::{authorize_range, authorize_txn};
use crate::state::{Body, RangeStream, View, check};

impl Member {
    pub(super) async fn range(&self, caller: &Caller, request: RangeRequest) -> RpcResult<Reply> {
        if !request.serializable {
            self.check_not_learner()?;
        }
        check::range(&request)?;
        let view = self.view_for_range(caller, &request).await?;
        let header = self.header(view.revision());
        self.read(view, request, move |view, request| {
            Ok(reply_with(header, Body::Range(view.range(&request)?)))
        })
        .await
    }

    pub(super) async fn range_stream(
        self: Arc<Self>,
        caller: Caller,
        request: RangeRequest,
    ) -> RpcResult<Replies> {
        check::range_stream(&request)?;
        let view = self.view_for_range(&caller, &request).await?;
        let chunk_bytes = self.config.limits.max_request_bytes;
        if RangeStream::is_one_chunk(&request) {
            let header = self.header(view.revision());
            let only = self.read(view, request, move |view, request| {
                let chunk = RangeStream::new(view, request, chunk_bytes)?.next_chunk(view, header);
                let (len, pieces) = chunk.expect("a new stream has a chunk")?;
                Ok(reply_in_pieces(len, pieces))
            });
            return Ok(stream::iter([only.await]).boxed());
        }
        let chunks = RangeStream::new(&view, request, chunk_bytes)?;
        let replies = stream::unfold((self, chunks), async |(member, mut chunks)| {
            let view = member.views.current().await;
            let chunk = chunks.next_chunk(&view, member.header(view.revision()))?;
            Some((chunk.map(|(len, pieces)| reply_in_pieces(len, pieces)), (member, chunks)))
        });
        Ok(replies.boxed())
    }

    async fn view_for_range(&self, caller: &Caller, range: &RangeRequest) -> RpcResult<Arc<View>> {
        if !range.serializable {
            self.linearize().await?;
        }
        metrics::RANGES.inc();
        Ok(self.admit(caller, |view, who| authorize_range(view, who, range)).await?.1)
    }

    pub(super) async fn put(&self, caller: &Caller, request: PutRequest) -> RpcResult<Reply> {
        check::put(&request)?;
        self.write(caller, Operation::Put(request)).await
    }

    pub(super) async fn delete_range(
        &self,
        caller: &Caller,
        request: DeleteRangeRequest,
    ) -> RpcResult<Reply> {
        check::delete_range(&request)?;
        self.write(caller, Operation::DeleteRange(request)).await
    }

    pub(super) async fn txn(&self, caller: &Caller, txn: TxnRequest) -> RpcResult<Reply> {
        check::txn(&txn, self.config.limits.max_txn_ops)?;
        if check::is_read_only(&txn) {
            if !check::is_serializable(&txn) {
                self.linearize().await?;
            }
            let (_, view) = self.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            metrics::TXNS.inc();
            let header = self.header(view.revision());
            let answer = move |view: &View, txn: TxnRequest| {
                Ok(reply_with(header, Body::Txn(view.read_only_txn(&txn)?)))
            };
            return self.read(view, txn, answer).await;
        }
        // Before 3.7, members that did not propose a txn let its bad reads pass.
        if self.versions.is_before_newest() && self.views.current().await.must_check_txn(&txn) {
            self.linearize().await?;
            let (_, view) = self.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            view.check_txn(&txn)?;
        }
        if check::reads_spans(&txn) {
            return Box::pin(self.write_and_read(caller, txn)).await;
        }
        self.write(caller, Operation::Txn(txn)).await
    }

    async fn write_and_read(&self, caller: &Caller, txn: TxnRequest) -> RpcResult<Reply> {
        let (_, view) = self.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
        let (txn, room) = self.room_for_reads(view, txn).await?;
        let reply = self.write(caller, Operation::Txn(txn)).await?;
        Ok(room.into_iter().fold(reply, Reply::holding))
    }

    pub(super) async fn compact(
        &self,
        caller: &Caller,
        request: CompactionRequest,
    ) -> RpcResult<Reply> {
        let reply = self.write(caller, Operation::Compaction(request)).await?;
        if request.physical {
            let trimmed = self.views.wait_for(|view| view.trimmed_revision() >= request.revision);
            CallClock::current().pause_during(trimmed).await;
        }
        Ok(reply)
    }

    /// The way of every client's write, once it is known to be well formed.
    pub(super) async fn write(&self, caller: &Caller, operation: Operation) -> RpcResult<Reply> {
        let who = self.admit_operation(caller, &operation).await?;
        if self.may_be_out_of_space(&operation) {
            Box::pin(self.check_space(&operation)).await?;
        }
        Ok(self.reply(self.propose(operation, &who).await?))
    }
}
