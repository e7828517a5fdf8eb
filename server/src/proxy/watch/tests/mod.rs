//! Each test plays both the client and the members, and reads what the proxy sends as short text.

mod shared;

use prost::Message;
use quorate_proto::etcdserverpb::WatchResponse;
use quorate_proto::mvccpb::{Event, KeyValue};

use super::*;

#[derive(Default)]
struct Stream {
    watches: Watches,
    out: RelayQueues,
}

fn reply(ticket: i64, revision: i64) -> WatchResponse {
    let header = Some(ResponseHeader { revision, ..Default::default() });
    WatchResponse { header, watch_id: ticket, ..Default::default() }
}

fn created(ticket: i64, revision: i64) -> WatchResponse {
    WatchResponse { created: true, ..reply(ticket, revision) }
}

fn refused() -> WatchResponse {
    WatchResponse { canceled: true, cancel_reason: "denied".into(), ..created(NO_WATCH, 1) }
}

fn compacted(ticket: i64, compact_revision: i64) -> WatchResponse {
    WatchResponse { canceled: true, compact_revision, ..reply(ticket, 0) }
}

/// Its header is far ahead, as when a watch replays history.
fn events(ticket: i64, revisions: &[i64]) -> WatchResponse {
    let event = |&mod_revision| Event {
        kv: Some(KeyValue { mod_revision, ..Default::default() }),
        ..Default::default()
    };
    WatchResponse { events: revisions.iter().map(event).collect(), ..reply(ticket, 99) }
}

fn fragment(ticket: i64, revisions: &[i64]) -> WatchResponse {
    WatchResponse { fragment: true, ..events(ticket, revisions) }
}

impl Stream {
    /// Has one watch, from now on, which a member at revision 10 knows by ticket 1.
    fn with_watch() -> Self {
        let mut stream = Self::default();
        stream.create(0, 0).sends("create 1 from 0");
        stream.hears(created(1, 10)).sends("0 created");
        stream
    }

    fn request(&mut self, request: RequestUnion) -> &mut Self {
        assert!(self.watches.takes_request());
        let request = WatchRequest { request_union: Some(request) }.encode_to_vec();
        self.watches.on_request(request.into(), &mut self.out).unwrap();
        self
    }

    fn create(&mut self, watch_id: i64, start_revision: i64) -> &mut Self {
        let request = WatchCreateRequest { watch_id, start_revision, ..Default::default() };
        self.request(RequestUnion::CreateRequest(request))
    }

    fn cancel(&mut self, watch_id: i64) -> &mut Self {
        self.request(RequestUnion::CancelRequest(WatchCancelRequest { watch_id }))
    }

    fn ask_progress(&mut self) -> &mut Self {
        self.request(RequestUnion::ProgressRequest(WatchProgressRequest {}))
    }

    fn hears(&mut self, reply: WatchResponse) -> &mut Self {
        self.watches.on_reply(reply.encode_to_vec().into(), &mut self.out).unwrap();
        self
    }

    fn wakes(&mut self) -> &mut Self {
        let mut context = Context::from_waker(std::task::Waker::noop());
        while let Poll::Ready(step) = self.watches.poll_aside(&mut context, &mut self.out) {
            step.unwrap();
        }
        self
    }

    fn moves(&mut self) -> &mut Self {
        self.watches.start_over(&mut self.out);
        self
    }

    /// All that went to the member and then all that went to the client, since the last look.
    #[track_caller]
    fn sends(&mut self, expected: &str) {
        let asked = self.out.for_member.drain(..).map(|request| {
            match decode::<WatchRequest>(request).unwrap().request_union.unwrap() {
                RequestUnion::CreateRequest(it) => {
                    format!("create {} from {}", it.watch_id, it.start_revision)
                }
                RequestUnion::CancelRequest(it) => format!("cancel {}", it.watch_id),
                RequestUnion::ProgressRequest(_) => "progress?".into(),
            }
        });
        let told = self.out.for_client.drain(..).map(|reply| {
            let reply: WatchResponse = decode(reply).unwrap();
            let revisions: Vec<_> =
                reply.events.iter().map(|it| it.kv.as_ref().unwrap().mod_revision).collect();
            let what = match (reply.created, reply.canceled) {
                (true, true) => "refused".into(),
                (true, false) => "created".into(),
                (false, true) => format!("canceled {}", reply.compact_revision),
                _ if revisions.is_empty() => format!("at {}", reply.header.unwrap().revision),
                _ => format!("{revisions:?}{}", if reply.fragment { "+" } else { "" }),
            };
            format!("{} {what}", reply.watch_id)
        });
        assert_eq!(asked.chain(told).collect::<Vec<_>>().join("; "), expected);
    }
}

