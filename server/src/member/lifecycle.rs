//! Putting a member together, bringing it into service, and taking it out again.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use quorate_proto::MemberInfo;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::auth::Authenticator;
use super::gate::LogGate;
use super::lease::LeaseLedger;
use super::pipeline::{ApplyObserver, Halt, Pipeline, StageSettings, Stages};
use super::version::Versions;
use super::{Member, request_timeout};
use crate::bootstrap::founding;
use crate::bootstrap::stored::Stored;
use crate::config::Config;
use crate::consensus::{self, Retention};
use crate::net::{BoxError, Dialer, PeerHosts, Workers};
use crate::peer::{PeerClient, Transport, TransportSettings};
use crate::state::LocalRules;

/// Each holds what one read from a peer brought.
const PEER_EVENT_SLOTS: usize = 256;

pub(crate) fn local_rules(config: &Config) -> LocalRules {
    LocalRules {
        least_lease_ttl: config.raft.least_lease_ttl(),
        max_learners: config.cluster.max_learners,
    }
}

pub(crate) struct RunningMember {
    pub member: Arc<Member>,
    pub transport: Transport,
    stages: Stages,
    chores: JoinSet<()>,
}

impl RunningMember {
    /// Consensus gets a thread of its own; dials and chores run on the calling runtime. `known` are
    /// the members that a joiner has been told of.
    pub(crate) fn start(
        config: Arc<Config>,
        stored: Stored,
        known: &[MemberInfo],
        dialer: Dialer,
        peer_hosts: PeerHosts,
    ) -> Result<Self, BoxError> {
        let Stored { member_id, cluster_id, .. } = stored;
        let view = stored.state.view();
        let raft_thread = Workers::start_for_raft()?;
        let (events, peer_events) = mpsc::channel(PEER_EVENT_SLOTS);
        let settings = TransportSettings {
            member_id,
            cluster_id,
            peer_urls: config.peer.advertise.clone(),
            read_timeout: config.peer.read_timeout,
            write_timeout: config.peer.write_timeout,
            raft_runtime: raft_thread.next().clone(),
        };
        let transport = Transport::start(settings, dialer, events);
        transport.set_founding(founding::load(&stored)?);
        let (pipeline, commands) =
            Pipeline::new(member_id, view, request_timeout(&config), config.member.slow_request);
        let authenticator = Authenticator::new(&config.auth, view.auth())?;
        let versions = Versions::load(&stored.dir)?;
        let member = Arc::new_cyclic(|this| Member {
            this: this.clone(),
            id: member_id,
            cluster_id,
            config: config.clone(),
            dir: stored.dir.clone(),
            views: pipeline.views.clone(),
            pipeline: pipeline.clone(),
            transport: transport.clone(),
            peers: PeerClient::of_member(&transport),
            peer_hosts,
            chores: Handle::current(),
            authenticator,
            leases: Mutex::new(LeaseLedger::of(view)),
            lease_handover: Default::default(),
            compaction_hashes: Default::default(),
            versions,
            snapshot_slot: Semaphore::new(1),
            large_reads: Default::default(),
            space: Default::default(),
            changes: Default::default(),
            mark_search: Default::default(),
            is_learner: Default::default(),
            is_leaderless: Default::default(),
            leader_since: Mutex::new(SystemTime::now()),
            stopping: CancellationToken::new(),
        });
        member.members_changed(view);
        member.space.inherit(view);
        transport.add_remotes(known);
        let stages = Stages::start(
            raft_thread,
            stage_settings(&config, member_id),
            stored,
            (pipeline, commands),
            (transport.clone(), peer_events),
            member.clone(),
            Box::new(LogGate::new(member.clone())),
        )?;
        let (member_id, cluster_id) = (format!("{member_id:x}"), format!("{cluster_id:x}"));
        info!(name = config.member.name, member_id, cluster_id, "starting member");
        Ok(Self { chores: start_chores(&member), member, transport, stages })
    }

    /// Waits until the member has caught up with its cluster.
    pub(crate) async fn become_ready(&self) -> Result<(), BoxError> {
        if self.member.config.checks.at_start {
            self.member.check_at_start().await?;
        }
        self.member.introduce_self().await?;
        self.member.ask_for_mark().await;
        Ok(self.member.promote_self_if_self_joined().await?)
    }

    pub(crate) async fn halted(&self) -> Halt {
        self.member.pipeline.halted().await
    }

    /// If this member leads, hands that to another, so that the cluster needs no election.
    pub(crate) async fn resign(&self) {
        let member = &self.member;
        let mut status = member.raft_status();
        let Ok(Some(_)) = member.pipeline.transfer_leadership(None).await else { return };
        let moved = async {
            let successor =
                status.wait_for(|status| ![0, member.id].contains(&status.leader)).await;
            successor.map(|status| *status).ok()
        };
        match tokio::time::timeout(member.config.raft.election_timeout, moved).await {
            Ok(Some(successor)) => member.hand_over_leases(successor).await,
            _ => warn!("no other member took over the leadership in time"),
        }
        // Proposals that followers had already sent here are still passed on.
        tokio::time::sleep(member.config.raft.heartbeat_interval).await;
    }

    /// Ends the calls that would otherwise never finish.
    pub(crate) fn end_streams(&self) {
        self.member.stopping.cancel();
    }

    pub(crate) async fn stop(mut self) {
        self.chores.abort_all();
        self.stages.stop(request_timeout(&self.member.config)).await;
    }
}

fn stage_settings(config: &Config, id: u64) -> StageSettings {
    let raft = &config.raft;
    StageSettings {
        consensus: consensus::Settings {
            id,
            tick: raft.heartbeat_interval,
            election_ticks: raft.election_ticks(),
            pre_vote: raft.pre_vote,
            eager_start: raft.initial_tick_advance,
            retention: Retention {
                cut_every: raft.snapshot_count,
                keep: raft.snapshot_catchup_entries,
            },
            seed: rand::random(),
        },
        keep_wal_segments: config.storage.max_wals,
        slow_apply: config.member.slow_apply,
    }
}

fn start_chores(member: &Arc<Member>) -> JoinSet<()> {
    let mut chores = JoinSet::new();
    chores.spawn(member.clone().follow_leader());
    chores.spawn(member.clone().follow_gauges());
    chores.spawn(member.clone().expire_leases());
    chores.spawn(member.clone().watch_quota());
    chores.spawn(member.clone().monitor_versions());
    chores.spawn(member.clone().ask_for_peer_hosts());
    chores.spawn(member.clone().look_for_mark());
    chores.spawn(member.clone().compute_compaction_hashes());
    if let Some(policy) = member.config.storage.auto_compaction {
        chores.spawn(member.clone().compact_automatically(policy));
    }
    let checks = &member.config.checks;
    for (interval, of_compaction) in [(checks.periodic, false), (checks.compact_hash, true)] {
        if let Some(interval) = interval {
            chores.spawn(member.clone().check_periodically(interval, of_compaction));
        }
    }
    chores
}
