//! The KV service.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{
    CompactionRequest, DeleteRangeRequest, PutRequest, RangeRequest, TxnRequest,
};
use quorate_proto::{Code, RpcError};

use super::auth::Access;
use super::pipeline::{Board, Log};
use super::replies::{PAGE_STEPS, ReplyBuilder, effort_of};
use super::values::Values;
use super::versions::Versions;
use super::writer::Writer;
use crate::config::Limits;
use crate::metrics::{self, CallClock};
use crate::service::{Budget, Caller, Party, Replies, Reply, RpcResult, Work};
use crate::state::auth::{authorize_range, authorize_txn};
use crate::state::{Body, Effort, Failure, Inputs, Outcome, RangeStream, View, check};
use crate::telemetry::traces::StageSpan;

/// A txn may return this many keys, or as many as the store holds.
const MAX_TXN_KEYS: usize = 8 << 20;

/// The nodes that are copied because a range of a write keeps its view.
const UNBUILT_RANGE_BYTES: usize = 16 << 10;

pub(super) struct Kv {
    pub board: Arc<Board>,
    pub log: Arc<Log>,
    pub access: Arc<Access>,
    pub writer: Writer,
    pub versions: Arc<Versions>,
    pub values: Arc<Values>,
    pub replies: ReplyBuilder,
    pub limits: Limits,
}

impl Kv {
    pub(super) async fn range(&self, caller: &Caller, request: RangeRequest) -> RpcResult<Reply> {
        if !request.serializable {
            self.board.check_not_learner()?;
        }
        check::range(&request)?;
        let view = self.view_for_range(caller, &request).await?;
        let _stage = StageSpan::begin("reading", &self.replies.runtime);
        let header = self.board.header(view.revision());
        self.replies.reply(&caller.party, header, read_range(view, &request)?).await
    }

    /// Runs `look` where its size demands, and again once a damaged value that it met has been mended.
    async fn look_at<T: Send + 'static>(
        &self,
        party: &Party,
        view: Arc<View>,
        txn: &TxnRequest,
        look: fn(&View, &TxnRequest, &Effort) -> Result<T, Failure>,
    ) -> RpcResult<T> {
        let complete = move |view: &View, txn: &TxnRequest, effort: Effort| {
            Some(look(view, txn, &effort)).filter(|_| !effort.has_run_out())
        };
        let mut result = (!view.compares_may_block(txn))
            .then(|| complete(&view, txn, Effort::inline()))
            .flatten();
        let mut class = (Work::Pages, Some(PAGE_STEPS));
        loop {
            match result {
                Some(Ok(found)) => return Ok(found),
                Some(Err(Failure::Refused(refusal))) => return Err(refusal),
                Some(Err(Failure::Unreadable(cause))) => {
                    Box::pin(self.values.recover_from(cause)).await?
                }
                None => {}
            }
            let (view, txn, (work, steps)) = (view.clone(), txn.clone(), class);
            result = party
                .run(work, move |is_wanted| complete(&view, &txn, effort_of(steps, is_wanted)))
                .await?;
            class = (Work::Lists, None);
        }
    }

    async fn check_size(&self, party: &Party, view: Arc<View>, txn: &TxnRequest) -> RpcResult<()> {
        let most = MAX_TXN_KEYS.max(view.record_count());
        if view.most_keys_of_txn(txn, None) <= most {
            return Ok(());
        }
        let count =
            |view: &View, txn: &_, effort: &Effort| Ok(view.most_keys_of_txn(txn, Some(effort)));
        let keys = Box::pin(self.look_at(party, view, txn, count)).await?;
        if keys <= most {
            return Ok(());
        }
        let text = format!("the txn reads {keys} keys; split it to read at most {most}");
        Err(RpcError::new(Code::ResourceExhausted, text))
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
            let outcome = read_range(view, &request)?;
            let only =
                self.replies.reply_as(&caller.party, header, outcome, Outcome::encode_as_chunk);
            return Ok(stream::iter([Ok(only.await?)]).boxed());
        }
        let chunks = RangeStream::new(&view, request, chunk_bytes)?;
        let replies =
            stream::unfold((self, caller.party, chunks), async |(kv, party, mut chunks)| {
                let view = kv.board.views.current().await;
                let chunk = chunks.next_chunk(&view, kv.board.header(view.revision()))?;
                drop(view);
                let reply =
                    async { kv.values.reply(&party, chunk?, chunks.keys_in_chunk(), None).await }
                        .await;
                Some((reply, (kv, party, chunks)))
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
        let party = &caller.party;
        if check::is_read_only(&txn) {
            if !check::is_serializable(&txn) {
                self.log.linearize().await?;
            }
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            metrics::TXNS.inc();
            let _stage = StageSpan::begin("reading", &self.replies.runtime);
            let header = self.board.header(view.revision());
            if check::reads_spans(&txn) {
                self.check_size(party, view.clone(), &txn).await?;
            }
            let result = self.look_at(party, view, &txn, View::read_only_txn).await?;
            let outcome = Outcome { revision: header.revision, body: Body::Txn(result) };
            return self.replies.reply(party, header, outcome).await;
        }
        // Before 3.7, members that did not propose a txn let its bad reads pass.
        if self.versions.is_before_newest() && self.board.views.current().await.must_check_txn(&txn)
        {
            self.log.linearize().await?;
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            Box::pin(self.look_at(party, view, &txn, View::check_txn)).await?;
        }
        // Once it is logged, a value that cannot be read would stop apply.
        if Inputs::span_ranges(&txn) {
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            Box::pin(self.look_at(party, view, &txn, Inputs::verify)).await?;
        }
        let mut _room = None;
        if check::reads_spans(&txn) {
            let (_, view) =
                self.access.admit(caller, |view, who| authorize_txn(view, who, &txn)).await?;
            let unbuilt = view.most_unbuilt_ranges(&txn);
            self.check_size(party, view, &txn).await?;
            if unbuilt > 0 {
                let room = self.writer.wait_for(
                    party,
                    Budget::UnbuiltRanges,
                    unbuilt * UNBUILT_RANGE_BYTES,
                );
                _room = Some(Box::pin(room).await?);
            }
        }
        self.writer.write(caller, Operation::Txn(txn)).await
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

fn read_range(view: Arc<View>, request: &RangeRequest) -> RpcResult<Outcome> {
    Ok(Outcome { revision: view.revision(), body: view.range(request)? })
}
