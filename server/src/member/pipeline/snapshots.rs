//! Sends the state to a member that is behind the log, and takes it from a leader.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt};
use quorate_proto::raftpb::{Message, Snapshot, SnapshotMetadata};
use quorate_proto::{Code, MemberInfo, RpcError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tracing::{info, warn};

use super::Log;
use super::inbox::Command;
use crate::disk::{ArrivingSnapshot, DataDir, DiskError, IncomingSnapshot, snapshot, transfer};
use crate::member::peers::ask_member;
use crate::net::BoxError;
use crate::peer::{Links, PeerClient, PeerError, SnapshotBody};
use crate::runtime::{Next, Priority, Stage};
use crate::service::RpcResult;
use crate::state::{LocalRules, State, View};

/// Takes the sender's ID. Gives the number and length of each of its segments that the receiver has
/// from an earlier attempt. A member without this route is sent a bbolt file.
pub(in crate::member) const HELD_ROUTE: &str = "held-segments";
const HELD_PATIENCE: Duration = Duration::from_secs(5);

/// What an unfinished snapshot left is kept for one to two times this long.
const RESUME_PATIENCE: Duration = Duration::from_mins(10);

/// Network reads of a snapshot that may wait for the disk.
const CHUNKS_AHEAD: usize = 16;

/// Nothing is copied or staged on disk.
pub(super) async fn send(message: Message, links: Arc<dyn Links>, log: Arc<Log>) {
    let (to, started) = (message.to, log.runtime.now());
    let (member, sent) = (format!("{to:x}"), try_to_send(message, &*links, &log).await);
    match &sent {
        Ok(index) => info!(member, index, took = ?log.runtime.since(started), "sent a snapshot"),
        Err(error) => warn!(member, %error, "failed to send a snapshot"),
    }
    let _stopping = log.send(Command::SnapshotSent { to, delivered: sent.is_ok() }).await;
}

async fn try_to_send(mut message: Message, links: &dyn Links, log: &Log) -> Result<u64, BoxError> {
    let (client, receiver) = (links.client(), log.board.membership().get(message.to).cloned());
    let asking = ask_what_is_held(&client, log.board.id, receiver.as_ref());
    let held = log.runtime.timeout(HELD_PATIENCE, asking).await??;

    let view = log.board.views.current().await;
    let (index, membership) = (view.applied_index(), view.membership());
    let metadata =
        SnapshotMetadata { conf_state: membership.conf_state(), index, term: view.applied_term() };
    message.snapshot = Some(Snapshot { data: Some(membership.to_v2_json().into()), metadata });

    let (member, form) =
        (format!("{:x}", message.to), held.as_ref().map_or("bbolt", |_| "segments"));
    let resumed_bytes: u64 = held.iter().flatten().fold(0, |sum, (_, len)| len.saturating_add(sum));
    info!(
        member,
        index, form, resumed_bytes, "sending a snapshot to a member that is behind the log"
    );
    let write = move |out: &mut dyn Write| match held {
        Some(held) => transfer::write(&view, &held, out),
        None => snapshot::write(&view, out),
    };
    let (board, body) = (log.board.clone(), log.runtime.stream_from_background(Box::new(write)));
    let body = body.inspect_err(move |error: &io::Error| board.repairs.report_cause_of(error));
    links.send_snapshot(message, body.boxed()).await?;
    Ok(index)
}

async fn ask_what_is_held(
    client: &PeerClient,
    own_id: u64,
    receiver: Option<&MemberInfo>,
) -> Result<Option<Vec<(u64, u64)>>, PeerError> {
    let own_id = &Bytes::copy_from_slice(&own_id.to_be_bytes());
    let ask = |url| async move { client.extension(&url, HELD_ROUTE, own_id.clone()).await };
    let pairs = |mut answer: Bytes| {
        std::iter::from_fn(|| answer.try_get_u64().ok().zip(answer.try_get_u64().ok())).collect()
    };
    Ok(ask_member(receiver, ask).await?.map(pairs))
}

/// Sees a snapshot before it can become durable. It may block.
type Prepare = Box<dyn Fn(&View) + Send>;

pub(in crate::member) struct SnapshotReceiver {
    log: Arc<Log>,
    dir: Arc<DataDir>,
    rules: LocalRules,
    /// One at a time, since each takes an index's worth of memory, and they share the part files.
    slot: Arc<Semaphore>,
    was_used_lately: AtomicBool,
}

impl SnapshotReceiver {
    pub(in crate::member) fn new(log: Arc<Log>, dir: Arc<DataDir>, rules: LocalRules) -> Self {
        Self { log, dir, rules, slot: Semaphore::new(1).into(), was_used_lately: false.into() }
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
        let held = held.map_err(|error| RpcError::new(Code::Internal, error.to_string()))?;
        Ok(held
            .into_iter()
            .flat_map(|(number, len)| [number, len])
            .flat_map(u64::to_be_bytes)
            .collect())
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
        let (store, state) = stored.await??;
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
