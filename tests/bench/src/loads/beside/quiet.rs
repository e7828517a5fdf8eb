//! The quiet client: puts, pages and renewals on one connection, timed from when each was due.
//!
//! A call that fails or times out is counted. A wrong reply is still a panic.

use std::collections::{HashMap, VecDeque};
use std::net::Ipv4Addr;

use quorate_harness::Target;
use quorate_proto::Method;
use tokio::time::sleep_until;

use super::outcomes::{Outcomes, TIMEOUT};
use super::pace::{Call, Kind, Schedule};
use crate::alarm::Alarm;
use crate::data::{Data, key};
use crate::http2::{Connection, Event, Outbox};
use crate::loads::PAGE_KEYS;
use crate::protobuf::{put_bytes, put_number};
use crate::report::Figure;
use crate::work::{Work, page_start};

/// The later pages of a list are read at the revision of its first.
const PAGES_PER_LIST: u64 = 4;
/// Outside the prefix that the noisy client lists and watches.
const KEY: &[u8] = b"/registry/quiet";
const VALUE: [u8; 256] = [b'q'; 256];

pub(super) async fn run(
    source: Ipv4Addr,
    target: Target,
    data: Data,
    schedule: Schedule,
) -> Vec<Figure> {
    let connect = async || Connection::open_from(source, &target).await.expect("a live member");
    let mut link = connect().await;
    // etcd counts the rest of the range for each page. Over all the keys, that would itself be noise.
    let listed = Data { keys: data.keys.min(PAGES_PER_LIST * PAGE_KEYS), ..data };
    let (mut calls, mut outcomes) = (Calls::new(listed), Outcomes::new(schedule.measured_from));
    let (mut later, mut alarm) = (schedule.calls(), Alarm::new());
    let mut next = later.next();
    let mut last_timeout = std::pin::pin!(sleep_until((schedule.end + TIMEOUT).into()));
    while next.is_some() || !calls.is_idle() {
        tokio::select! {
            Some(call) = async { alarm.until(next?.due).await; next } => {
                calls.send(call, &mut link.outbox);
                next = later.next();
            }
            turn = link.try_turn(|outbox, event| calls.receive(event, outbox, &mut outcomes)) => {
                if let Err(error) = turn {
                    calls.fail_all(&error.to_string(), &mut outcomes);
                    link = connect().await;
                }
            }
            () = &mut last_timeout, if next.is_none() => calls.fail_all("timed out", &mut outcomes),
        }
    }
    outcomes.figures()
}

/// The calls that are due and have not ended.
struct Calls {
    /// The keys that it lists.
    data: Data,
    /// The highest revision in any reply so far.
    revision: u64,
    by_stream: HashMap<u32, Pending>,
    keep_alive: Option<u32>,
    renewals: VecDeque<Call>,
    /// By their numbers.
    lists: HashMap<u64, List>,
}

struct Pending {
    call: Call,
    least_revision: u64,
    /// That of the reply, once it has come; the status follows it.
    revision: Option<u64>,
}

#[derive(Default)]
struct List {
    /// 0 until a page has been read.
    revision: u64,
    /// The first is in flight, and each of the others waits for the one before it.
    pages: VecDeque<Call>,
}

impl Calls {
    fn new(data: Data) -> Self {
        Self {
            data,
            revision: 1,
            by_stream: HashMap::new(),
            keep_alive: None,
            renewals: VecDeque::new(),
            lists: HashMap::new(),
        }
    }

    fn is_idle(&self) -> bool {
        self.by_stream.is_empty() && self.renewals.is_empty()
    }

    fn work(&self, kind: Kind) -> Work {
        match kind {
            Kind::Put => Work::Put(self.data),
            Kind::Page => Work::Page(self.data, PAGE_KEYS),
            Kind::Renewal => Work::Renew(1),
        }
    }