#[test]
fn a_watch_from_now_resumes_where_it_began() {
    let mut stream = Stream::with_watch();
    stream.moves().sends("create 2 from 10");
    stream.hears(created(2, 15)).hears(events(2, &[10, 10])).sends("");
    stream.hears(events(2, &[11, 15])).sends("0 [11, 15]");
    stream.moves().sends("create 3 from 15");
    stream.hears(created(3, 12)).hears(events(3, &[15, 16])).sends("0 [16]");
}

#[test]
fn a_watch_that_has_heard_nothing_resumes_as_it_was_asked_for() {
    let mut stream = Stream::default();
    stream.create(0, 5).hears(created(1, 10)).sends("create 1 from 5; 0 created");
    stream.create(0, 0).sends("create 2 from 0");
    assert!(!stream.watches.takes_request());
    stream.moves().sends("create 3 from 5; create 4 from 0");
    stream.hears(created(3, 10)).hears(created(4, 10)).sends("1 created");
}

#[test]
fn half_a_reply_never_reaches_the_client() {
    let mut stream = Stream::with_watch();
    stream.hears(fragment(1, &[11, 12])).sends("");
    stream.moves().hears(created(2, 12)).sends("create 2 from 10");
    stream.hears(fragment(2, &[10])).hears(fragment(2, &[10, 11, 12])).sends("");
    stream.hears(events(2, &[12])).sends("0 [11, 12]+; 0 [12]");
    stream.moves().sends("create 3 from 12");
}

#[test]
fn ids_are_chosen_as_a_member_would_and_survive_a_move() {
    let mut stream = Stream::with_watch();
    stream.create(1, 0).hears(created(2, 10)).sends("create 2 from 0; 1 created");
    stream.create(0, 0).hears(refused()).sends("create 3 from 0; -1 refused");
    stream.create(0, 0).hears(created(4, 10)).sends("create 4 from 0; 2 created");
    stream.create(1, 0).hears(created(5, 10)).sends("create 5 from 0; cancel 5; -1 refused");
    stream.cancel(0).sends("cancel 1; 0 canceled 0");
    stream.hears(events(1, &[11])).hears(compacted(1, 0)).cancel(0).cancel(9).sends("");
    stream.moves().sends("create 6 from 10; create 7 from 10");
    stream.hears(created(6, 11)).hears(created(7, 11)).hears(events(7, &[11])).sends("2 [11]");
    stream.cancel(1).sends("cancel 6; 1 canceled 0");
}

#[test]
fn progress_moves_a_watch_along_and_never_back() {
    let mut stream = Stream::with_watch();
    stream.hears(reply(1, 20)).sends("");
    stream.moves().hears(created(2, 20)).sends("create 2 from 20");
    stream.ask_progress().hears(reply(NO_WATCH, 30)).sends("progress?; -1 at 30");
    stream.ask_progress().sends("progress?");
    stream.moves().hears(created(3, 25)).sends("create 3 from 30; progress?");
    stream.hears(reply(NO_WATCH, 25)).hears(reply(3, 25)).sends("");
    stream.moves().sends("create 4 from 30");
}

#[test]
fn progress_does_not_speak_for_a_watch_made_after_the_request() {
    let mut stream = Stream::with_watch();
    stream.ask_progress().create(0, 5).sends("progress?; create 2 from 5");
    stream.hears(created(2, 30)).hears(reply(NO_WATCH, 30)).sends("1 created; -1 at 30");
    stream.moves().sends("create 3 from 30; create 4 from 5");
}

#[test]
fn compaction_ends_a_watch_only_if_it_took_what_was_still_to_come() {
    let mut stream = Stream::with_watch();
    stream.moves().hears(created(2, 20)).sends("create 2 from 10");
    stream.hears(compacted(2, 11)).sends("cancel 2; create 3 from 11");
    stream.hears(created(3, 20)).hears(compacted(3, 12)).sends("cancel 3; 0 canceled 12");
    stream.moves().sends("");
    stream.cancel(0).sends("0 canceled 0");
}

#[test]
fn a_watch_that_may_not_resume_breaks_the_stream() {
    let mut stream = Stream::with_watch();
    stream.hears(events(1, &[11])).sends("0 [11]");
    stream.moves().hears(refused()).wakes().sends("create 2 from 11");
    let error = stream.out.end.unwrap();
    assert!(error.code == Code::Unavailable && error.message.ends_with("denied"), "{error}");
}
