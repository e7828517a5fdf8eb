//! Who is in the cluster, and which version's rules it follows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quorate_proto::membershippb::Attributes;
use quorate_proto::raftpb::{ConfChange, ConfChangeType, ConfState};
use quorate_proto::{Bucket, Code, MemberInfo, RpcError, error};
use semver::Version;

use super::{Body, Change, Effect, RpcResult, State};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Membership {
    members: BTreeMap<u64, MemberInfo>,
    removed: BTreeSet<u64>,
    cluster_version: Option<Version>,
    downgrade: Option<Version>,
}

impl Membership {
    /// In ascending order of ID.
    pub(crate) fn members(&self) -> impl ExactSizeIterator<Item = &MemberInfo> + Clone {
        self.members.values()
    }

    pub(crate) fn get(&self, id: u64) -> Option<&MemberInfo> {
        self.members.get(&id)
    }

    pub(crate) fn removed(&self) -> impl Iterator<Item = u64> {
        self.removed.iter().copied()
    }

    pub(crate) fn is_removed(&self, id: u64) -> bool {
        self.removed.contains(&id)
    }

    /// False from the founding until a member has published its client URLs.
    pub(crate) fn has_introductions(&self) -> bool {
        self.members().any(|member| !member.client_urls.is_empty())
    }

    pub(crate) fn conf_state(&self) -> ConfState {
        let ids = |is_learner| {
            self.members().filter(|it| it.is_learner == is_learner).map(|it| it.id).collect()
        };
        ConfState { voters: ids(false), learners: ids(true), ..ConfState::default() }
    }

    /// `None` until a leader has logged one.
    pub(crate) fn cluster_version(&self) -> Option<&Version> {
        self.cluster_version.as_ref()
    }

    /// The target of the downgrade in progress.
    pub(crate) fn downgrade(&self) -> Option<&Version> {
        self.downgrade.as_ref()
    }

    pub(crate) fn insert(&mut self, member: MemberInfo) {
        self.members.insert(member.id, MemberInfo { is_promote: false, ..member });
    }

    /// The ID can never be used again.
    pub(crate) fn remove(&mut self, id: u64) {
        self.members.remove(&id);
        self.removed.insert(id);
    }

    pub(crate) fn set_cluster_version(&mut self, version: Option<Version>) {
        self.cluster_version = version;
    }

    pub(crate) fn set_downgrade(&mut self, target: Option<Version>) {
        self.downgrade = target;
    }

