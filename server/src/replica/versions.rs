//! Which etcd release this member announces. It is the cluster's, not the newest that quorate
//! serves, so that the cluster's version never rises by itself and the old etcd can come back.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_proto::{Code, RpcError, error};
use semver::Version;

use super::members::RollCall;
use crate::etcd_version::{NEWEST, minor_of, release_for};
use crate::service::{RpcResult, Versions};
use crate::state::Membership;
use crate::state::auth::predates;

/// etcd 3.4 cannot read the entries that a downgrade leaves in the log.
const LOWEST_TARGET: Version = Version::new(3, 5, 0);

/// What a member said when it last answered.
pub(crate) struct Sighting {
    pub version: Version,
    pub is_etcd: bool,
}

impl Sighting {
    /// etcd exits on a cluster version above its own.
    pub(crate) fn can_run(&self, minor: &Version) -> bool {
        !self.is_etcd || minor_of(&self.version) >= *minor
    }
}

/// What a leader is to log.
#[derive(Debug, PartialEq)]
pub(crate) enum Steering {
    SetVersion(Version),
    FinishDowngrade(Version),
}

pub(crate) struct VersionChoice {
    own_id: u64,
    announced: Version,
    /// While it replays the log, a joiner passes versions that the cluster has long left.
    joined_at: Option<Version>,
    sightings: BTreeMap<u64, Sighting>,
    has_met_founders: bool,
}

impl VersionChoice {
    pub(crate) fn new(own_id: u64, joined_at: Option<Version>) -> Self {
        let sightings = BTreeMap::new();
        Self { own_id, announced: NEWEST, joined_at, sightings, has_met_founders: false }
    }

    pub(crate) fn announced(&self) -> &Version {
        &self.announced
    }

    /// True if that changes the version to announce.
    pub(crate) fn follow(&mut self, membership: &Membership) -> bool {
        let lowest_seen =
            || self.sightings.values().filter_map(|it| release_for(&it.version)).min();
        let joined_at = self.joined_at.as_ref().and_then(release_for);
        let release = joined_at.or_else(|| decided(membership)).or_else(lowest_seen);
        let before = std::mem::replace(&mut self.announced, release.unwrap_or(NEWEST));
        before != self.announced
    }

    pub(crate) fn is_joining(&self) -> bool {
        self.joined_at.is_some()
    }

    /// False if it was not joining.
    pub(crate) fn caught_up(&mut self) -> bool {
        self.joined_at.take().is_some()
    }

    pub(crate) fn sighted(&mut self, asked: &[u64], seen: impl Iterator<Item = (u64, Sighting)>) {
        self.sightings.retain(|id, _| asked.contains(id));
        self.sightings.extend(seen);
    }

    pub(crate) fn is_known_as_etcd(&self, id: u64) -> bool {
        self.sightings.get(&id).is_some_and(|seen| seen.is_etcd)
    }

    /// etcd 3.4 and 3.7 each crash on the other's way of publishing a member, so a founder learns
    /// who else is there before it logs anything. Once a leader exists it waits only a little
    /// for those that are not running.
    pub(crate) fn has_seen_enough(
        &self,
        roll: &RollCall,
        led_for: Duration,
        patience: Duration,
    ) -> bool {
        let is_awaited = |(id, seen): (u64, Option<_>)| seen.is_none() && roll.is_connected(id);
        let has_seen_all_that_run =
            !self.sightings.is_empty() && !self.others(&roll.membership).any(is_awaited);
        self.has_seen_all(&roll.membership)
            || decided(&roll.membership).is_some()
            || led_for > patience && has_seen_all_that_run
    }

    pub(crate) fn met_founders(&mut self) {
        self.has_met_founders = true;
    }

    fn has_seen_all(&self, membership: &Membership) -> bool {
        self.others(membership).all(|(_, seen)| seen.is_some())
    }

