//! Puts a member together: each concern with its handles, and its share of the configuration.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Member;
use super::admissions::{AdmissionSettings, Admissions};
use super::auditor::Auditor;
use super::auth::{Access, Accounts, Authenticator};
use super::backup::{self, BackupSite};
use super::founding::FoundingMark;
use super::integrity::Integrity;
use super::kv::Kv;
use super::leases::{Keeper, Leases};
use super::maintenance::Maintenance;
use super::members::Members;
use super::monitor::Monitor;
use super::peers::Peers;
use super::pipeline::{Board, Log, Observer, SnapshotReceiver, StageSettings, Stages, Witness};
use super::quota::Quota;
use super::replies::ReplyBuilder;
use super::timeouts::Timeouts;
use super::values::Values;
use super::versions::Versions;
use super::watch::{WatchSettings, Watches};
use super::writer::Writer;
use crate::backup::Trail;
use crate::bootstrap::stored::Stored;
use crate::config::Config;
use crate::consensus::{self, Retention};
use crate::insight::Insight;
use crate::net::{BoxError, PeerHosts};
use crate::peer::{Links, PeerEvent};
use crate::replica::gate::LogGate;
use crate::replica::members::ChangeRules;
use crate::replica::quota::Limit;
use crate::runtime::Runtime;
use crate::service::Shares;
use crate::state::LocalRules;

/// All that a member has of the world, apart from its disk.
pub(crate) struct Surroundings {
    /// Its home is the thread for chores.
    pub runtime: Runtime,
    /// Its home is the thread that consensus has alone.
    pub raft_runtime: Runtime,
    pub shares: Arc<Shares>,
    pub insight: Arc<Insight>,
    pub links: Arc<dyn Links>,
    pub events: mpsc::Receiver<PeerEvent>,
    pub peer_hosts: PeerHosts,
    pub backup: Option<BackupSite>,
    pub witness: Option<Arc<dyn Witness>>,
}

pub(crate) fn local_rules(config: &Config) -> LocalRules {
    LocalRules {
        least_lease_ttl: config.raft.least_lease_ttl(),
        max_learners: config.cluster.max_learners,
    }
}

pub(super) fn assemble(
    config: &Config,
    stored: Stored,
    around: Surroundings,
) -> Result<(Arc<Member>, Stages, Option<crate::backup::Writer>), BoxError> {
    let Surroundings {
        runtime,
        raft_runtime,
        shares,
        insight,
        links,
        events,
        peer_hosts,
        backup,
        witness,
    } = around;
    let (view, timeouts) = (stored.state.view(), Timeouts::from(&config.raft));
    let board = Arc::new(Board::new(stored.member_id, stored.cluster_id, view, runtime.now()));
    let (log, commands) = Log::new(
        runtime.clone(),
        board.clone(),
        shares,
        timeouts.request,
        config.limits.max_request_bytes,
    );
    let peers =
        Arc::new(Peers::new(runtime.clone(), board.clone(), links.clone(), timeouts.request));
    let settings = stage_settings(config, board.id, runtime.random(), witness);
    let (archiver, trail) = (config.backup.as_ref().zip(backup))
        .map(|(it, site)| backup::start((config, it), site, &stored, (board.clone(), log.clone())))
        .unzip();
    let core = (runtime, board, log.clone());
    let member = concerns(config, &stored, core, peers, peer_hosts, trail, insight)?;
    member.members_changed(view);
    member.leases.keeper.machine.lock().inherit(view, member.runtime.now());
    member.quota.inherit(view, false);
    let stages = Stages::start(
        &raft_runtime,
        settings,
        stored,
        (log, commands),
        (links, events),
        member.clone(),
    )?;
    Ok((member, stages, archiver))
}

