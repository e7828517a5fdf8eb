//! The entries that describe the cluster, in the form that its etcd release understands.

use prost::Message;
use quorate_proto::etcdserverpb::V2Request;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::membershippb::{
    Attributes, ClusterMemberAttrSetRequest, ClusterVersionSetRequest, DowngradeInfoSetRequest,
};
use quorate_proto::raftpb::EntryType;
use semver::Version;
use tracing::info;

use super::Versions;
use crate::etcd_version::minor_of;
use crate::service::RpcResult;

impl Versions {
    pub(super) async fn publish_attributes(
        &self,
        name: &str,
        client_urls: &[String],
    ) -> RpcResult<()> {
        if self.needs_v2_entries() {
            let value = serde_json::json!({ "name": name, "clientURLs": client_urls });
            return self
                .put_v2(
                    None,
                    format!("/0/members/{:x}/attributes", self.board.id),
                    value.to_string(),
                )
                .await;
        }
        let member_attributes =
            Some(Attributes { name: name.into(), client_urls: client_urls.into() });
        let request = ClusterMemberAttrSetRequest { member_id: self.board.id, member_attributes };
        self.log.propose_own(None, Operation::ClusterMemberAttrSet(request)).await.map(drop)
    }

    pub(super) async fn set_cluster_version(
        &self,
        only_in_term: Option<u64>,
        version: &Version,
    ) -> RpcResult<()> {
        let ver = minor_of(version).to_string();
        info!(version = ver, "setting the cluster version");
        if self.needs_v2_entries() {
            return self.put_v2(only_in_term, "/0/version".into(), ver).await;
        }
        let request = ClusterVersionSetRequest { ver };
        self.log.propose_own(only_in_term, Operation::ClusterVersionSet(request)).await.map(drop)
    }

    pub(super) async fn set_downgrade(
        &self,
        only_in_term: Option<u64>,
        target: Option<&Version>,
    ) -> RpcResult<()> {
        let ver = target.map(ToString::to_string).unwrap_or_default();
        let request = DowngradeInfoSetRequest { enabled: target.is_some(), ver };
        self.log.propose_own(only_in_term, Operation::DowngradeInfoSet(request)).await.map(drop)
    }

    fn needs_v2_entries(&self) -> bool {
        self.choice.lock().needs_v2_entries()
    }

    async fn put_v2(&self, only_in_term: Option<u64>, path: String, val: String) -> RpcResult<()> {
        let id = self.log.next_request_id();
        let payload = V2Request { id, method: "PUT".into(), path, val }.encode_to_vec();
        self.log.submit(id, EntryType::EntryNormal, payload, only_in_term).await.map(drop)
    }
}
