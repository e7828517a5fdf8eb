//! A request's body.
//!
//! h2 keeps each unread frame in a slot of some 300 bytes, so a window full of small messages would
//! take twenty times its size. While a call is not reading, its frames are packed here. The window
//! opens only as the call reads, which slows the client down.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::net::BoxError;
use crate::service::Party;
use crate::service::shares::Unfinished;

const TAKEN_AT_ONCE: usize = 16 << 10;

pub(in crate::api) enum RequestBody {
    Http1(Incoming),
    /// Both handles are used by one task, so the lock is never contended.
    Http2(Arc<Mutex<Unread>>),
}

pub(in crate::api) struct Unread {
    stream: RecvStream,
    packed: BytesMut,
    held: Unfinished,
    /// It follows what is packed.
    end: Option<Result<(), BoxError>>,
    reader: Option<Waker>,
}

/// The connection's end of a body.
pub(super) struct Inflow(Weak<Mutex<Unread>>);

impl Inflow {
    pub(super) fn open(stream: RecvStream, party: &Party) -> (RequestBody, Self) {
        let (packed, held) = (BytesMut::new(), Unfinished::of(party));
        let unread = Arc::new(Mutex::new(Unread { stream, packed, held, end: None, reader: None }));
        let inflow = Self(Arc::downgrade(&unread));
        (RequestBody::Http2(unread), inflow)
    }

    /// Passes on what polling the call has given.
    pub(super) fn pack_if_pending<T>(&self, polled: Poll<T>, cx: &mut Context<'_>) -> Poll<T> {
        if polled.is_pending()
            && let Some(unread) = self.0.upgrade()
        {
            unread.lock().pack(cx);
        }
        polled
    }
}

impl Unread {
    fn pack(&mut self, cx: &mut Context<'_>) {
        while self.end.is_none()
            && let Poll::Ready(data) = self.stream.poll_data(cx)
        {
            match data {
                Some(Ok(data)) => {
                    self.packed.extend_from_slice(&data);
                    self.end = self.held.grow_to(self.packed.len()).err().map(|it| Err(it.into()));
                }
                Some(Err(error)) => self.end = Some(Err(error.into())),
                None => self.end = Some(Ok(())),
            }
            self.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, BoxError>>> {
        let data = if self.packed.len() > TAKEN_AT_ONCE {
            self.packed.split_to(TAKEN_AT_ONCE).freeze()
        } else if !self.packed.is_empty() {
            self.held.clear();
            std::mem::take(&mut self.packed).freeze()
        } else if let Some(end) = &mut self.end {
            return Poll::Ready(std::mem::replace(end, Ok(())).err().map(Err));
        } else {
            let polled = self.stream.poll_data(cx);
            self.reader = polled.is_pending().then(|| cx.waker().clone());
            let Some(data) = ready!(polled) else {
                self.end = Some(Ok(()));
                return Poll::Ready(None);
            };
            data?
        };
        let _stream_has_ended = self.stream.flow_control().release_capacity(data.len());
        Poll::Ready(Some(Ok(data)))
    }
}

impl Drop for Unread {
    /// Or the connection's window would stay that much smaller.
    fn drop(&mut self) {
        if !self.packed.is_empty() {
            let _stream_has_ended = self.stream.flow_control().release_capacity(self.packed.len());
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(BoxError::from),
            Self::Http2(unread) => unread.lock().poll_data(cx).map_ok(Frame::data),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2(_) => SizeHint::default(),
        }
    }
}
