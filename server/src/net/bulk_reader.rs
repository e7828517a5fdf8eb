//! rustls asks its socket for 4 KiB at a time, which for large values is most of the system calls.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_util::io::poll_read_buf;

const AHEAD_BYTES: usize = 64 << 10;

/// Unlike a `BufReader`, it holds memory only while it holds data. Most connections are idle.
pub(crate) struct BulkReader<S> {
    pub(super) source: S,
    ahead: Bytes,
    /// The last read had all that was asked for, so more has probably arrived.
    expects_more: bool,
}

impl<S> BulkReader<S> {
    pub(super) fn new(source: S) -> Self {
        Self { source, ahead: Bytes::new(), expects_more: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BulkReader<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { source, ahead, expects_more } = self.get_mut();
        if ahead.is_empty() && *expects_more {
            let mut fresh = Vec::with_capacity(AHEAD_BYTES);
            ready!(poll_read_buf(Pin::new(source), cx, &mut fresh))?;
            *ahead = fresh.into();
        } else if ahead.is_empty() {
            ready!(Pin::new(source).poll_read(cx, buffer))?;
        }
        let len = ahead.len().min(buffer.remaining());
        buffer.put_slice(&ahead[..len]);
        ahead.advance(len);
        if ahead.is_empty() {
            *ahead = Bytes::new();
        }
        *expects_more = buffer.remaining() == 0;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn it_gives_every_byte_once_and_holds_only_what_is_unread() {
        let (mut writer, source) = duplex(1 << 20);
        let (mut reader, mut piece) = (BulkReader::new(source), [0; 4096]);
        for len in [1, 4095, 4096, 4097, 8192, AHEAD_BYTES + 4096, 200_001, 7] {
            let sent: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
            writer.write_all(&sent).await.unwrap();
            let (mut received, mut has_read_ahead) = (Vec::new(), false);
            while received.len() < len {
                let read = reader.read(&mut piece).await.unwrap();
                assert_ne!(read, 0);
                received.extend_from_slice(&piece[..read]);
                has_read_ahead |= !reader.ahead.is_empty();
            }
            assert!(received == sent && reader.ahead.is_empty());
            assert!(has_read_ahead || len <= 8192);
        }
        writer.write_all(&piece).await.unwrap();
        drop(writer);
        assert_eq!(reader.read(&mut piece).await.unwrap(), 4096);
        assert_eq!(reader.read(&mut piece).await.unwrap(), 0);
    }
}
