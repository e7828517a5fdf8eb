//! A call's replies and status, as a response body.

use std::io::Cursor;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use quorate_proto::{Code, RpcError};
use tokio::time::Instant;

use crate::net::grpc_frame::{self, HEADER_BYTES};
use crate::net::{self, BoxError};
use crate::service::shares::CALL_BYTES;
use crate::service::{Pieces, Replies, Reply, RpcResult};

const MAX_REPLY_BYTES: usize = i32::MAX as usize;

/// Bytes behind an optional message header, so that neither is copied to join them.
pub(in crate::api) type Chunk = Chain<Cursor<[u8; HEADER_BYTES]>, Bytes>;

fn first_chunk(len: usize, bytes: Bytes) -> Chunk {
    Cursor::new(grpc_frame::header(len)).chain(bytes)
}

pub(in crate::api) fn bare_chunk(bytes: Bytes) -> Chunk {
    let mut no_header = Cursor::new([0; HEADER_BYTES]);
    no_header.advance(HEADER_BYTES);
    no_header.chain(bytes)
}

/// The body of every response on the client listener.
pub(in crate::api) enum ResponseBody {
    Grpc(Outbound),
    Http(net::Body),
    Empty,
}

#[derive(Default)]
pub(in crate::api) struct Outbound {
    next: Option<Reply>,
    /// The rest of the message being sent.
    pieces: Option<Pieces>,
    /// Its length, until its header has gone out with its first piece.
    unannounced: Option<usize>,
    later: Option<Replies>,
    ended: bool,
    deadline: Option<Instant>,
}

impl Outbound {
    pub(super) fn unary(reply: Reply) -> RpcResult<Self> {
        Ok(Self { next: Some(fitting(reply)?), ..Self::default() })
    }

    pub(super) fn stream(replies: Replies) -> Self {
        Self { later: Some(replies), ..Self::default() }
    }

    pub(super) fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<RpcResult<Option<Chunk>>> {
        loop {
            while let Some(pieces) = &mut self.pieces {
                let piece = ready!(pieces.poll_next_unpin(cx)).transpose()?;
                self.pieces.take_if(|_| piece.is_none());
                let piece = piece.unwrap_or_default();
                match self.unannounced.take() {
                    Some(len) => return Poll::Ready(Ok(Some(first_chunk(len, piece)))),
                    None if piece.is_empty() => {}
                    None => return Poll::Ready(Ok(Some(bare_chunk(piece)))),
                }
            }
            let reply = match &mut self.later {
                None => self.next.take(),
                Some(later) => {
                    ready!(later.poll_next_unpin(cx)).transpose()?.map(fitting).transpose()?
                }
            };
            match reply {
                None => return Poll::Ready(Ok(None)),
                Some(Reply::Whole(bytes)) => {
                    return Poll::Ready(Ok(Some(first_chunk(bytes.len(), bytes))));
                }
                Some(Reply::Pieces { len, pieces }) => {
                    (self.unannounced, self.pieces) = (Some(len), Some(pieces));
                }
            }
        }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Frame<Chunk>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let status = match ready!(self.poll_chunk(cx)) {
            Ok(Some(chunk)) => return Poll::Ready(Some(Frame::data(chunk))),
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        self.ended = true;
        let mut trailers = HeaderMap::with_capacity(1);
        grpc_frame::write_status(&mut trailers, status.as_ref().copied());
        Poll::Ready(Some(Frame::trailers(trailers)))
    }
}

fn fitting(reply: Reply) -> RpcResult<Reply> {
    let len = reply.len();
    if len <= MAX_REPLY_BYTES {
        return Ok(reply);
    }
    let text =
        format!("grpc: trying to send message larger than max ({len} vs. {MAX_REPLY_BYTES})");
    Err(RpcError::new(Code::ResourceExhausted, text))
}

impl ResponseBody {
    /// Ask before it is polled.
    pub(in crate::api) fn is_small(&self) -> bool {
        match self {
            Self::Grpc(it) => {
                matches!(&it.next, Some(Reply::Whole(bytes)) if bytes.len() <= CALL_BYTES)
            }
            Self::Http(_) => false,
            Self::Empty => true,
        }
    }

    pub(in crate::api) fn has_only_status_left(&self) -> bool {
        matches!(self, Self::Grpc(Outbound { next: None, pieces: None, later: None, .. }))
    }

    /// After this, the client has no use for the rest.
    pub(in crate::api) fn deadline(&self) -> Option<Instant> {
        if let Self::Grpc(outbound) = self { outbound.deadline } else { None }
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        match self.get_mut() {
            Self::Grpc(outbound) => outbound.poll_frame(cx).map(|frame| frame.map(Ok)),
            Self::Http(body) => {
                Pin::new(body).poll_frame(cx).map_ok(|frame| frame.map_data(bare_chunk))
            }
            Self::Empty => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Grpc(outbound) => outbound.ended,
            Self::Http(body) => body.is_end_stream(),
            Self::Empty => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http(body) => body.size_hint(),
            Self::Grpc(_) | Self::Empty => SizeHint::default(),
        }
    }
}
