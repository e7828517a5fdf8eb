//! What a request will take at most, known before it runs.

use quorate_proto::etcdserverpb::compare::CompareTarget;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::range_request::SortTarget;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{Compare, RangeRequest, RequestOp, TxnRequest};

use super::check::{any_op, both_branches};
use super::effort::INLINE_STEPS;
use super::key_range::Span;
use super::lease::Lease;
use super::range::{has_filters, limit_of};
use super::{Effort, View};

/// A write of more steps than this keeps the apply thread for a millisecond or so.
const HEAVY_STEPS: usize = 32 << 10;
const STEPS_TO_DELETE: usize = 32;
const STEPS_TO_COMPARE_A_VALUE: usize = 8;

pub(super) fn steps_for_each_key(compare: &Compare) -> usize {
    if compare.target() == CompareTarget::Value { STEPS_TO_COMPARE_A_VALUE } else { 1 }
}

impl View {
    /// No one range holds more keys than this, at any revision.
    pub(crate) fn record_count(&self) -> usize {
        self.history.count_events_after(0)
    }

    /// The keys that its reply points to. Without `effort` that takes O(log n), and may be too
    /// high at an old revision.
    pub(super) fn most_keys_of_range(
        &self,
        range: &RangeRequest,
        effort: Option<&Effort>,
    ) -> usize {
        let (span, history) = (Span::new(&range.key, &range.range_end), &self.history);
        let keys = match (history.readable(range.revision), effort) {
            _ if range.count_only || span.is_single() => 0,
            (Err(_), _) => 0,
            (Ok(revision), None) => history.count_now(span) + history.count_events_after(revision),
            (Ok(revision), Some(effort)) => history.count(span, revision, effort),
        };
        if range.sort_target() == SortTarget::Value { keys } else { keys.min(limit_of(range)) }
    }

    /// The same, of whichever branch has more.
    pub(crate) fn most_keys_of_txn(&self, txn: &TxnRequest, effort: Option<&Effort>) -> usize {
        sum_of_ranges(txn, &|range| self.most_keys_of_range(range, effort))
    }

    /// How many of its ranges may be left to be built after it has been applied.
    pub(crate) fn most_unbuilt_ranges(&self, txn: &TxnRequest) -> usize {
        let steps = sum_of_ranges(txn, &|range| {
            let keys = self.keys_in(&range.key, &range.range_end);
            let later = self
                .history
                .readable(range.revision)
                .map_or(0, |it| self.history.count_events_after(it));
            let stops_at_limit = range.sort_target() == SortTarget::Key && !has_filters(range);
            later + if stops_at_limit { keys.min(limit_of(range)) } else { keys }
        });
        if steps > INLINE_STEPS { sum_of_ranges(txn, &|_| 1) } else { 0 }
    }

    /// Whether the txn compares values that may have to come from the disk.
    pub(crate) fn compares_may_block(&self, txn: &TxnRequest) -> bool {
        let is_on_disk = |compare: &Compare| {
            !compare.range_end.is_empty()
                || self.get(&compare.key).is_some_and(|live| !live.value().is_in_memory())
        };
        txn.compare.iter().filter(|it| it.target() == CompareTarget::Value).any(is_on_disk)
            || both_branches(txn)
                .any(|op| matches!(op, Request::RequestTxn(it) if self.compares_may_block(&it.0)))
    }

    /// Whether applying it may keep other writes waiting. Its ranges do not count, since they are
    /// built elsewhere.
    pub(crate) fn is_heavy(&self, operation: &Operation) -> bool {
        let steps = match operation {
            Operation::Txn(txn) => self.steps_to_apply(txn),
            Operation::DeleteRange(it) => STEPS_TO_DELETE * self.keys_in(&it.key, &it.range_end),
            Operation::LeaseRevoke(it) => {
                STEPS_TO_DELETE * self.lease(it.id).map_or(0, Lease::key_count)
            }
            _ => 0,
        };
        steps > HEAVY_STEPS
    }

    fn steps_to_apply(&self, txn: &TxnRequest) -> usize {
        let compared = |it: &Compare| steps_for_each_key(it) * self.keys_in(&it.key, &it.range_end);
        let written = larger_branch(txn, |op| match op {
            Request::RequestDeleteRange(it) => {
                STEPS_TO_DELETE * self.keys_in(&it.key, &it.range_end)
            }
            Request::RequestTxn(nested) => self.steps_to_apply(&nested.0),
            _ => 0,
        });
        txn.compare.iter().map(compared).sum::<usize>() + written
    }

    /// A single key counts as nothing: the size of the request bounds those.
    fn keys_in(&self, key: &[u8], range_end: &[u8]) -> usize {
        if range_end.is_empty() { 0 } else { self.history.count_now(Span::new(key, range_end)) }
    }
}

/// If not, no view is needed to tell that it is light.
pub(crate) fn may_be_heavy(operation: &Operation) -> bool {
    fn compares_spans(txn: &TxnRequest) -> bool {
        txn.compare.iter().any(|compare| !compare.range_end.is_empty())
            || both_branches(txn)
                .any(|op| matches!(op, Request::RequestTxn(it) if compares_spans(&it.0)))
    }
    let deletes_span =
        |op: &_| matches!(op, Request::RequestDeleteRange(it) if !it.range_end.is_empty());
    match operation {
        Operation::Txn(txn) => compares_spans(txn) || any_op(txn, &deletes_span),
        Operation::DeleteRange(delete) => !delete.range_end.is_empty(),
        Operation::LeaseRevoke(_) => true,
        _ => false,
    }
}

/// Of those that read more than one key.
fn sum_of_ranges(txn: &TxnRequest, cost: &dyn Fn(&RangeRequest) -> usize) -> usize {
    larger_branch(txn, |op| match op {
        Request::RequestRange(range) if !range.range_end.is_empty() => cost(range),
        Request::RequestTxn(nested) => sum_of_ranges(&nested.0, cost),
        _ => 0,
    })
}

fn larger_branch(txn: &TxnRequest, cost: impl Fn(&Request) -> usize) -> usize {
    let sum = |ops: &[RequestOp]| {
        ops.iter().filter_map(|op| op.request.as_ref()).map(&cost).sum::<usize>()
    };
    sum(&txn.success).max(sum(&txn.failure))
}
