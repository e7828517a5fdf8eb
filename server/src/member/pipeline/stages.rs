//! Starting and stopping the stages.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_proto::raftpb;
use tokio::sync::{mpsc, oneshot};

use super::applier::ApplyStage;
use super::checkpointer::Checkpointer;
use super::driver::{RaftTask, Sinks, Sources};
use super::inbox::Command;
use super::log::Commands;
use super::log_reader::LogReader;
use super::log_writer::LogWriter;
use super::slow_log::SlowLog;
use super::{Log, Observer, Witness};
use crate::bootstrap::stored::Stored;
use crate::consensus::{self, Consensus, Recovered};
use crate::net::BoxError;
use crate::peer::{Links, PeerEvent};
use crate::replica::applier::Applier;
use crate::replica::driver::Driver;
use crate::replica::gate::LogGate;
use crate::runtime::{Priority, Runtime, Stage};

pub(in crate::member) struct StageSettings {
    pub consensus: consensus::Settings,
    pub gate: LogGate,
    pub keep_wal_segments: usize,
    pub slow_apply: Duration,
    pub slow_request: Duration,
    pub witness: Option<Arc<dyn Witness>>,
}

pub(in crate::member) struct Stages {
    log: Arc<Log>,
    ends: Vec<oneshot::Receiver<()>>,
}

impl Stages {
    /// Replays what the WAL holds beyond the checkpoint, then runs consensus at the home of `raft`.
    pub(in crate::member) fn start(
        raft: &Runtime,
        settings: StageSettings,
        stored: Stored,
        (log, commands): (Arc<Log>, Commands),
        (links, events): (Arc<dyn Links>, mpsc::Receiver<PeerEvent>),
        observer: Arc<dyn Observer>,
    ) -> Result<Self, BoxError> {
        let Stored { dir, wal, store, state, hard_state, entries, .. } = stored;
        let Log { runtime, board, .. } = &*log;
        // Consensus bounds the entries in these: it takes no more while too many are unapplied.
        // A Defragment call keeps its room among the calls until it is answered.
        let (to_log, log_jobs) = mpsc::unbounded_channel();
        let (to_applier, apply_jobs) = mpsc::unbounded_channel();

        let (checkpointer, checkpoints) =
            Checkpointer::new(dir, store, to_log.clone(), board.clone());
        let unapplied = state.view().applied_index() + 1..=hard_state.commit;
        let mut apply = ApplyStage {
            applier: Applier::new(state, runtime.now()),
            outputs: Default::default(),
            jobs: apply_jobs,
            checkpoints,
            log: log.clone(),
            observer: observer.clone(),
            slow_log: SlowLog::new(settings.slow_request),
            slow_apply: settings.slow_apply,
            witness: settings.witness.clone(),
            has_trimmed: false,
        };
        apply
            .replay(entries.iter().filter(|it| unapplied.contains(&it.index)).cloned().collect())?;

        let (view, tick, now) = (apply.view(), settings.consensus.tick, runtime.now());
        let (index, term) = (view.applied_index(), view.applied_term());
        let applied =
            raftpb::SnapshotMetadata { conf_state: view.membership().conf_state(), index, term };
        let consensus =
            Consensus::new(settings.consensus, Recovered { hard_state, applied, entries }, now)?;
        let sources =
            Sources { membership: board.membership_changes(), commands: commands.0, events };
        let sinks = Sinks {
            log: log.clone(),
            observer,
            links,
            to_log,
            log_reader: LogReader::new(wal.reader(), log.clone(), settings.witness.clone()).into(),
            to_applier,
            slow_log: SlowLog::new(settings.slow_request),
            refusals: Default::default(),
            witness: settings.witness,
            offered: None,
        };
        let spawn = |name, priority, stage: Box<dyn Stage>| {
            let (ended, end) = oneshot::channel();
            runtime.spawn_stage(name, priority, stage, ended).map(|()| end)
        };
        let log_writer = LogWriter::new(wal, settings.keep_wal_segments, log_jobs, log.clone());
        let ends = vec![
            spawn("wal", Priority::Normal, Box::new(log_writer))?,
            spawn("apply", Priority::Normal, Box::new(apply))?,
            spawn("checkpoint", Priority::Background, Box::new(checkpointer))?,
        ];
        let task = RaftTask::new(Driver::new(consensus, settings.gate, index, now), sources, sinks);
        raft.spawn_at_home(task.run(tick).boxed());
        Ok(Self { log, ends })
    }

    /// Ends once this member has been removed, and the voters that remain do not need it.
    pub(in crate::member) async fn released(&self) {
        let _ = self.log.board.is_released.subscribe().wait_for(|is_released| *is_released).await;
    }

    /// Each stage ends when those that feed it have, after finishing what it holds.
    pub(in crate::member) async fn stop(self, patience: Duration) {
        let _already_stopped = self.log.send(Command::Stop).await;
        let _stalled = self.log.runtime.timeout(patience, join_all(self.ends)).await;
    }
}
