//! Short ways to build requests. Set further fields with `PutRequest { lease, ..put(k, v) }`.

use bytes::Bytes;
use quorate_proto::NestedTxn;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest, WatchCreateRequest,
    WatchRequest, watch_request::RequestUnion,
};

pub fn bytes(text: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref())
}

/// The `range_end` that makes a key a prefix.
pub fn prefix_end(prefix: impl AsRef<[u8]>) -> Bytes {
    let prefix = prefix.as_ref();
    match prefix.iter().rposition(|&byte| byte != 0xff) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat().into(),
        None => bytes([0]),
    }
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> PutRequest {
    PutRequest { key: bytes(key), value: bytes(value), ..Default::default() }
}

pub fn get(key: impl AsRef<[u8]>) -> RangeRequest {
    RangeRequest { key: bytes(key), ..Default::default() }
}

pub fn get_prefix(prefix: impl AsRef<[u8]>) -> RangeRequest {
    RangeRequest { range_end: prefix_end(&prefix), ..get(prefix) }
}

pub fn delete(key: impl AsRef<[u8]>) -> DeleteRangeRequest {
    DeleteRangeRequest { key: bytes(key), ..Default::default() }
}

/// A txn with no compares.
pub fn txn(success: impl IntoIterator<Item = RequestOp>) -> TxnRequest {
    TxnRequest { success: success.into_iter().collect(), ..Default::default() }
}

pub fn watch_prefix(prefix: impl AsRef<[u8]>) -> WatchCreateRequest {
    WatchCreateRequest { key: bytes(&prefix), range_end: prefix_end(prefix), ..Default::default() }
}

pub fn create_watch(create: WatchCreateRequest) -> WatchRequest {
    WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) }
}

/// A request that can be one step of a txn.
pub trait Op {
    fn op(self) -> RequestOp;
}

macro_rules! ops {
    ($($request:ty => $wrap:expr,)*) => {$(
        impl Op for $request {
            fn op(self) -> RequestOp {
                RequestOp { request: Some($wrap(self)) }
            }
        }
    )*};
}

ops! {
    RangeRequest => Request::RequestRange,
    PutRequest => Request::RequestPut,
    DeleteRangeRequest => Request::RequestDeleteRange,
    TxnRequest => |txn| Request::RequestTxn(NestedTxn(txn)),
}
