//! What a request's reads will take, known before they run.

use std::iter::Sum;

use quorate_proto::etcdserverpb::compare::CompareTarget;
use quorate_proto::etcdserverpb::range_request::SortTarget;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{Compare, RangeRequest, RequestOp, TxnRequest};

use super::View;
use super::key_range::Span;
use super::range::{has_filters, limit_of};

/// Upper bounds, in keys. A read of one key counts as nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cost {
    pub visited: usize,
    /// Those that the reply points to until it is sent.
    pub held: usize,
    /// It compares values that may have to come from the disk.
    pub may_block: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Estimate {
    /// O(log n) for each range, but too high at an old revision.
    Quick,
    /// It may visit as many keys as the read does.
    Close,
}

pub(crate) trait Reads {
    fn cost(&self, view: &View, estimate: Estimate) -> Cost;
}

impl Reads for RangeRequest {
    fn cost(&self, view: &View, estimate: Estimate) -> Cost {
        let (span, history) = (Span::new(&self.key, &self.range_end), &view.history);
        let Some(revision) = history.readable(self.revision).ok().filter(|_| !span.is_single())
        else {
            return Cost::default();
        };
        let undone = history.count_events_after(revision);
        let keys = match estimate {
            Estimate::Quick => history.count_now(span) + undone,
            Estimate::Close => history.count(span, revision),
        };
        let limit = if self.sort_target() == SortTarget::Value { keys } else { limit_of(self) };
        let held = if self.count_only { 0 } else { keys.min(limit) };
        let may_visit_all = self.sort_target() != SortTarget::Key || has_filters(self);
        Cost { visited: if may_visit_all { keys } else { held + undone }, held, may_block: false }
    }
}

impl Reads for TxnRequest {
    /// Of whichever branch costs more.
    fn cost(&self, view: &View, estimate: Estimate) -> Cost {
        let of_op = |op: &RequestOp| match &op.request {
            Some(Request::RequestRange(range)) => range.cost(view, estimate),
            Some(Request::RequestTxn(nested)) => nested.0.cost(view, estimate),
            _ => Cost::default(),
        };
        let [yes, no]: [Cost; 2] =
            [&self.success, &self.failure].map(|ops| ops.iter().map(of_op).sum());
        let compared = (self.compare.iter())
            .map(|compare| Span::new(&compare.key, &compare.range_end))
            .filter(|span| !span.is_single())
            .map(|span| view.history.count_now(span));
        let is_on_disk = |compare: &Compare| {
            !compare.range_end.is_empty()
                || view.get(&compare.key).is_some_and(|live| !live.value().is_in_memory())
        };
        let mut of_values = self.compare.iter().filter(|it| it.target() == CompareTarget::Value);
        Cost {
            may_block: yes.may_block || no.may_block || of_values.any(is_on_disk),
            visited: compared.sum::<usize>() + yes.visited.max(no.visited),
            held: yes.held.max(no.held),
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self {
            visited: sum.visited + cost.visited,
            held: sum.held + cost.held,
            may_block: sum.may_block || cost.may_block,
        })
    }
}

impl View {
    /// No one range holds more keys than this, at any revision.
    pub(crate) fn record_count(&self) -> usize {
        self.history.count_events_after(0)
    }
}
