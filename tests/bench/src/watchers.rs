//! Watch streams whose every event is checked and counted.

use std::collections::HashMap;

use prost::Message;
use quorate_harness::request::{bytes, create_watch, watch_prefix};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::WatchCreateRequest;
use tokio::task::JoinSet;

use crate::client::Link;
use crate::data::{Data, PREFIX, key};
use crate::http2::{Connection, Event};
use crate::plain;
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
pub(crate) struct Watchers {
    readers: Vec<Reader>,
    data: Data,
    scope: Scope,
}

/// What one task reads.
struct Reader {
    source: Source,
    watches: u64,
}

enum Source {
    /// All streams of a connection.
    Lean(Box<Connection>),
    /// One stream.
    Plain(plain::Replies),
}

/// The watches of one stream.
type Watches = Vec<WatchCreateRequest>;

impl Watchers {
    pub(crate) async fn create(links: Vec<Link>, streams: usize, data: Data, scope: Scope) -> Self {
        let (mut readers, count) = (JoinSet::new(), links.len());
        for (index, link) in links.into_iter().enumerate() {
            let share = (index..streams).step_by(count).map(|it| scope.watches(it, streams, data));
            match link {
                Link::Lean(link) => {
                    readers.spawn_local(Reader::lean(link, share.collect()));
                }
                Link::Plain(link) => share.for_each(|watches| {
                    readers.spawn_local(Reader::plain(link.clone(), watches));
                }),
            }
        }
        Self { readers: readers.join_all().await, data, scope }
    }

    /// Reads until every watch has seen one put of each of its keys. Gives the number of events.
    pub(crate) fn read(self) -> impl Future<Output = u64> {
        let mut counts = JoinSet::new();
        for reader in self.readers {
            counts.spawn_local(reader.read(self.data, self.scope));
        }
        async { counts.join_all().await.into_iter().sum() }
    }
}

impl Scope {
    fn watches(self, stream: usize, streams: usize, data: Data) -> Watches {
        let watch_key = |number| {
            let (key, watch_id) = (bytes(key(number)), number as i64 + 1);
            WatchCreateRequest { key, watch_id, ..<_>::default() }
        };
        match self {
            Self::Prefix => vec![watch_prefix(PREFIX)],
            Self::EachKey => (stream as u64..data.keys).step_by(streams).map(watch_key).collect(),
        }
    }
}

impl Reader {
    async fn lean(mut link: Box<Connection>, streams: Vec<Watches>) -> Self {
        let watches = streams.iter().map(Vec::len).sum::<usize>() as u64;
        for creates in streams {
            let stream = link.outbox.call(Method::Watch);
            creates.into_iter().for_each(|create| link.outbox.send(stream, encoder(create)));
        }
        Self { source: Source::Lean(link), watches }.await_creation().await
    }

    async fn plain(link: plain::Connection, creates: Watches) -> Self {
        let watches = creates.len() as u64;
        let mut requests = creates.into_iter().map(encoder);
        let first = requests.next().expect("a watch for each stream");
        let mut call = link.start(Method::Watch, first).await.expect("a watch stream");
        requests.for_each(|request| call.send(request).expect("an open watch stream"));
        let source = Source::Plain(call.replies().await.expect("a watch stream"));
        Self { source, watches }.await_creation().await
    }

    async fn await_creation(mut self) -> Self {
        let mut left = self.watches;
        while left > 0 {
            let turn = self.source.turn(|_, reply| {
                check_created(reply);
                left -= 1;
            });
            turn.await;
        }
        self
    }

    async fn read(self, data: Data, scope: Scope) -> u64 {
        let Self { mut source, watches } = self;
        let expected = if scope == Scope::Prefix { watches * data.keys } else { watches };
        let mut seen = 0;
        let mut last_revisions = HashMap::new();
        while seen < expected {
            let turn = source.turn(|stream, reply| {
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

impl Source {
    /// Reads once, and hands each reply to `handle` with its stream's number.
    async fn turn(&mut self, mut handle: impl FnMut(u32, &[u8])) {
        match self {
            Self::Lean(link) => {
                let turn = link.turn(|_, event| match event {
                    Event::Message { stream, message } => handle(stream, message),
                    Event::End { .. } => panic!("a watch stream ended"),
                    Event::Failed { reason, .. } => panic!("a watch stream failed: {reason}"),
                });
                turn.await;
            }
            Self::Plain(replies) => handle(0, &next_reply(replies).await),
        }
    }
}

pub(crate) fn encoder(create: WatchCreateRequest) -> impl FnOnce(&mut Vec<u8>) {
    |out| create_watch(create).encode(out).unwrap()
}

pub(crate) async fn next_reply(replies: &mut plain::Replies) -> bytes::Bytes {
    replies.next().await.expect("a watch stream holds").expect("a watch stream does not end")
}

pub(crate) fn check_created(reply: &[u8]) {
    let [.., created, canceled] = by_tag::<5>(reply);
    assert_eq!((created.number, canceled.number), (1, 0), "a watch was refused");
}
