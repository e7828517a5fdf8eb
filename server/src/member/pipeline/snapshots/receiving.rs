//! The follower's side.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use parking_lot::Mutex;
use prost::Message as _;
use quorate_proto::raftpb::{Message, Snapshot};
use quorate_proto::{Code, RpcError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Held;
use crate::disk::{ArrivingSnapshot, DataDir, DiskError, IncomingSnapshot};
use crate::member::pipeline::Log;
use crate::member::pipeline::inbox::Command;
use crate::net::BoxError;
use crate::peer::SnapshotBody;
use crate::runtime::{Next, Priority, Stage};
use crate::service::RpcResult;
use crate::state::{LocalRules, RowKey, State, View};

/// What an unfinished snapshot left is kept for one to two times this long.
const RESUME_PATIENCE: Duration = Duration::from_mins(10);

/// Network reads of a snapshot that may wait for the disk.
const CHUNKS_AHEAD: usize = 16;

/// Sees a snapshot before it can become durable. It may block.
type Prepare = Box<dyn Fn(&View) + Send>;

pub(in crate::member) struct SnapshotReceiver {
    log: Arc<Log>,
    dir: Arc<DataDir>,
    rules: LocalRules,
    /// One at a time, since each takes an index's worth of memory, and they share the part files.
    slot: Arc<Semaphore>,
    was_used_lately: AtomicBool,
    /// The value that ended the last attempt.
    damaged: Mutex<RowKey>,
}

impl SnapshotReceiver {
    pub(in crate::member) fn new(log: Arc<Log>, dir: Arc<DataDir>, rules: LocalRules) -> Self {
        Self {
            log,
            dir,
            rules,
            slot: Semaphore::new(1).into(),
            was_used_lately: false.into(),
            damaged: Mutex::default(),
        }
    }

    fn take_slot(&self) -> Result<OwnedSemaphorePermit, &'static str> {
        self.was_used_lately.store(true, Relaxed);
        self.slot.clone().try_acquire_owned().map_err(|_| "another snapshot is arriving")
    }

    /// Answers `HELD_ROUTE`.
    pub(in crate::member) async fn report_held(&self, mut sender: Bytes) -> RpcResult<Bytes> {
        let slot = self.take_slot().map_err(|cause| RpcError::new(Code::Unavailable, cause))?;
        let (dir, sender) = (self.dir.clone(), sender.try_get_u64().unwrap_or_default());
        let list = move || (dir.segments.parts_from(sender), drop(slot)).0;
        let held = self.log.runtime.off_thread(list).await?;
        let lens = held.map_err(|error| RpcError::new(Code::Internal, error.to_string()))?;
        let RowKey { revision, sub, .. } = std::mem::take(&mut *self.damaged.lock());
        Ok(Held { lens, damaged_revision: revision, damaged_sub: sub }.encode_to_vec().into())
    }

    pub(in crate::member) async fn remove_abandoned_parts(self: Arc<Self>) {
        loop {
            self.log.runtime.sleep(RESUME_PATIENCE).await;
            if !self.was_used_lately.swap(false, Relaxed)
                && let Ok(slot) = self.slot.clone().try_acquire_owned()
            {
                let dir = self.dir.clone();
                let remove = move || (dir.segments.remove_parts(), drop(slot)).0;
                let _tried_again_later = self.log.runtime.off_thread(remove).await;
            }
        }
    }

    /// It is stored and checked whole before raft hears of it, so a bad one changes nothing.
    pub(in crate::member) async fn receive(
        &self,
        message: Message,
        mut body: SnapshotBody,
        prepare: Prepare,
    ) -> Result<(), BoxError> {
        let slot = self.take_slot()?;
        let ((sender, chunks), (done, stored)) = (mpsc::channel(CHUNKS_AHEAD), oneshot::channel());
        let storing = Storing {
            arriving: Some(ArrivingSnapshot::new(self.dir.clone(), message.from, self.rules)),
            dir: self.dir.clone(),
            snapshot: message.snapshot.clone().unwrap_or_default(),
            prepare,
            chunks,
            done: Some(done),
            _slot: slot,
        };
        let (ended, _) = oneshot::channel();
        self.log.runtime.spawn_stage("snapshot", Priority::Normal, Box::new(storing), ended)?;
        loop {
            let chunk = body.next().await.transpose()?;
            self.was_used_lately.store(true, Relaxed);
            let is_last = chunk.is_none();
            if sender.send(chunk).await.is_err() || is_last {
                break;
            }
        }
        let (store, state) = match stored.await? {
            Err(DiskError::Unreadable(cause)) => {
                *self.damaged.lock() = *cause.record.row_key();
                let revision = cause.record.mod_revision();
                return Err(format!("the value at revision {revision} arrived damaged").into());
            }
            stored => stored?,
        };
        let (message, store, state) = (message.into(), store.into(), state.into());
        Ok(self.log.send(Command::Snapshot { message, store, state }).await?)
    }
}

type Stored = Result<(IncomingSnapshot, State), DiskError>;

struct Storing {
    arriving: Option<ArrivingSnapshot>,
    dir: Arc<DataDir>,
    snapshot: Snapshot,
    prepare: Prepare,
    /// `None` marks the end, so that a transfer that breaks off is not taken for a whole one.
    chunks: mpsc::Receiver<Option<Bytes>>,
    done: Option<oneshot::Sender<Stored>>,
    _slot: OwnedSemaphorePermit,
}

impl Stage for Storing {
    fn step(&mut self, context: &mut Context, _: Instant) -> Next {
        let Poll::Ready(next) = self.chunks.poll_recv(context) else { return Next::Wait(None) };
        let (Some(chunk), Some(mut arriving)) = (next, self.arriving.take()) else {
            return Next::End;
        };
        let stored = match chunk.map(|chunk| arriving.take(&chunk)) {
            Some(Ok(())) => {
                self.arriving = Some(arriving);
                return Next::Step;
            }
            Some(Err(error)) => Err(error),
            None => arriving.finish(&self.snapshot),
        };
        match &stored {
            Ok((_, state)) => (self.prepare)(state.view()),
            // The log needs the room more.
            Err(error) if error.is_out_of_space() => drop(self.dir.segments.remove_parts()),
            Err(_) => {}
        }
        if let Some(done) = self.done.take() {
            let _receiver_gone = done.send(stored);
        }
        Next::End
    }
}
