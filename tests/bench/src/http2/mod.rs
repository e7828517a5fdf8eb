//! A minimal gRPC client that costs far less than any server it measures.
//!
//! It answers all the replies of one read with one write, and allocates nothing for a call.
//! Anything unexpected, a status other than OK included, is a panic.

mod hpack;
mod inbox;
mod outbox;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use quorate_harness::{Io, Target};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) use inbox::Event;
use inbox::Inbox;
pub(crate) use outbox::Outbox;

const FRAME_HEADER_BYTES: usize = 9;
const MESSAGE_HEADER_BYTES: usize = 5;
/// The protocol's default, which neither side needs to raise.
const MAX_FRAME_BYTES: usize = 16 << 10;
const DEFAULT_WINDOW: i64 = 65_535;
/// The most that grpc-go's clients grow their windows to.
const RECEIVE_WINDOW: u32 = 16 << 20;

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

    /// Sends what is queued, reads once, and hands each event in that read to `handle`.
    pub(crate) async fn turn(&mut self, handle: impl FnMut(&mut Outbox, Event)) {
        poll_fn(|context| self.poll_io(context)).await.expect("the connection holds");
        self.inbox.dispatch(&mut self.outbox, handle);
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
