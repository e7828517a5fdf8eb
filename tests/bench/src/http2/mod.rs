//! A minimal gRPC client that costs far less than any server it measures.
//!
//! It answers all the replies of one read with one write, and allocates nothing for a call.
//! A failed call is an event. A frame that it does not expect is a panic.

mod hpack;
mod inbox;
mod outbox;

use std::future::poll_fn;
use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use quorate_harness::{Io, Target};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpSocket;

pub(crate) use inbox::Event;
use inbox::Inbox;
pub(crate) use outbox::Outbox;

const FRAME_HEADER_BYTES: usize = 9;
pub(crate) const MESSAGE_HEADER_BYTES: usize = 5;
/// The protocol's default, which neither side needs to raise.
const MAX_FRAME_BYTES: usize = 16 << 10;
const DEFAULT_WINDOW: i64 = 65_535;
/// The most that grpc-go's clients grow their windows to.
pub(crate) const RECEIVE_WINDOW: u32 = 16 << 20;

mod frame {
    pub(super) const DATA: u8 = 0;
    pub(super) const HEADERS: u8 = 1;
    pub(super) const RST_STREAM: u8 = 3;
    pub(super) const SETTINGS: u8 = 4;
    pub(super) const PING: u8 = 6;
    pub(super) const GOAWAY: u8 = 7;
    pub(super) const WINDOW_UPDATE: u8 = 8;

    pub(super) const END_STREAM: u8 = 1;
    pub(super) const ACK: u8 = 1;
    pub(super) const END_HEADERS: u8 = 4;

    pub(super) const SETTING_INITIAL_WINDOW: [u8; 2] = [0, 4];
}

/// Appends the message that `encode` appends, behind gRPC's header.
pub(crate) fn put_framed(out: &mut Vec<u8>, encode: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + MESSAGE_HEADER_BYTES;
    out.resize(start, 0);
    encode(out);
    let length = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
}

pub(crate) struct Connection {
    io: Box<dyn Io>,
    inbox: Inbox,
    pub(crate) outbox: Outbox,
}

impl Connection {
    pub(crate) async fn open(target: &Target, token: Option<&str>) -> Self {
        let io = target.connect("h2").await.expect("a connection");
        let mut connection = Self { io, inbox: Inbox::new(), outbox: Outbox::new(target, token) };
        while !connection.inbox.has_settings() {
            connection.turn(|_, _| {}).await;
        }
        connection
    }

    /// Connects from this address, without TLS, and does not wait for the server's settings.
    pub(crate) async fn open_from(source: Ipv4Addr, target: &Target) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        let stream = socket.connect(target.authority().parse().expect("an IP and a port")).await?;
        stream.set_nodelay(true)?;
        Ok(Self { io: Box::new(stream), inbox: Inbox::new(), outbox: Outbox::new(target, None) })
    }

    /// Sends what is queued, and reads nothing.
    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        while !self.outbox.unsent().is_empty() {
            let sent = self.io.write(self.outbox.unsent()).await?;
            self.outbox.mark_sent(sent);
        }
        self.io.flush().await
    }

    /// Sends what is queued, reads once, and hands each event in that read to `handle`.
    pub(crate) async fn turn(&mut self, handle: impl FnMut(&mut Outbox, Event)) {
        self.try_turn(handle).await.expect("the connection holds");
    }

    /// A `turn` that may lose the connection. If it is dropped unfinished, no event is lost.
    pub(crate) async fn try_turn(
        &mut self,
        handle: impl FnMut(&mut Outbox, Event),
    ) -> io::Result<()> {
        poll_fn(|context| self.poll_io(context)).await?;
        self.inbox.dispatch(&mut self.outbox, handle)
    }

    fn poll_io(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        let mut io = Pin::new(&mut self.io);
        // Reading goes on while writing is blocked, or both sides could wait for each other.
        while !self.outbox.unsent().is_empty()
            && let Poll::Ready(sent) = io.as_mut().poll_write(context, self.outbox.unsent())?
        {
            self.outbox.mark_sent(sent);
        }
        let _ = io.as_mut().poll_flush(context)?;
        let mut space = ReadBuf::new(self.inbox.space());
        ready!(io.poll_read(context, &mut space))?;
        let received = space.filled().len();
        self.inbox.mark_received(received);
        Poll::Ready(if received == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }
}
