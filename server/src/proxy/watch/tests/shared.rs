//! Here the tests play the feed's pump as well.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::*;
use crate::proxy::logins::Identity;
use crate::proxy::watch::sharing::{Audience, Outlet};

#[derive(Default)]
struct Proxy {
    groups: Arc<Groups>,
    started: Arc<Mutex<Vec<Arc<Outlet>>>>,
}

impl Proxy {
    fn stream_of(&self, identity: Identity) -> Stream {
        let member = "http://127.0.0.1:1".parse().unwrap();
        let audience = Audience { member, identity, require_leader: false };
        let started = self.started.clone();
        let start = Box::new(move |outlet, _| started.lock().push(outlet));
        let mut stream = Stream::default();
        stream.watches.access = Some(Access { groups: self.groups.clone(), audience, start });
        stream
    }

    /// Two streams whose one watch each, made at revision 10, reads the feed.
    fn with_two_readers() -> (Self, [Stream; 2]) {
        let proxy = Self::default();
        let mut streams = [(); 2].map(|()| proxy.stream_of(Identity::Anonymous));
        for stream in &mut streams {
            stream.create(0, 0).hears(created(1, 10)).sends("create 1 from 0; 0 created");
        }
        proxy.outlet().feed.lock().begin(10);
        for stream in &mut streams {
            stream.wakes().sends("cancel 1");
            stream.hears(canceled(1, "")).sends("");
        }
        (proxy, streams)
    }

    fn outlet(&self) -> Arc<Outlet> {
        let [outlet] = &self.started.lock()[..] else { panic!("there is not just one feed") };
        outlet.clone()
    }

    fn feeds(&self, revisions: &[i64]) {
        let reply = decode(events(0, revisions).encode_to_vec().into()).unwrap();
        self.outlet().feed.lock().push(vec![reply], revisions.last().copied(), Instant::now());
    }

    fn forgets_all(&self) {
        self.outlet().feed.lock().expire(Instant::now() + Duration::from_secs(3600));
    }
}

fn canceled(ticket: i64, reason: &str) -> WatchResponse {
    WatchResponse { canceled: true, cancel_reason: reason.into(), ..reply(ticket, 10) }
}

#[test]
fn only_equal_watches_of_one_identity_start_a_feed() {
    let proxy = Proxy::default();
    let watch = |identity, prev_kv| {
        let mut stream = proxy.stream_of(identity);
        let request = WatchCreateRequest { prev_kv, ..Default::default() };
        stream.request(RequestUnion::CreateRequest(request)).hears(created(1, 10));
        stream
    };
    let user = |name: &str| Identity::User(name.into());
    let unequal = [
        watch(user("a"), false),
        watch(user("a"), true),
        watch(user("b"), false),
        watch(Identity::Token("a".into()), false),
        watch(Identity::Anonymous, false),
    ];
    assert!(proxy.started.lock().is_empty());
    let twin = watch(user("a"), true);
    assert!(proxy.outlet().request.prev_kv);
    drop(unequal);
    assert!(!proxy.outlet().deserted.is_cancelled());
    drop(twin);
    assert!(proxy.outlet().deserted.is_cancelled());
}

#[test]
fn a_watch_joins_with_no_gap_and_no_repeat() {
    let (proxy, _others) = Proxy::with_two_readers();
    proxy.feeds(&[11, 12, 13]);
    let mut late = proxy.stream_of(Identity::Anonymous);
    late.create(0, 5).hears(created(1, 13)).sends("create 1 from 5; 0 created");
    late.hears(events(1, &[5, 9])).sends("0 [5, 9]");
    late.hears(events(1, &[11])).sends("cancel 1; 0 [11]");
    late.hears(events(1, &[12])).wakes().sends("");
    late.hears(canceled(1, "")).sends("0 [12, 13]");
    proxy.feeds(&[14]);
    late.hears(events(1, &[13])).wakes().sends("0 [14]");
    late.cancel(0).sends("0 canceled 0");
}

#[test]
fn only_a_watch_that_is_under_way_joins() {
    let (proxy, _others) = Proxy::with_two_readers();
    let mut early = proxy.stream_of(Identity::Anonymous);
    early.create(0, 12).hears(created(1, 10)).wakes().sends("create 1 from 12; 0 created");
    let mut compacted_one = proxy.stream_of(Identity::Anonymous);
    compacted_one.create(0, 20).hears(created(1, 90)).sends("create 1 from 20; 0 created");
    compacted_one.hears(compacted(1, 80)).sends("cancel 1; 0 canceled 80");
    let mut listed = proxy.stream_of(Identity::Anonymous);
    listed.create(0, 91).hears(created(1, 90)).sends("create 1 from 91; cancel 1; 0 created");
}

