//! v2 events, worked out from the v3 history.

use std::collections::VecDeque;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchRequest, WatchResponse};
use quorate_proto::mvccpb::event::EventType;
use quorate_proto::{Code, Method, RpcError, error as v3_error, mvccpb};

use super::error::{self, KeyResult};
use super::event::{Event, now_unix_ms};
use super::layout::{Action, LAST_DELETION, Record, Space, Stored};
use super::path::Path;
use super::plan::unmarked_action;
use super::read::Lookup;
use super::request::KeyRequest;
use super::v3_client::{At, V3Client, revision_of};
use crate::service::{Replies, RpcResult, decode};

pub(super) struct Watch {
    /// The v3 watch is what the caller's permission is checked on, and it may outlive their token.
    /// So it is the member that looks up what deleted a node.
    history: V3Client,
    replies: Replies,
    path: Path,
    since: i64,
    changes: VecDeque<mvccpb::Event>,
    /// The last deletion reported, which stands for all that went with it.
    deleted: Option<(i64, Path)>,
}

impl Watch {
    /// With the index at which it began.
    pub(super) async fn open(v3: &V3Client, request: &KeyRequest) -> KeyResult<(Self, i64)> {
        let (path, since) = (request.path.clone(), request.wait_index);
        // An event's prevNode is in the revision before it, so that one must be there too.
        let start_revision = if since > 1 { since - 1 } else { since };
        let key = Space::Nodes.key(&path);
        let is_cleared = since != 0
            && v3.get(At::Revision(start_revision), key.clone()).await.err()
                == Some(v3_error::COMPACTED);
        let range_end =
            if request.recursive { Space::Nodes.end(&path) } else { Default::default() };
        let create = WatchCreateRequest {
            key,
            range_end,
            start_revision,
            prev_kv: true,
            ..Default::default()
        };
        let create = WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
        let requests = stream::iter([Ok(create.encode_to_vec().into())]).boxed();
        let (service, caller) = (v3.service.clone(), v3.caller.clone());
        let mut replies = service.stream(Method::Watch, caller, requests).await?;

        let mut reply = receive(&mut replies).await?;
        let index = revision_of(reply.header);
        while is_cleared && !reply.canceled {
            reply = receive(&mut replies).await?;
        }
        if reply.compact_revision != 0 {
            let oldest = reply.compact_revision + 1;
            let cause = format!("the requested history has been cleared [{oldest}/{since}]");
            return Err(error::HISTORY_CLEARED.at(index, cause));
        }
        if reply.canceled {
            return Err(refusal(reply.cancel_reason).into());
        }
        let history = V3Client::as_member(v3.service.clone());
        Ok((
            Self { history, replies, path, since, changes: reply.events.into(), deleted: None },
            index,
        ))
    }

    /// Ends if the watch cannot go on. As with etcd, the client then asks again and is told why.
    pub(super) fn into_events(self) -> impl Stream<Item = Event> {
        stream::unfold(self, |mut watch| async { Some((watch.next().await.ok()?, watch)) })
    }

    async fn next(&mut self) -> KeyResult<Event> {
        loop {
            while let Some(change) = self.changes.pop_front() {
                if let Some(event) = self.translate(change).await? {
                    return Ok(event);
                }
            }
            let reply = receive(&mut self.replies).await?;
            if reply.canceled {
                return Err(refusal(reply.cancel_reason).into());
            }
            self.changes = reply.events.into();
        }
    }

    async fn translate(&mut self, change: mvccpb::Event) -> KeyResult<Option<Event>> {
        let is_put = change.r#type() == EventType::Put;
        let Some(kv) = change.kv.filter(|kv| kv.mod_revision >= self.since) else {
            return Ok(None);
        };
        if change.prev_kv.is_none() && kv.version != 1 {
            return Err(v3_error::COMPACTED.into());
        }
        let previous = change.prev_kv.as_ref().and_then(Stored::decode);
        let is_visible = |node: &Stored| !node.path.is_hidden_from(&self.path);
        if is_put {
            let is_news = |new: &Stored| new.record.action() != Action::Get && !new.record.refresh;
            let new = Stored::decode(&kv).filter(is_visible).filter(is_news);
            return Ok(new.map(|new| Event::written(&new, previous.as_ref())));
        }
        let is_covered = |node: &Stored| {
            self.deleted.as_ref().is_some_and(|(revision, top)| {
                *revision == kv.mod_revision && node.path.names_below(top).next().is_some()
            })
        };
        match previous.filter(|node| is_visible(node) && !is_covered(node)) {
            Some(node) => self.deletion(node, kv.mod_revision).await.map(Some),
            None => Ok(None),
        }
    }

    async fn deletion(&mut self, mut node: Stored, revision: i64) -> KeyResult<Event> {
        // The watched node may have gone with a directory above it. The event is that directory's.
        if node.path == self.path {
            let after =
                Lookup::new(&self.history, At::Revision(revision), self.path.clone()).await?;
            if let Some(top) = after.missing().next().filter(|top| *top != self.path) {
                node = self.history.node(At::Revision(revision - 1), &top).await?.0.unwrap_or(node);
            }
        }
        let (mark, _) = self.history.get(At::Revision(revision), LAST_DELETION.into()).await?;
        let mark = mark.filter(|mark| mark.mod_revision == revision);
        let (action, then) = match mark.and_then(|mark| Record::decode(mark.value).ok()) {
            Some(mark) => (mark.action(), mark.written_unix_ms),
            None => (unmarked_action(&node), now_unix_ms()),
        };
        let event = Event::deleted(action, &node, revision, then);
        self.deleted = Some((revision, node.path));
        Ok(event)
    }
}

async fn receive(replies: &mut Replies) -> RpcResult<WatchResponse> {
    decode(replies.try_next().await?.ok_or(v3_error::WATCH_CANCELED)?.into_bytes().await?)
}

/// A refused watch carries only the error's text.
fn refusal(reason: String) -> RpcError {
    [
        v3_error::PERMISSION_DENIED,
        v3_error::INVALID_AUTH_TOKEN,
        v3_error::AUTH_OLD_REVISION,
        v3_error::USER_EMPTY,
        v3_error::TOO_MANY_REQUESTS,
    ]
    .into_iter()
    .find(|known| reason.ends_with(&*known.message))
    .unwrap_or_else(|| RpcError::new(Code::Unknown, reason))
}
