//! What a request asks, under etcd's names for spans and attributes. Values are never told.

use bytes::Bytes;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    CompactionRequest, DeleteRangeRequest, LeaseGrantRequest, LeaseRevokeRequest, PutRequest,
    RangeRequest, TxnRequest,
};

use super::attributes::{number, text, truth};
use crate::state::check;

/// The span's name and attributes. `None` for other methods, and for a malformed request.
pub(super) fn describe(method: Method, request: Bytes) -> Option<(&'static str, Vec<KeyValue>)> {
    Some(match method {
        Method::Range => ("range", range(&RangeRequest::decode(request).ok()?)),
        Method::Put => ("put", vec![text("key", PutRequest::decode(request).ok()?.key)]),
        Method::DeleteRange => {
            let DeleteRangeRequest { key, range_end, .. } = Message::decode(request).ok()?;
            ("delete_range", vec![text("range_begin", key), text("range_end", range_end)])
        }
        Method::Txn => ("txn", txn(&TxnRequest::decode(request).ok()?)),
        Method::Compact => {
            let CompactionRequest { physical, revision } = Message::decode(request).ok()?;
            ("compact", vec![truth("is_physical", physical), number("rev", revision)])
        }
        Method::LeaseGrant => {
            let LeaseGrantRequest { id, ttl } = Message::decode(request).ok()?;
            ("lease_grant", vec![number("id", id), number("ttl", ttl)])
        }
        Method::LeaseRevoke => {
            ("lease_revoke", vec![number("id", LeaseRevokeRequest::decode(request).ok()?.id)])
        }
        _ => return None,
    })
}

fn range(range: &RangeRequest) -> Vec<KeyValue> {
    vec![
        text("range_begin", &range.key),
        text("range_end", &range.range_end),
        number("rev", range.revision),
        number("limit", range.limit),
        truth("count_only", range.count_only),
        truth("keys_only", range.keys_only),
    ]
}

fn txn(txn: &TxnRequest) -> Vec<KeyValue> {
    let steps = || txn.success.iter().filter_map(|op| op.request.as_ref()).map(step);
    let kind = steps().map(|(kind, ..)| kind).next().unwrap_or_default();
    let key = steps().map(|(_, key, _)| key).find(|key| !key.is_empty()).unwrap_or_default();
    let lease = steps().find_map(|(.., lease)| lease).unwrap_or(-1);
    vec![
        text("compare_first_key", txn.compare.first().map_or(&[][..], |first| &first.key)),
        text("success_first_key", key),
        text("success_first_type", kind),
        number("success_first_lease", lease),
        number("compare_len", txn.compare.len() as i64),
        number("success_len", txn.success.len() as i64),
        number("failure_len", txn.failure.len() as i64),
        truth("read_only", check::is_read_only(txn)),
    ]
}

/// Its kind, its key, and the lease of a put.
fn step(request: &Request) -> (&'static str, &[u8], Option<i64>) {
    match request {
        Request::RequestRange(range) => ("range", &range.key, None),
        Request::RequestPut(put) => ("put", &put.key, Some(put.lease)),
        Request::RequestDeleteRange(delete) => ("delete_range", &delete.key, None),
        Request::RequestTxn(_) => ("txn", &[], None),
    }
}
