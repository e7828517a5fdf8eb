//! The v3 calls that the view is made of.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quorate_proto::Method;
use quorate_proto::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{
    Compare, DeleteRangeRequest, LeaseGrantRequest, LeaseGrantResponse, LeaseRevokeRequest,
    LeaseRevokeResponse, PutRequest, RangeRequest, RangeResponse, RequestOp, ResponseHeader,
    TxnRequest, TxnResponse,
};
use quorate_proto::mvccpb::KeyValue;

use super::error::{self, KeyResult};
use super::layout::{BETWEEN_KINDS, Space, Stored};
use super::path::Path;
use crate::service::{Caller, Reply, RpcResult, Service, decode};

#[derive(Clone)]
pub(super) struct V3Client {
    pub service: Arc<dyn Service>,
    pub caller: Caller,
}

/// Which state a read sees.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum At {
    /// Everything acknowledged so far, by any member.
    Quorum,
    /// What this member has applied.
    Local,
    Revision(i64),
}

impl V3Client {
    /// For the member's own upkeep. The root user exists whenever auth is on.
    pub(super) fn as_member(service: Arc<dyn Service>) -> Self {
        let nobody = Caller::without_credentials(service.shares().own_party());
        Self { service, caller: Caller { common_name: Some("root".into()), ..nobody } }
    }

    pub(super) async fn range(&self, at: At, request: RangeRequest) -> RpcResult<RangeResponse> {
        decode(self.encoded_range(at, request).await?.into_bytes().await?)
    }

    pub(super) async fn encoded_range(&self, at: At, request: RangeRequest) -> RpcResult<Reply> {
        let revision = if let At::Revision(revision) = at { revision } else { 0 };
        let request = RangeRequest { revision, serializable: at != At::Quorum, ..request };
        self.service.unary(Method::Range, &self.caller, request.encode_to_vec().into()).await
    }

    /// With the store's revision.
    pub(super) async fn get(&self, at: At, key: Bytes) -> RpcResult<(Option<KeyValue>, i64)> {
        let mut found = self.range(at, RangeRequest { key, ..Default::default() }).await?;
        Ok((found.kvs.pop(), revision_of(found.header)))
    }

    /// With the store's revision.
    pub(super) async fn node(&self, at: At, path: &Path) -> KeyResult<(Option<Stored>, i64)> {
        let (found, revision) = self.get(at, Space::Nodes.key(path)).await?;
        let decode = |kv: KeyValue| {
            Stored::decode(&kv).ok_or_else(|| {
                let key = kv.key.escape_ascii();
                let cause = format!("the v3 key \"{key}\" is not a v2 node: delete it through v3");
                error::INTERNAL.at(revision, cause)
            })
        };
        let node =
            if path.is_root() { Some(Stored::root()) } else { found.map(decode).transpose()? };
        Ok((node, revision))
    }

    pub(super) async fn txn(&self, txn: &TxnRequest) -> RpcResult<TxnResponse> {
        self.service.call(Method::Txn, &self.caller, txn).await
    }

    pub(super) async fn grant(&self, ttl: i64) -> RpcResult<LeaseGrantResponse> {
        self.service.call(Method::LeaseGrant, &self.caller, &LeaseGrantRequest { ttl, id: 0 }).await
    }

    /// Only ever brings forward what the lease's expiry would do, so a failure does no harm.
    pub(super) async fn revoke(&self, id: i64) {
        let request = LeaseRevokeRequest { id };
        let _: RpcResult<LeaseRevokeResponse> =
            self.service.call(Method::LeaseRevoke, &self.caller, &request).await;
    }
}

pub(super) fn revision_of(header: Option<ResponseHeader>) -> i64 {
    header.map_or(0, |header| header.revision)
}

pub(super) fn put(key: Bytes, value: Bytes, lease: i64) -> RequestOp {
    let put = PutRequest { key, value, lease, prev_kv: true, ..Default::default() };
    RequestOp { request: Some(Request::RequestPut(put)) }
}

/// Deleted timers are returned, so that their leases can be released.
pub(super) fn delete(space: Space, path: &Path, range_end: Bytes) -> RequestOp {
    let prev_kv = matches!(space, Space::Timers);
    let delete = DeleteRangeRequest { key: space.key(path), range_end, prev_kv };
    RequestOp { request: Some(Request::RequestDeleteRange(delete)) }
}

pub(super) fn delete_tree(path: &Path) -> [RequestOp; 3] {
    Space::ALL.map(|space| delete(space, path, space.end(path)))
}

fn compare(key: Bytes, result: CompareResult, target: CompareTarget, with: TargetUnion) -> Compare {
    let (result, target) = (result.into(), target.into());
    Compare { key, result, target, target_union: Some(with), range_end: Bytes::new() }
}

/// Revision zero means that the key is absent.
pub(super) fn last_written_at(key: Bytes, revision: i64) -> Compare {
    compare(key, CompareResult::Equal, CompareTarget::Mod, TargetUnion::ModRevision(revision))
}

pub(super) fn none_created_after(revision: i64, key: Bytes, range_end: Bytes) -> Compare {
    let bound = TargetUnion::CreateRevision(revision + 1);
    Compare { range_end, ..compare(key, CompareResult::Less, CompareTarget::Create, bound) }
}

/// The node is still there, and still a file or still a directory.
pub(super) fn same_kind(node: &Stored) -> Compare {
    let side = if node.is_dir { CompareResult::Less } else { CompareResult::Greater };
    let middle = TargetUnion::Value(BETWEEN_KINDS.into());
    compare(Space::Nodes.key(&node.path), side, CompareTarget::Value, middle)
}
