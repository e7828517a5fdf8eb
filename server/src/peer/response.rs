//! Reads the HTTP response that carries a stream.
//!
//! hyper would hand over one chunk at a time, from another task. Here all that one read holds is
//! decoded at once, in place.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use http::header::TRANSFER_ENCODING;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use httparse::Status::{Complete, Partial};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, Sleep, sleep};

use super::handshake;
use crate::net::Stream;

const BUFFER_BYTES: usize = 128 << 10;
const LEAST_READ_BYTES: usize = BUFFER_BYTES / 4;
pub(super) const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 32;

/// What the body holds next.
#[derive(Clone, Copy)]
enum Expect {
    ChunkSize,
    ChunkData(u64),
    ChunkEnd,
    Unchunked,
    Nothing,
}

pub(super) struct ResponseReader<Io> {
    io: Io,
    buffer: BytesMut,
    expect: Expect,
    timeout: Duration,
    idle: Pin<Box<Sleep>>,
}

impl ResponseReader<Stream> {
    pub(super) fn move_to_this_runtime(&mut self) -> io::Result<()> {
        self.idle.set(sleep(self.timeout));
        self.io.move_to_this_runtime()
    }
}

impl<Io: AsyncRead + Unpin> ResponseReader<Io> {
    pub(super) fn new(io: Io, timeout: Duration) -> Self {
        let buffer = BytesMut::with_capacity(BUFFER_BYTES);
        Self { io, buffer, expect: Expect::Unchunked, timeout, idle: Box::pin(sleep(timeout)) }
    }

    pub(super) async fn head(&mut self) -> io::Result<(StatusCode, HeaderMap)> {
        loop {
            if let Some((status, headers)) = self.take_head()? {
                if handshake::text(&headers, &TRANSFER_ENCODING).eq_ignore_ascii_case("chunked") {
                    self.expect = Expect::ChunkSize;
                }
                return Ok((status, headers));
            }
            self.read().await?;
        }
    }

    fn take_head(&mut self) -> io::Result<Option<(StatusCode, HeaderMap)>> {
        let mut fields = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut fields);
        let not_http = || malformed("the reply is not HTTP/1.1; check the URL's scheme and port");
        let len = match head.parse(&self.buffer) {
            Ok(Complete(len)) => len,
            Ok(Partial) if self.buffer.len() < MAX_HEAD_BYTES => return Ok(None),
            _ => return Err(not_http()),
        };
        let status = StatusCode::from_u16(head.code.unwrap_or(0)).map_err(|_| not_http())?;
        let headers = head.headers.iter().filter_map(|field| {
            let name = HeaderName::try_from(field.name).ok()?;
            Some((name, HeaderValue::from_bytes(field.value).ok()?))
        });
        let headers = headers.collect();
        self.buffer.advance(len);
        Ok(Some((status, headers)))
    }

    /// Waits for more. A stream has no proper end, so any end is an error.
    pub(super) async fn read(&mut self) -> io::Result<usize> {
        let closed = || io::Error::new(ErrorKind::UnexpectedEof, "the peer closed the connection");
        if matches!(self.expect, Expect::Nothing) {
            return Err(closed());
        }
        self.buffer.reserve(LEAST_READ_BYTES);
        self.idle.as_mut().reset(Instant::now() + self.timeout);
        tokio::select! {
            biased;
            read = self.io.read_buf(&mut self.buffer) => match read? {
                0 => Err(closed()),
                len => Ok(len),
            },
            () = &mut self.idle => Err(io::Error::new(
                ErrorKind::TimedOut,
                format!("the peer sent nothing for {:?}", self.timeout),
            )),
        }
    }

    /// The next piece of the body that has already been read.
    pub(super) fn piece(&mut self) -> io::Result<Option<BytesMut>> {
        let bad_chunk = || malformed("the stream's HTTP chunks are malformed");
        while !self.buffer.is_empty() {
            match self.expect {
                Expect::ChunkSize => match httparse::parse_chunk_size(&self.buffer) {
                    Ok(Complete((_, 0))) => self.expect = Expect::Nothing,
                    Ok(Complete((line, size))) => {
                        self.buffer.advance(line);
                        self.expect = Expect::ChunkData(size);
                    }
                    Ok(Partial) if self.buffer.len() < MAX_HEAD_BYTES => break,
                    _ => return Err(bad_chunk()),
                },
                Expect::ChunkData(size) => {
                    let len = size.min(self.buffer.len() as u64);
                    self.expect =
                        if len == size { Expect::ChunkEnd } else { Expect::ChunkData(size - len) };
                    return Ok(Some(self.buffer.split_to(len as usize)));
                }
                Expect::ChunkEnd => match self.buffer.first_chunk() {
                    Some(b"\r\n") => {
                        self.buffer.advance(2);
                        self.expect = Expect::ChunkSize;
                    }
                    Some(_) => return Err(bad_chunk()),
                    None => break,
                },
                Expect::Unchunked => return Ok(Some(self.buffer.split())),
                Expect::Nothing => break,
            }
        }
        Ok(None)
    }

    /// The start of an error's text, if it came with the head.
    pub(super) fn excerpt(&mut self) -> String {
        handshake::excerpt(&self.piece().ok().flatten().unwrap_or_default())
    }
}

fn malformed(what: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}
