//! Asking the other members what they run.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::MemberInfo;
use semver::Version;

use super::Member;
use crate::etcd_version::{minor_of, release_for};
use crate::member::leader::ask_member;
use crate::member::request_timeout;

/// A peer route that only quorate answers.
pub(in crate::member) const HELLO_ROUTE: &str = "hello";

const FOUNDER_POLL: Duration = Duration::from_millis(20);

/// What a member said when it last answered.
pub(super) struct Sighting {
    version: Version,
    is_etcd: bool,
}

impl Member {
    pub(in crate::member) async fn survey(&self) {
        self.survey_within(self.config.raft.election_timeout).await;
    }

    async fn survey_within(&self, patience: Duration) {
        let others = self.other_members();
        let seen = join_all(others.iter().map(|member| self.sight(member, patience))).await;
        {
            let mut sightings = self.versions.sightings.lock();
            sightings.retain(|id, _| others.iter().any(|member| member.id == *id));
            sightings.extend(seen.into_iter().flatten());
        }
        let membership = self.membership();
        if super::decided_version(&membership).is_none() {
            self.follow_cluster_version(&membership);
        }
    }

    async fn sight(&self, member: &MemberInfo, patience: Duration) -> Option<(u64, Sighting)> {
        let ask = ask_member(Some(member), |url| async move {
            let version = self.peers.version(&url).await?.server;
            Ok((version, self.peers.extension(&url, HELLO_ROUTE, Bytes::new()).await?.is_none()))
        });
        let answer = tokio::time::timeout(patience, ask).await;
        let (version, is_etcd) = answer.ok()?.ok()?;
        Some((member.id, Sighting { version: version.parse().ok()?, is_etcd }))
    }

    /// etcd 3.4 and 3.7 each crash on the other's way of publishing a member, so a founder learns
    /// who else is there before it logs anything. Once a leader exists it waits only a little
    /// for those that are not running.
    pub(super) async fn wait_for_founders(&self) {
        let (mut leaderless_at, least) = (Instant::now(), self.config.raft.election_timeout);
        loop {
            // Looking a member's name up may alone take longer than an election timeout.
            let patience = leaderless_at.elapsed().min(request_timeout(&self.config));
            self.survey_within(patience.max(least)).await;
            if self.status().leader == 0 {
                leaderless_at = Instant::now();
            }
            if self.has_seen_all()
                || super::decided_version(&self.membership()).is_some()
                || (leaderless_at.elapsed() > self.config.raft.election_timeout
                    && self.has_seen_all_that_run())
            {
                return;
            }
            tokio::time::sleep(FOUNDER_POLL.max(leaderless_at.elapsed() / 4)).await;
        }
    }

    fn has_seen_all_that_run(&self) -> bool {
        let (others, sightings) = (self.other_members(), self.versions.sightings.lock());
        let is_awaited = |id| !sightings.contains_key(&id) && self.is_connected(id);
        !sightings.is_empty() && !others.iter().any(|member| is_awaited(member.id))
    }

    pub(super) fn has_seen_all(&self) -> bool {
        let (others, sightings) = (self.other_members(), self.versions.sightings.lock());
        others.iter().all(|member| sightings.contains_key(&member.id))
    }

    pub(super) fn lowest_version_seen(&self) -> Option<Version> {
        let sightings = self.versions.sightings.lock();
        sightings.values().filter_map(|seen| release_for(&seen.version)).min()
    }

    pub(super) fn all_members_run(&self, minor: &Version) -> bool {
        let (others, sightings) = (self.other_members(), self.versions.sightings.lock());
        (others.iter().map(|member| sightings.get(&member.id)))
            .all(|seen| seen.is_some_and(|seen| minor_of(&seen.version) == *minor))
    }

    /// Asks afresh, because etcd exits on a cluster version above its own.
    pub(super) async fn check_all_can_run(&self, minor: &Version) -> Result<(), String> {
        for member in self.other_members() {
            let name = format!("member {} ({:x})", member.name, member.id);
            let (_, seen) = self
                .sight(&member, self.config.raft.election_timeout)
                .await
                .ok_or(format!("{name} does not answer"))?;
            if seen.is_etcd && minor_of(&seen.version) < *minor {
                return Err(format!(
                    "{name} is etcd {}; replace or upgrade it first",
                    seen.version
                ));
            }
        }
        Ok(())
    }

    /// A member that is known to be etcd.
    pub(in crate::member) fn etcd_member(&self) -> Option<MemberInfo> {
        self.other_members().into_iter().find(|member| self.is_known_as_etcd(member.id))
    }

    pub(in crate::member) fn is_known_as_etcd(&self, id: u64) -> bool {
        self.versions.sightings.lock().get(&id).is_some_and(|seen| seen.is_etcd)
    }
}
