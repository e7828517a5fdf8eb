//! Sends the state to a member that is behind the log, and takes it from a leader.

use std::io::Write;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::StreamExt;
use quorate_proto::raftpb::{Message, Snapshot, SnapshotMetadata};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tracing::{info, warn};

use super::Log;
use super::inbox::Command;
use crate::disk::{DataDir, IncomingSnapshot, snapshot};
use crate::net::BoxError;
use crate::peer::{Links, SnapshotBody};
use crate::runtime::{Next, Priority, Stage};
use crate::state::{LocalRules, State, View};

/// Network reads of a snapshot that may wait for the disk.
const CHUNKS_AHEAD: usize = 16;

/// Nothing is copied or staged on disk.
pub(super) async fn send(mut message: Message, links: Arc<dyn Links>, log: Arc<Log>) {
    let view = log.board.views.current().await;
    let (to, index, started) = (message.to, view.applied_index(), log.runtime.now());
    let membership = view.membership();
    let metadata =
        SnapshotMetadata { conf_state: membership.conf_state(), index, term: view.applied_term() };
    message.snapshot = Some(Snapshot { data: Some(membership.to_v2_json().into()), metadata });

    let member = format!("{to:x}");
    info!(member, index, "sending a snapshot to a member that is behind the log");
    let body = log.runtime.stream_from_background(Box::new(move |out| snapshot::write(&view, out)));
    let sent = links.send_snapshot(message, body).await;
    match &sent {
        Ok(()) => info!(member, index, took = ?log.runtime.since(started), "sent a snapshot"),
        Err(error) => warn!(member, %error, "failed to send a snapshot"),
    }
    let _stopping = log.send(Command::SnapshotSent { to, delivered: sent.is_ok() }).await;
}

/// Sees a snapshot before it can become durable. It may block.
type Prepare = Box<dyn Fn(&View) + Send>;

pub(in crate::member) struct SnapshotReceiver {
    log: Arc<Log>,
    dir: Arc<DataDir>,
    rules: LocalRules,
    /// One at a time, since each takes a state's worth of memory.
    slot: Semaphore,
}

impl SnapshotReceiver {
    pub(in crate::member) fn new(log: Arc<Log>, dir: Arc<DataDir>, rules: LocalRules) -> Self {
        Self { log, dir, rules, slot: Semaphore::new(1) }
    }

    /// The file is read whole before raft hears of it, so a bad one changes nothing.
    pub(in crate::member) async fn receive(
        &self,
        message: Message,
        mut body: SnapshotBody,
        prepare: Prepare,
    ) -> Result<(), BoxError> {
        let _slot = self.slot.try_acquire().map_err(|_| "another snapshot is arriving")?;
        let ((sender, chunks), (done, stored)) = (mpsc::channel(CHUNKS_AHEAD), oneshot::channel());
        let (dir, snapshot) = (self.dir.clone(), message.snapshot.clone().unwrap_or_default());
        let (rules, done) = (self.rules, Some(done));
        let storing = Storing { dir, rules, snapshot, prepare, chunks, file: None, done };
        let (ended, _) = oneshot::channel();
        self.log.runtime.spawn_stage("snapshot", Priority::Normal, Box::new(storing), ended)?;
        loop {
            let chunk = body.next().await.transpose()?;
            let is_last = chunk.is_none();
            if sender.send(chunk).await.is_err() || is_last {
                break;
            }
        }
        let (file, state) = stored.await??;
        let (message, file, state) = (message.into(), file.into(), state.into());
        Ok(self.log.send(Command::Snapshot { message, file, state }).await?)
    }
}

type Stored = Result<(IncomingSnapshot, State), BoxError>;

struct Storing {
    dir: Arc<DataDir>,
    rules: LocalRules,
    snapshot: Snapshot,
    prepare: Prepare,
    /// `None` marks the end, so that a transfer that breaks off is not taken for a whole one.
    chunks: mpsc::Receiver<Option<Bytes>>,
    file: Option<IncomingSnapshot>,
    done: Option<oneshot::Sender<Stored>>,
}

impl Stage for Storing {
    fn step(&mut self, context: &mut Context, _: Instant) -> Next {
        let Poll::Ready(next) = self.chunks.poll_recv(context) else { return Next::Wait(None) };
        let Some(chunk) = next else { return Next::End };
        let Some(stored) = self.store(chunk).transpose() else { return Next::Step };
        if let Some(done) = self.done.take() {
            let _receiver_gone = done.send(stored);
        }
        Next::End
    }
}

impl Storing {
    fn store(
        &mut self,
        chunk: Option<Bytes>,
    ) -> Result<Option<(IncomingSnapshot, State)>, BoxError> {
        let mut file = self.file.take().map_or_else(|| self.dir.incoming_snapshot(), Ok)?;
        let Some(chunk) = chunk else {
            let state = file.load(self.rules, &self.snapshot)?;
            (self.prepare)(state.view());
            return Ok(Some((file, state)));
        };
        self.file.insert(file).write_all(&chunk)?;
        Ok(None)
    }
}
