//! The routes that carry raft's messages.
//!
//! A 403 or a 410 may stop the member that gets it, so only a removed sender ever gets one.

use std::error::Error;
use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use quorate_proto::raftpb::Message;
use tokio::time::timeout;

use super::{Connection, Handled, Rejection, Request, Response, Unread};
use crate::peer::frames::{self, Frames, MAX_MESSAGE_BYTES};
use crate::peer::handshake::{self, PEER_URLS, RAFT_TO, SERVER_FROM};
use crate::peer::refusal::REMOVED_SENDER;
use crate::peer::stream_queue::{StreamKind, StreamQueue};
use crate::peer::{PeerEvent, SNAPSHOT_PATIENCE, SnapshotBody};
use crate::{metrics, net};

/// etcd's limit on the message that precedes a snapshot's file.
const MAX_SNAPSHOT_MESSAGE_BYTES: usize = 64 << 20;

impl Connection {
    pub(super) fn open_stream(
        &self,
        kind: StreamKind,
        dialer: &str,
        headers: &HeaderMap,
    ) -> Handled {
        let sender = self.identify(headers, StatusCode::GONE)?;
        let refuse = |status, text, cause| {
            self.log_refusal(Some(sender), cause);
            Rejection::new(status, text)
        };
        if u64::from_str_radix(dialer, 16) != Ok(sender) {
            return Err(refuse(StatusCode::NOT_FOUND, "invalid from", "it gives two member IDs"));
        }
        let Some(peer) = self.transport.streaming_peer(sender) else {
            let cause = "it is not in the membership that this member has applied so far";
            return Err(refuse(StatusCode::NOT_FOUND, "error sender not found", cause));
        };
        if handshake::id(headers, &RAFT_TO) != Some(self.transport.local.handshake.member_id) {
            let cause = "it expects another member at this peer URL";
            return Err(refuse(StatusCode::PRECONDITION_FAILED, "to field mismatch", cause));
        }

        let queue = StreamQueue::new(kind, self.hang_up.clone());
        peer.attach(kind, queue.clone());
        let sent_bytes = peer.sent_bytes.clone();
        let (local, mark) = (self.transport.local.clone(), handshake::mark(headers));
        let is_no_stranger =
            move |_: &_| std::future::ready(local.handshake.check_mark(mark).is_ok());
        let batches = queue.clone().batches().take_while(is_no_stranger).map(move |batch| {
            sent_bytes.inc_by(batch.len() as u64);
            io::Result::Ok(batch)
        });
        let write_timeout = self.transport.local.write_timeout;
        tokio::spawn(async move {
            let cause = queue.keep_alive(write_timeout).await;
            if matches!(kind, StreamKind::Message) && !peer.stop.is_cancelled() {
                // Whatever was on its way is lost.
                peer.report_loss();
                peer.warn("lost the stream to a peer", cause);
            }
        });
        let mut response = Response::new(net::from_stream(batches));
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(response)
    }

    pub(super) async fn receive_message(&self, request: Request) -> Handled {
        let sender = self.identify(request.headers(), StatusCode::FORBIDDEN)?;
        let body = request.into_body().read(MAX_MESSAGE_BYTES).await;
        let body = body.map_err(|cause| self.bad_request(None, cause))?;
        if let Some(peer) = self.transport.streaming_peer(sender) {
            peer.received_bytes.inc_by(body.len() as u64);
        }
        let local = &self.transport.local;
        let refuse = |cause| self.bad_request(Some(sender), cause);
        let mut message = frames::decode(body).map_err(refuse)?;
        frames::admit(&mut message, sender, local.handshake.member_id).map_err(refuse)?;
        local.report(PeerEvent::Messages(vec![message])).await;
        Ok(no_content())
    }

    pub(super) async fn receive_snapshot(&self, request: Request) -> Handled {
        let sender = self.identify(request.headers(), StatusCode::FORBIDDEN)?;
        let mut body = pieces(request.into_body());
        let opening = self.read_snapshot_message(sender, &mut body).await;
        let (message, file_start) =
            opening.map_err(|cause| self.bad_request(Some(sender), cause))?;
        let peer = self.transport.streaming_peer(sender);
        let received_bytes = peer.map(|peer| peer.received_bytes.clone());
        let file = stream::iter([Ok(file_start)]).chain(body).inspect_ok(move |piece| {
            received_bytes.iter().for_each(|total| total.inc_by(piece.len() as u64));
        });
        self.host.receive_snapshot(message, file.boxed()).await.map_err(|cause| {
            self.log_refusal(Some(sender), format_args!("cannot take its snapshot: {cause}"));
            Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
        })?;
        metrics::SNAPSHOTS_RECEIVED.with_label_values(&[format!("{sender:x}")]).inc();
        Ok(no_content())
    }

    /// Also gives what was read past the message.
    async fn read_snapshot_message(
        &self,
        sender: u64,
        body: &mut SnapshotBody,
    ) -> Result<(Message, Bytes), Box<dyn Error + Send + Sync>> {
        let mut frames = Frames::new(MAX_SNAPSHOT_MESSAGE_BYTES);
        while let Some(piece) = body.try_next().await? {
            frames.push(BytesMut::from(piece));
            if let Some(message) = frames.next()? {
                frames::admit_snapshot(&message, sender, self.transport.local.handshake.member_id)?;
                return Ok((message, frames.into_rest()));
            }
        }
        Err("the snapshot ends inside its message".into())
    }

    /// Gives the sender's ID, if it may take part in this cluster.
    fn identify(&self, headers: &HeaderMap, if_removed: StatusCode) -> Result<u64, Rejection> {
        let sender = self.transport.local.handshake.check_request(headers).map_err(|stranger| {
            self.log_refusal(handshake::id(headers, &SERVER_FROM), &stranger);
            Rejection::new(StatusCode::PRECONDITION_FAILED, stranger.reply())
        })?;
        if self.transport.is_removed(sender) {
            self.log_refusal(Some(sender), "it has been removed from the cluster");
            return Err(Rejection::new(if_removed, REMOVED_SENDER));
        }
        self.transport.add_guest(sender, handshake::text(headers, &PEER_URLS));
        Ok(sender)
    }
}

fn pieces(body: Incoming) -> SnapshotBody {
    let pieces = stream::try_unfold(body.into_data_stream(), |mut body| async move {
        let stalled = |_| io::Error::new(io::ErrorKind::TimedOut, "the sender stalled");
        let piece = timeout(SNAPSHOT_PATIENCE, body.try_next()).await.map_err(stalled)?;
        Ok(piece.map_err(io::Error::other)?.map(|piece| (piece, body)))
    });
    pieces.boxed()
}

fn no_content() -> Response {
    let mut response = Response::new(net::empty());
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
