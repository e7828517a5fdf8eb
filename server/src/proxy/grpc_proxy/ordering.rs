//! `--experimental-serializable-ordering`: a read must not go back in time when the proxy moves to
//! another member. Linearizable reads never do.

use bytes::Bytes;
use futures_util::StreamExt;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{RangeRequest, TxnRequest};

use crate::service::{Requests, RpcResult, decode};

pub(super) fn linearizable(method: Method, request: Bytes) -> RpcResult<Bytes> {
    Ok(match method {
        Method::Range | Method::RangeStream => {
            RangeRequest { serializable: false, ..decode(request)? }.encode_to_vec().into()
        }
        Method::Txn => {
            let mut txn: TxnRequest = decode(request)?;
            in_txn(&mut txn);
            txn.encode_to_vec().into()
        }
        _ => request,
    })
}

pub(super) fn all_linearizable(method: Method, requests: Requests) -> Requests {
    requests.map(move |request| linearizable(method, request?)).boxed()
}

fn in_txn(txn: &mut TxnRequest) {
    for op in txn.success.iter_mut().chain(&mut txn.failure) {
        match &mut op.request {
            Some(Request::RequestRange(range)) => range.serializable = false,
            Some(Request::RequestTxn(inner)) => in_txn(&mut inner.0),
            _ => {}
        }
    }
}
