//! A closed loop: a fixed number of requests in flight, each reply checked and timed.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use quorate_proto::Shape;
use tokio::task::JoinSet;

use crate::client::Link;
use crate::http2::{Connection, Event, Outbox};
use crate::plain;
use crate::report::Latencies;
use crate::work::Work;

pub(crate) struct Traffic {
    progress: Rc<RefCell<Progress>>,
    senders: JoinSet<()>,
}

struct Progress {
    work: Work,
    sent: u64,
    limit: u64,
    /// The highest revision in any reply so far.
    revision: u64,
    latencies: Latencies,
}

/// A request in flight.
struct Pending {
    nth: u64,
    sent_at: Instant,
    least_revision: u64,
}

impl Traffic {
    /// Starts sending up to `limit` requests.
    pub(crate) fn start(links: Vec<Link>, in_flight: usize, work: Work, limit: u64) -> Self {
        let progress =
            Progress { work, sent: 0, limit, revision: 1, latencies: Latencies::default() };
        let progress = Rc::new(RefCell::new(progress));
        let mut senders = JoinSet::new();
        let count = links.len();
        for (index, link) in links.into_iter().enumerate() {
            let share = (index..in_flight).step_by(count).len();
            match link {
                Link::Lean(link) => {
                    senders.spawn_local(drive(*link, share, progress.clone()));
                }
                Link::Plain(link) => (0..share).for_each(|_| {
                    senders.spawn_local(call_in_turn(link.clone(), progress.clone()));
                }),
            }
        }
        Self { progress, senders }
    }

    /// Waits for the last reply.
    pub(crate) async fn finish(self) -> Latencies {
        self.senders.join_all().await;
        std::mem::take(&mut self.progress.borrow_mut().latencies)
    }

    /// Sends no more, and waits for what is in flight.
    pub(crate) async fn stop(self) -> Latencies {
        self.progress.borrow_mut().limit = 0;
        self.finish().await
    }
}

impl Progress {
    /// The request to send now, unless all have been sent.
    fn begin(&mut self) -> Option<Pending> {
        let nth = self.sent;
        (nth < self.limit).then(|| {
            self.sent += 1;
            // Linearizability: nothing is older than a reply that came before it was sent.
            let least_revision = self.revision + u64::from(self.work.writes());
            Pending { nth, sent_at: Instant::now(), least_revision }
        })
    }

    fn end(&mut self, pending: Pending, revision: u64) {
        assert!(revision >= pending.least_revision, "a stale reply, at revision {revision}");
        self.revision = self.revision.max(revision);
        self.latencies.record(pending.sent_at.elapsed());
    }
}

async fn call_in_turn(link: plain::Connection, progress: Rc<RefCell<Progress>>) {
    let work = progress.borrow().work;
    let begin = || progress.borrow_mut().begin();
    while let Some(pending) = begin() {
        let reply = link.call(work.method(), |out| work.encode(pending.nth, out)).await;
        let revision = work.check(pending.nth, &reply.expect("a call succeeds"));
        progress.borrow_mut().end(pending, revision);
    }
}

async fn drive(mut link: Connection, in_flight: usize, progress: Rc<RefCell<Progress>>) {
    let method = progress.borrow().work.method();
    let shared_stream = (method.shape() == Shape::TwoWay).then(|| link.outbox.call(method));
    let mut calls = Calls { shared_stream, in_order: VecDeque::new(), by_stream: HashMap::new() };
    for _ in 0..in_flight {
        calls.send(&mut link.outbox, &mut progress.borrow_mut());
    }
    while !calls.is_idle() {
        link.turn(|outbox, event| calls.receive(event, outbox, &mut progress.borrow_mut())).await;
    }
}

/// One connection's requests: on one stream if the method streams, else on a stream each.
struct Calls {
    shared_stream: Option<u32>,
    in_order: VecDeque<Pending>,
    /// With the revision of the reply, once that has come; the status follows it.
    by_stream: HashMap<u32, (Pending, Option<u64>)>,
}

impl Calls {
    fn is_idle(&self) -> bool {
        self.in_order.is_empty() && self.by_stream.is_empty()
    }

    fn send(&mut self, outbox: &mut Outbox, progress: &mut Progress) {
        let Some(pending) = progress.begin() else { return };
        let work = progress.work;
        let stream = self.shared_stream.unwrap_or_else(|| outbox.call(work.method()));
        outbox.send(stream, |out| work.encode(pending.nth, out));
        match self.shared_stream {
            Some(_) => self.in_order.push_back(pending),
            None => drop(self.by_stream.insert(stream, (pending, None))),
        }
    }

    fn receive(&mut self, event: Event, outbox: &mut Outbox, progress: &mut Progress) {
        let (pending, revision) = match event {
            Event::Message { message, .. } if self.shared_stream.is_some() => {
                let pending = self.in_order.pop_front().expect("a reply follows a request");
                let revision = progress.work.check(pending.nth, message);
                (pending, revision)
            }
            Event::Message { stream, message } => {
                let (pending, reply) = self.by_stream.get_mut(&stream).expect("an open call");
                assert_eq!(reply.replace(progress.work.check(pending.nth, message)), None);
                return;
            }
            Event::End { stream } => {
                let (pending, reply) = self.by_stream.remove(&stream).expect("an open call");
                (pending, reply.expect("a reply before the status"))
            }
            Event::Failed { reason, .. } => panic!("a call failed: {reason}"),
        };
        progress.end(pending, revision);
        self.send(outbox, progress);
    }
}
