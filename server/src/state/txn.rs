//! Deciding what a txn will do. Every compare, however deeply nested, sees the state before the
//! txn, and the chosen operations are validated before any of them runs.

use std::cmp::Ordering;

use bytes::Bytes;
use quorate_proto::error;
use quorate_proto::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    Compare, DeleteRangeRequest, PutRequest, RangeRequest, TxnRequest,
};

use super::check::{any_op, both_branches};
use super::cost::steps_for_each_key;
use super::key_range::Span;
use super::outcome::{Outcome, TxnResult};
use super::{Effort, Failure, Record, RpcResult, Unreadable, View};

/// The operations that a txn's compares chose. None of them can fail.
pub(super) struct TxnPlan<'a> {
    pub succeeded: bool,
    pub steps: Vec<Step<'a>>,
}

pub(super) enum Step<'a> {
    Range(&'a RangeRequest),
    /// With the value to store.
    Put(&'a PutRequest, Bytes),
    DeleteRange(&'a DeleteRangeRequest),
    Txn(TxnPlan<'a>),
}

impl View {
    /// Runs a txn for which `check::is_read_only` holds.
    pub(crate) fn read_only_txn(
        &self,
        txn: &TxnRequest,
        for_compares: &Effort,
    ) -> Result<TxnResult, Failure> {
        let (TxnPlan { succeeded, steps }, effort) =
            (self.plan(txn, for_compares)?, Effort::inline());
        let responses = steps.iter().filter_map(|step| match step {
            Step::Range(request) => Some(self.planned_range(request, &effort)),
            _ => None,
        });
        Ok(TxnResult { succeeded, responses: responses.collect() })
    }

    /// Whether applying the txn would overlook an unreadable revision in it, as etcd before 3.7
    /// does. If so, it must pass `check_txn` on a linearized view before it is proposed.
    pub(crate) fn must_check_txn(&self, txn: &TxnRequest) -> bool {
        self.ignores_ranges_of(txn)
            && any_op(txn, &|op| matches!(op, Request::RequestRange(it) if it.revision != 0))
    }

    /// The error that the txn would meet in this view.
    pub(crate) fn check_txn(&self, txn: &TxnRequest, effort: &Effort) -> Result<(), Failure> {
        self.plan(txn, effort).map(drop)
    }

    /// Before 3.7, members that did not propose a txn strip its top-level ranges unexamined.
    pub(super) fn ignores_ranges_of(&self, txn: &TxnRequest) -> bool {
        self.is_before_minor(7)
            && both_branches(txn).any(|op| matches!(op, Request::RequestRange(_)))
    }

    /// It blocks if it needs a value that is not in memory.
    pub(super) fn plan<'a>(
        &self,
        txn: &'a TxnRequest,
        effort: &Effort,
    ) -> Result<TxnPlan<'a>, Failure> {
        let succeeded = all(txn.compare.iter().map(|compare| self.holds(compare, effort)))?;
        let ops = if succeeded { &txn.success } else { &txn.failure };
        let steps = ops.iter().filter_map(|op| op.request.as_ref()).map(|op| match op {
            Request::RequestRange(range) => {
                self.check_range(range)?;
                Ok(Step::Range(range))
            }
            Request::RequestPut(put) => self.plan_put(put).map(|value| Step::Put(put, value)),
            Request::RequestDeleteRange(delete) => Ok(Step::DeleteRange(delete)),
            Request::RequestTxn(nested) => self.plan(&nested.0, effort).map(Step::Txn),
        });
        Ok(TxnPlan { succeeded, steps: steps.collect::<Result<_, _>>()? })
    }

    pub(super) fn planned_range(&self, request: &RangeRequest, effort: &Effort) -> Outcome {
        let revision = if request.revision > 0 { request.revision } else { self.revision() };
        Outcome {
            revision: self.revision(),
            body: self.range_or_unbuilt(request, revision, effort),
        }
    }

    /// Unlike a plain range, etcd takes a negative revision in a txn to be an old one.
    fn check_range(&self, request: &RangeRequest) -> RpcResult<()> {
        if request.revision != 0 && request.revision < self.compact_revision() {
            return Err(error::COMPACTED);
        }
        self.history.readable(request.revision).map(drop)
    }

    /// Gives the value to store.
    pub(super) fn plan_put(&self, request: &PutRequest) -> Result<Bytes, Failure> {
        if request.lease != 0 && self.lease(request.lease).is_none() {
            return Err(error::LEASE_NOT_FOUND.into());
        }
        if request.ignore_value || request.ignore_lease {
            let live = self.get(&request.key).ok_or(error::KEY_NOT_FOUND)?;
            if request.ignore_value {
                return Ok(live.with_value(Bytes::copy_from_slice)?);
            }
        }
        Ok(request.value.clone())
    }

    /// A compare must hold for every key of its range. With no keys, it sees zeros and no value.
    pub(super) fn holds(&self, compare: &Compare, effort: &Effort) -> Result<bool, Unreadable> {
        let span = Span::new(&compare.key, &compare.range_end);
        let may_step = || effort.spend(steps_for_each_key(compare));
        let mut records =
            self.history.live_while(span, self.revision(), false, may_step).peekable();
        if records.peek().is_none() {
            return Ok(compare.target() != CompareTarget::Value && holds_for(compare, None)?);
        }
        all(records.map(|record| holds_for(compare, Some(record))))
    }
}

/// Looks no further than the first that is not true.
fn all(mut verdicts: impl Iterator<Item = Result<bool, Unreadable>>) -> Result<bool, Unreadable> {
    verdicts.find(|verdict| !matches!(verdict, Ok(true))).unwrap_or(Ok(true))
}

fn value_operand(compare: &Compare) -> &[u8] {
    match &compare.target_union {
        Some(TargetUnion::Value(bytes)) => bytes,
        _ => b"",
    }
}

/// If not, the compare asks only whether the value is equal, and its length or checksum says no.
pub(super) fn needs_value(compare: &Compare, record: &Record) -> bool {
    matches!(compare.result(), CompareResult::Greater | CompareResult::Less)
        || record.value().matches(value_operand(compare))
}

/// As in etcd, an operand of the wrong kind counts as zero, an unknown target as equal, and an
/// unknown operator as satisfied.
fn holds_for(compare: &Compare, record: Option<&Record>) -> Result<bool, Unreadable> {
    use {CompareTarget as Target, TargetUnion as Operand};
    let ordering =
        CompareTarget::try_from(compare.target).map_or(Ok(Ordering::Equal), |target| {
            let number = match (target, &compare.target_union) {
                (Target::Version, Some(Operand::Version(number)))
                | (Target::Create, Some(Operand::CreateRevision(number)))
                | (Target::Mod, Some(Operand::ModRevision(number)))
                | (Target::Lease, Some(Operand::Lease(number))) => *number,
                _ => 0,
            };
            let bytes = value_operand(compare);
            Ok(match target {
                Target::Version => record.map_or(0, Record::version).cmp(&number),
                Target::Create => record.map_or(0, Record::create_revision).cmp(&number),
                Target::Mod => record.map_or(0, Record::mod_revision).cmp(&number),
                Target::Lease => record.map_or(0, Record::lease).cmp(&number),
                Target::Value => match record {
                    Some(record) if !needs_value(compare, record) => Ordering::Less,
                    Some(record) => record.with_value(|value| value.cmp(bytes))?,
                    None => b""[..].cmp(bytes),
                },
            })
        })?;
    Ok(match CompareResult::try_from(compare.result) {
        Ok(CompareResult::Equal) => ordering.is_eq(),
        Ok(CompareResult::NotEqual) => ordering.is_ne(),
        Ok(CompareResult::Greater) => ordering.is_gt(),
        Ok(CompareResult::Less) => ordering.is_lt(),
        Err(_) => true,
    })
}
