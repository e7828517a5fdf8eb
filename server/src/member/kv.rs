//! The KV service.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    CompactionRequest, DeleteRangeRequest, PutRequest, RangeRequest, TxnRequest,
};

use super::auth::Access;
use super::large_reads::LargeReads;
use super::pipeline::{Board, Log};
use super::replies::{reply_in_pieces, reply_with};
use super::versions::Versions;
use super::writer::Writer;
use crate::config::Limits;
use crate::metrics::{self, CallClock};
use crate::service::{Caller, Replies, Reply, RpcResult};
use crate::state::auth::{authorize_range, authorize_txn};
use crate::state::{Body, RangeStream, View, check};

pub(super) struct Kv {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub writer: Writer,
    pub versions: Arc<Versions>,
    pub large_reads: LargeReads,
    pub limits: Limits,
}

impl Kv {
    pub(super) async fn range(&self, caller: &Caller, request: RangeRequest) -> RpcResult<Reply> {
        if !request.serializable {
            self.board.check_not_learner()?;
        }
        check::range(&request)?;
        let view = self.view_for_range(caller, &request).await?;
        let header = self.board.header(view.revision());
        self.large_reads
            .read(view, request, move |view, request| {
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
        let chunk_bytes = self.limits.max_request_bytes;
        if RangeStream::is_one_chunk(&request) {
            let header = self.board.header(view.revision());
            let only = self.large_reads.read(view, request, move |view, request| {
                let chunk = RangeStream::new(view, request, chunk_bytes)?.next_chunk(view, header);
                let (len, pieces) = chunk.expect("a new stream has a chunk")?;
                Ok(reply_in_pieces(len, pieces))
            });
            return Ok(stream::iter([only.await]).boxed());
        }
        let chunks = RangeStream::new(&view, request, chunk_bytes)?;
        let replies = stream::unfold((self, chunks), async |(kv, mut chunks)| {
            let view = kv.board.views.current().await;
            let chunk = chunks.next_chunk(&view, kv.board.header(view.revision()))?;
            Some((chunk.map(|(len, pieces)| reply_in_pieces(len, pieces)), (kv, chunks)))
        });
        Ok(replies.boxed())
    }

    async fn view_for_range(&self, caller: &Caller, range: &RangeRequest) -> RpcResult<Arc<View>> {
        if !range.serializable {
            self.log.linearize().await?;
        }
        metrics::RANGES.inc();
        Ok(self.access.admit(caller, |view, who| authorize_range(view, who, range)).await?.1)
    }

    pub(super) async fn put(&self, caller: &Caller, request: PutRequest) -> RpcResult<Reply> {
        check::put(&request)?;
        self.writer.write(caller, Operation::Put(request)).await
    }

    pub(super) async fn delete_range(
        &self,
        caller: &Caller,
        request: DeleteRangeRequest,
    ) -> RpcResult<Reply> {
        check::delete_range(&request)?;
        self.writer.write(caller, Operation::DeleteRange(request)).await
    }

    pub(super) async fn txn(&self, caller: &Caller, txn: TxnRequest) -> RpcResult<Reply> {
        check::txn(&txn, self.limits.max_txn_ops)?;
        if check::is_read_only(&txn) {
            if !check::is_serializable(&txn) {
                self.log.linearize().await?;
            }
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            metrics::TXNS.inc();
            let header = self.board.header(view.revision());
            let answer = move |view: &View, txn: TxnRequest| {
                Ok(reply_with(header, Body::Txn(view.read_only_txn(&txn)?)))
            };
            return self.large_reads.read(view, txn, answer).await;
        }
        // Before 3.7, members that did not propose a txn let its bad reads pass.
        if self.versions.is_before_newest() && self.board.views.current().await.must_check_txn(&txn)
        {
            self.log.linearize().await?;
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            view.check_txn(&txn)?;
        }
        if check::reads_spans(&txn) {
            return Box::pin(self.write_and_read(caller, txn)).await;
        }
        self.writer.write(caller, Operation::Txn(txn)).await
    }

    async fn write_and_read(&self, caller: &Caller, txn: TxnRequest) -> RpcResult<Reply> {
        let (_, view) =
            self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
        let (txn, room) = self.large_reads.room_for_reads(view, txn).await?;
        let reply = self.writer.write(caller, Operation::Txn(txn)).await?;
        Ok(room.into_iter().fold(reply, Reply::holding))
    }

    pub(super) async fn compact(
        &self,
        caller: &Caller,
        request: CompactionRequest,
    ) -> RpcResult<Reply> {
        let reply = self.writer.write(caller, Operation::Compaction(request)).await?;
        if request.physical {
            let trimmed =
                self.board.views.wait_for(|view| view.trimmed_revision() >= request.revision);
            CallClock::current().pause_during(trimmed).await;
        }
        Ok(reply)
    }
}
