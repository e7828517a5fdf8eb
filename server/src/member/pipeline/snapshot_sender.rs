//! Streams the state to a member that is behind the log. Nothing is copied or staged on disk.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use quorate_proto::raftpb::{Message, Snapshot, SnapshotMetadata};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::{Command, Pipeline};
use crate::background;
use crate::disk::snapshot;
use crate::peer::Transport;

const CHUNK_BYTES: usize = 32 << 10;
const CHUNKS_AHEAD: usize = 8;

pub(super) async fn send(mut message: Message, transport: Transport, pipeline: Arc<Pipeline>) {
    let view = pipeline.views.current().await;
    let (to, index, started) = (message.to, view.applied_index(), Instant::now());
    let membership = view.membership();
    let metadata =
        SnapshotMetadata { conf_state: membership.conf_state(), index, term: view.applied_term() };
    message.snapshot = Some(Snapshot { data: Some(membership.to_v2_json().into()), metadata });

    let member = format!("{to:x}");
    info!(member, index, "sending a snapshot to a member that is behind the log");
    let body = stream_from_background(move |out| snapshot::write(&view, out));
    let sent = transport.send_snapshot(message, body).await;
    match &sent {
        Ok(()) => info!(member, index, took = ?started.elapsed(), "sent a snapshot"),
        Err(error) => warn!(member, %error, "failed to send a snapshot"),
    }
    let _stopping = pipeline.send(Command::SnapshotSent { to, delivered: sent.is_ok() }).await;
}

/// What `write` writes, on a thread of its own that runs only a little ahead of the reader.
pub(in crate::member) fn stream_from_background(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
    let spawned = background::spawn("snapshot", move || {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(&sender));
        if let Err(error) = write(&mut out).and_then(|()| out.flush()) {
            let _reader_gone = sender.blocking_send(Err(error));
        }
    });
    stream::iter(spawned.err().map(Err))
        .chain(stream::poll_fn(move |context| chunks.poll_recv(context)))
}

struct ChunkWriter<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(chunk)));
        sent.map(|()| chunk.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
