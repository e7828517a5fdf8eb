//! What is wrong with a request whatever the state. These run before proposing, never at apply.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest,
};
use quorate_proto::raftpb::Entry;
use quorate_proto::{Code, RpcError, error};

use super::RpcResult;
use super::key_range::Span;
use super::range::has_filters;

fn refuse_if(is_wrong: bool, refusal: RpcError) -> RpcResult<()> {
    if is_wrong { Err(refusal) } else { Ok(()) }
}

pub(crate) fn range(request: &RangeRequest) -> RpcResult<()> {
    refuse_if(request.key.is_empty(), error::EMPTY_KEY)?;
    let is_known =
        SortOrder::is_valid(request.sort_order) && SortTarget::is_valid(request.sort_target);
    refuse_if(!is_known, error::INVALID_SORT_OPTION)
}

pub(crate) fn range_stream(request: &RangeRequest) -> RpcResult<()> {
    range(request)?;
    let unsupported = |message| RpcError::new(Code::Unimplemented, message);
    let is_default_order = matches!(
        (request.sort_target(), request.sort_order()),
        (_, SortOrder::None) | (SortTarget::Key, SortOrder::Ascend)
    );
    refuse_if(!is_default_order, unsupported("RangeStream does not support custom sort orders"))?;
    refuse_if(has_filters(request), unsupported("RangeStream does not support revision filters"))
}

pub(crate) fn put(request: &PutRequest) -> RpcResult<()> {
    refuse_if(request.key.is_empty(), error::EMPTY_KEY)?;
    refuse_if(request.ignore_value && !request.value.is_empty(), error::VALUE_PROVIDED)?;
    refuse_if(request.ignore_lease && request.lease != 0, error::LEASE_PROVIDED)
}

pub(crate) fn delete_range(request: &DeleteRangeRequest) -> RpcResult<()> {
    refuse_if(request.key.is_empty(), error::EMPTY_KEY)
}

pub(crate) fn txn(txn: &TxnRequest, max_ops: usize) -> RpcResult<()> {
    check_ops(txn, max_ops)?;
    for branch in [&txn.success, &txn.failure] {
        // A lone operation overlaps nothing, unless it is a txn itself.
        if branch.len() > 1 || requests(branch).any(|op| matches!(op, Request::RequestTxn(_))) {
            Footprint::of(branch)?;
        }
    }
    Ok(())
}

/// Whether `State::apply` would take the entry, rather than find it fatal.
pub(crate) fn entry(entry: &Entry) -> bool {
    super::entry::decode(entry).is_ok()
}

/// Whether the txn can skip the log. As in etcd, one that nests another cannot.
pub(crate) fn is_read_only(txn: &TxnRequest) -> bool {
    both_branches(txn).all(|op| matches!(op, Request::RequestRange(_)))
}

pub(crate) fn can_write(txn: &TxnRequest) -> bool {
    any_op(txn, &|op| !matches!(op, Request::RequestRange(_)))
}

pub(crate) fn is_serializable(txn: &TxnRequest) -> bool {
    both_branches(txn).all(|op| matches!(op, Request::RequestRange(range) if range.serializable))
}

/// Whether the txn may read more than single keys.
pub(crate) fn reads_spans(txn: &TxnRequest) -> bool {
    any_op(txn, &|op| matches!(op, Request::RequestRange(range) if !range.range_end.is_empty()))
}

fn requests(ops: &[RequestOp]) -> impl Iterator<Item = &Request> {
    ops.iter().filter_map(|op| op.request.as_ref())
}

pub(super) fn both_branches(txn: &TxnRequest) -> impl Iterator<Item = &Request> {
    requests(&txn.success).chain(requests(&txn.failure))
}

/// Whether `test` holds for an operation in either branch, at any depth.
pub(super) fn any_op(txn: &TxnRequest, test: &impl Fn(&Request) -> bool) -> bool {
    both_branches(txn).any(|op| match op {
        Request::RequestTxn(nested) => any_op(&nested.0, test),
        _ => test(op),
    })
}

/// A nested txn may use what its parent's longest list leaves of `max_ops`.
fn check_ops(txn: &TxnRequest, max_ops: usize) -> RpcResult<()> {
    let longest = txn.compare.len().max(txn.success.len()).max(txn.failure.len());
    let spare_ops = max_ops.checked_sub(longest).ok_or(error::TOO_MANY_OPS)?;
    refuse_if(txn.compare.iter().any(|compare| compare.key.is_empty()), error::EMPTY_KEY)?;
    txn.success.iter().chain(&txn.failure).try_for_each(|op| match &op.request {
        Some(Request::RequestRange(request)) => range(request),
        Some(Request::RequestPut(request)) => put(request),
        Some(Request::RequestDeleteRange(request)) => delete_range(request),
        Some(Request::RequestTxn(nested)) => check_ops(&nested.0, spare_ops),
        None => Err(error::KEY_NOT_FOUND),
    })
}

/// What a list of operations may write.
#[derive(Default)]
struct Footprint<'a> {
    puts: BTreeSet<&'a [u8]>,
    deletes: Deletes<'a>,
}

impl<'a> Footprint<'a> {
    /// Fails if a key may be put twice, or put and deleted. Like etcd, it lets a nested txn delete
    /// what an earlier nested txn put.
    fn of(ops: &'a [RequestOp]) -> RpcResult<Self> {
        let mut whole = Self::default();
        for op in requests(ops) {
            if let Request::RequestDeleteRange(delete) = op {
                whole.deletes.add(Span::new(&delete.key, &delete.range_end));
            }
        }
        for op in requests(ops) {
            if let Request::RequestTxn(nested) = op {
                // Only one branch runs, so the two may overlap each other.
                let branches = [Self::of(&nested.0.success)?, Self::of(&nested.0.failure)?];
                let mut puts = branches[0].puts.union(&branches[1].puts);
                puts.try_for_each(|key| whole.add_put(key))?;
                let deletes = branches.into_iter().flat_map(|branch| branch.deletes.0);
                deletes.for_each(|(start, end)| whole.deletes.add(Span { start, end }));
            }
        }
        for op in requests(ops) {
            if let Request::RequestPut(put) = op {
                whole.add_put(&put.key)?;
            }
        }
        Ok(whole)
    }

    fn add_put(&mut self, key: &'a [u8]) -> RpcResult<()> {
        let is_deleted = self.deletes.covering(key).is_some();
        refuse_if(is_deleted || !self.puts.insert(key), error::DUPLICATE_KEY)
    }
}

/// Spans by their start. None holds the start of another, so one lookup finds a key's span.
#[derive(Default)]
struct Deletes<'a>(BTreeMap<&'a [u8], Bound<&'a [u8]>>);

impl<'a> Deletes<'a> {
    fn covering(&self, key: &'a [u8]) -> Option<Span<'a>> {
        let (&start, &end) = self.0.range(..=key).next_back()?;
        Some(Span { start, end }).filter(|span| span.contains(key))
    }

    fn add(&mut self, mut span: Span<'a>) {
        if !span.contains(span.start) {
            return;
        }
        span.start = self.covering(span.start).map_or(span.start, |earlier| earlier.start);
        while let Some((&start, &end)) = self.0.range(span.start..).next()
            && span.contains(start)
        {
            self.0.remove(start);
            span.end = match end {
                Bound::Included(key) | Bound::Excluded(key) if span.reaches(key) => span.end,
                _ => end,
            };
        }
        self.0.insert(span.start, span.end);
    }
}