    fn others(&self, membership: &Membership) -> impl Iterator<Item = (u64, Option<&Sighting>)> {
        let others = membership.members().filter(|member| member.id != self.own_id);
        others.map(|member| (member.id, self.sightings.get(&member.id)))
    }

    /// While the version is undecided, a founder that is late cannot be 3.4 unless this member
    /// announces that: 3.4 could not read how this member has published itself.
    pub(crate) fn may_have_etcd_3_4(&self, membership: &Membership) -> bool {
        predates(Some(membership.cluster_version().unwrap_or(&self.announced)), 5)
    }

    pub(crate) fn needs_v2_entries(&self) -> bool {
        self.announced.minor < 5
    }

    /// Clients parse the cluster's version as a number, so only peers hear that it is undecided.
    pub(crate) fn report(&self, membership: &Membership, for_peer: bool) -> Versions {
        let minor = minor_of(&self.announced).to_string();
        let is_undecided = for_peer && membership.cluster_version().is_none();
        Versions {
            server: self.announced.to_string(),
            cluster: if is_undecided { "not_decided".into() } else { minor.clone() },
            storage: (self.announced.minor >= 6).then_some(minor),
        }
    }

    /// A leader sets the version once, and lowers it for a downgrade. It never raises it.
    pub(crate) fn steer(&self, membership: &Membership) -> Option<Steering> {
        let all_run = |minor: &Version| {
            let runs = |seen: &Sighting| minor_of(&seen.version) == *minor;
            self.others(membership).all(|(_, seen)| seen.is_some_and(runs))
        };
        match (decided(membership), membership.downgrade()) {
            (None, Some(target)) => Some(Steering::SetVersion(target.clone())),
            // A founder that is late may be an older etcd, which would crash on a higher version.
            // But one that is there cannot wait, since apply takes no version to mean the newest.
            (None, None)
                if self.has_met_founders
                    && (self.has_seen_all(membership) || self.announced != NEWEST) =>
            {
                Some(Steering::SetVersion(self.announced.clone()))
            }
            (Some(current), Some(target)) if minor_of(&current) > *target => {
                Some(Steering::SetVersion(target.clone()))
            }
            (Some(_), Some(target)) if all_run(target) => {
                Some(Steering::FinishDowngrade(target.clone()))
            }
            _ => None,
        }
    }

    pub(crate) fn current(&self, membership: &Membership) -> Version {
        decided(membership).unwrap_or_else(|| self.announced.clone())
    }

    pub(crate) fn check_downgrade(
        &self,
        membership: &Membership,
        target: &Version,
    ) -> RpcResult<()> {
        check_no_downgrade(membership)?;
        let current = self.current(membership);
        if *target != Version::new(current.major, current.minor - 1, 0) || *target < LOWEST_TARGET {
            return Err(error::INVALID_DOWNGRADE_TARGET_VERSION);
        }
        Ok(())
    }

    pub(crate) fn check_raise(&self, membership: &Membership, target: &Version) -> RpcResult<()> {
        check_no_downgrade(membership)?;
        let current = self.current(membership);
        if (minor_of(&current)..=minor_of(&NEWEST)).contains(target) {
            return Ok(());
        }
        let (current, newest) = (short(&current), short(&NEWEST));
        let reason = format!("the version must be between the present {current} and {newest}");
        Err(RpcError::new(Code::FailedPrecondition, reason))
    }
}

fn check_no_downgrade(membership: &Membership) -> RpcResult<()> {
    membership.downgrade().map_or(Ok(()), |_| Err(error::DOWNGRADE_IN_PROCESS))
}

/// etcd logs 3.0.0 when its first leader cannot reach every founder.
pub(crate) fn decided(membership: &Membership) -> Option<Version> {
    membership.cluster_version().and_then(release_for)
}

/// Whether a leader has nothing to steer.
pub(crate) fn is_settled(membership: &Membership) -> bool {
    decided(membership).is_some() && membership.downgrade().is_none()
}

/// Like `3.5`.
pub(crate) fn short(version: &Version) -> String {
    format!("{}.{}", version.major, version.minor)
}
