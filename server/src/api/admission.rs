//! Holds each call against its client's limits, and its share of all calls.

use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use quorate_proto::{Method, Shape};
use tokio::time::{Sleep, sleep};

use crate::service::shares::{CALL_BYTES, Standing, turns};
use crate::service::{Budget, Party, Replies, Reply, Requests, Room, RpcResult};

/// The call holds the room while it runs.
pub(super) fn admit(party: &Party, request_bytes: usize) -> RpcResult<Room> {
    party.admit_request()?;
    party.note_bytes(request_bytes);
    // Small replies are made without asking for room, so they are bounded here.
    if party.standing(Budget::Sending) == Standing::Overdrawn {
        return Err(party.refuse(Budget::Sending));
    }
    // A write is held as it came, and again as an entry.
    party.take(Budget::Calls, CALL_BYTES + 2 * request_bytes)
}

/// No operator's limit applies to renewals, since it would end leases that are in use.
pub(super) fn admit_stream(party: &Party, method: Method) -> RpcResult<Room> {
    match method {
        Method::LeaseKeepAlive => party.take(Budget::Calls, CALL_BYTES),
        _ => admit(party, 0),
    }
}

pub(super) fn paced_requests(party: &Party, method: Method, requests: Requests) -> Requests {
    match method {
        Method::LeaseKeepAlive => requests,
        // The one request of such a call has been admitted with it.
        _ if method.shape() != Shape::TwoWay => {
            paced(party.clone(), requests, Bytes::len, |_| None)
        }
        _ => paced(party.clone(), requests, Bytes::len, Party::delay_of_request),
    }
}

pub(super) fn paced_replies(party: &Party, method: Method, replies: Replies) -> Replies {
    match method {
        Method::LeaseKeepAlive => replies,
        _ => paced(party.clone(), replies, Reply::len, Party::delay_of_reply),
    }
}

/// A stream cannot refuse one message, so a message that is over the limit waits.
fn paced<T: Send + 'static>(
    party: Party,
    mut messages: BoxStream<'static, RpcResult<T>>,
    len_of: fn(&T) -> usize,
    delay: fn(&Party) -> Option<Duration>,
) -> BoxStream<'static, RpcResult<T>> {
    let (mut held, mut pause) = (None, None::<Pin<Box<Sleep>>>);
    let mut has_just_given = false;
    let next = move |cx: &mut std::task::Context| loop {
        // Not every message leads to a reply, where the turn would be looked at.
        if std::mem::take(&mut has_just_given) {
            ready!(turns::poll_time_left(cx));
        }
        if let Some(timer) = &mut pause {
            ready!(timer.poll_unpin(cx));
        }
        let message = match held.take() {
            Some(message) => message,
            None => match ready!(messages.poll_next_unpin(cx)) {
                Some(Ok(message)) => message,
                end => return Poll::Ready(end),
            },
        };
        pause = delay(&party).map(|delay| Box::pin(sleep(delay)));
        if pause.is_none() {
            party.note_bytes(len_of(&message));
            has_just_given = true;
            return Poll::Ready(Some(Ok(message)));
        }
        held = Some(message);
    };
    stream::poll_fn(next).boxed()
}
