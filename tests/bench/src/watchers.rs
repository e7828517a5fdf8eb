//! Watch streams whose every event is checked and counted.

use std::collections::HashMap;

use prost::Message;
use quorate_harness::request::{bytes, create_watch, watch_prefix};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::WatchCreateRequest;
use tokio::task::JoinSet;

use crate::data::{Data, PREFIX, key};
use crate::http2::{Connection, Event};
use crate::protobuf::{by_tag, repeated};

pub(crate) const EVENTS_TAG: usize = 11;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// Every stream has one watch, on all keys.
    Prefix,
    /// Every key has one watch, on one of the streams.
    EachKey,
}

/// Created watches, not yet being read.
pub(crate) struct Watchers(Vec<Reader>);

/// One connection's streams.
struct Reader {
    link: Connection,
    data: Data,
    scope: Scope,
    watches: u64,
}

impl Watchers {
    pub(crate) async fn create(
        links: Vec<Connection>,
        streams: usize,
        data: Data,
        scope: Scope,
    ) -> Self {
        let mut readers: Vec<_> =
            links.into_iter().map(|link| Reader { link, data, scope, watches: 0 }).collect();
        let count = readers.len();
        for index in 0..streams {
            let reader = &mut readers[index % count];
            let stream = reader.link.outbox.call(Method::Watch);
            match scope {
                Scope::Prefix => reader.request(stream, watch_prefix(PREFIX)),
                Scope::EachKey => (index as u64..data.keys).step_by(streams).for_each(|number| {
                    let (key, watch_id) = (bytes(key(number)), number as i64 + 1);
                    reader.request(stream, WatchCreateRequest { key, watch_id, ..<_>::default() });
                }),
            }
        }
        Self(each(readers, Reader::await_creation).join_all().await)
    }

    /// Reads until every watch has seen one put of each of its keys. Gives the number of events.
    pub(crate) fn read(self) -> impl Future<Output = u64> {
        let counts = each(self.0, Reader::read);
        async { counts.join_all().await.into_iter().sum() }
    }
}

fn each<F: Future + 'static>(readers: Vec<Reader>, run: fn(Reader) -> F) -> JoinSet<F::Output> {
    let mut tasks = JoinSet::new();
    for reader in readers {
        tasks.spawn_local(run(reader));
    }
    tasks
}

impl Reader {
    fn request(&mut self, stream: u32, create: WatchCreateRequest) {
        self.link.outbox.send(stream, |out| create_watch(create).encode(out).unwrap());
        self.watches += 1;
    }

    async fn await_creation(mut self) -> Self {
        let mut left = self.watches;
        while left > 0 {
            let turn = self.link.turn(|_, event| {
                let [.., created, canceled] = by_tag::<5>(reply(event).1);
                assert_eq!((created.number, canceled.number), (1, 0), "a watch was refused");
                left -= 1;
            });
            turn.await;
        }
        self
    }

    async fn read(self) -> u64 {
        let Self { mut link, data, scope, watches } = self;
        let expected = if scope == Scope::Prefix { watches * data.keys } else { watches };
        let mut seen = 0;
        let mut last_revisions = HashMap::new();
        while seen < expected {
            let turn = link.turn(|_, event| {
                let (stream, reply) = reply(event);
                let last_revision = last_revisions.entry(stream).or_insert(1);
                let seen_before = seen;
                for event in repeated(reply, EVENTS_TAG) {
                    let found = data.check(by_tag::<3>(event)[2].bytes);
                    match scope {
                        Scope::Prefix => assert_eq!(found.mod_revision, *last_revision + 1),
                        Scope::EachKey => {
                            assert_eq!(by_tag::<3>(reply)[2].number, found.number + 1)
                        }
                    }
                    *last_revision = found.mod_revision;
                    seen += 1;
                }
                assert!(seen > seen_before, "a watch was cancelled: {}", reply.escape_ascii());
            });
            turn.await;
        }
        assert_eq!(seen, expected);
        seen
    }
}

fn reply(event: Event<'_>) -> (u32, &[u8]) {
    match event {
        Event::Message { stream, message } => (stream, message),
        Event::End { .. } => panic!("a watch stream ended"),
        Event::Failed { reason, .. } => panic!("a watch stream failed: {reason}"),
    }
}
