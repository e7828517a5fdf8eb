//! The watches of one client's stream, kept so that another member can take them over with no gap
//! and no repeat.
//!
//! The proxy hands out the client's watch IDs itself. Toward a member a watch goes by a ticket that
//! is never used twice, so a late reply cannot be taken for another watch's.

mod feed;
mod pump;
mod reply;
mod shared;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    ResponseHeader, WatchCancelRequest, WatchCreateRequest, WatchProgressRequest, WatchRequest,
};
use quorate_proto::{Code, Method, NO_WATCH, RpcError};

use self::reply::{Fragments, WatchReply};
use self::shared::{Access, Bells};
use self::sharing::Seat;
use super::relay::{Conversation, RelayQueues};
use super::upstream::Upstream;
use crate::service::shares::WatchPlace;
use crate::service::{Party, RpcResult, decode};

pub(super) use shared::Sharer;
pub(super) use sharing::Groups;

type Ticket = i64;

#[derive(Default)]
pub(super) struct Watches {
    live: BTreeMap<Ticket, Watch>,
    /// By the client's ID. One that a member ended stays taken until the client cancels it too.
    tickets: HashMap<i64, Ticket>,
    /// Whose limit and share the watches count against.
    party: Option<Party>,
    last_ticket: Ticket,
    next_id: i64,
    /// The creations that the member has yet to answer, in order: a refusal names no watch.
    unconfirmed: VecDeque<Ticket>,
    /// Set while progress has been requested: the last ticket that the reply is sure to cover.
    progress_covers: Option<Ticket>,
    /// The client has been told of this revision, so a member that lags must report no less.
    told_revision: i64,
    /// For the replies that the proxy makes up.
    header: Option<ResponseHeader>,
    /// Both are `None` once the client has asked for progress.
    sharer: Option<Sharer>,
    access: Option<Access>,
    bells: Bells,
    /// The member's replies wait while this watch reads the last of its feed.
    returning: Option<Ticket>,
    /// The client's progress request waits until all watches are back on this stream.
    owes_progress: bool,
    /// A watch cannot go on. The stream ends with this once the others have settled.
    failure: Option<RpcError>,
}

/// Where a watch's events come from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// The member has yet to answer its creation.
    Pending,
    Own,
    /// Nowhere, until the member confirms the end of its own watch. That shows that its permission
    /// has held up to a moment when the feed was running. etcd may send a cancelled watch's last
    /// events without their `prev_kv`, so those are taken from the feed.
    Joining,
    Feed,
    /// The member has yet to say where the new watch starts.
    Returning,
    /// The feed up to this revision, and then its own stream.
    FeedUntil(i64),
}

struct Watch {
    /// As the client sent it.
    request: WatchCreateRequest,
    /// `None` until the client has been told that the watch exists.
    id: Option<i64>,
    /// The first revision that the client has not heard of.
    next: i64,
    /// The revision of its last event, or of its creation. The client can resume from there.
    told: i64,
    /// Events before this revision are repeats.
    overlap_until: Option<i64>,
    fragments: Fragments,
    source: Source,
    seat: Option<Seat>,
    /// Why the member cancelled the feed that it was reading.
    denial: Option<String>,
    _place: Option<WatchPlace>,
}

impl Watch {
    /// Whether it has got past the revision that it was asked to start at.
    fn has_begun(&self) -> bool {
        self.next > self.request.start_revision.max(1)
    }
}

impl Conversation for Watches {
    const METHOD: Method = Method::Watch;

    /// What follows a creation may name the new watch, so it waits until that has its ID.
    fn takes_request(&self) -> bool {
        self.is_settled() && self.failure.is_none()
    }

    fn takes_reply(&self) -> bool {
        self.returning.is_none()
    }