fn concerns(
    config: &Config,
    Stored { dir, entries, .. }: &Stored,
    core: (Runtime, Arc<Board>, Arc<Log>),
    peers: Arc<Peers>,
    peer_hosts: PeerHosts,
    trail: Option<Arc<Trail>>,
    insight: Arc<Insight>,
) -> Result<Arc<Member>, BoxError> {
    let ((runtime, board, log), timeouts) = (core.clone(), Timeouts::from(&config.raft));
    let storage = &config.storage;
    let authenticator = Authenticator::new(&config.auth, runtime.clone())?;
    let access = Arc::new(Access { board: board.clone(), log: log.clone(), authenticator });
    let auditor = insight.audit.clone().map(|log| Auditor { log, access: access.clone() });
    let versions = Arc::new(Versions::load(dir, core.clone(), peers.clone(), timeouts)?);
    let limit = Limit { bytes: storage.quota_bytes };
    let wal_end = entries.last().map_or((0, 0), |entry| (entry.term, entry.index));
    let quota = Arc::new(Quota::new(core.clone(), dir.clone(), wal_end, limit)?);
    let values = Arc::new(Values::new(
        runtime.clone(),
        board.clone(),
        peers.clone(),
        dir.clone(),
        log.own_party.clone(),
    ));
    let replies = ReplyBuilder { runtime: runtime.clone(), values: values.clone() };
    let writer = Writer {
        replies: replies.clone(),
        board: board.clone(),
        log: log.clone(),
        access: access.clone(),
        quota: quota.clone(),
    };
    let integrity = Arc::new(Integrity::new(core.clone(), peers.clone(), timeouts.request));
    let members = Arc::new(Members::new(
        core.clone(),
        peers.clone(),
        access.clone(),
        values.clone(),
        change_rules(config),
    ));
    let wal_dir = storage.wal_dir.as_ref().unwrap_or(&storage.data_dir).clone();
    let monitor = Arc::new(Monitor::new(runtime.clone(), board.clone(), dir.clone(), wal_dir));
    let accounts = Accounts {
        board: board.clone(),
        log: log.clone(),
        access: access.clone(),
        versions: versions.clone(),
    };
    let kv = Kv {
        board: board.clone(),
        log: log.clone(),
        access: access.clone(),
        writer: writer.clone(),
        versions: versions.clone(),
        values: values.clone(),
        replies: replies.clone(),
        limits: config.limits.clone(),
    };
    let watch_settings = WatchSettings {
        progress_interval: config.member.watch_progress_interval,
        max_request_bytes: config.limits.max_request_bytes,
    };
    let leases = Leases {
        runtime: runtime.clone(),
        board: board.clone(),
        access: access.clone(),
        writer: writer.clone(),
        peers: peers.clone(),
        versions: versions.clone(),
        keeper: Keeper::new(
            runtime.clone(),
            board.clone(),
            log.clone(),
            insight.audit.clone(),
            timeouts,
        )
        .into(),
        owners: Default::default(),
    };
    let admissions = Admissions {
        runtime: runtime.clone(),
        board: board.clone(),
        log: log.clone(),
        peers: peers.clone(),
        members: members.clone(),
        versions: versions.clone(),
        auditor: auditor.clone(),
        dir: dir.clone(),
        settings: AdmissionSettings {
            token: config.cluster.token.clone(),
            replace_absent_after: config.cluster.replace_absent_after,
            election_timeout: timeouts.election,
        },
    };
    let maintenance = Maintenance {
        runtime: runtime.clone(),
        board: board.clone(),
        log: log.clone(),
        access: access.clone(),
        versions: versions.clone(),
        integrity: integrity.clone(),
        monitor: monitor.clone(),
        replies,
        timeouts,
        limit,
    };
    Ok(Arc::new_cyclic(|this| Member {
        this: this.clone(),
        snapshots: SnapshotReceiver::new(log.clone(), dir.clone(), local_rules(config)).into(),
        watches: Watches::new(
            runtime.clone(),
            board.clone(),
            access.clone(),
            values.clone(),
            watch_settings,
            (insight, auditor.clone()),
        )
        .into(),
        mark: FoundingMark::new(core, peers.clone(), dir.clone(), timeouts.election).into(),
        kv: kv.into(),
        leases: leases.into(),
        maintenance: maintenance.into(),
        stopping: CancellationToken::new(),
        runtime,
        board,
        log,
        peers,
        access,
        auditor,
        accounts,
        quota,
        values,
        versions,
        integrity,
        members,
        admissions,
        monitor,
        peer_hosts,
        trail,
    }))
}

fn change_rules(config: &Config) -> ChangeRules {
    let Timeouts { election, request, .. } = Timeouts::from(&config.raft);
    let is_strict = config.cluster.strict_reconfig_check;
    ChangeRules { is_strict, election_timeout: election, request_timeout: request }
}

fn stage_settings(
    config: &Config,
    id: u64,
    seed: u64,
    witness: Option<Arc<dyn Witness>>,
) -> StageSettings {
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
                memory_bytes: raft.applied_entry_bytes,
            },
            seed,
        },
        gate: LogGate::new(change_rules(config), Limit { bytes: config.storage.quota_bytes }),
        keep_wal_segments: config.storage.max_wals,
        slow_apply: config.member.slow_apply,
        slow_request: config.member.slow_request,
        witness,
    }
}
