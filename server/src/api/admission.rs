//! Holds each call against its client's limits, and its share of all calls.

use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{DeleteRangeRequest, RequestOp, TxnRequest};
use tokio::time::{Sleep, sleep};

use crate::service::shares::{Booking, CALL_BYTES, Standing, turns};
use crate::service::{Budget, Party, Replies, Reply, Requests, Room, RpcResult, decode};
use crate::state::check::is_read_only;

const ASK_AGAIN: Duration = Duration::from_secs(1);

/// The call holds the room while it runs.
pub(super) fn admit(party: &Party, request_bytes: usize) -> RpcResult<Room> {
    party.admit_request()?;
    make_room(party, request_bytes)
}

/// With the time for which the call is to wait first.
pub(super) fn admit_unary(
    party: &Party,
    method: Method,
    request: &Bytes,
) -> RpcResult<(Room, Duration)> {
    let booked = party.has_rates().then(|| {
        should_wait(method, request).then(|| party.book_request(Booking::Call, request.len()))
    });
    match booked.flatten().flatten() {
        Some(delay) => Ok((make_room(party, request.len())?, delay)),
        None => Ok((admit(party, request.len())?, Duration::ZERO)),
    }
}

/// Reads that began together were all admitted before the size of any was known.
pub(super) fn admit_reply(
    party: &Party,
    method: Method,
    request: &Bytes,
    reply: Reply,
) -> RpcResult<Reply> {
    let had_no_effect = || match method {
        Method::Txn => decode(request.clone()).is_ok_and(|txn| is_read_only(&txn)),
        _ => method == Method::Range,
    };
    if party.has_rates() && reply.len() > CALL_BYTES && had_no_effect() {
        party.admit_reply(request.len())?;
    }
    party.note_bytes(reply.len());
    Ok(reply)
}

/// A refusal of these would hurt others: a lock would stay held, or a user who has no limit could
/// not log in from a busy address.
fn should_wait(method: Method, request: &Bytes) -> bool {
    let is_of_one_key =
        |delete: &DeleteRangeRequest| delete.range_end.is_empty() && !delete.prev_kv;
    match method {
        // No lock has so long a name.
        _ if request.len() > CALL_BYTES => false,
        Method::Unlock | Method::Resign | Method::LeaseRevoke | Method::Authenticate => true,
        Method::DeleteRange => decode(request.clone()).is_ok_and(|it| is_of_one_key(&it)),
        Method::Txn => decode(request.clone()).is_ok_and(|txn: TxnRequest| {
            txn.failure.is_empty() && txn.compare.iter().all(|it| it.range_end.is_empty())
                && matches!(&txn.success[..], [RequestOp { request: Some(Request::RequestDeleteRange(it)) }] if is_of_one_key(it))
        }),
        _ => false,
    }
}

pub(super) fn admit_stream(party: &Party, method: Method) -> RpcResult<Room> {
    match method {
        // No operator's limit applies, since it would end leases that are in use.
        Method::LeaseKeepAlive => party.take(Budget::Calls, CALL_BYTES),
        // Clients give a watch up for good if its stream is refused. Its requests wait instead.
        Method::Watch | Method::Observe if !party.is_blocked() => make_room(party, 0),
        _ => admit(party, 0),
    }
}

fn make_room(party: &Party, request_bytes: usize) -> RpcResult<Room> {
    party.note_bytes(request_bytes);
    // Small replies are made without asking for room, so they are bounded here.
    if party.standing(Budget::Sending) == Standing::Overdrawn {
        return Err(party.refuse(Budget::Sending));
    }
    // A write is held as it came, and again as an entry.
    party.take(Budget::Calls, CALL_BYTES + 2 * request_bytes)
}

enum Pace {
    GoAfter(Duration),
    AskAfter(Duration),
}

const AT_ONCE: Pace = Pace::GoAfter(Duration::ZERO);

pub(super) fn paced_requests(party: &Party, method: Method, requests: Requests) -> Requests {
    let booked = |party: &Party, len| {
        party.book_request(Booking::OnStream, len).map_or(Pace::AskAfter(ASK_AGAIN), Pace::GoAfter)
    };
    match method {
        Method::LeaseKeepAlive => requests,
        Method::Watch | Method::Observe => paced(party.clone(), requests, Bytes::len, booked),
        // Its one request has been admitted with the call.
        _ => paced(party.clone(), requests, Bytes::len, |_, _| AT_ONCE),
    }
}

pub(super) fn paced_replies(party: &Party, method: Method, replies: Replies) -> Replies {
    match method {
        Method::LeaseKeepAlive => replies,
        _ => paced(party.clone(), replies, Reply::len, |party, _| {
            party.delay_of_reply().map_or(AT_ONCE, Pace::AskAfter)
        }),
    }
}

/// A stream cannot refuse one message, so a message that is over the limit waits.
fn paced<T: Send + 'static>(
    party: Party,
    mut messages: BoxStream<'static, RpcResult<T>>,
    len_of: fn(&T) -> usize,
    pace: fn(&Party, usize) -> Pace,
) -> BoxStream<'static, RpcResult<T>> {
    let (mut held, mut pause) = (None, None::<Pin<Box<Sleep>>>);
    let mut has_just_given = false;
    stream::poll_fn(move |cx| {
        loop {
            // Not every message leads to a reply, where the turn would be looked at.
            if std::mem::take(&mut has_just_given) {
                ready!(turns::poll_time_left(cx));
            }
            if let Some(timer) = &mut pause {
                ready!(timer.poll_unpin(cx));
            }
            let (message, may_go) = match held.take() {
                Some(held) => held,
                None => match ready!(messages.poll_next_unpin(cx)) {
                    Some(Ok(message)) => (message, false),
                    end => return Poll::Ready(end),
                },
            };
            (held, pause) = match if may_go { AT_ONCE } else { pace(&party, len_of(&message)) } {
                Pace::GoAfter(Duration::ZERO) => {
                    party.note_bytes(len_of(&message));
                    (has_just_given, pause) = (true, None);
                    return Poll::Ready(Some(Ok(message)));
                }
                Pace::GoAfter(delay) => (Some((message, true)), Some(Box::pin(sleep(delay)))),
                Pace::AskAfter(delay) => (Some((message, false)), Some(Box::pin(sleep(delay)))),
            };
        }
    })
    .boxed()
}
