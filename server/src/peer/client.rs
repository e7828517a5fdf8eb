#![allow(unused_variables)]
use bytes::Bytes;
use quorate_proto::etcdserverpb::{
    HashKvResponse, LeaseTimeToLiveRequest, LeaseTimeToLiveResponse,
};
use quorate_proto::{MemberInfo, RpcError};

use crate::net::{Dialer, Url};
use crate::service::Versions;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    /// The peer's considered answer, which another attempt would not change.
    #[error(transparent)]
    Refused(RpcError),
    /// No answer, or none that makes sense. The text names the URL and the cause.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub(crate) struct PeerClient;

impl PeerClient {
    pub(crate) fn new(dialer: Dialer) -> Self {
        todo!()
    }
    /// The cluster's ID and members.
    pub(crate) async fn members(&self, url: &Url) -> Result<(u64, Vec<MemberInfo>), PeerError> {
        todo!()
    }
    pub(crate) async fn version(&self, url: &Url) -> Result<Versions, PeerError> {
        todo!()
    }
    pub(crate) async fn renew_lease(&self, url: &Url, id: i64) -> Result<i64, PeerError> {
        todo!()
    }
    pub(crate) async fn lease_time_to_live(
        &self,
        url: &Url,
        request: LeaseTimeToLiveRequest,
    ) -> Result<LeaseTimeToLiveResponse, PeerError> {
        todo!()
    }
    pub(crate) async fn hash_kv(
        &self,
        url: &Url,
        cluster_id: u64,
        revision: i64,
    ) -> Result<HashKvResponse, PeerError> {
        todo!()
    }
    pub(crate) async fn promote(
        &self,
        url: &Url,
        id: u64,
        token: Option<&str>,
    ) -> Result<Vec<MemberInfo>, PeerError> {
        todo!()
    }
    pub(crate) async fn downgrade_enabled(&self, url: &Url) -> Result<bool, PeerError> {
        todo!()
    }
    /// `None` if the peer has no such route, as etcd has none.
    pub(crate) async fn extension(
        &self,
        url: &Url,
        path: &str,
        body: Bytes,
    ) -> Result<Option<Bytes>, PeerError> {
        todo!()
    }
}
