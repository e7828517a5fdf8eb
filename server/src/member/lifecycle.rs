//! Bringing a member into service, and taking it out again.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quorate_proto::MemberInfo;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use super::pipeline::Stages;
use super::timeouts::Timeouts;
use super::values::Scrub;
use super::wiring::{Surroundings, assemble};
use super::{Member, compactor, peer_hosts};
use crate::bootstrap::founding;
use crate::bootstrap::stored::Stored;
use crate::config::Config;
use crate::disk::DataDir;
use crate::net::BoxError;
use crate::replica::auto_compaction::Schedule;
use crate::replica::driver::Halt;

/// Present once a removed member is no longer needed.
const RELEASED_NOTE: &str = "released";

pub(crate) struct RunningMember {
    pub member: Arc<Member>,
    pub dir: Arc<DataDir>,
    config: Arc<Config>,
    timeouts: Timeouts,
    stages: Stages,
    archiver: Option<crate::backup::Writer>,
    chores: DropGuard,
}

impl RunningMember {
    /// `known` are the members that a joiner has been told of.
    pub(crate) fn start(
        config: Arc<Config>,
        stored: Stored,
        known: &[MemberInfo],
        around: Surroundings,
    ) -> Result<Self, BoxError> {
        let (member_id, cluster_id) =
            (format!("{:x}", stored.member_id), format!("{:x}", stored.cluster_id));
        around.links.handshake().set_founding(founding::load(&stored)?);
        around.links.add_remotes(known);
        let dir = stored.dir.clone();
        let (member, stages, archiver) = assemble(&config, stored, around)?;
        info!(name = config.member.name, member_id, cluster_id, "starting member");
        let (stop, timeouts) = (CancellationToken::new(), Timeouts::from(&config.raft));
        for chore in chores(&member, &config, &dir, timeouts) {
            member
                .runtime
                .spawn_at_home(stop.clone().run_until_cancelled_owned(chore).map(drop).boxed());
        }
        Ok(Self { member, dir, config, timeouts, stages, archiver, chores: stop.drop_guard() })
    }

    pub(crate) async fn check_data(&self) -> Result<(), BoxError> {
        if self.config.checks.at_start {
            self.member.integrity.check_at_start().await?;
        }
        Ok(())
    }

    /// Waits until the member has caught up with its cluster.
    pub(crate) async fn become_ready(&self) -> Result<(), BoxError> {
        let (member, config) = (&self.member, &self.config);
        let client_urls: Vec<_> = config.client.advertise.iter().map(ToString::to_string).collect();
        member.versions.introduce_self(&config.member.name, &client_urls, &self.dir).await?;
        member.mark.find_or_draw().await;
        Ok(member.admissions.promote_self_if_self_joined().await?)
    }

    /// Waits until a damaged value has stopped apply for more than a moment.
    pub(crate) async fn stuck(&self) {
        let _ = self.member.monitor.is_stuck.subscribe().wait_for(|&is| is).await;
    }

    pub(crate) async fn halted(&self) -> Halt {
        self.member.board.halted().await
    }

    pub(crate) fn other_members(&self) -> Vec<MemberInfo> {
        self.member.board.other_members()
    }

    /// If this member leads, hands that to another, so that the cluster needs no election.
    pub(crate) async fn resign(&self) {
        let Member { runtime, board, log, peers, leases, .. } = &*self.member;
        let mut status = board.status_changes();
        let Ok(Some(_)) = log.transfer_leadership(None).await else { return };
        let moved = async {
            let successor = status.wait_for(|status| ![0, board.id].contains(&status.leader)).await;
            successor.map(|status| *status).ok()
        };
        match runtime.timeout(self.timeouts.election, moved).await {
            Ok(Some(successor)) => leases.keeper.hand_over(successor, peers).await,
            _ => warn!("no other member took over the leadership in time"),
        }
        // Proposals that followers had already sent here are still passed on.
        runtime.sleep(self.timeouts.heartbeat).await;
    }

    /// Ends the calls that would otherwise never finish.
    pub(crate) fn end_streams(&self) {
        self.member.stopping.cancel();
    }

    /// A removed member stays while the voters that remain may need it. One that has been told to
    /// stop does so only briefly, and goes on with it at its next start.
    pub(crate) async fn wait_for_release(&self, was_told_to_stop: bool) {
        let Member { runtime, board, .. } = &*self.member;
        let was_released = || matches!(self.dir.read_note(RELEASED_NOTE), Ok(Some(_)));
        if !board.membership().is_removed(board.id) || was_released() {
            return;
        }
        let mut released = pin!(self.stages.released());
        if runtime.timeout(self.timeouts.election, &mut released).await.is_err() {
            if was_told_to_stop {
                return warn!(
                    "this member is removed, and a majority of the voters may not know; if they \
                     have no leader, start it again, and it will tell them"
                );
            }
            info!(
                "staying until a majority of the voters has learnt of the removal; a signal ends \
                 the wait"
            );
            released.await;
        }
        let _waits_again_otherwise = self.dir.write_note(RELEASED_NOTE, b"");
    }

    pub(crate) async fn stop(self) {
        drop(self.chores);
        self.stages.stop(self.timeouts.request).await;
        if let Some(archiver) = self.archiver {
            archiver.flush().await;
        }
    }
}

fn chores(
    member: &Member,
    config: &Config,
    dir: &Arc<DataDir>,
    timeouts: Timeouts,
) -> Vec<BoxFuture<'static, ()>> {
    let Member { runtime, board, log, peers, monitor, integrity, .. } = member;
    let (keeper, hosts) = (&member.leases.keeper, member.peer_hosts.clone());
    let core = (runtime.clone(), board.clone(), log.clone());
    let scrub = Arc::new(Scrub::new(core.clone(), member.values.clone()));
    let mut chores = vec![
        monitor.clone().follow_leader(timeouts.election, keeper.clone(), peers.clone()).boxed(),
        monitor.clone().follow_gauges(config.storage.quota_bytes, dir.clone()).boxed(),
        keeper.clone().expire().boxed(),
        member.quota.clone().keep_watch(peers.clone()).boxed(),
        member.versions.clone().monitor().boxed(),
        peer_hosts::ask_after_misses(
            hosts,
            runtime.clone(),
            board.clone(),
            peers.clone(),
            timeouts,
        )
        .boxed(),
        member.mark.clone().search().boxed(),
        integrity.clone().compute_compaction_hashes().boxed(),
        member.snapshots.clone().remove_abandoned_parts().boxed(),
        scrub.clone().follow_reports().boxed(),
    ];
    chores.extend(config.storage.scrub_interval.map(|it| scrub.pass_over_all(it).boxed()));
    if let Some(policy) = config.storage.auto_compaction {
        chores.push(compactor::run(core, member.auditor.clone(), Schedule::new(policy)).boxed());
    }
    for (interval, of_compaction) in
        [(config.checks.periodic, false), (config.checks.compact_hash, true)]
    {
        chores.extend(
            interval.map(|it| integrity.clone().check_periodically(it, of_compaction).boxed()),
        );
    }
    chores
}
