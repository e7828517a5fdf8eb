use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use quorate_proto::etcdserverpb::{
    HashKvResponse, LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
};
use quorate_proto::{MemberInfo, raftpb};

use crate::net::ConnectionInfo;
use crate::service::{RpcResult, Versions};

/// A bbolt file as it arrives. It fails, rather than ends, if the sender stalls or hangs up.
pub(crate) type SnapshotBody = BoxStream<'static, io::Result<Bytes>>;

/// The member, as the peer routes see it. Its errors are the catalogue's, and the same errors come
/// out of `PeerClient` on the other side.
pub(crate) trait PeerHost: Send + Sync + 'static {
    fn members(&self) -> BoxFuture<'_, Vec<MemberInfo>>;

    fn versions(&self) -> BoxFuture<'_, RpcResult<Versions>>;

    /// Gives the new TTL. Only a leader answers; nothing is forwarded.
    fn renew_lease(&self, id: i64) -> BoxFuture<'_, RpcResult<i64>>;

    /// Only a leader answers. An unknown lease is `LEASE_NOT_FOUND`.
    fn lease_time_to_live(
        &self,
        request: LeaseTimeToLiveRequest,
    ) -> BoxFuture<'_, RpcResult<LeaseTimeToLiveResponse>>;

    fn hash_kv(&self, revision: i64) -> BoxFuture<'_, RpcResult<HashKvResponse>>;

    /// Gives the members after the promotion.
    fn promote(
        &self,
        id: u64,
        token: Option<Arc<str>>,
    ) -> BoxFuture<'_, RpcResult<Vec<MemberInfo>>>;

    /// A linearizable read.
    fn downgrade_enabled(&self) -> BoxFuture<'_, RpcResult<bool>>;

    /// `message` is a `MsgSnap` to this member from a peer, and holds a snapshot. `Err` holds the
    /// reason, for people.
    fn receive_snapshot(
        &self,
        message: raftpb::Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), String>>;

    /// Answers `POST /quorate/<path>`; `None` if there is no such route.
    fn extension<'a>(
        &'a self,
        path: &'a str,
        body: Bytes,
        connection: &'a ConnectionInfo,
    ) -> BoxFuture<'a, Option<RpcResult<Bytes>>>;
}
