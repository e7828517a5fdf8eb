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
use super::values::Values;
use super::versions::Versions;
use super::writer::Writer;
use crate::config::Limits;
use crate::metrics::{self, CallClock};
use crate::service::{Caller, Replies, Reply, Room, RpcResult};
use crate::state::auth::{authorize_range, authorize_txn};
use crate::state::{Body, Failure, Inputs, Outcome, RangeStream, View, check};

pub(super) struct Kv {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub writer: Writer,
    pub versions: Arc<Versions>,
    pub values: Arc<Values>,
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
        let (outcome, room) = self.read_range(view, request).await?;
        Ok(self.values.reply_with(header, outcome).await?.holding(room))
    }

    async fn read_range(
        &self,
        view: Arc<View>,
        request: RangeRequest,
    ) -> RpcResult<(Outcome, Option<Room>)> {
        let revision = view.revision();
        let (range, room) =
            self.large_reads.read(view, request, |view, it| view.range(&it)).await?;
        Ok((Outcome { revision, body: Body::Range(range?) }, room))
    }

    /// Runs `look` again once a damaged value that it met has been mended.
    async fn read_txn<T: Send + 'static>(
        &self,
        view: Arc<View>,
        mut txn: TxnRequest,
        look: fn(&View, &TxnRequest) -> Result<T, Failure>,
    ) -> RpcResult<(T, Option<Room>)> {
        loop {
            let look = move |view: &View, txn| (look(view, &txn), txn);
            let ((result, unchanged), room) =
                self.large_reads.read(view.clone(), txn, look).await?;
            match result {
                Ok(result) => return Ok((result, room)),
                Err(Failure::Refused(refusal)) => return Err(refusal),
                Err(Failure::Unreadable(cause)) => {
                    Box::pin(self.values.recover_from(cause)).await?
                }
            }
            txn = unchanged;
        }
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
            let (outcome, room) = self.read_range(view, request).await?;
            let only = self.values.sorted(outcome).await?.encode_as_chunk(header);
            return Ok(stream::iter([Ok(self.values.reply(only).await?.holding(room))]).boxed());
        }
        let chunks = RangeStream::new(&view, request, chunk_bytes)?;
        let replies = stream::unfold((self, chunks), async |(kv, mut chunks)| {
            let view = kv.board.views.current().await;
            let chunk = chunks.next_chunk(&view, kv.board.header(view.revision()))?;
            drop(view);
            let reply = async { kv.values.reply(chunk?).await }.await;
            Some((reply, (kv, chunks)))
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
            let (result, room) = self.read_txn(view, txn, View::read_only_txn).await?;
            let outcome = Outcome { revision: header.revision, body: Body::Txn(result) };
            return Ok(self.values.reply_with(header, outcome).await?.holding(room));
        }
        // Before 3.7, members that did not propose a txn let its bad reads pass.
        if self.versions.is_before_newest() && self.board.views.current().await.must_check_txn(&txn)
        {
            self.log.linearize().await?;
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            Box::pin(self.read_txn(view, txn.clone(), View::check_txn)).await?;
        }
        // Once it is logged, a value that cannot be read would stop apply.
        if Inputs::span_ranges(&txn) {
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            Box::pin(self.read_txn(view, txn.clone(), Inputs::verify)).await?;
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
        Ok(reply.holding(room))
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
