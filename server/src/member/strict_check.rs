//! `--strict-reconfig-check`, twice: on the member that is called, and again on the leader, which
//! takes one change at a time and so sees the membership that each will really change.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorate_proto::MemberInfo;
use quorate_proto::raftpb::{ConfChange, ConfChangeType};
use serde_json::{Map, Value};
use tracing::warn;

use super::reconfig::{self, Voter};
use super::{Member, request_timeout};
use crate::bootstrap::auto::protocol::to_json;
use crate::consensus::Ruling;
use crate::service::RpcResult;

/// In a change's JSON context, where etcd overlooks it: whether the member that was called has
/// the check on. etcd and older releases do not say.
const IS_CHECKED: &str = "quorateChecked";

/// A connection this old is relied on for the quorum: etcd's 5 s, at the default timeout.
const STEADY_ELECTION_TIMEOUTS: u32 = 5;

/// Keeps one change of members apart from the next.
#[derive(Default)]
pub(super) struct MemberChanges {
    /// Held through each that this member proposes, since a leader that is etcd judges none.
    pub turn: tokio::sync::Mutex<()>,
    last_applied: Mutex<Option<Instant>>,
}

impl MemberChanges {
    pub(super) fn note_applied(&self) {
        *self.last_applied.lock() = Some(Instant::now());
    }

    fn has_applied_within(&self, time: Duration) -> bool {
        self.last_applied.lock().is_some_and(|at| at.elapsed() < time)
    }
}

fn context_of(change: &ConfChange) -> Map<String, Value> {
    serde_json::from_slice(change.context()).unwrap_or_default()
}

impl Member {
    /// Refuses the change, or makes it ready to be proposed.
    pub(super) async fn check_change(&self, change: &mut ConfChange) -> RpcResult<()> {
        let is_checked = self.config.cluster.strict_reconfig_check;
        let mut context = context_of(change);
        context.insert(IS_CHECKED.into(), is_checked.into());
        change.context = Some(to_json(&context));
        if !is_checked {
            return Ok(());
        }
        // Another member may just have acknowledged a change, or have started.
        let election_timeout = self.config.raft.election_timeout;
        let _ = tokio::time::timeout(election_timeout, self.linearize()).await;
        self.judge_change(change, election_timeout * STEADY_ELECTION_TIMEOUTS)
    }

    /// Any connection counts, since the member that was called has vouched for their age.
    pub(super) fn judge_change_as_leader(&self, change: &ConfChange) -> Ruling {
        // A caller that does not say has had its way, unless it may have missed another change.
        let may_be_stale = || self.changes.has_applied_within(request_timeout(&self.config));
        let is_checked = context_of(change).get(IS_CHECKED).and_then(Value::as_bool);
        if !self.config.cluster.strict_reconfig_check || !is_checked.unwrap_or_else(may_be_stale) {
            return Ruling::Log;
        }
        let Err(refusal) = self.judge_change(change, Duration::ZERO) else { return Ruling::Log };
        self.refuse_proposal(change.id, refusal);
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

    pub(super) fn is_connected(&self, id: u64) -> bool {
        self.is_connected_for(id, Duration::ZERO)
    }

    fn is_connected_for(&self, id: u64, time: Duration) -> bool {
        id == self.id || self.transport.active_since(id).is_some_and(|at| at.elapsed() >= time)
    }
}
