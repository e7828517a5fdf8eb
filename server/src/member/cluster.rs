//! The Cluster service: listing and changing the members.

use std::time::{Duration, SystemTime};

use prost::Message;
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader};
use quorate_proto::raftpb::{ConfChange, ConfChangeType, EntryType};
use quorate_proto::{MemberInfo, Method, error};
use tracing::warn;

use super::leader::Repeat;
use super::{Member, reconfig, request_timeout};
use crate::bootstrap::ids;
use crate::net::Url;
use crate::service::{Caller, Reply, RpcResult};
use crate::state::Body;

/// A learner reports that it is ready a moment before the leader has dialled it back.
const LEARNER_GRACE: Duration = Duration::from_secs(1);
const LEARNER_POLL: Duration = Duration::from_millis(10);

impl Member {
    pub(super) async fn member_list(
        &self,
        caller: &Caller,
        request: pb::MemberListRequest,
    ) -> RpcResult<Reply> {
        if request.linearizable {
            self.linearize().await?;
        }
        self.require_user(caller, Method::MemberList).await?;
        let members = self.views.current().await.membership().members().map(Into::into).collect();
        Ok(Reply::encode(&pb::MemberListResponse { header: self.cluster_header(), members }))
    }

    pub(super) async fn member_add(
        &self,
        caller: &Caller,
        request: pb::MemberAddRequest,
    ) -> RpcResult<Reply> {
        let urls = parse_peer_urls(&request.peer_ur_ls)?;
        self.require_root(caller, Method::MemberAdd).await?;
        let added = self.new_member(&urls, request.is_learner);
        let members = self.add(&added).await?;
        let (header, member) = (self.cluster_header(), Some((&added).into()));
        Ok(Reply::encode(&pb::MemberAddResponse { header, member, members: listed(&members) }))
    }

    fn new_member(&self, urls: &[Url], is_learner: bool) -> MemberInfo {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let membership = self.membership();
        // The same URLs in the same second give the same ID, which may have just been removed.
        let mut candidates =
            (now.as_secs()..).map(|second| ids::member_id(urls, &second.to_string()));
        MemberInfo {
            id: candidates.find(|&id| !membership.is_removed(id)).unwrap_or_default(),
            peer_urls: urls.iter().map(Url::to_string).collect(),
            is_learner,
            ..Default::default()
        }
    }

    pub(super) async fn add(&self, member: &MemberInfo) -> RpcResult<Vec<MemberInfo>> {
        let kind = if member.is_learner {
            ConfChangeType::ConfChangeAddLearnerNode
        } else {
            ConfChangeType::ConfChangeAddNode
        };
        self.change_members(kind, member.id, Some(member)).await
    }

    pub(super) async fn member_remove(
        &self,
        caller: &Caller,
        request: pb::MemberRemoveRequest,
    ) -> RpcResult<Reply> {
        self.require_root(caller, Method::MemberRemove).await?;
        let members = listed(&self.remove(request.id).await?);
        Ok(Reply::encode(&pb::MemberRemoveResponse { header: self.cluster_header(), members }))
    }

    pub(super) async fn remove(&self, id: u64) -> RpcResult<Vec<MemberInfo>> {
        if self.membership().conf_state().voters == [id] {
            return Err(error::MEMBER_NOT_ENOUGH_STARTED);
        }
        self.change_members(ConfChangeType::ConfChangeRemoveNode, id, None).await
    }

    pub(super) async fn member_update(
        &self,
        caller: &Caller,
        request: pb::MemberUpdateRequest,
    ) -> RpcResult<Reply> {
        let peer_urls = parse_peer_urls(&request.peer_ur_ls)?.iter().map(Url::to_string).collect();
        self.require_root(caller, Method::MemberUpdate).await?;
        let updated = MemberInfo { id: request.id, peer_urls, ..Default::default() };
        let kind = ConfChangeType::ConfChangeUpdateNode;
        let members = listed(&self.change_members(kind, request.id, Some(&updated)).await?);
        Ok(Reply::encode(&pb::MemberUpdateResponse { header: self.cluster_header(), members }))
    }

    pub(super) async fn member_promote(
        &self,
        caller: &Caller,
        pb::MemberPromoteRequest { id }: pb::MemberPromoteRequest,
    ) -> RpcResult<Reply> {
        self.require_root(caller, Method::MemberPromote).await?;
        let token = caller.token.as_deref();
        let there = |url| async move { self.peers.promote(&url, id, token).await };
        let members =
            listed(&self.on_leader(Repeat::IfNotTaken, || self.promote_here(id), there).await?);
        Ok(Reply::encode(&pb::MemberPromoteResponse { header: self.cluster_header(), members }))
    }

    /// Only the leader knows how far a learner has got.
    pub(super) async fn promote_here(&self, id: u64) -> RpcResult<Vec<MemberInfo>> {
        if !self.is_leader() {
            return Err(error::NOT_LEADER);
        }
        self.linearize().await?;
        if !self.membership().get(id).ok_or(error::MEMBER_NOT_FOUND)?.is_learner {
            return Err(error::MEMBER_NOT_LEARNER);
        }
        let waited = tokio::time::timeout(LEARNER_GRACE, self.until_fit_to_vote(id)).await;
        waited.map_err(|_| error::LEARNER_NOT_READY)??;
        let promotion = MemberInfo { id, is_promote: true, ..Default::default() };
        self.change_members(ConfChangeType::ConfChangeAddNode, id, Some(&promotion)).await
    }

    async fn until_fit_to_vote(&self, id: u64) -> RpcResult<()> {
        loop {
            let indexes = self.pipeline.match_indexes(id).await?;
            let (learner, leader) = indexes.ok_or(error::NOT_LEADER)?;
            // One that caught up and then died would be a voter that never votes.
            if reconfig::has_caught_up(learner, leader) && self.is_connected(id) {
                return Ok(());
            }
            tokio::time::sleep(LEARNER_POLL).await;
        }
    }

    async fn change_members(
        &self,
        kind: ConfChangeType,
        node_id: u64,
        context: Option<&MemberInfo>,
    ) -> RpcResult<Vec<MemberInfo>> {
        let turn = tokio::time::timeout(request_timeout(&self.config), self.changes.turn.lock());
        let _turn = turn.await.map_err(|_| error::TIMEOUT)?;
        let id = self.pipeline.next_request_id();
        let context = context.map(|member| member.to_json().into());
        let mut change = ConfChange { id, r#type: kind as i32, node_id, context };
        self.check_change(&mut change).await?;
        let payload = change.encode_to_vec();
        match self.pipeline.submit(id, EntryType::EntryConfChange, payload, None).await?.body {
            Body::Members(members) => Ok(members),
            _ => Ok(self.membership().members().cloned().collect()),
        }
    }

    /// etcd gives no revision in this service's replies.
    fn cluster_header(&self) -> Option<ResponseHeader> {
        Some(self.header(0))
    }
}

pub(super) fn parse_peer_urls(texts: &[String]) -> RpcResult<Vec<Url>> {
    let mut urls = (texts.iter().map(|text| text.trim().parse::<Url>()))
        .collect::<Result<Vec<_>, _>>()
        .inspect_err(|error| warn!(%error, "refused a member's peer URLs"))
        .map_err(|_| error::MEMBER_BAD_URLS)?;
    urls.sort_by_key(Url::to_string);
    if urls.is_empty() { Err(error::MEMBER_BAD_URLS) } else { Ok(urls) }
}

fn listed(members: &[MemberInfo]) -> Vec<pb::Member> {
    members.iter().map(Into::into).collect()
}
