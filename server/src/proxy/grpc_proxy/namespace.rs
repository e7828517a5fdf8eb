//! `--namespace`: puts a prefix before the keys in requests, and takes it off those in replies.
//!
//! Locks and elections pass unchanged, as they do through etcd's proxy. Otherwise a lock that is
//! held through one kind of proxy would not exclude the clients of the other.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    DeleteRangeRequest, DeleteRangeResponse, LeaseTimeToLiveResponse, PutRequest, PutResponse,
    RangeRequest, RangeResponse, RangeStreamResponse, TxnRequest, TxnResponse, WatchRequest,
    WatchResponse,
};
use quorate_proto::mvccpb::KeyValue;

use crate::service::{
    Budget, Caller, Probe, Replies, Reply, Requests, RpcResult, Service, Shares, Versions, decode,
};

/// As a range's end, it means all keys from the start on.
const ZERO: &[u8] = &[0];

pub(super) struct Namespace {
    inner: Arc<dyn Service>,
    prefix: Prefix,
}

/// Text that is not empty.
#[derive(Clone)]
struct Prefix(Bytes);

impl Namespace {
    pub(super) fn new(inner: Arc<dyn Service>, prefix: &str) -> Self {
        Self { inner, prefix: Prefix(Bytes::copy_from_slice(prefix.as_bytes())) }
    }
}

/// The field that the requests of Range, Put and DeleteRange share.
#[derive(prost::Message)]
struct Keyed {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
}

impl Service for Namespace {
    fn shares(&self) -> &Arc<Shares> {
        self.inner.shares()
    }

    fn user_of(&self, token: &str) -> Option<Arc<str>> {
        self.inner.user_of(token)
    }

    fn unary<'a>(
        &'a self,
        method: Method,
        caller: &'a Caller,
        request: Bytes,
    ) -> BoxFuture<'a, RpcResult<Reply>> {
        async move {
            let request = self.prefix.add_to_request(method, request)?;
            let reply = self.inner.unary(method, caller, request).await?;
            let reply = self.prefix.strip_from_reply(method, reply.into_bytes().await?)?;
            // It cannot wait for room, since it has been built.
            let room = caller.party.overdraw(Budget::WholeReplies, reply.len());
            Ok(reply.holding(Some(room)))
        }
        .boxed()
    }

    fn stream(
        self: Arc<Self>,
        method: Method,
        caller: Caller,
        requests: Requests,
    ) -> BoxFuture<'static, RpcResult<Replies>> {
        let prefix = self.prefix.clone();
        let requests = requests.map(move |request| prefix.add_to_request(method, request?));
        async move {
            let replies = self.inner.clone().stream(method, caller, requests.boxed()).await?;
            let replies = replies.and_then(Reply::into_bytes);
            Ok(replies.map(move |reply| self.prefix.strip_from_reply(method, reply?)).boxed())
        }
        .boxed()
    }

    fn probe(&self, probe: Probe) -> BoxFuture<'_, Result<(), String>> {
        self.inner.probe(probe)
    }

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>> {
        self.inner.versions()
    }
}

fn edited<M: Message + Default>(message: Bytes, edit: impl FnOnce(&mut M)) -> RpcResult<Bytes> {
    let mut message = decode(message)?;
    edit(&mut message);
    Ok(message.encode_to_vec().into())
}

impl Prefix {
    fn add_to_request(&self, method: Method, request: Bytes) -> RpcResult<Bytes> {
        match method {
            // For the member to refuse. In a txn or a watch, an empty key means the prefix itself.
            Method::Range | Method::RangeStream | Method::DeleteRange | Method::Put
                if decode::<Keyed>(request.clone())?.key.is_empty() =>
            {
                Ok(request)
            }
            Method::Range | Method::RangeStream => edited(request, |it: &mut RangeRequest| {
                self.add_to_range(&mut it.key, &mut it.range_end)
            }),
            Method::DeleteRange => edited(request, |it: &mut DeleteRangeRequest| {
                self.add_to_range(&mut it.key, &mut it.range_end);
            }),
            Method::Put => edited(request, |it: &mut PutRequest| self.add(&mut it.key)),
            Method::Txn => edited(request, |txn| self.add_to_txn(txn)),
            Method::Watch => edited(request, |it: &mut WatchRequest| {
                if let Some(RequestUnion::CreateRequest(watch)) = &mut it.request_union {
                    self.add_to_range(&mut watch.key, &mut watch.range_end);
                }
            }),
            _ => Ok(request),
        }
    }

