//! `WatchResponse` with its events left encoded, since the proxy needs only their revisions.

use bytes::Bytes;
use quorate_proto::etcdserverpb::ResponseHeader;
use quorate_proto::mvccpb::Event;
use quorate_proto::{Code, RpcError};

use crate::service::{RpcResult, decode};

/// The most that a reply could hold if it came in one piece.
const MAX_FRAGMENTED_BYTES: usize = i32::MAX as usize;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct WatchReply {
    #[prost(message, optional, tag = "1")]
    pub header: Option<ResponseHeader>,
    #[prost(int64, tag = "2")]
    pub watch_id: i64,
    #[prost(bool, tag = "3")]
    pub created: bool,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(int64, tag = "5")]
    pub compact_revision: i64,
    #[prost(string, tag = "6")]
    pub cancel_reason: String,
    #[prost(bool, tag = "7")]
    pub fragment: bool,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub events: Vec<Bytes>,
}

impl WatchReply {
    pub(super) fn revision(&self) -> i64 {
        self.header.map_or(0, |header| header.revision)
    }

    pub(super) fn next_revision(&self) -> i64 {
        self.revision().saturating_add(1)
    }

    pub(super) fn last_event_revision(&self) -> RpcResult<Option<i64>> {
        self.events.last().map(revision_of).transpose()
    }

    pub(super) fn drop_events_before(&mut self, revision: i64) -> RpcResult<()> {
        let mut old = 0;
        while old < self.events.len() && revision_of(&self.events[old])? < revision {
            old += 1;
        }
        self.events.drain(..old);
        Ok(())
    }
}

fn revision_of(event: &Bytes) -> RpcResult<i64> {
    Ok(decode::<Event>(event.clone())?.kv.map_or(0, |kv| kv.mod_revision))
}

/// The start of a reply, held back until its end arrives, so that nobody holds half of one.
#[derive(Default)]
pub(super) struct Fragments(Vec<WatchReply>);

impl Fragments {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All the parts, if `reply` is the last.
    pub(super) fn complete_with(
        &mut self,
        reply: WatchReply,
    ) -> RpcResult<Option<Vec<WatchReply>>> {
        let is_last = !reply.fragment;
        self.0.push(reply);
        if is_last {
            return Ok(Some(std::mem::take(&mut self.0)));
        }
        if self.0.iter().map(prost::Message::encoded_len).sum::<usize>() > MAX_FRAGMENTED_BYTES {
            return Err(RpcError::new(Code::ResourceExhausted, "proxy: a reply is too large"));
        }
        Ok(None)
    }
}
