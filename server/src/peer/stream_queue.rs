//! The sending side of a stream that a peer has dialed.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::stream::{self, Stream};
use parking_lot::Mutex;
use quorate_proto::raftpb::Message;
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::{HEARTBEAT_INTERVAL, frames};

/// A message with entries is dropped while this much waits for its peer.
pub(super) const ENTRY_BACKLOG_BYTES: usize = 32 << 20;

/// Votes and heartbeats have room beyond that, so that a backlog costs no election.
const BACKLOG_BYTES: usize = ENTRY_BACKLOG_BYTES + (1 << 20);

/// The most that one write carries.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum StreamKind {
    Message,
    /// etcd dials it and minds if it is silent, but takes appends on the other stream as well. It
    /// carries only heartbeats here, which keeps all messages in order and in one write.
    Append,
}

#[derive(Debug, PartialEq)]
pub(super) enum NotQueued {
    Full,
    Closed,
}

pub(super) struct StreamQueue {
    kind: StreamKind,
    backlog: Mutex<Backlog>,
    /// Closes the connection, even in the middle of a write.
    hang_up: CancellationToken,
}

#[derive(Default)]
struct Backlog {
    full_batches: VecDeque<Bytes>,
    open_batch: BytesMut,
    bytes: usize,
    writer: Option<Waker>,
    heartbeats_since_write: u32,
    is_closed: bool,
}

impl Backlog {
    fn append(&mut self, encode: impl FnOnce(&mut BytesMut)) {
        let before = self.open_batch.len();
        encode(&mut self.open_batch);
        self.bytes += self.open_batch.len() - before;
        if self.open_batch.len() >= BATCH_BYTES {
            self.full_batches.push_back(mem::take(&mut self.open_batch).freeze());
        }
        self.wake_writer();
    }

    fn take_batch(&mut self) -> Bytes {
        let batch = match self.full_batches.pop_front() {
            Some(mut batch) if batch.len() > 2 * BATCH_BYTES => {
                self.full_batches.push_front(batch.split_off(BATCH_BYTES));
                batch
            }
            Some(batch) => batch,
            None => self.open_batch.split().freeze(),
        };
        self.bytes -= batch.len();
        self.heartbeats_since_write = 0;
        batch
    }

    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

impl StreamQueue {
    pub(super) fn new(kind: StreamKind, hang_up: CancellationToken) -> Arc<Self> {
        Arc::new(Self { kind, backlog: Mutex::default(), hang_up })
    }

    pub(super) fn push(&self, message: &Message) -> Result<(), NotQueued> {
        let mut backlog = self.backlog.lock();
        if backlog.is_closed {
            return Err(NotQueued::Closed);
        }
        let room = if message.entries.is_empty() { BACKLOG_BYTES } else { ENTRY_BACKLOG_BYTES };
        if backlog.bytes >= room {
            return Err(NotQueued::Full);
        }
        backlog.append(|batch| frames::encode(message, batch));
        Ok(())
    }

    /// Ends the stream after what is queued.
    pub(super) fn finish(&self) {
        let mut backlog = self.backlog.lock();
        backlog.is_closed = true;
        backlog.wake_writer();
    }

    /// Ends the stream now.
    pub(super) fn abort(&self) {
        *self.backlog.lock() = Backlog { is_closed: true, ..Backlog::default() };
        self.hang_up.cancel();
    }

    /// The body of the response: each item is all that was queued since the last.
    pub(super) fn batches(self: Arc<Self>) -> impl Stream<Item = Bytes> + Send + use<> {
        stream::poll_fn(move |context| self.poll_batch(context))
    }

    fn poll_batch(&self, context: &Context) -> Poll<Option<Bytes>> {
        let mut backlog = self.backlog.lock();
        if backlog.bytes > 0 {
            return Poll::Ready(Some(backlog.take_batch()));
        }
        if backlog.is_closed {
            return Poll::Ready(None);
        }
        backlog.writer = Some(context.waker().clone());
        Poll::Pending
    }

    /// Sends heartbeats until the connection closes, which it does itself if the peer stops
    /// reading. Gives the reason.
    pub(super) async fn keep_alive(&self, write_timeout: Duration) -> &'static str {
        let mut ticks = interval(HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let until_stalled = async {
            loop {
                ticks.tick().await;
                if self.heartbeat() > write_timeout {
                    return "the peer stopped reading";
                }
            }
        };
        let reason = self.hang_up.run_until_cancelled(until_stalled).await;
        self.abort();
        reason.unwrap_or("the connection closed")
    }

    /// Gives the time since the last write. Counted in heartbeats, it leaves out any time for which
    /// this process was paused.
    fn heartbeat(&self) -> Duration {
        let mut backlog = self.backlog.lock();
        if !backlog.is_closed {
            backlog.append(|batch| match self.kind {
                StreamKind::Message => frames::encode(&frames::link_heartbeat(), batch),
                StreamKind::Append => batch.put_u8(0),
            });
        }
        backlog.heartbeats_since_write += 1;
        HEARTBEAT_INTERVAL * backlog.heartbeats_since_write
    }
}
