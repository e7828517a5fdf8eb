//! Following an election: each leader, and each value that it proclaims.

use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use quorate_proto::etcdserverpb::{ResponseHeader, WatchCreateRequest};
use quorate_proto::mvccpb::{KeyValue, event::EventType};
use quorate_proto::v3electionpb::LeaderResponse;

use super::client::{Events, watch_after};
use super::queue::Queue;
use crate::service::RpcResult;

pub(super) fn leaders(queue: Queue) -> impl Stream<Item = RpcResult<LeaderResponse>> {
    let observer = Observer { queue, events: stream::empty().boxed(), leader: None };
    stream::try_unfold(observer, |mut observer| async {
        Ok(Some((observer.next().await?, observer)))
    })
}

struct Observer {
    queue: Queue,
    /// Of the leader's key, or of the whole line while there is no leader.
    events: Events,
    leader: Option<KeyValue>,
}

impl Observer {
    async fn next(&mut self) -> RpcResult<LeaderResponse> {
        loop {
            let event = self.events.try_next().await?;
            let news = match event.filter(|(_, event)| event.r#type() == EventType::Put) {
                Some((header, event)) => {
                    let revision = event.kv.as_ref().map_or(0, |kv| kv.mod_revision);
                    let header = header.map(|header| ResponseHeader { revision, ..header });
                    let news = LeaderResponse { header, kv: event.kv };
                    if self.leader.is_none() {
                        self.follow(&news).await?;
                    }
                    news
                }
                None => {
                    let head = self.queue.head().await?;
                    self.follow(&head).await?;
                    head
                }
            };
            let is_new = news.kv.is_some() && news.kv != self.leader;
            self.leader.clone_from(&news.kv);
            if is_new {
                return Ok(news);
            }
        }
    }

    async fn follow(&mut self, head: &LeaderResponse) -> RpcResult<()> {
        let watch = match &head.kv {
            Some(leader) => watch_after(&leader.key, head.header),
            None => WatchCreateRequest {
                range_end: self.queue.end.clone(),
                ..watch_after(&self.queue.start, head.header)
            },
        };
        self.events = self.queue.client.watch(vec![watch]).await?;
        Ok(())
    }
}
