//! `--force-new-cluster`: keeps the data, and leaves this member as the only one and a voter.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use quorate_proto::{MemberInfo, error, raftpb};
use tracing::{info, warn};

use super::auto::protocol::{STANDING_ROUTE, Standing};
use super::replay;
use super::stored::{self, Stored};
use super::{BootstrapError, barred, comma_separated, founding};
use crate::disk::DiskError;
use crate::net::Url;
use crate::peer::{PeerClient, PeerError};
use crate::replica::founding::Mark;
use crate::state::Membership;

/// In election timeouts: how long the others are given to answer, as they may be restarting too,
/// and how long in all to elect a leader.
const ANSWER_PATIENCE: u32 = 5;
const ELECTION_PATIENCE: u32 = 15;
const QUESTION_TIMEOUT: Duration = Duration::from_secs(3);
const ROUND_INTERVAL: Duration = Duration::from_millis(200);

/// A member whose whole log has been applied, in memory only.
pub(crate) struct Survivor {
    stored: Stored,
    own: MemberInfo,
    others: Vec<MemberInfo>,
}

impl Survivor {
    /// The log's commit index lags, so any entry in it may have been acknowledged.
    pub(crate) fn new(mut stored: Stored) -> Result<Self, DiskError> {
        let Stored { member_id, dir, state, entries, .. } = &mut stored;
        let mut own = state.view().membership().get(*member_id).cloned();
        let applied_index = state.view().applied_index();
        for entry in entries.iter().filter(|entry| entry.index > applied_index) {
            replay::apply_unobserved(state, entry, &dir.layout)?;
            own = state.view().membership().get(*member_id).cloned().or(own);
        }
        let own =
            own.ok_or(DiskError::NeverJoined { path: dir.layout.root.clone(), id: *member_id })?;
        let others = state.view().membership().members().filter(|it| it.id != own.id);
        Ok(Self { others: others.cloned().collect(), own, stored })
    }

    /// Refuses if the others go on without this member, as they do when the flag is a leftover.
    pub(crate) async fn check_is_needed(
        &self,
        peers: &PeerClient,
        election_timeout: Duration,
    ) -> Result<(), BootstrapError> {
        let voters = self.stored.state.view().membership().conf_state().voters;
        let is_majority = |count| count > voters.len() / 2;
        let could_go_on = is_majority(voters.iter().filter(|&&id| id != self.own.id).count());
        if could_go_on {
            info!("--force-new-cluster first waits to see whether the other members have a leader");
        }
        let (runtime, began) = (peers.runtime(), peers.runtime().now());
        loop {
            let answers = join_all(self.others.iter().map(|it| self.ask(peers, it))).await;
            let answers = || self.others.iter().zip(&answers);
            if let Some((member, _)) = answers().find(|(_, has_leader)| **has_leader == Some(true))
            {
                return Err(BootstrapError::ClusterIsWorking { witness: describe(member) });
            }
            // This member may have been their leader until a moment ago.
            let present =
                answers().filter(|(it, answer)| answer.is_some() && voters.contains(&it.id));
            let patience =
                if is_majority(present.count()) { ELECTION_PATIENCE } else { ANSWER_PATIENCE };
            if !could_go_on || runtime.since(began) > election_timeout * patience {
                return Ok(());
            }
            runtime.sleep(ROUND_INTERVAL).await;
        }
    }

    /// Whether that member has a leader. `None` if it does not answer as one of this cluster.
    async fn ask(&self, peers: &PeerClient, member: &MemberInfo) -> Option<bool> {
        for url in member.peer_urls.iter().flat_map(|url| url.parse()) {
            if let Ok(Ok((cluster_id, _))) =
                peers.within(QUESTION_TIMEOUT, &url, peers.members(&url)).await
                && cluster_id == self.stored.cluster_id
            {
                return Some(
                    peers.runtime().timeout(QUESTION_TIMEOUT, has_leader(peers, &url)).await
                        == Ok(true),
                );
            }
        }
        None
    }

    /// The result becomes a new checkpoint, in one atomic step, which later members get as a snapshot.
    pub(crate) fn found_alone(self, random: u64) -> Result<Stored, DiskError> {
        let Self { mut stored, own, others } = self;
        warn!(
            "--force-new-cluster makes this member the only one; remove the flag before a restart"
        );
        if let Err(bar) = barred::check(&stored.dir.layout) {
            warn!(%bar, "--force-new-cluster overrides the bar on this member's directory");
        }
        for member in &others {
            warn!(member = describe(member), "--force-new-cluster drops a member");
        }
        let removed = stored.state.view().membership().removed().filter(|&id| id != own.id);
        let gone: Vec<_> = others.iter().map(|member| member.id).chain(removed).collect();
        if !others.is_empty() {
            // First, so that it never meets the others again with a log that has parted from theirs.
            let mut founding = founding::load(&stored)?;
            founding.mark = Some(Mark::drawn(random));
            founding.dropped.extend(&gone);
            founding::save(&stored.dir, &founding)?;
        }

        let (dir, state) = (&stored.dir, &mut stored.state);
        crate::backup::leave_timeline(dir)?;
        let (old, mut alone) = (state.view().membership(), Membership::default());
        gone.into_iter().for_each(|id| alone.remove(id));
        alone.insert(MemberInfo { is_learner: false, ..own });
        alone.set_cluster_version(old.cluster_version().cloned());
        alone.set_downgrade(old.downgrade().cloned());
        state.replace_membership(alone);

        let (commit, term) = (state.view().applied_index() + 1, stored.hard_state.term + 1);
        state.set_applied(commit, term);
        replay::discard_output(state);
        let fresh = stored.store.reindex(state.view())?;
        stored.store.adopt(fresh)?;
        stored.hard_state = raftpb::HardState { term, vote: 0, commit };
        stored.entries.clear();
        stored::restart_log(&mut stored.wal, state, stored.hard_state)?;
        barred::lift(dir)?;
        Ok(stored)
    }
}

async fn has_leader(peers: &PeerClient, url: &Url) -> bool {
    match peers.extension(url, STANDING_ROUTE, Bytes::new()).await {
        Ok(Some(standing)) => {
            matches!(
                serde_json::from_slice(&standing),
                Ok(Standing::Running { has_quorum: true, .. })
            )
        }
        // Of etcd's members, only the leader looks for a lease. None has this ID.
        Ok(None) => {
            let renewed = peers.renew_lease(url, 0).await;
            matches!(renewed, Err(PeerError::Refused(refusal)) if refusal == error::LEASE_NOT_FOUND)
        }
        Err(_) => false,
    }
}

fn describe(member: &MemberInfo) -> String {
    format!("{:?} ({:x}) at {}", member.name, member.id, comma_separated(&member.peer_urls))
}
