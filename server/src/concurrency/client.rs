//! The few KV, lease and watch calls that locks and elections are made of.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::{self as pb, request_op::Request, watch_request::RequestUnion};
use quorate_proto::mvccpb::Event;
use quorate_proto::{Code, Method, error};

use crate::runtime::Runtime;
use crate::service::{Caller, RpcResult, Service, decode};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// The TTL of the lease that etcd grants to a caller who names none.
const DEFAULT_LEASE_SECONDS: i64 = 60;

pub(super) type Events = BoxStream<'static, RpcResult<(Option<pb::ResponseHeader>, Event)>>;

#[derive(Clone)]
pub(super) struct Client {
    pub service: Arc<dyn Service>,
    pub runtime: Runtime,
    pub caller: Caller,
}

impl Client {
    pub(super) async fn call<Response: Message + Default>(
        &self,
        method: Method,
        request: &impl Message,
    ) -> RpcResult<Response> {
        self.service.call(method, &self.caller, request).await
    }

    pub(super) async fn txn(&self, txn: &pb::TxnRequest) -> RpcResult<pb::TxnResponse> {
        self.call(Method::Txn, txn).await
    }

    /// Repeats a txn for as long as the cluster is between leaders. An attempt that failed may be
    /// applied at any later time, so the txn must only read, or compare what it then deletes.
    pub(super) async fn insist(&self, txn: &pb::TxnRequest) -> RpcResult<pb::TxnResponse> {
        loop {
            match self.txn(txn).await {
                Err(error) if error == error::NO_LEADER && self.caller.require_leader => {
                    return Err(error);
                }
                Err(error) if error.code == Code::Unavailable && error != error::STOPPED => {
                    self.runtime.sleep(RETRY_PAUSE).await;
                }
                result => return result,
            }
        }
    }

    pub(super) async fn lease_or_new(&self, lease: i64) -> RpcResult<i64> {
        if lease != 0 {
            return Ok(lease);
        }
        let grant = pb::LeaseGrantRequest { ttl: DEFAULT_LEASE_SECONDS, id: 0 };
        Ok(self.call::<pb::LeaseGrantResponse>(Method::LeaseGrant, &grant).await?.id)
    }

    /// The events of these watches. It ends when one is cancelled, as by compaction, and the caller's
    /// next read either recovers or finds the cause.
    pub(super) async fn watch(&self, watches: Vec<pb::WatchCreateRequest>) -> RpcResult<Events> {
        let requests = stream::iter(watches).map(|watch| {
            let request_union = Some(RequestUnion::CreateRequest(watch));
            Ok(pb::WatchRequest { request_union }.encode_to_vec().into())
        });
        let replies =
            self.service.clone().stream(Method::Watch, self.caller.clone(), requests.boxed());
        let responses = stream::try_unfold(
            (replies.await?, self.runtime.clone()),
            |(mut replies, runtime)| async {
                let reply = replies.try_next().await?.ok_or(error::STOPPED)?;
                let pb::WatchResponse { header, events, canceled, .. } =
                    decode(reply.into_bytes().await?)?;
                if canceled {
                    runtime.sleep(RETRY_PAUSE).await;
                    return RpcResult::Ok(None);
                }
                Ok(Some((
                    stream::iter(events).map(move |event| Ok((header, event))),
                    (replies, runtime),
                )))
            },
        );
        Ok(responses.try_flatten().boxed())
    }
}

pub(super) fn txn(requests: impl IntoIterator<Item = Request>) -> pb::TxnRequest {
    let success = requests.into_iter().map(|request| pb::RequestOp { request: Some(request) });
    pb::TxnRequest { success: success.collect(), ..Default::default() }
}

pub(super) fn write_if(key: &Bytes, expected: TargetUnion, write: Request) -> pb::TxnRequest {
    let target = match expected {
        TargetUnion::ModRevision(_) => CompareTarget::Mod,
        _ => CompareTarget::Create,
    };
    let compare = pb::Compare {
        target: target.into(),
        key: key.clone(),
        target_union: Some(expected),
        ..Default::default()
    };
    pb::TxnRequest { compare: vec![compare], ..txn([write]) }
}

pub(super) fn get(key: &Bytes) -> Request {
    Request::RequestRange(pb::RangeRequest { key: key.clone(), ..Default::default() })
}

pub(super) fn put(key: &Bytes, value: Bytes, lease: i64) -> Request {
    Request::RequestPut(pb::PutRequest { key: key.clone(), value, lease, ..Default::default() })
}

pub(super) fn delete(key: &Bytes) -> Request {
    Request::RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() })
}

/// Watches a key for what happens after the revision of `header`.
pub(super) fn watch_after(
    key: &Bytes,
    header: Option<pb::ResponseHeader>,
) -> pb::WatchCreateRequest {
    let start_revision = header.unwrap_or_default().revision + 1;
    pb::WatchCreateRequest { key: key.clone(), start_revision, ..Default::default() }
}
