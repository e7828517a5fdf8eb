//! What a request does to which keys. It keeps nothing else of the request, so no value.

use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{RequestOp, TxnRequest};
use serde::{Deserialize, Serialize};

use crate::state::Body;

/// A longer key is logged by its beginning.
pub(super) const MAX_KEY_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Put,
    Delete,
    Get,
    Compare,
    Watch,
    /// Given to a role, or taken from it.
    Permission,
}

#[derive(Clone, Debug)]
pub(super) struct Touch {
    pub action: Action,
    pub key: Vec<u8>,
    pub range_end: Vec<u8>,
    pub is_cut: bool,
    pub lease: i64,
    /// How many keys a delete found.
    pub deleted: Option<usize>,
}

impl Touch {
    pub(super) fn new(action: Action, key: &[u8], range_end: &[u8]) -> Self {
        let is_cut = key.len().max(range_end.len()) > MAX_KEY_BYTES;
        let [key, range_end] = [key, range_end].map(|it| cut(it).to_vec());
        Self { action, key, range_end, is_cut, lease: 0, deleted: None }
    }

    pub(super) fn cut_to(&self, bytes: usize) -> Self {
        let is_cut = self.is_cut || self.key.len().max(self.range_end.len()) > bytes;
        let [key, range_end] =
            [&self.key, &self.range_end].map(|it| it[..it.len().min(bytes)].to_vec());
        Self { key, range_end, is_cut, ..*self }
    }

    /// Whether it reaches any key that begins with `prefix`.
    pub(super) fn overlaps(&self, prefix: &[u8]) -> bool {
        self.key.starts_with(prefix) || self.covers(prefix)
    }

    pub(super) fn covers(&self, key: &[u8]) -> bool {
        let key = if self.is_cut { cut(key) } else { key };
        match &self.range_end[..] {
            [] => self.key == key,
            [0] => &self.key[..] <= key,
            end => &self.key[..] <= key && (key < end || self.is_cut && key == end),
        }
    }
}

fn cut(key: &[u8]) -> &[u8] {
    &key[..key.len().min(MAX_KEY_BYTES)]
}

/// One operation, before it is known which way its txns go.
pub(super) enum Step {
    Touch(Touch),
    Txn { compares: Vec<Touch>, success: Vec<Step>, failure: Vec<Step> },
    Nothing,
}

impl Step {
    pub(super) fn of(request: &Request) -> Self {
        Self::Touch(match request {
            Request::RequestRange(it) => Touch::new(Action::Get, &it.key, &it.range_end),
            Request::RequestPut(it) => {
                Touch { lease: it.lease, ..Touch::new(Action::Put, &it.key, &[]) }
            }
            Request::RequestDeleteRange(it) => Touch::new(Action::Delete, &it.key, &it.range_end),
            Request::RequestTxn(nested) => return Self::of_txn(&nested.0),
        })
    }

    pub(super) fn of_txn(txn: &TxnRequest) -> Self {
        let step = |op: &RequestOp| op.request.as_ref().map_or(Self::Nothing, Self::of);
        let compares = txn.compare.iter();
        Self::Txn {
            compares: compares
                .map(|it| Touch::new(Action::Compare, &it.key, &it.range_end))
                .collect(),
            success: txn.success.iter().map(step).collect(),
            failure: txn.failure.iter().map(step).collect(),
        }
    }

    /// Lists what was done. Without a result, that is all that might have been.
    pub(super) fn settle(self, result: Option<&Body>, touches: &mut Vec<Touch>) {
        match (self, result) {
            (Self::Touch(touch), Some(Body::DeleteRange { deleted, .. })) => {
                touches.push(Touch { deleted: Some(*deleted), ..touch });
            }
            (Self::Touch(touch), _) => touches.push(touch),
            (Self::Txn { compares, success, failure }, Some(Body::Txn(txn))) => {
                touches.extend(compares);
                let mut results = txn.responses.iter().map(|outcome| &outcome.body);
                for step in if txn.succeeded { success } else { failure } {
                    if !matches!(step, Self::Nothing) {
                        step.settle(results.next(), touches);
                    }
                }
            }
            (Self::Txn { compares, success, failure }, _) => {
                touches.extend(compares);
                success.into_iter().chain(failure).for_each(|step| step.settle(None, touches));
            }
            (Self::Nothing, _) => {}
        }
    }
}
