//! How a watch moves between its client's own stream and a feed.
//!
//! Every watch is created on its own stream, so that the member authorizes it and fixes where it
//! starts. It joins a feed that has all it still needs, and goes back if it falls behind.
//!
//! Only a member can report the progress of all of a stream's watches. So a request for that brings
//! them back for good. They cannot simply resume, since an idle watch's place may have been
//! compacted. Each is created anew from now on, and reads the feed up to there.

use std::sync::Arc;

use http::HeaderMap;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::feed::Read;
use super::reply::WatchReply;
use super::sharing::{Audience, Groups, Starter};
use super::{Source, Ticket, Watches, cancel, pump};
use crate::proxy::logins::Identity;
use crate::proxy::relay::RelayQueues;
use crate::proxy::upstream::Upstream;
use crate::service::RpcResult;

/// Who a client is, as far as sharing goes.
pub(in crate::proxy) struct Sharer {
    pub groups: Arc<Groups>,
    pub identity: Identity,
    pub require_leader: bool,
    pub metadata: HeaderMap,
}

/// A stream's way to the feeds of its present member.
pub(super) struct Access {
    pub groups: Arc<Groups>,
    pub audience: Audience,
    pub start: Starter,
}

impl Sharer {
    pub(super) fn access(&self, member: &Arc<Upstream>) -> Access {
        let (identity, require_leader) = (self.identity.clone(), self.require_leader);
        let audience = Audience { member: member.url.clone(), identity, require_leader };
        let (member, metadata) = (member.clone(), self.metadata.clone());
        let start = move |outlet, running| {
            tokio::spawn(pump::run(outlet, member.clone(), metadata.clone(), running));
        };
        Access { groups: self.groups.clone(), audience, start: Box::new(start) }
    }
}

/// The watches whose feeds have changed. A feed rings a seat once for each time that it asks, so
/// this holds a ring or two for each watch, and one more for each reply that a returning one reads.
pub(super) struct Bells {
    pub ring: UnboundedSender<Ticket>,
    pub rung: UnboundedReceiver<Ticket>,
}

impl Default for Bells {
    fn default() -> Self {
        let (ring, rung) = mpsc::unbounded_channel();
        Self { ring, rung }
    }
}

impl Watches {
    pub(super) fn on_bell(&mut self, ticket: Ticket, out: &mut RelayQueues) -> RpcResult<()> {
        match self.live.get(&ticket).map(|watch| watch.source) {
            Some(Source::Own) => self.try_to_join(ticket, out),
            Some(Source::Feed | Source::FeedUntil(_)) => return self.read_feed(ticket, out),
            _ => {}
        }
        Ok(())
    }

    pub(super) fn try_to_join(&mut self, ticket: Ticket, out: &mut RelayQueues) {
        let (Some(access), Some(watch)) = (&self.access, self.live.get_mut(&ticket)) else {
            return;
        };
        // One that starts in the future could not be created anew from now on. Of one that starts
        // in the past, the member has yet to show that its start is not compacted.
        let upcoming = self.header.map_or(0, |header| header.revision).saturating_add(1);
        let is_under_way = watch.has_begun() || watch.next == upcoming;
        if watch.source != Source::Own || !is_under_way {
            return;
        }
        let seat = || access.groups.seat(&access.audience, &watch.request);
        let bell = (self.bells.ring.clone(), ticket);
        if watch.seat.get_or_insert_with(seat).join(watch.next, bell, &access.start) {
            watch.source = Source::Joining;
            cancel(out, ticket);
        }
    }

    pub(super) fn read_feed(&mut self, ticket: Ticket, out: &mut RelayQueues) -> RpcResult<()> {
        let Some(watch) = self.live.get_mut(&ticket) else { return Ok(()) };
        let Some(seat) = &mut watch.seat else { return Ok(()) };
        match seat.read(watch.next, (self.bells.ring.clone(), ticket)) {
            Read::Replies(replies) => {
                for reply in replies.iter() {
                    self.note_header(reply);
                    self.on_news(WatchReply { watch_id: ticket, ..reply.clone() }, out)?;
                }
                // Only the next read can tell that nothing else is to come up to there.
                if self.returning == Some(ticket) {
                    _ = self.bells.ring.send(ticket);
                }
            }
            Read::Through { revision, can_ask } => {
                watch.next = watch.next.max(revision.saturating_add(1));
                if !can_ask && matches!(watch.source, Source::FeedUntil(last) if last >= watch.next)
                {
                    self.fall_back(ticket, None, out);
                }
            }
            Read::FellBehind => self.fall_back(ticket, None, out),
            Read::Ended(denial) => self.fall_back(ticket, denial, out),
        }
        if let Some(watch) = self.live.get_mut(&ticket)
            && matches!(watch.source, Source::FeedUntil(last) if watch.next > last)
        {
            (watch.source, watch.seat) = (Source::Own, None);
            (watch.overlap_until, self.returning) = (Some(watch.next), None);
        }
        Ok(())
    }

    fn fall_back(&mut self, ticket: Ticket, denial: Option<String>, out: &mut RelayQueues) {
        self.returning.take_if(|returning| *returning == ticket);
        let Some(mut watch) = self.end(ticket, out) else { return };
        watch.denial = denial;
        self.carry_on(watch, out);
    }

    pub(super) fn stop_sharing(&mut self, out: &mut RelayQueues) {
        if self.access.take().is_none() {
            return;
        }
        self.sharer = None;
        for (ticket, mut watch) in std::mem::take(&mut self.live) {
            if matches!(watch.source, Source::Feed | Source::Joining) {
                (watch.source, watch.overlap_until) = (Source::Returning, Some(watch.next));
                self.ask_for(watch, 0, out);
            } else {
                watch.seat = None;
                self.live.insert(ticket, watch);
            }
        }
    }

    /// The member has answered the creation of a returning watch at `revision`.
    pub(super) fn on_returned(
        &mut self,
        ticket: Ticket,
        revision: i64,
        out: &mut RelayQueues,
    ) -> RpcResult<()> {
        let Some(watch) = self.live.get_mut(&ticket) else { return Ok(()) };
        watch.seat.iter().for_each(|seat| seat.want(revision));
        (watch.source, self.returning) = (Source::FeedUntil(revision), Some(ticket));
        self.read_feed(ticket, out)
    }
}