    fn send(&mut self, call: Call, outbox: &mut Outbox) {
        match call.kind {
            Kind::Put => {
                let stream = self.open(call, outbox);
                outbox.send(stream, |out| {
                    put_bytes(out, 1, KEY);
                    put_bytes(out, 2, &VALUE);
                });
            }
            Kind::Page => {
                let list = self.lists.entry(call.nth / PAGES_PER_LIST).or_default();
                list.pages.push_back(call);
                if list.pages.len() == 1 {
                    let revision = list.revision;
                    self.send_page(call, revision, outbox);
                }
            }
            Kind::Renewal => {
                let open = || outbox.call(Method::LeaseKeepAlive);
                let stream = *self.keep_alive.get_or_insert_with(open);
                outbox.send(stream, |out| self.work(call.kind).encode(call.nth, out));
                self.renewals.push_back(call);
            }
        }
    }

    fn send_page(&mut self, call: Call, revision: u64, outbox: &mut Outbox) {
        let stream = self.open(call, outbox);
        outbox.send(stream, |out| {
            put_bytes(out, 1, &key(page_start(self.data, PAGE_KEYS, call.nth)));
            put_bytes(out, 2, &key(self.data.keys));
            put_number(out, 3, PAGE_KEYS);
            put_number(out, 4, revision);
        });
    }

    fn open(&mut self, call: Call, outbox: &mut Outbox) -> u32 {
        let work = self.work(call.kind);
        let stream = outbox.call(work.method());
        let least_revision = self.revision + u64::from(work.writes());
        self.by_stream.insert(stream, Pending { call, least_revision, revision: None });
        stream
    }

    fn receive(&mut self, event: Event, outbox: &mut Outbox, outcomes: &mut Outcomes) {
        let (stream, failure) = match event {
            Event::Message { stream, message } => return self.check(stream, message, outcomes),
            Event::End { stream } => (stream, None),
            Event::Failed { stream, reason } => (stream, Some(reason)),
        };
        if self.keep_alive == Some(stream) {
            return self.fail_renewals(failure.unwrap_or("the stream ended"), outcomes);
        }
        let Pending { call, revision, .. } = self.by_stream.remove(&stream).expect("an open call");
        assert!(revision.is_some() || failure.is_some(), "a status without a reply");
        outcomes.record(call, failure);
        if call.kind == Kind::Page {
            let list = self.lists.get_mut(&(call.nth / PAGES_PER_LIST)).expect("an open list");
            list.pages.pop_front();
            if list.revision == 0 {
                list.revision = revision.unwrap_or(0);
            }
            if let Some(&next) = list.pages.front() {
                let revision = list.revision;
                self.send_page(next, revision, outbox);
            }
        }
    }

    fn check(&mut self, stream: u32, reply: &[u8], outcomes: &mut Outcomes) {
        if self.keep_alive == Some(stream) {
            let call = self.renewals.pop_front().expect("a reply follows a request");
            self.work(call.kind).check(call.nth, reply);
            return outcomes.record(call, None);
        }
        let call = self.by_stream[&stream].call;
        let revision = self.work(call.kind).check(call.nth, reply);
        let pending = self.by_stream.get_mut(&stream).expect("an open call");
        assert!(revision >= pending.least_revision, "a stale reply, at revision {revision}");
        pending.revision = Some(revision);
        self.revision = self.revision.max(revision);
    }

    fn fail_renewals(&mut self, reason: &str, outcomes: &mut Outcomes) {
        self.keep_alive = None;
        // The loss of an idle stream is an error too.
        if self.renewals.is_empty() {
            outcomes.count_error(Kind::Renewal, reason);
        }
        self.renewals.drain(..).for_each(|call| outcomes.record(call, Some(reason)));
    }

    fn fail_all(&mut self, reason: &str, outcomes: &mut Outcomes) {
        if self.is_idle() {
            return self.fail_renewals(reason, outcomes);
        }
        self.keep_alive = None;
        let in_flight = self.by_stream.drain().map(|(_, pending)| pending.call);
        let waiting = self.lists.drain().flat_map(|(_, list)| list.pages.into_iter().skip(1));
        for call in in_flight.chain(waiting).chain(self.renewals.drain(..)) {
            outcomes.record(call, Some(reason));
        }
    }
}