    fn on_request(&mut self, request: Bytes, out: &mut RelayQueues) -> RpcResult<()> {
        // A copy, or each watch would keep one of the connection's read buffers alive.
        match decode::<WatchRequest>(Bytes::copy_from_slice(&request))?.request_union {
            Some(RequestUnion::CreateRequest(request)) => {
                let _place =
                    match self.party.as_ref().map(|party| party.open_watch(&request)).transpose() {
                        Ok(place) => place,
                        Err(refusal) => {
                            self.refuse(refusal, out);
                            return Ok(());
                        }
                    };
                let watch = Watch {
                    _place,
                    next: request.start_revision,
                    request,
                    id: None,
                    told: 0,
                    overlap_until: None,
                    fragments: Fragments::default(),
                    source: Source::Pending,
                    seat: None,
                    denial: None,
                };
                self.create(watch, out);
            }
            Some(RequestUnion::CancelRequest(WatchCancelRequest { watch_id })) => {
                if let Some(ticket) = self.tickets.remove(&watch_id) {
                    self.end(ticket, out);
                    let header = self.header;
                    out.tell(&WatchReply {
                        header,
                        watch_id,
                        canceled: true,
                        ..Default::default()
                    });
                }
            }
            Some(RequestUnion::ProgressRequest(_)) => {
                self.stop_sharing(out);
                self.owes_progress = true;
                self.request_owed_progress(out);
            }
            None => {}
        }
        Ok(())
    }

    fn on_reply(&mut self, reply: Bytes, out: &mut RelayQueues) -> RpcResult<()> {
        let reply: WatchReply = decode(reply)?;
        self.note_header(&reply);
        let ticket = reply.watch_id;
        if reply.created {
            self.on_created(reply, out)?;
        } else if ticket == NO_WATCH {
            self.on_progress_of_all(&reply, out);
        } else if reply.canceled {
            self.on_canceled(reply, out)?;
        } else if self.live.get(&ticket).is_some_and(|watch| watch.source == Source::Own) {
            self.on_news(reply, out)?;
            self.try_to_join(ticket, out);
        }
        self.request_owed_progress(out);
        Ok(())
    }

    fn poll_aside(
        &mut self,
        context: &mut Context<'_>,
        out: &mut RelayQueues,
    ) -> Poll<RpcResult<()>> {
        if self.is_settled()
            && let Some(failure) = self.failure.take()
        {
            self.tell_places(out);
            out.end = Some(failure);
            return Poll::Ready(Ok(()));
        }
        let Some(ticket) = ready!(self.bells.rung.poll_recv(context)) else { return Poll::Pending };
        Poll::Ready(self.on_bell(ticket, out).map(|()| self.request_owed_progress(out)))
    }

    fn resume(&mut self, member: &Arc<Upstream>, out: &mut RelayQueues) {
        self.access = self.sharer.as_ref().map(|sharer| sharer.access(member));
        self.start_over(out);
    }

    fn is_complete(&self) -> bool {
        false
    }
}

impl Watches {
    pub(super) fn new(party: Party, sharer: Sharer) -> Self {
        Self { party: Some(party), sharer: Some(sharer), ..Self::default() }
    }

    fn refuse(&self, refusal: RpcError, out: &mut RelayQueues) {
        out.tell(&WatchReply {
            header: Some(self.header.unwrap_or_default()),
            watch_id: NO_WATCH,
            created: true,
            canceled: true,
            cancel_reason: refusal.to_string(),
            ..Default::default()
        });
    }

    fn is_settled(&self) -> bool {
        self.unconfirmed.is_empty() && self.returning.is_none()
    }

    fn note_header(&mut self, reply: &WatchReply) {
        if reply.revision() >= self.header.map_or(0, |header| header.revision) {
            self.header = reply.header;
        }
    }

    fn start_over(&mut self, out: &mut RelayQueues) {
        self.unconfirmed.clear();
        self.returning = None;
        for mut watch in std::mem::take(&mut self.live).into_values() {
            watch.seat = None;
            self.carry_on(watch, out);
        }
        if self.progress_covers.take().is_some() | std::mem::take(&mut self.owes_progress) {
            self.request_progress(out);
        }
    }

