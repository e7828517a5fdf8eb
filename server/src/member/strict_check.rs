//! `--strict-reconfig-check`, twice: on the member that is called, and again on the leader, which
//! takes one change at a time and so sees the membership that each will really change.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::raftpb::{ConfChange, ConfChangeType};
use quorate_proto::{MemberInfo, RpcError, error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tracing::warn;

use super::leader::ask_member;
use super::reconfig::{self, Voter};
use super::{Member, request_timeout};
use crate::bootstrap::auto::protocol::to_json;
use crate::consensus::Ruling;
use crate::service::RpcResult;

/// The peer route on which a leader says that it has dropped a change.
pub(super) const REFUSAL_ROUTE: &str = "members/refused";

/// In a change's JSON context, where etcd overlooks it: the member that was called has the check off.
const UNCHECKED: &str = "quorateUnchecked";

/// A connection this old is relied on for the quorum: etcd's 5 s, at the default timeout.
const STEADY_ELECTION_TIMEOUTS: u32 = 5;

#[derive(Serialize, Deserialize)]
struct Refusal {
    request_id: u64,
    error: String,
}

fn context_of(change: &ConfChange) -> Map<String, Value> {
    serde_json::from_slice(change.context()).unwrap_or_default()
}

impl Member {
    /// Refuses the change, or makes it ready to be proposed.
    pub(super) async fn check_change(&self, change: &mut ConfChange) -> RpcResult<()> {
        if !self.config.cluster.strict_reconfig_check {
            let mut context = context_of(change);
            context.insert(UNCHECKED.into(), true.into());
            change.context = Some(to_json(&context));
            return Ok(());
        }
        // Another member may just have acknowledged a change, or have started.
        let election_timeout = self.config.raft.election_timeout;
        let _ = tokio::time::timeout(election_timeout, self.linearize()).await;
        self.judge_change(change, election_timeout * STEADY_ELECTION_TIMEOUTS)
    }

    /// Any connection counts, since the member that was called has vouched for their age.
    pub(super) fn judge_change_as_leader(&self, change: &ConfChange) -> Ruling {
        if !self.config.cluster.strict_reconfig_check || context_of(change).contains_key(UNCHECKED)
        {
            return Ruling::Log;
        }
        let Err(refusal) = self.judge_change(change, Duration::ZERO) else { return Ruling::Log };
        if !self.pipeline.refuse(change.id, refusal.clone()) {
            self.announce_refusal(change.id, &refusal);
        }
        Ruling::Drop
    }

    fn judge_change(&self, change: &ConfChange, steady: Duration) -> RpcResult<()> {
        let membership = self.membership();
        let voter = |member: &MemberInfo| Voter {
            id: member.id,
            has_started: !member.name.is_empty() || self.is_connected(member.id),
            is_connected: self.is_connected(member.id),
            is_steady: self.is_connected_for(member.id, steady),
        };
        let voters: Vec<_> = membership.members().filter(|it| !it.is_learner).map(voter).collect();
        let is_learner = membership.get(change.node_id).is_some_and(|member| member.is_learner);
        let verdict = match (change.r#type(), is_learner) {
            (ConfChangeType::ConfChangeAddNode, true) => reconfig::check_promote(&voters),
            (ConfChangeType::ConfChangeAddNode, false) => reconfig::check_add(&voters, false),
            (ConfChangeType::ConfChangeAddLearnerNode, _) => reconfig::check_add(&voters, true),
            (ConfChangeType::ConfChangeRemoveNode, false) => {
                reconfig::check_remove(&voters, change.node_id)
            }
            (ConfChangeType::ConfChangeRemoveNode | ConfChangeType::ConfChangeUpdateNode, _) => {
                Ok(())
            }
        };
        verdict.inspect_err(|refusal| {
            let steady = self.config.raft.election_timeout * STEADY_ELECTION_TIMEOUTS;
            warn!(
                %refusal,
                "refused a change of members that would leave no working quorum; start or remove \
                 the members that are down, give new connections {steady:?}, or set \
                 --strict-reconfig-check=false"
            );
        })
    }

    /// A proposal does not say who made it, so all are told. On etcd, the call times out instead.
    fn announce_refusal(&self, request_id: u64, refusal: &RpcError) {
        let Some(this) = self.this.upgrade() else { return };
        let body = to_json(&Refusal { request_id, error: refusal.to_string() });
        tokio::spawn(async move {
            let (this, body, others) = (&this, &body, this.other_members());
            let tell = |url| async move {
                this.peers.extension(&url, REFUSAL_ROUTE, Bytes::clone(body)).await
            };
            let told = join_all(others.iter().map(|member| ask_member(Some(member), tell)));
            let _ = tokio::time::timeout(request_timeout(&this.config), told).await;
        });
    }

    pub(super) fn take_refusal(&self, body: &[u8]) {
        let Ok(Refusal { request_id, error }) = serde_json::from_slice(body) else { return };
        let is_unstarted = error == error::MEMBER_NOT_ENOUGH_STARTED.message;
        let refusal =
            if is_unstarted { error::MEMBER_NOT_ENOUGH_STARTED } else { error::UNHEALTHY };
        self.pipeline.refuse(request_id, refusal);
    }

    pub(super) fn is_connected(&self, id: u64) -> bool {
        self.is_connected_for(id, Duration::ZERO)
    }

    fn is_connected_for(&self, id: u64, time: Duration) -> bool {
        id == self.id || self.transport.active_since(id).is_some_and(|at| at.elapsed() >= time)
    }
}