    fn apply(&mut self, change: &ConfChange, max_learners: usize) -> RpcResult<()> {
        let (id, kind) = (change.node_id, change.r#type());
        if self.is_removed(id) {
            return Err(error::MEMBER_NOT_FOUND);
        }
        let existing = self.get(id).cloned().ok_or(error::MEMBER_NOT_FOUND);
        match kind {
            ConfChangeType::ConfChangeRemoveNode => self.remove(existing?.id),
            ConfChangeType::ConfChangeUpdateNode => {
                let existing = existing?;
                let proposed = proposed_member(change)?;
                self.check_urls_are_free(&proposed)?;
                self.insert(MemberInfo { peer_urls: proposed.peer_urls, ..existing });
            }
            ConfChangeType::ConfChangeAddNode | ConfChangeType::ConfChangeAddLearnerNode => {
                // Raft goes by the type of the change, so the member list must too.
                let is_learner = kind == ConfChangeType::ConfChangeAddLearnerNode;
                let proposed = proposed_member(change)?;
                let member = match existing {
                    Ok(learner) if proposed.is_promote && learner.is_learner => learner,
                    Ok(_) if proposed.is_promote => return Err(error::MEMBER_NOT_LEARNER),
                    Ok(_) => return Err(error::MEMBER_EXISTS),
                    Err(not_found) if proposed.is_promote => return Err(not_found),
                    Err(_) => {
                        self.check_urls_are_free(&proposed)?;
                        if is_learner && self.conf_state().learners.len() >= max_learners {
                            return Err(error::TOO_MANY_LEARNERS);
                        }
                        proposed
                    }
                };
                self.insert(MemberInfo { is_learner, ..member });
            }
        }
        // A raft group cannot exist without a voter.
        if self.members().all(|member| member.is_learner) {
            return Err(error::MEMBER_NOT_ENOUGH_STARTED);
        }
        Ok(())
    }

    fn check_urls_are_free(&self, proposed: &MemberInfo) -> RpcResult<()> {
        let others = self.members().filter(|member| member.id != proposed.id);
        let mut taken = others.flat_map(|member| &member.peer_urls);
        if taken.any(|url| proposed.peer_urls.contains(url)) {
            return Err(error::PEER_URL_EXISTS);
        }
        Ok(())
    }
}

fn proposed_member(change: &ConfChange) -> RpcResult<MemberInfo> {
    let id = change.node_id;
    let member = serde_json::from_slice::<MemberInfo>(change.context()).ok();
    member.filter(|member| member.id == id && id != 0).ok_or_else(|| {
        let message = format!("etcdserver: the conf change does not describe member {id:x}");
        RpcError::new(Code::InvalidArgument, message)
    })
}

fn parse_version(text: &str) -> RpcResult<Version> {
    text.parse().map_err(|_| {
        RpcError::new(Code::InvalidArgument, format!("etcdserver: {text:?} is not a version"))
    })
}

impl State {
    /// Takes the place of the membership, and records how the stored rows differ.
    pub(crate) fn replace_membership(&mut self, membership: Membership) {
        for bucket in [Bucket::Cluster, Bucket::Members, Bucket::MembersRemoved] {
            let mut old: BTreeMap<_, _> = self.view.membership.rows(bucket).into_iter().collect();
            for (key, value) in membership.rows(bucket) {
                if old.remove(&key).as_ref() != Some(&value) {
                    self.changes.push(Change::put(bucket, key, value));
                }
            }
            self.changes.extend(old.into_keys().map(|key| Change::delete(bucket, key)));
        }
        self.view.membership = Arc::new(membership);
        self.effects.push(Effect::MembershipChanged);
    }

    /// A failed edit changes nothing.
    fn edit_membership(
        &mut self,
        edit: impl FnOnce(&mut Membership) -> RpcResult<()>,
    ) -> RpcResult<()> {
        let mut membership = self.view.membership().clone();
        edit(&mut membership)?;
        self.replace_membership(membership);
        Ok(())
    }

    pub(super) fn change_conf(&mut self, change: &ConfChange, wanted: bool) -> RpcResult<Body> {
        let max_learners = self.rules.max_learners;
        let result = self.edit_membership(|membership| membership.apply(change, max_learners));
        self.effects.push(match result {
            Ok(()) => Effect::ConfChanged { kind: change.r#type(), id: change.node_id },
            Err(_) => Effect::ConfChangeRejected,
        });
        let members = || Body::Members(self.view.membership.members().cloned().collect());
        result.map(|()| if wanted { members() } else { Body::Empty })
    }

    pub(super) fn set_member_attributes(
        &mut self,
        id: u64,
        attributes: Attributes,
    ) -> RpcResult<()> {
        self.edit_membership(|membership| {
            let member = membership.members.get_mut(&id).ok_or(error::MEMBER_NOT_FOUND)?;
            (member.name, member.client_urls) = (attributes.name, attributes.client_urls);
            Ok(())
        })
    }

    pub(super) fn set_cluster_version(&mut self, version: &str) -> RpcResult<()> {
        self.edit_membership(|membership| {
            membership.set_cluster_version(Some(parse_version(version)?));
            Ok(())
        })
    }

    pub(super) fn set_downgrade(&mut self, target: Option<&str>) -> RpcResult<()> {
        self.edit_membership(|membership| {
            membership.set_downgrade(target.map(parse_version).transpose()?);
            Ok(())
        })
    }
}