    /// A member reports no progress while a watch starts beyond its latest revision, as one that had
    /// caught up would. So the new watch starts at a revision that exists.
    fn carry_on(&mut self, mut watch: Watch, out: &mut RelayQueues) {
        watch.overlap_until = watch.has_begun().then_some(watch.next);
        self.create(watch, out);
    }

    fn create(&mut self, mut watch: Watch, out: &mut RelayQueues) {
        watch.source = Source::Pending;
        watch.seat.iter_mut().for_each(Seat::leave);
        let start_revision = watch.next - i64::from(watch.overlap_until.is_some());
        self.ask_for(watch, start_revision, out);
    }

    fn ask_for(&mut self, mut watch: Watch, start_revision: i64, out: &mut RelayQueues) {
        self.last_ticket += 1;
        let request = WatchCreateRequest {
            watch_id: self.last_ticket,
            start_revision,
            // Moves an idle watch along, so that its place is not compacted before it resumes.
            progress_notify: true,
            ..watch.request.clone()
        };
        ask(out, RequestUnion::CreateRequest(request));
        watch.fragments = Fragments::default();
        self.tickets.extend(watch.id.map(|id| (id, self.last_ticket)));
        self.unconfirmed.push_back(self.last_ticket);
        self.live.insert(self.last_ticket, watch);
    }

    fn end(&mut self, ticket: Ticket, out: &mut RelayQueues) -> Option<Watch> {
        let watch = self.live.remove(&ticket)?;
        if !matches!(watch.source, Source::Feed | Source::Joining) {
            cancel(out, ticket);
        }
        Some(watch)
    }

    fn request_owed_progress(&mut self, out: &mut RelayQueues) {
        if self.takes_request() && std::mem::take(&mut self.owes_progress) {
            self.request_progress(out);
        }
    }

    /// The client last heard of an idle watch long ago, and that place may have been compacted.
    /// Old clients resume at a notification's own revision, so that must be one without an event.
    fn tell_places(&self, out: &mut RelayQueues) {
        for watch in self.live.values().filter(|it| it.has_begun() && it.next - 1 > it.told) {
            let Some(watch_id) = watch.id else { continue };
            let header = self.header.map(|it| ResponseHeader { revision: watch.next - 1, ..it });
            out.tell(&WatchReply { header, watch_id, ..Default::default() });
        }
    }

    fn request_progress(&mut self, out: &mut RelayQueues) {
        self.progress_covers.get_or_insert(self.last_ticket);
        ask(out, RequestUnion::ProgressRequest(WatchProgressRequest {}));
    }

    fn on_created(&mut self, mut reply: WatchReply, out: &mut RelayQueues) -> RpcResult<()> {
        let Some(ticket) = self.unconfirmed.pop_front() else { return Ok(()) };
        let Some(watch) = self.live.get_mut(&ticket) else { return Ok(()) };
        let wanted = watch.request.watch_id;
        match (watch.id, reply.canceled) {
            (Some(_), false) if watch.source == Source::Returning => {
                return self.on_returned(ticket, reply.revision(), out);
            }
            (Some(_), false) => {
                (watch.source, watch.denial) = (Source::Own, None);
                self.try_to_join(ticket, out);
                return Ok(());
            }
            // The member would have cancelled this watch as it did the feed.
            (Some(watch_id), true) if watch.denial.is_some() => {
                reply.cancel_reason = watch.denial.take().unwrap_or_default();
                (reply.watch_id, reply.created) = (watch_id, false);
                self.live.remove(&ticket);
            }
            // Most likely the token has expired. A client whose stream breaks logs in and resumes.
            (Some(_), true) => {
                let text = format!("proxy: a watch cannot resume: {}", reply.cancel_reason);
                self.failure = Some(RpcError::new(Code::Unavailable, text));
                if watch.source == Source::Returning {
                    self.on_returned(ticket, reply.revision(), out)?;
                }
                return Ok(());
            }
            (None, true) => {
                self.live.remove(&ticket);
                reply.watch_id = NO_WATCH;
            }
            (None, false) if wanted != 0 && self.tickets.contains_key(&wanted) => {
                self.end(ticket, out);
                (reply.watch_id, reply.canceled) = (NO_WATCH, true);
                reply.cancel_reason = "mvcc: duplicate watch ID provided on the WatchStream".into();
            }
            (None, false) => {
                reply.watch_id = wanted;
                if wanted == 0 {
                    let mut free = (self.next_id..).filter(|id| !self.tickets.contains_key(id));
                    reply.watch_id = free.next().unwrap_or_default();
                    self.next_id = reply.watch_id + 1;
                }
                (watch.id, watch.source) = (Some(reply.watch_id), Source::Own);
                if watch.next == 0 {
                    (watch.told, watch.next) = (reply.revision(), reply.next_revision());
                }
                self.tickets.insert(reply.watch_id, ticket);
                self.try_to_join(ticket, out);
            }
        }
        out.tell(&reply);
        Ok(())
    }

