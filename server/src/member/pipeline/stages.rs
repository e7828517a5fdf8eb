//! Starting and stopping the pipeline's threads.

use std::sync::{Arc, mpsc as thread_mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use quorate_proto::{THREAD_STACK_BYTES, raftpb};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::applier::Applier;
use super::checkpointer::Checkpointer;
use super::driver::{Driver, Links};
use super::log_writer::LogWriter;
use super::{ApplyObserver, Command, Commands, Pipeline};
use crate::bootstrap::stored::Stored;
use crate::consensus::{self, Consensus, Gate, Recovered};
use crate::net::{BoxError, Workers};
use crate::peer::{PeerEvent, Transport};

pub(in crate::member) struct StageSettings {
    pub consensus: consensus::Settings,
    pub keep_wal_segments: usize,
    pub slow_apply: Duration,
}

pub(in crate::member) struct Stages {
    pipeline: Arc<Pipeline>,
    threads: Vec<JoinHandle<()>>,
    _raft_thread: Workers,
}

impl Stages {
    /// Replays what the WAL holds beyond the checkpoint, then runs consensus on `raft_thread`.
    pub(in crate::member) fn start(
        raft_thread: Workers,
        settings: StageSettings,
        stored: Stored,
        (pipeline, commands): (Arc<Pipeline>, Commands),
        (transport, events): (Transport, mpsc::Receiver<PeerEvent>),
        observer: Arc<dyn ApplyObserver>,
        gate: Box<dyn Gate + Send>,
    ) -> Result<Self, BoxError> {
        let Stored { dir, wal, store, state, hard_state, entries, .. } = stored;
        // Consensus bounds what these carry: it stops taking entries while too many are unapplied.
        let (to_log, log_jobs) = thread_mpsc::channel();
        let (to_applier, apply_jobs) = thread_mpsc::channel();

        let (checkpointer, checkpoints) =
            Checkpointer::new(dir.clone(), store, to_log.clone(), pipeline.clone());
        let unapplied = state.view().applied_index() + 1..=hard_state.commit;
        let mut applier =
            Applier::new(state, checkpoints, settings.slow_apply, pipeline.clone(), observer);
        let replayed: Vec<_> =
            entries.iter().filter(|entry| unapplied.contains(&entry.index)).cloned().collect();
        applier.apply(&replayed, Instant::now())?;

        let view = applier.view();
        let applied = raftpb::SnapshotMetadata {
            conf_state: view.membership().conf_state(),
            index: view.applied_index(),
            term: view.applied_term(),
        };
        let recovered = Recovered { hard_state, applied, entries };
        let consensus = Consensus::new(settings.consensus.clone(), recovered, Instant::now())?;
        let links = Links { gate, transport, to_log, to_applier, chores: Handle::current() };
        let driver = Driver::new(consensus, settings.consensus, links, pipeline.clone());
        let log_writer = LogWriter::new(wal, settings.keep_wal_segments, pipeline.clone());
        let threads = vec![
            spawn("wal", move || log_writer.run(&log_jobs))?,
            spawn("apply", move || applier.run(&apply_jobs))?,
            spawn("checkpoint", move || checkpointer.run())?,
        ];
        driver.start(raft_thread.next(), commands.0, events);
        Ok(Self { pipeline, threads, _raft_thread: raft_thread })
    }

    /// Each stage ends when those that feed it have, after finishing what it holds.
    pub(in crate::member) async fn stop(self, patience: Duration) {
        let _already_stopped = self.pipeline.send(Command::Stop).await;
        let deadline = Instant::now() + patience;
        while !self.threads.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).stack_size(THREAD_STACK_BYTES).spawn(run)
}
