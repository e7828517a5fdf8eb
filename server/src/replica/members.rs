//! Changes of members. `--strict-reconfig-check` judges each twice: on the member that is called,
//! and again on the leader, which takes one at a time and so sees the membership that it will change.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quorate_proto::raftpb::{ConfChange, ConfChangeType};
use quorate_proto::{MemberInfo, error};
use serde_json::{Map, Value};

use super::ids;
use super::quorum::{self, Voter};
use crate::service::RpcResult;
use crate::state::Membership;

/// In a change's JSON context, where etcd overlooks it: whether the member that was called has
/// the check on. etcd and older releases do not say.
const IS_CHECKED: &str = "quorateChecked";

/// A connection this old is relied on for the quorum: etcd's 5 s, at the default timeout.
const STEADY_ELECTION_TIMEOUTS: u32 = 5;

/// A learner is promoted once it has this share of the leader's log.
const READY_SHARE: f64 = 0.9;

/// The members, and which of them this one hears from.
pub(crate) struct RollCall {
    pub own_id: u64,
    pub membership: Membership,
    /// For how long, without a break.
    pub connected_for: BTreeMap<u64, Duration>,
}

impl RollCall {
    pub(crate) fn is_connected(&self, id: u64) -> bool {
        self.is_connected_for(id, Duration::ZERO)
    }

    fn is_connected_for(&self, id: u64, time: Duration) -> bool {
        id == self.own_id || self.connected_for.get(&id).is_some_and(|age| *age >= time)
    }

    /// Takes the last indexes that the leader knows the learner and itself to have stored.
    pub(crate) fn is_fit_to_vote(&self, id: u64, (learner, leader): (u64, u64)) -> bool {
        // One that caught up and then died would be a voter that never votes.
        learner as f64 >= leader as f64 * READY_SHARE && self.is_connected(id)
    }

    fn judge(&self, change: &ConfChange, steady: Duration) -> RpcResult<()> {
        let voter = |member: &MemberInfo| Voter {
            id: member.id,
            has_started: !member.name.is_empty() || self.is_connected(member.id),
            is_connected: self.is_connected(member.id),
            is_steady: self.is_connected_for(member.id, steady),
        };
        let members = &self.membership;
        let voters: Vec<_> = members.members().filter(|it| !it.is_learner).map(voter).collect();
        let is_learner = members.get(change.node_id).is_some_and(|member| member.is_learner);
        match (change.r#type(), is_learner) {
            (ConfChangeType::ConfChangeAddNode, true) => quorum::check_promote(&voters),
            (ConfChangeType::ConfChangeAddNode, false) => quorum::check_add(&voters, false),
            (ConfChangeType::ConfChangeAddLearnerNode, _) => quorum::check_add(&voters, true),
            (ConfChangeType::ConfChangeRemoveNode, false) => {
                quorum::check_remove(&voters, change.node_id)
            }
            (ConfChangeType::ConfChangeRemoveNode | ConfChangeType::ConfChangeUpdateNode, _) => {
                Ok(())
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ChangeRules {
    pub is_strict: bool,
    pub election_timeout: Duration,
    pub request_timeout: Duration,
}

impl ChangeRules {
    pub(crate) fn steady_after(&self) -> Duration {
        self.election_timeout * STEADY_ELECTION_TIMEOUTS
    }

    /// `member` describes the one that is added, promoted or updated.
    pub(crate) fn change(
        &self,
        request_id: u64,
        kind: ConfChangeType,
        node_id: u64,
        member: Option<&MemberInfo>,
    ) -> ConfChange {
        let mut context = context_in(&member.map(MemberInfo::to_json).unwrap_or_default());
        context.insert(IS_CHECKED.into(), self.is_strict.into());
        let context = Some(Value::Object(context).to_string().into());
        ConfChange { id: request_id, r#type: kind as i32, node_id, context }
    }

    pub(crate) fn judge_as_called(&self, change: &ConfChange, roll: &RollCall) -> RpcResult<()> {
        if self.is_strict { roll.judge(change, self.steady_after()) } else { Ok(()) }
    }

    /// Any connection counts, since the member that was called has vouched for their age.
    pub(super) fn judge_as_leader(
        &self,
        change: &ConfChange,
        roll: &RollCall,
        last_change: Option<Instant>,
        now: Instant,
    ) -> RpcResult<()> {
        // A caller that does not say has had its way, unless it may have missed another change.
        let may_be_stale = last_change.is_some_and(|at| now - at < self.request_timeout);
        let is_checked = context_in(change.context()).get(IS_CHECKED).and_then(Value::as_bool);
        if self.is_strict && is_checked.unwrap_or(may_be_stale) {
            return roll.judge(change, Duration::ZERO);
        }
        Ok(())
    }
}

fn context_in(json: &[u8]) -> Map<String, Value> {
    serde_json::from_slice(json).unwrap_or_default()
}

/// As etcd derives it, from the URLs and the Unix time.
pub(crate) fn id_to_add(membership: &Membership, peer_urls: &[String], second: u64) -> u64 {
    // The same URLs in the same second give the same ID, which may have just been removed.
    let mut candidates = (second..).map(|second| ids::member_id(peer_urls, &second.to_string()));
    candidates.find(|&id| !membership.is_removed(id)).unwrap_or_default()
}

pub(crate) fn check_is_not_last_voter(membership: &Membership, id: u64) -> RpcResult<()> {
    let is_last = membership.conf_state().voters == [id];
    if is_last { Err(error::MEMBER_NOT_ENOUGH_STARTED) } else { Ok(()) }
}

pub(crate) fn check_is_learner(membership: &Membership, id: u64) -> RpcResult<()> {
    let is_learner = membership.get(id).ok_or(error::MEMBER_NOT_FOUND)?.is_learner;
    if is_learner { Ok(()) } else { Err(error::MEMBER_NOT_LEARNER) }
}

pub(crate) fn check_can_lead(membership: &Membership, id: u64) -> RpcResult<()> {
    let is_voter = membership.get(id).is_some_and(|member| !member.is_learner);
    if is_voter { Ok(()) } else { Err(error::BAD_LEADER_TRANSFEREE) }
}
