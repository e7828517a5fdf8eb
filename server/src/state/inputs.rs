//! The stored values on which the effect of a write may depend.

use quorate_proto::etcdserverpb::compare::CompareTarget;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{PutRequest, TxnRequest};

use super::check::both_branches;
use super::key_range::Span;
use super::{Record, View};

/// Apply reads any others by itself.
const MOST_INPUTS: usize = 256;

pub(crate) struct Inputs<'a>(Vec<Span<'a>>);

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

    /// The first of them that are not in memory.
    pub(crate) fn on_disk(&self, view: &View) -> Vec<Record> {
        let all = self.0.iter().flat_map(|&span| view.history.live(span, view.revision(), false));
        all.take(MOST_INPUTS).filter(|record| !record.value().is_in_memory()).cloned().collect()
    }

    fn add_put(&mut self, put: &'a PutRequest) {
        self.0.extend(put.ignore_value.then(|| Span::new(&put.key, b"")));
    }

    fn add_txn(&mut self, txn: &'a TxnRequest) {
        let of_values = txn.compare.iter().filter(|it| it.target() == CompareTarget::Value);
        self.0.extend(of_values.map(|compare| Span::new(&compare.key, &compare.range_end)));
        for op in both_branches(txn) {
            match op {
                Request::RequestPut(put) => self.add_put(put),
                Request::RequestTxn(nested) => self.add_txn(&nested.0),
                _ => {}
            }
        }
    }
}
