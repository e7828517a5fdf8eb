//! Sends a response on an HTTP/2 stream, only a little ahead of the client.

use std::convert::identity;
use std::io::IoSlice;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use futures_util::task::AtomicWaker;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::Response;
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame};
use tokio::time::{Instant, Sleep, sleep_until};

use super::stall::Stall;
use crate::api::grpc::{Chunk, ResponseBody, bare_chunk};
use crate::net::BoxError;
use crate::service::shares::{Standing, turns};
use crate::service::{Budget, Party, Room};

const BACKLOG_BYTES: usize = 256 << 10;
const PART_BYTES: usize = 64 << 10;
/// What h2 takes to keep a frame.
const FRAME_BYTES: usize = 384;

/// What one stream has handed to h2, and h2 has yet to write.
#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    /// All that h2 has ever written.
    written: AtomicUsize,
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
        self.counted_in
            .iter()
            .for_each(|(backlog, _)| _ = backlog.written.fetch_add(count, SeqCst));
    }
}

pub(super) struct Outflow {
    stream: SendStream<Outgoing>,
    body: ResponseBody,
    /// Of a chunk that is handed over in parts.
    rest: Option<Chunk>,
    party: Party,
    /// `None` for a small reply, which is handed over and forgotten.
    backlog: Option<Arc<Backlog>>,
    /// h2 has it all. The call stays until that is written, so that it can still be broken off.
    is_handed_over: bool,
    stall: Stall,
    deadline: Option<Instant>,
    deadline_timer: Option<Pin<Box<Sleep>>>,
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
    let deadline = body.deadline();
    let backlog = (!body.is_small()).then(Arc::default);
    (!is_all).then_some(Outflow {
        stream,
        body,
        rest: None,
        party,
        backlog,
        is_handed_over: false,
        stall: Stall::default(),
        deadline,
        deadline_timer: None,
    })
}

impl Outflow {
    /// `None` if the stream was cut short.
    pub(super) fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Option<()>> {
        loop {
            match self.backlog.clone() {
                None if self.is_handed_over => return Poll::Ready(Some(())),
                None => {}
                Some(backlog) if self.is_handed_over && backlog.bytes.load(SeqCst) == 0 => {
                    return Poll::Ready(Some(()));
                }
                Some(_) if self.stream.poll_reset(cx).is_ready() => return Poll::Ready(None),
                Some(backlog) if self.poll_room(&backlog, cx).is_pending() => {
                    return self.poll_giving_up(&backlog, cx).map(|()| None);
                }
                Some(_) if self.is_handed_over => continue,
                Some(_) => {}
            }
            let (chunk, is_last) = match self.poll_frame(cx) {
                Poll::Pending => {
                    match self.backlog.clone().filter(|it| it.bytes.load(SeqCst) > 0) {
                        Some(backlog) => return self.poll_giving_up(&backlog, cx).map(|()| None),
                        None => return Poll::Pending,
                    }
                }
                Poll::Ready(None) => (bare_chunk(Bytes::new()), true),
                Poll::Ready(Some(Ok(frame))) => match frame.into_data() {
                    Ok(chunk) => (chunk, self.rest.is_none() && self.body.is_end_stream()),
                    Err(frame) => {
                        if self
                            .stream
                            .send_trailers(frame.into_trailers().unwrap_or_default())
                            .is_err()
                        {
                            return Poll::Ready(None);
                        }
                        self.hand_over();
                        continue;
                    }
                },
                Poll::Ready(Some(Err(_))) => {
                    self.stream.send_reset(Reason::INTERNAL_ERROR);
                    return Poll::Ready(None);
                }
            };
            if self.stream.send_data(self.counted(chunk), is_last).is_err() {
                return Poll::Ready(None);
            }
            if is_last {
                self.hand_over();
            } else if self.backlog.is_some() && !self.has_only_status_left() {
                ready!(turns::poll_time_left(cx));
            }
        }
    }

    /// A reset does not free the frame that h2 is writing. So of a large chunk, which may hold much
    /// room, h2 gets only copies.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        let mut rest = match self.rest.take() {
            Some(rest) => rest,
            None => match ready!(Pin::new(&mut self.body).poll_frame(cx)?).map(Frame::into_data) {
                Some(Ok(chunk)) if chunk.remaining() > BACKLOG_BYTES => chunk,
                other => {
                    return Poll::Ready(other.map(|it| Ok(it.map_or_else(identity, Frame::data))));
                }
            },
        };
        let mut part = Vec::with_capacity(rest.remaining().min(PART_BYTES));
        part.put((&mut rest).take(PART_BYTES));
        self.rest = rest.has_remaining().then_some(rest);
        Poll::Ready(Some(Ok(Frame::data(bare_chunk(part.into())))))
    }

    fn has_only_status_left(&self) -> bool {
        self.rest.is_none() && self.body.has_only_status_left()
    }

    fn hand_over(&mut self) {
        (self.is_handed_over, self.body) = (true, ResponseBody::Empty);
    }

    fn counted(&self, chunk: Chunk) -> Outgoing {
        let bytes = chunk.remaining() + FRAME_BYTES;
        let counted_in = self.backlog.clone().map(|backlog| {
            backlog.bytes.fetch_add(bytes, SeqCst);
            (backlog, bytes)
        });
        Outgoing { chunk, _room: self.party.overdraw(Budget::Sending, bytes), counted_in }
    }

    fn poll_room(&self, backlog: &Backlog, cx: &mut Context<'_>) -> Poll<()> {
        let most = match self.party.standing(Budget::Sending) {
            _ if self.is_handed_over => 1,
            _ if self.has_only_status_left() => usize::MAX,
            Standing::WithinShare => BACKLOG_BYTES,
            // One chunk at a time, so that streams which are read pass those which are not.
            Standing::OverShare => 1,
            Standing::Overdrawn => 0,
        };
        if backlog.bytes.load(SeqCst) >= most {
            backlog.sender.register(cx.waker());
        }
        if backlog.bytes.load(SeqCst) < most { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Ready once the stream has been reset, which frees all that h2 holds of it.
    fn poll_giving_up(&mut self, backlog: &Backlog, cx: &mut Context<'_>) -> Poll<()> {
        let reason = if self.poll_deadline(cx).is_ready() {
            Reason::CANCEL
        } else {
            ready!(self.stall.poll(cx, backlog.written.load(SeqCst), &self.party));
            // Clients resume a watch after this one, and do not repeat a write.
            Reason::INTERNAL_ERROR
        };
        self.stream.send_reset(reason);
        Poll::Ready(())
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(deadline) = self.deadline else { return Poll::Pending };
        self.deadline_timer.get_or_insert_with(|| Box::pin(sleep_until(deadline))).poll_unpin(cx)
    }
}