    fn on_canceled(&mut self, reply: WatchReply, out: &mut RelayQueues) -> RpcResult<()> {
        let is_as_asked = reply.compact_revision == 0 && reply.cancel_reason.is_empty();
        if let Some(watch) = self.live.get_mut(&reply.watch_id)
            && watch.source == Source::Joining
            && is_as_asked
        {
            (watch.source, watch.fragments) = (Source::Feed, Fragments::default());
            watch.overlap_until = Some(watch.next);
            return self.read_feed(reply.watch_id, out);
        }
        let Some(mut watch) = self.end(reply.watch_id, out) else { return Ok(()) };
        let only_overlap_is_lost = watch.overlap_until.take() == Some(reply.compact_revision);
        match watch.id {
            _ if only_overlap_is_lost => self.create(watch, out),
            Some(watch_id) => out.tell(&WatchReply { watch_id, ..reply }),
            None => {}
        }
        Ok(())
    }

    /// Events, or the progress of one watch.
    fn on_news(&mut self, mut reply: WatchReply, out: &mut RelayQueues) -> RpcResult<()> {
        let Some(watch @ &mut Watch { id: Some(id), .. }) = self.live.get_mut(&reply.watch_id)
        else {
            return Ok(());
        };
        reply.watch_id = id;
        if reply.events.is_empty() && watch.fragments.is_empty() {
            if reply.next_revision() >= watch.next {
                watch.next = reply.next_revision();
                if watch.request.progress_notify {
                    out.tell(&reply);
                }
            }
            return Ok(());
        }
        if let Some(first_new) = watch.overlap_until {
            reply.drop_events_before(first_new)?;
        }
        if reply.events.is_empty() && watch.fragments.is_empty() {
            return Ok(());
        }
        for fragment in watch.fragments.complete_with(reply)?.into_iter().flatten() {
            if let Some(revision) = fragment.last_event_revision()? {
                (watch.told, watch.next) = (revision, revision.saturating_add(1));
                self.told_revision = self.told_revision.max(revision);
            }
            out.tell(&fragment);
        }
        Ok(())
    }

    fn on_progress_of_all(&mut self, reply: &WatchReply, out: &mut RelayQueues) {
        // With a watch that is being made anew, the member does not speak for all of the client's.
        let is_resuming = |ticket| self.live.get(ticket).is_some_and(|watch| watch.id.is_some());
        if self.failure.is_some() {
            return;
        } else if self.unconfirmed.iter().any(is_resuming) {
            return self.request_progress(out);
        }
        let covered = self.progress_covers.take().unwrap_or_default();
        if reply.revision() < self.told_revision {
            return;
        }
        self.told_revision = reply.revision();
        for (_, watch) in self.live.range_mut(..=covered).filter(|(_, watch)| watch.id.is_some()) {
            watch.next = watch.next.max(reply.next_revision());
        }
        out.tell(reply);
    }
}

fn cancel(out: &mut RelayQueues, ticket: Ticket) {
    ask(out, RequestUnion::CancelRequest(WatchCancelRequest { watch_id: ticket }));
}

fn ask(out: &mut RelayQueues, request: RequestUnion) {
    out.ask(&WatchRequest { request_union: Some(request) });
}