#[test]
fn a_slow_reader_falls_back_alone_and_returns_once_it_is_level() {
    let (proxy, [mut quick, mut slow]) = Proxy::with_two_readers();
    proxy.feeds(&[11]);
    quick.wakes().sends("0 [11]");
    proxy.forgets_all();
    proxy.feeds(&[12]);
    quick.wakes().sends("0 [12]");
    slow.wakes().sends("create 2 from 10");
    slow.hears(created(2, 12)).hears(events(2, &[10, 11])).sends("0 [11]");
    slow.hears(events(2, &[12])).sends("cancel 2; 0 [12]");
}

#[test]
fn replies_that_wait_for_a_reader_reach_it_as_one() {
    let (proxy, [mut stream, _other]) = Proxy::with_two_readers();
    let replies = |all: &[WatchResponse]| {
        all.iter().map(|reply| decode(reply.encode_to_vec().into()).unwrap()).collect()
    };
    let feeds = |all: &[_], last_event| {
        proxy.outlet().feed.lock().push(replies(all), last_event, Instant::now());
    };
    proxy.feeds(&[11]);
    proxy.feeds(&[12, 13]);
    feeds(&[fragment(0, &[14]), events(0, &[14])], Some(14));
    proxy.feeds(&[15]);
    feeds(&[reply(0, 20)], None);
    for revision in 21..=23 {
        let mut large = events(0, &[revision]);
        large.events[0].kv.as_mut().unwrap().value = vec![0; 12 << 10].into();
        feeds(&[large], Some(revision));
    }
    stream.wakes().sends("0 [11, 12, 13]; 0 [14]+; 0 [14]; 0 [15]; 0 [21, 22]; 0 [23]");
    stream.moves().sends("create 2 from 23");
}

#[test]
fn a_permission_that_went_before_the_watch_joined_still_ends_it() {
    let (proxy, _others) = Proxy::with_two_readers();
    let mut stream = proxy.stream_of(Identity::Anonymous);
    stream.create(0, 0).hears(created(1, 10)).sends("create 1 from 0; cancel 1; 0 created");
    proxy.feeds(&[11]);
    stream.wakes().hears(canceled(1, "denied")).hears(canceled(1, "")).sends("0 canceled 0");
    proxy.feeds(&[12]);
    stream.wakes().sends("");
}

#[test]
fn when_a_feed_is_denied_the_member_decides_on_each_watch() {
    let (proxy, [mut allowed, mut denied]) = Proxy::with_two_readers();
    proxy.outlet().feed.lock().end(Some("denied".into()), Instant::now());
    allowed.wakes().hears(created(2, 11)).hears(events(2, &[11])).sends("create 2 from 10; 0 [11]");
    denied.wakes().hears(refused()).sends("create 2 from 10; 0 canceled 0");
}

#[test]
fn progress_waits_for_the_feeds_events_and_needs_no_history() {
    let (proxy, [mut stream, _other]) = Proxy::with_two_readers();
    stream.ask_progress().sends("create 2 from 0");
    stream.hears(created(2, 900)).sends("");
    assert!(!stream.watches.takes_reply() && proxy.outlet().feed.lock().is_progress_wanted());
    proxy.feeds(&[11]);
    stream.wakes().sends("0 [11]");
    proxy.outlet().feed.lock().advance(900);
    stream.wakes().sends("progress?");
    stream.hears(reply(NO_WATCH, 900)).sends("-1 at 900");
    proxy.feeds(&[901]);
    stream.wakes().hears(events(2, &[901])).sends("0 [901]");
}

#[test]
fn events_that_the_feed_gave_past_the_return_are_not_repeated() {
    let (proxy, [mut stream, _other]) = Proxy::with_two_readers();
    stream.ask_progress().sends("create 2 from 0");
    proxy.feeds(&[11, 13]);
    stream.hears(created(2, 12)).sends("progress?; 0 [11, 13]");
    stream.hears(events(2, &[13, 14])).sends("0 [14]");
}

#[test]
fn a_move_takes_a_shared_watch_along() {
    let (proxy, [mut stream, _other]) = Proxy::with_two_readers();
    proxy.feeds(&[11]);
    stream.wakes().moves().sends("create 2 from 11; 0 [11]");
}

#[test]
fn without_progress_to_trust_a_watch_returns_by_resuming() {
    let (proxy, [mut stream, _other]) = Proxy::with_two_readers();
    stream.ask_progress().hears(created(2, 900)).sends("create 2 from 0");
    proxy.outlet().feed.lock().distrust_progress();
    stream.wakes().sends("cancel 2; create 3 from 10");
    stream.hears(created(3, 900)).hears(events(3, &[10, 11])).sends("progress?; 0 [11]");
}

#[test]
fn a_client_whose_token_has_expired_learns_where_to_resume() {
    let (proxy, [mut stream, _other]) = Proxy::with_two_readers();
    let expired = WatchResponse { header: reply(0, 900).header, ..refused() };
    stream.ask_progress().hears(expired).wakes().sends("create 2 from 0");
    proxy.feeds(&[11]);
    proxy.outlet().feed.lock().advance(900);
    stream.wakes().sends("0 [11]; 0 at 900");
    assert_eq!(stream.out.end.unwrap().code, Code::Unavailable);
}
