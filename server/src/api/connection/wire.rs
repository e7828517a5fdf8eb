//! The socket as h2 and hyper see it. h2 writes and flushes every DATA frame by itself; here writes are
//! gathered until the connection's task has nothing more to do, or its turn is over.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use super::authority::{AuthorityMask, PREFACE};
use crate::net::BoxError;
use crate::service::shares::turns;

const GATHER_BYTES: usize = 128 << 10;
/// A larger buffer is given back once the traffic no longer fills it.
const KEEP_BYTES: usize = 16 << 10;

/// Both handles are used by one task, so the lock is never contended.
pub(super) struct Wire<S>(Arc<Mutex<Shared<S>>>);

struct Shared<S> {
    stream: S,
    mask: AuthorityMask,
    /// What was read to tell the protocol.
    greeting: Bytes,
    last_heard: Instant,
    gathered: Vec<u8>,
    sent: usize,
    /// All that the socket has ever taken.
    written: usize,
}

impl<S> Clone for Wire<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> Wire<S> {
    pub(super) fn new(stream: S) -> Self {
        let shared = Shared {
            stream,
            mask: AuthorityMask::default(),
            greeting: Bytes::new(),
            last_heard: Instant::now(),
            gathered: Vec::new(),
            sent: 0,
            written: 0,
        };
        Self(Arc::new(Mutex::new(shared)))
    }

    /// If output waits for the socket, a number that changes when the socket takes some.
    pub(super) fn blocked_at(&self) -> Option<usize> {
        let shared = self.0.lock();
        (!shared.gathered.is_empty()).then_some(shared.written)
    }

    pub(super) fn last_heard(&self) -> Instant {
        self.0.lock().last_heard
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub(super) async fn is_http2(&self) -> io::Result<bool> {
        let (mut greeting, mut len) = ([0; PREFACE.len()], 0);
        while !self.0.lock().mask.knows_protocol() {
            match self.clone().read(&mut greeting[len..]).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => len += read,
            }
        }
        let mut shared = self.0.lock();
        shared.greeting = Bytes::copy_from_slice(&greeting[..len]);
        Ok(!shared.mask.is_http1())
    }

    /// The real flush. It passes `ended` on, unless the socket has failed.
    pub(super) fn send_gathered(
        &self,
        cx: &mut Context<'_>,
        ended: Poll<Result<(), BoxError>>,
    ) -> Poll<Result<(), BoxError>> {
        match self.0.lock().poll_send(cx) {
            Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
            _ => ended,
        }
    }

    /// Closing a socket with unread input resets it, which can destroy the reply that says why the
    /// input was refused. So the rest of an HTTP/1.1 request is read and dropped first.
    pub(super) async fn close(mut self) -> io::Result<()> {
        poll_fn(|cx| self.0.lock().poll_send(cx)).await?;
        self.shutdown().await?;
        if self.0.lock().mask.is_http1() {
            tokio::io::copy(&mut self, &mut tokio::io::sink()).await?;
        }
        Ok(())
    }
}

impl<S: AsyncWrite + Unpin> Shared<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.gathered.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.sent < self.gathered.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.gathered[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => {
                    (self.sent, self.written) =
                        (self.sent + written, self.written.wrapping_add(written))
                }
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        if self.gathered.capacity() > KEEP_BYTES.max(8 * self.sent) {
            self.gathered = Vec::new();
        }
        self.gathered.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        if !shared.greeting.is_empty() {
            let len = shared.greeting.len().min(buffer.remaining());
            buffer.put_slice(&shared.greeting.split_to(len));
            return Poll::Ready(Ok(()));
        }
        ready!(turns::poll_time_left(cx));
        let before = buffer.filled().len();
        ready!(Pin::new(&mut shared.stream).poll_read(cx, buffer))?;
        shared.last_heard = Instant::now();
        shared.mask.apply(&mut buffer.filled_mut()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut shared = self.0.lock();
        if shared.gathered.len() == GATHER_BYTES {
            ready!(turns::poll_time_left(cx));
            ready!(shared.poll_send(cx))?;
        }
        let before = shared.gathered.len();
        for slice in slices {
            let room = GATHER_BYTES - shared.gathered.len();
            shared.gathered.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        Poll::Ready(Ok(shared.gathered.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        ready!(shared.poll_send(cx))?;
        Pin::new(&mut shared.stream).poll_shutdown(cx)
    }
}