    fn add(&self, key: &mut Bytes) {
        *key = [&self.0[..], key].concat().into();
    }

    fn add_to_range(&self, key: &mut Bytes, end: &mut Bytes) {
        self.add(key);
        if end == ZERO {
            let mut after_all = self.0.to_vec();
            // No byte of UTF-8 is 0xff, so there is no carry.
            after_all.last_mut().into_iter().for_each(|last| *last += 1);
            *end = after_all.into();
        } else if !end.is_empty() {
            self.add(end);
        }
    }

    fn add_to_txn(&self, txn: &mut TxnRequest) {
        for compare in &mut txn.compare {
            self.add_to_range(&mut compare.key, &mut compare.range_end);
        }
        for op in
            txn.success.iter_mut().chain(&mut txn.failure).filter_map(|op| op.request.as_mut())
        {
            match op {
                Request::RequestRange(it) => self.add_to_range(&mut it.key, &mut it.range_end),
                Request::RequestDeleteRange(it) => {
                    self.add_to_range(&mut it.key, &mut it.range_end)
                }
                Request::RequestPut(put) => self.add(&mut put.key),
                Request::RequestTxn(inner) => self.add_to_txn(&mut inner.0),
            }
        }
    }

    fn strip_from_reply(&self, method: Method, reply: Bytes) -> RpcResult<Reply> {
        let stripped = match method {
            Method::Range => edited(reply, |it: &mut RangeResponse| self.strip(&mut it.kvs)),
            Method::RangeStream => edited(reply, |it: &mut RangeStreamResponse| {
                self.strip(it.range_response.iter_mut().flat_map(|page| &mut page.kvs));
            }),
            Method::Put => edited(reply, |it: &mut PutResponse| self.strip(&mut it.prev_kv)),
            Method::DeleteRange => {
                edited(reply, |it: &mut DeleteRangeResponse| self.strip(&mut it.prev_kvs))
            }
            Method::Txn => edited(reply, |txn| self.strip_from_txn(txn)),
            Method::Watch => edited(reply, |it: &mut WatchResponse| {
                for event in &mut it.events {
                    self.strip(event.kv.iter_mut().chain(&mut event.prev_kv));
                }
            }),
            Method::LeaseTimeToLive => edited(reply, |it: &mut LeaseTimeToLiveResponse| {
                it.keys.retain_mut(|key| self.strip_from_key(key));
            }),
            _ => Ok(reply),
        };
        stripped.map(Reply::Whole)
    }

    /// False for a key outside the namespace.
    fn strip_from_key(&self, key: &mut Bytes) -> bool {
        let is_inside = key.starts_with(&self.0);
        if is_inside {
            key.advance(self.0.len());
        }
        is_inside
    }

    fn strip<'a>(&self, pairs: impl IntoIterator<Item = &'a mut KeyValue>) {
        pairs.into_iter().for_each(|pair| _ = self.strip_from_key(&mut pair.key));
    }

    fn strip_from_txn(&self, txn: &mut TxnResponse) {
        for response in txn.responses.iter_mut().filter_map(|op| op.response.as_mut()) {
            match response {
                Response::ResponseRange(range) => self.strip(&mut range.kvs),
                Response::ResponsePut(put) => self.strip(&mut put.prev_kv),
                Response::ResponseDeleteRange(delete) => self.strip(&mut delete.prev_kvs),
                Response::ResponseTxn(inner) => self.strip_from_txn(inner),
            }
        }
    }
}
