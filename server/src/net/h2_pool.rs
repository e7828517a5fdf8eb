//! HTTP/2 connections to one URL: one, and more while the server limits the streams on each.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::Request;
use parking_lot::Mutex;

use super::{Alpn, Dialer, Url};

/// All that a reader who has stalled costs, beside the message in hand.
const STREAM_WINDOW: u32 = 256 << 10;
/// The most that HTTP/2 allows, so that stalled readers do not hold up the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// For the server to say how many streams it takes.
const SETTINGS_TIMEOUT: Duration = Duration::from_secs(10);

/// Dials on first use, and again after a connection is lost.
pub(super) struct H2Pool {
    dialer: Dialer,
    pub url: Url,
    lanes: Mutex<Vec<Lane>>,
}

/// Shared from its start, so that concurrent calls wait for one attempt together.
type Dial = Shared<BoxFuture<'static, Result<Connection, String>>>;

#[derive(Clone)]
struct Lane {
    connection: Dial,
    slots: Slot,
}

#[derive(Clone)]
struct Connection {
    sender: SendRequest<Bytes>,
    max_streams: usize,
}

/// Counts one stream against its connection's limit until it is dropped.
#[derive(Clone, Default)]
pub(super) struct Slot(Arc<()>);

pub(super) struct OpenStream {
    pub response: ResponseFuture,
    pub sender: SendStream<Bytes>,
    pub slot: Slot,
}

impl Lane {
    fn streams(&self) -> usize {
        Arc::strong_count(&self.slots.0) - 1
    }

    fn has_failed(&self) -> bool {
        match self.connection.peek() {
            Some(outcome) => outcome.is_err(),
            None => matches!(self.connection.clone().now_or_never(), Some(Err(_))),
        }
    }

    /// While the dial lasts there is no telling, so calls wait for it and then look again.
    fn may_have_room(&self) -> bool {
        !matches!(self.connection.peek(), Some(Ok(open)) if self.streams() >= open.max_streams)
    }
}

impl H2Pool {
    pub(super) fn new(dialer: Dialer, url: Url) -> Self {
        Self { dialer, url, lanes: Mutex::default() }
    }

    /// `Err` holds the reason why nothing was sent.
    pub(super) async fn open(
        &self,
        request: impl Fn() -> Request<()>,
    ) -> Result<OpenStream, String> {
        let mut has_dialed = false;
        loop {
            let Lane { connection, slots: slot } = self.choose();
            let sent = match connection.peek() {
                Some(Ok(open)) => open.sender.clone().send_request(request(), false),
                _ => {
                    drop(slot);
                    has_dialed = true;
                    connection.clone().await.inspect_err(|_| self.forget(&connection))?;
                    continue;
                }
            };
            match sent {
                Ok((response, sender)) => return Ok(OpenStream { response, sender, slot }),
                Err(error) => {
                    self.forget(&connection);
                    if has_dialed {
                        return Err(self.describe(&error));
                    }
                }
            }
        }
    }

    /// The first lane with room. Of the idle ones behind it one is kept, so that calls which come
    /// and go at the limit do not each dial.
    fn choose(&self) -> Lane {
        let mut lanes = self.lanes.lock();
        // A dial that failed after its callers had gone says nothing about now.
        lanes.retain(|lane| !lane.has_failed());
        let index = lanes.iter().position(Lane::may_have_room).unwrap_or_else(|| {
            lanes.push(self.dial());
            lanes.len() - 1
        });
        let mut idle = 0;
        let is_surplus = |lane: &mut Lane| {
            idle += usize::from(lane.streams() == 0);
            lane.streams() == 0 && idle > 1
        };
        lanes.extract_if(index + 1.., is_surplus).for_each(drop);
        lanes[index].clone()
    }

    fn forget(&self, connection: &Dial) {
        self.lanes.lock().retain(|lane| !lane.connection.ptr_eq(connection));
    }

    fn dial(&self) -> Lane {
        // A task, so that the dial runs to its end even if the calls that wanted it are dropped.
        let task = tokio::spawn(connect(self.dialer.clone(), self.url.clone()));
        let connection = task.map(|ended| ended.map_err(|error| error.to_string())?);
        Lane { connection: connection.boxed().shared(), slots: Slot::default() }
    }

    pub(super) fn describe(&self, error: &h2::Error) -> String {
        describe(&self.dialer, &self.url, error)
    }
}

async fn connect(dialer: Dialer, url: Url) -> Result<Connection, String> {
    let stream = dialer.dial(&url, Alpn::H2).await.map_err(|error| error.to_string())?;
    let (sender, mut driver) = h2::client::Builder::new()
        .enable_push(false)
        // Or the small events that stalled readers leave unread would end the connection.
        .data_frame_budget(usize::MAX)
        .initial_max_send_streams(0)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(stream)
        .await
        .map_err(|error| describe(&dialer, &url, &error))?;
    let settings = poll_fn(|context| match driver.poll_unpin(context) {
        Poll::Ready(Err(error)) => Poll::Ready(Err(describe(&dialer, &url, &error))),
        Poll::Ready(Ok(())) => Poll::Ready(Err(format!("{url} closed the connection"))),
        Poll::Pending => match driver.max_concurrent_send_streams() {
            0 => Poll::Pending,
            limit => Poll::Ready(Ok(limit)),
        },
    });
    let max_streams = tokio::time::timeout(SETTINGS_TIMEOUT, settings)
        .await
        .map_err(|_| format!("{url} did not begin HTTP/2 in {SETTINGS_TIMEOUT:?}"))??;
    tokio::spawn(driver);
    Ok(Connection { sender, max_streams })
}

fn describe(dialer: &Dialer, url: &Url, error: &h2::Error) -> String {
    let cause = error.get_io().map_or_else(|| error.to_string(), |error| dialer.explain(error));
    format!("the connection to {url} failed: {cause}")
}
