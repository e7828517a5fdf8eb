//! Sends a response on an HTTP/2 stream, only a little ahead of the client.

use std::io::IoSlice;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::Body;
use tokio::time::{Sleep, sleep, sleep_until};

use crate::api::grpc::{Chunk, ResponseBody, bare_chunk};
use crate::service::shares::{Standing, turns};
use crate::service::{Budget, Party, Room};

const BACKLOG_BYTES: usize = 256 << 10;
/// What h2 takes to keep a frame.
const FRAME_BYTES: usize = 384;
const OVERDRAWN_RETRY: Duration = Duration::from_millis(100);

/// What one stream has handed to h2, and h2 has yet to write.
#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    sender: AtomicWaker,
}

/// h2 drops it once it has been written.
pub(super) struct Outgoing {
    chunk: Chunk,
    _room: Room,
    counted_in: Option<(Arc<Backlog>, usize)>,
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if let Some((backlog, bytes)) = &self.counted_in {
            backlog.bytes.fetch_sub(*bytes, SeqCst);
            backlog.sender.wake();
        }
    }
}

impl Buf for Outgoing {
    fn remaining(&self) -> usize {
        self.chunk.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.chunk.chunk()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        self.chunk.chunks_vectored(slices)
    }

    fn advance(&mut self, count: usize) {
        self.chunk.advance(count);
    }
}

pub(super) struct Outflow {
    stream: SendStream<Outgoing>,
    body: ResponseBody,
    party: Party,
    /// `None` for a body of one chunk.
    backlog: Option<Arc<Backlog>>,
    retry: Option<Pin<Box<Sleep>>>,
    deadline: Option<Pin<Box<Sleep>>>,
}

/// Sends the headers. `None` if nothing is to follow them.
pub(super) fn begin(
    mut respond: SendResponse<Outgoing>,
    response: Response<ResponseBody>,
    wants_body: bool,
    party: Party,
) -> Option<Outflow> {
    let (mut head, body) = response.into_parts();
    if let Some(len) = body.size_hint().exact().filter(|len| *len > 0) {
        head.headers.entry(CONTENT_LENGTH).or_insert(len.into());
    }
    let is_all = !wants_body || body.is_end_stream();
    let stream = respond.send_response(Response::from_parts(head, ()), is_all).ok()?;
    let backlog = (!body.is_one_chunk()).then(Arc::default);
    (!is_all).then_some(Outflow { stream, body, party, backlog, retry: None, deadline: None })
}

impl Outflow {
    /// `None` if the stream was cut short.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        if self.backlog.is_some() && self.stream.poll_reset(cx).is_ready() {
            return Poll::Ready(None);
        }
        loop {
            if self.poll_room(cx).is_pending() {
                ready!(self.poll_deadline(cx));
                self.stream.send_reset(Reason::CANCEL);
                return Poll::Ready(None);
            }
            let (chunk, is_last) = match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                None => (bare_chunk(Bytes::new()), true),
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(chunk) => (chunk, self.body.is_end_stream()),
                    Err(frame) => {
                        let trailers = frame.into_trailers().unwrap_or_default();
                        return Poll::Ready(self.stream.send_trailers(trailers).ok());
                    }
                },
                Some(Err(_)) => {
                    self.stream.send_reset(Reason::INTERNAL_ERROR);
                    return Poll::Ready(None);
                }
            };
            let sent = self.stream.send_data(self.counted(chunk), is_last).ok();
            if is_last || sent.is_none() {
                return Poll::Ready(sent);
            }
            if self.backlog.is_some() {
                ready!(turns::poll_time_left(cx));
            }
        }
    }

    fn counted(&self, chunk: Chunk) -> Outgoing {
        let bytes = chunk.remaining() + FRAME_BYTES;
        let counted_in = self.backlog.clone().map(|backlog| {
            backlog.bytes.fetch_add(bytes, SeqCst);
            (backlog, bytes)
        });
        Outgoing { chunk, _room: self.party.overdraw(Budget::Sending, bytes), counted_in }
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(backlog) = &self.backlog else { return Poll::Ready(()) };
        let most = match self.party.standing(Budget::Sending) {
            Standing::WithinShare => BACKLOG_BYTES,
            // One chunk at a time, so that streams which are read pass those which are not.
            Standing::OverShare => 1,
            Standing::Overdrawn => {
                let _never_ready =
                    self.retry.insert(Box::pin(sleep(OVERDRAWN_RETRY))).poll_unpin(cx);
                return Poll::Pending;
            }
        };
        if backlog.bytes.load(SeqCst) >= most {
            backlog.sender.register(cx.waker());
        }
        if backlog.bytes.load(SeqCst) < most { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.body.deadline() else { return Poll::Pending };
        self.deadline.get_or_insert_with(|| Box::pin(sleep_until(deadline))).poll_unpin(cx)
    }
}
