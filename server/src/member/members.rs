//! The Cluster service: listing and changing the members.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use prost::Message;
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader};
use quorate_proto::raftpb::{ConfChangeType, EntryType};
use quorate_proto::{MemberInfo, Method, RpcError, error};
use tracing::warn;

use super::auth::Access;
use super::peers::{Peers, Repeat};
use super::pipeline::{Board, Log};
use super::values::Values;
use crate::net::Url;
use crate::replica::members::{self, ChangeRules};
use crate::runtime::Runtime;
use crate::service::{Caller, Reply, RpcResult};
use crate::state::Body;

/// A learner reports that it is ready a moment before the leader has dialled it back.
const LEARNER_GRACE: Duration = Duration::from_secs(1);
const LEARNER_POLL: Duration = Duration::from_millis(10);

pub(super) struct Members {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    peers: Arc<Peers>,
    access: Arc<Access>,
    values: Arc<Values>,
    rules: ChangeRules,
    /// Held through each change that this member proposes, since a leader that is etcd judges none.
    turn: tokio::sync::Mutex<()>,
    last_change: Mutex<Option<Instant>>,
}

impl Members {
    pub(super) fn new(
        (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
        peers: Arc<Peers>,
        access: Arc<Access>,
        values: Arc<Values>,
        rules: ChangeRules,
    ) -> Self {
        let (turn, last_change) = Default::default();
        Self { runtime, board, log, peers, access, values, rules, turn, last_change }
    }

    pub(super) async fn member_list(
        &self,
        caller: &Caller,
        request: pb::MemberListRequest,
    ) -> RpcResult<Reply> {
        if request.linearizable {
            self.log.linearize().await?;
        }
        self.access.require_user(caller, Method::MemberList).await?;
        let members =
            self.board.views.current().await.membership().members().map(Into::into).collect();
        Ok(Reply::encode(&pb::MemberListResponse { header: self.header(), members }))
    }

    pub(super) async fn member_add(
        &self,
        caller: &Caller,
        request: pb::MemberAddRequest,
    ) -> RpcResult<Reply> {
        let peer_urls = parse_peer_urls(&request.peer_ur_ls)?;
        self.access.require_root(caller, Method::MemberAdd).await?;
        let now =
            self.runtime.wall_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let id = members::id_to_add(&self.board.membership(), &peer_urls, now.as_secs());
        let added =
            MemberInfo { id, peer_urls, is_learner: request.is_learner, ..Default::default() };
        let members = listed(&self.add(&added).await?);
        let member = Some((&added).into());
        Ok(Reply::encode(&pb::MemberAddResponse { header: self.header(), member, members }))
    }

    pub(super) async fn member_remove(
        &self,
        caller: &Caller,
        request: pb::MemberRemoveRequest,
    ) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::MemberRemove).await?;
        let members = listed(&self.remove(request.id).await?);
        Ok(Reply::encode(&pb::MemberRemoveResponse { header: self.header(), members }))
    }

    pub(super) async fn member_update(
        &self,
        caller: &Caller,
        request: pb::MemberUpdateRequest,
    ) -> RpcResult<Reply> {
        let peer_urls = parse_peer_urls(&request.peer_ur_ls)?;
        self.access.require_root(caller, Method::MemberUpdate).await?;
        let updated = MemberInfo { id: request.id, peer_urls, ..Default::default() };
        let kind = ConfChangeType::ConfChangeUpdateNode;
        let members = listed(&self.change(kind, request.id, Some(&updated)).await?);
        Ok(Reply::encode(&pb::MemberUpdateResponse { header: self.header(), members }))
    }

    pub(super) async fn member_promote(
        &self,
        caller: &Caller,
        pb::MemberPromoteRequest { id }: pb::MemberPromoteRequest,
    ) -> RpcResult<Reply> {
        self.access.require_root(caller, Method::MemberPromote).await?;
        let token = caller.token.as_deref();
        let there = |url| async move { self.peers.client.promote(&url, id, token).await };
        let members = listed(
            &self.peers.on_leader(Repeat::IfNotTaken, || self.promote_here(id), there).await?,
        );
        Ok(Reply::encode(&pb::MemberPromoteResponse { header: self.header(), members }))
    }

    pub(super) async fn add(&self, member: &MemberInfo) -> RpcResult<Vec<MemberInfo>> {
        if !member.is_learner {
            self.check_state_can_be_sent().await?;
        }
        let kind = if member.is_learner {
            ConfChangeType::ConfChangeAddLearnerNode
        } else {
            ConfChangeType::ConfChangeAddNode
        };
        self.change(kind, member.id, Some(member)).await
    }

    /// A second voter is needed for every write, so it must be able to get its snapshot.
    async fn check_state_can_be_sent(&self) -> RpcResult<()> {
        if self.board.membership().conf_state().voters.len() > 1 {
            return Ok(());
        }
        let view = self.board.views.current().await;
        let find = move || view.events_from(0).find(|it| it.value().is_lost()).cloned();
        let lost = self.runtime.off_thread(find).await?;
        self.values.bring_into_memory(&self.log.own_party, Vec::from_iter(lost)).await
    }

    pub(super) async fn remove(&self, id: u64) -> RpcResult<Vec<MemberInfo>> {
        members::check_is_not_last_voter(&self.board.membership(), id)?;
        self.change(ConfChangeType::ConfChangeRemoveNode, id, None).await
    }

    /// Only the leader knows how far a learner has got.
    pub(super) async fn promote_here(&self, id: u64) -> RpcResult<Vec<MemberInfo>> {
        self.board.leading_term()?;
        self.log.linearize().await?;
        members::check_is_learner(&self.board.membership(), id)?;
        let waited = self.runtime.timeout(LEARNER_GRACE, self.until_fit_to_vote(id)).await;
        waited.map_err(|_| error::LEARNER_NOT_READY)??;
        let promotion = MemberInfo { id, is_promote: true, ..Default::default() };
        self.change(ConfChangeType::ConfChangeAddNode, id, Some(&promotion)).await
    }

    async fn until_fit_to_vote(&self, id: u64) -> RpcResult<()> {
        loop {
            let indexes = self.log.match_indexes(id).await?.ok_or(error::NOT_LEADER)?;
            if self.peers.roll_call().is_fit_to_vote(id, indexes) {
                return Ok(());
            }
            self.runtime.sleep(LEARNER_POLL).await;
        }
    }

    async fn change(
        &self,
        kind: ConfChangeType,
        node_id: u64,
        member: Option<&MemberInfo>,
    ) -> RpcResult<Vec<MemberInfo>> {
        let turn = self.runtime.timeout(self.rules.request_timeout, self.turn.lock());
        let _turn = turn.await.map_err(|_| error::TIMEOUT)?;
        let change = self.rules.change(self.log.next_request_id(), kind, node_id, member);
        if self.rules.is_strict {
            // Another member may just have acknowledged a change, or have started.
            self.log.catch_up_within(self.rules.election_timeout).await;
        }
        let verdict = self.rules.judge_as_called(&change, &self.peers.roll_call());
        verdict.inspect_err(|refusal| self.log_refusal(refusal))?;
        let payload = change.encode_to_vec();
        match self.log.submit(change.id, EntryType::EntryConfChange, payload, None).await?.body {
            Body::Members(members) => Ok(members),
            _ => Ok(self.board.membership().members().cloned().collect()),
        }
    }

    pub(super) fn log_refusal(&self, refusal: &RpcError) {
        let steady = self.rules.steady_after();
        warn!(
            %refusal,
            "refused a change of members that would leave no working quorum; start or remove \
             the members that are down, give new connections {steady:?}, or set \
             --strict-reconfig-check=false"
        );
    }

    pub(super) fn note_change(&self) {
        *self.last_change.lock() = Some(self.runtime.now());
    }

    pub(super) fn last_change(&self) -> Option<Instant> {
        *self.last_change.lock()
    }

    /// etcd gives no revision in this service's replies.
    fn header(&self) -> Option<ResponseHeader> {
        Some(self.board.header(0))
    }
}

/// Gives them sorted, and as they are stored.
pub(super) fn parse_peer_urls(texts: &[String]) -> RpcResult<Vec<String>> {
    let mut urls = (texts.iter().map(|text| text.trim().parse::<Url>().map(|url| url.to_string())))
        .collect::<Result<Vec<_>, _>>()
        .inspect_err(|error| warn!(%error, "refused a member's peer URLs"))
        .map_err(|_| error::MEMBER_BAD_URLS)?;
    urls.sort();
    if urls.is_empty() { Err(error::MEMBER_BAD_URLS) } else { Ok(urls) }
}

fn listed(members: &[MemberInfo]) -> Vec<pb::Member> {
    members.iter().map(Into::into).collect()
}
