//! The stored values on which the effect of a write may depend.

use quorate_proto::etcdserverpb::compare::CompareTarget;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{Compare, PutRequest, TxnRequest};

use super::check::both_branches;
use super::key_range::Span;
use super::txn::needs_value;
use super::{Effort, Failure, Record, View};

/// Single keys, each with the compare that looks at it, if any does.
pub(crate) struct Inputs<'a>(Vec<(&'a [u8], Option<&'a Compare>)>);

impl<'a> Inputs<'a> {
    /// Few writes have any.
    pub(crate) fn of(operation: &'a Operation) -> Option<Self> {
        let mut inputs = Self(Vec::new());
        match operation {
            Operation::Put(put) => inputs.add_put(put),
            Operation::Txn(txn) => inputs.add_txn(txn),
            _ => {}
        }
        (!inputs.0.is_empty()).then_some(inputs)
    }

    /// Whether it compares a range's values. Those may be too many to list, or to keep in memory.
    pub(crate) fn span_ranges(txn: &TxnRequest) -> bool {
        let is_nested = |op: &_| matches!(op, Request::RequestTxn(it) if Self::span_ranges(&it.0));
        of_values(txn).any(|it| !it.range_end.is_empty()) || both_branches(txn).any(is_nested)
    }

    /// Reads what each such compare needs in this view, whether or not the txn would get to it.
    /// Beyond that it finds only damage that is known. It blocks.
    pub(crate) fn verify(view: &View, txn: &TxnRequest, effort: &Effort) -> Result<(), Failure> {
        for compare in of_values(txn).filter(|it| !it.range_end.is_empty()) {
            view.holds(compare, effort)?;
            let span = Span::new(&compare.key, &compare.range_end);
            let all = view.history.live_while(span, view.revision(), false, || effort.spend(1));
            let mut lost = all.filter(|it| it.value().is_lost() && needs_value(compare, it));
            lost.try_for_each(|record| record.with_value(|_| ()))?;
        }
        both_branches(txn).try_for_each(|op| match op {
            Request::RequestTxn(nested) => Self::verify(view, &nested.0, effort),
            _ => Ok(()),
        })
    }

    pub(crate) fn on_disk(&self, view: &View) -> Vec<Record> {
        let needed = self.0.iter().filter_map(|&(key, compare)| {
            view.get(key).filter(|record| compare.is_none_or(|it| needs_value(it, record)))
        });
        needed.filter(|record| !record.value().is_in_memory()).cloned().collect()
    }

    fn add_put(&mut self, put: &'a PutRequest) {
        self.0.extend(put.ignore_value.then_some((&put.key[..], None)));
    }

    fn add_txn(&mut self, txn: &'a TxnRequest) {
        let of_keys = of_values(txn).filter(|compare| compare.range_end.is_empty());
        self.0.extend(of_keys.map(|compare| (&compare.key[..], Some(compare))));
        for op in both_branches(txn) {
            match op {
                Request::RequestPut(put) => self.add_put(put),
                Request::RequestTxn(nested) => self.add_txn(&nested.0),
                _ => {}
            }
        }
    }
}

fn of_values(txn: &TxnRequest) -> impl Iterator<Item = &Compare> {
    txn.compare.iter().filter(|compare| compare.target() == CompareTarget::Value)
}
