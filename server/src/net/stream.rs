//! One connection, whatever carries it.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

use super::bulk_reader::BulkReader;

/// TLS buffers what is written: flush it.
pub(crate) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream<Stream>>),
    BelowTls(Box<BulkReader<Stream>>),
}

impl Stream {
    pub(super) fn below_tls(self) -> Self {
        Self::BelowTls(BulkReader::new(self).into())
    }

    /// When the certificate that the other end presented expires, in Unix seconds.
    pub(crate) fn certificate_expiry(&self) -> Option<i64> {
        let Self::Tls(tls) = self else { return None };
        super::tls::expiry(tls.get_ref().1.peer_certificates()?.first()?)
    }

    /// Makes the calling runtime the one that waits for the socket, in place of the one that did.
    pub(crate) fn move_to_this_runtime(&mut self) -> io::Result<()> {
        match self {
            Self::Tcp(tcp) => *tcp = TcpStream::from_std(tcp.as_fd().try_clone_to_owned()?.into())?,
            Self::Unix(unix) => {
                *unix = UnixStream::from_std(unix.as_fd().try_clone_to_owned()?.into())?;
            }
            Self::Tls(tls) => tls.get_mut().0.move_to_this_runtime()?,
            Self::BelowTls(reader) => reader.source.move_to_this_runtime()?,
        }
        Ok(())
    }
}

macro_rules! delegate {
    ($stream:expr, $inner:ident => $call:expr) => {
        match $stream {
            Stream::Tcp($inner) => $call,
            Stream::Unix($inner) => $call,
            Stream::Tls($inner) => $call,
            Stream::BelowTls(reader) => {
                let $inner = &mut reader.source;
                $call
            }
        }
    };
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).poll_read(cx, buffer),
            Stream::Unix(inner) => Pin::new(inner).poll_read(cx, buffer),
            Stream::Tls(inner) => Pin::new(inner).poll_read(cx, buffer).map_err(super::tls::reword),
            Stream::BelowTls(inner) => Pin::new(inner).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.get_mut(), inner => Pin::new(inner).poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.get_mut(), inner => Pin::new(inner).poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.get_mut(), inner => Pin::new(inner).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.get_mut(), inner => Pin::new(inner).poll_shutdown(cx))
    }
}
