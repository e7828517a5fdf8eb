//! The kinds of reply on a watch stream.

use std::collections::VecDeque;

use prost::Message;
use quorate_proto::NO_WATCH;
use quorate_proto::etcdserverpb::{ResponseHeader, WatchResponse};
use quorate_proto::{RpcError, error};

use super::batch::Events;
use crate::state::Unsent;

/// A reply, short of its header.
pub(crate) struct Notice {
    revision: i64,
    response: WatchResponse,
    events: Option<Events>,
}

impl Notice {
    pub(super) fn progress(revision: i64, watch_id: i64) -> Self {
        Self { revision, response: WatchResponse { watch_id, ..Default::default() }, events: None }
    }

    pub(super) fn created(revision: i64, id: i64) -> Self {
        Self::progress(revision, id).with(|it| it.created = true)
    }

    pub(super) fn canceled(revision: i64, id: i64, reason: String) -> Self {
        Self::progress(revision, id).with(|it| (it.canceled, it.cancel_reason) = (true, reason))
    }

    pub(crate) fn refusal(revision: i64, reason: String) -> Self {
        Self::canceled(revision, NO_WATCH, reason).with(|it| it.created = true)
    }

    /// Like etcd's, it has no revision in its header.
    pub(super) fn compacted(id: i64, compact_revision: i64) -> Self {
        Self::canceled(0, id, String::new()).with(|it| it.compact_revision = compact_revision)
    }

    pub(super) fn events(revision: i64, id: i64, events: Events, may_fragment: bool) -> Self {
        let notice = Self::progress(revision, id).with(|it| it.fragment = may_fragment);
        Self { events: Some(events), ..notice }
    }

    pub(crate) fn watch_id(&self) -> i64 {
        self.response.watch_id
    }

    pub(crate) fn is_cancellation(&self) -> bool {
        self.response.canceled
    }

    pub(crate) fn event_count(&self) -> usize {
        self.events.as_ref().map_or(0, Events::count)
    }

    fn with(mut self, edit: impl FnOnce(&mut WatchResponse)) -> Self {
        edit(&mut self.response);
        self
    }

    pub(crate) fn queue_replies(
        self,
        header: impl FnOnce(i64) -> ResponseHeader,
        fragment_bytes: usize,
        replies: &mut VecDeque<Unsent>,
    ) {
        let head = WatchResponse { header: Some(header(self.revision)), ..self.response };
        match self.events {
            Some(events) => events.queue_replies(head, fragment_bytes, replies),
            None => replies.push_back(Unsent::Whole(head.encode_to_vec().into())),
        }
    }
}

/// Go clients match this whole text, and log in again for some errors.
pub(crate) fn denial_reason(denial: RpcError) -> String {
    let told = [error::INVALID_AUTH_TOKEN, error::AUTH_OLD_REVISION, error::USER_EMPTY];
    let error = if told.contains(&denial) { denial } else { error::PERMISSION_DENIED };
    format!("rpc error: code = {:?} desc = {}", error.code, error.message)
}
