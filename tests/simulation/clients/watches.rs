//! A client with a few watches on one stream, which it reads quickly or slowly.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{
    WatchCreateRequest, WatchProgressRequest, WatchRequest, WatchResponse,
};
use quorate_proto::mvccpb::KeyValue;
use quorate_proto::{Method, NO_WATCH};

use super::keys::KEYS;
use crate::simulation::host::Endpoint;
use crate::simulation::ledger::Ledger;
use crate::simulation::world::World;

/// An event that its member has shown for this long, with nothing in the way, has been withheld.
const DELIVERY_TIME: Duration = Duration::from_millis(700);

struct Watch {
    request: WatchCreateRequest,
    /// The first revision that it has yet to get. 0 until it is created.
    next: i64,
    /// The member has said that it has nothing more to send.
    has_caught_up: bool,
}

impl Watch {
    fn random(world: &World, watch_id: i64, revision: i64) -> Self {
        let clock = &world.clock;
        let (key, range_end) = match clock.pick(0..4) {
            0 => ("quiet", ""),
            1 => (KEYS[clock.pick(0..KEYS.len())], ""),
            2 => ("k2", "k5"),
            _ => ("a", "z"),
        };
        let request = WatchCreateRequest {
            key: key.into(),
            range_end: range_end.into(),
            start_revision: if clock.one_in(2) {
                0
            } else {
                (revision + clock.pick(-25..5)).max(1)
            },
            prev_kv: clock.one_in(2),
            progress_notify: clock.one_in(2),
            watch_id,
            ..Default::default()
        };
        Self { request, next: 0, has_caught_up: false }
    }

    fn owed<'a>(&self, ledger: &'a Ledger, through: i64) -> Vec<&'a KeyValue> {
        let WatchCreateRequest { key, range_end, .. } = &self.request;
        let matches = |it: &KeyValue| it.key == key || (key..range_end).contains(&&it.key);
        let from = ledger.events.partition_point(|event| event.mod_revision < self.next);
        let due = ledger.events[from..].iter().take_while(|event| event.mod_revision <= through);
        due.filter(|event| self.next > 0 && matches(event)).collect()
    }

    fn check_events(&mut self, ledger: &Ledger, reply: &WatchResponse) {
        let seen: Vec<_> = reply.events.iter().flat_map(|event| &event.kv).collect();
        let last = seen.last().unwrap().mod_revision;
        assert_eq!(seen, self.owed(ledger, last), "a watch lost, repeated or reordered events");
        for (event, kv) in reply.events.iter().zip(seen).filter(|_| self.request.prev_kv) {
            let before =
                ledger.keys_at(kv.mod_revision - 1, &kv.key, &[&kv.key[..], &[0]].concat()).pop();
            let is_compacted =
                event.prev_kv.is_none() && kv.mod_revision <= ledger.view().compact_revision();
            assert!(
                event.prev_kv == before || is_compacted,
                "an event has the wrong previous value"
            );
        }
        self.next = last + 1;
    }

    fn check_progress(&mut self, ledger: &Ledger, revision: i64) {
        assert!(self.owed(ledger, revision).is_empty(), "a watch's progress overtook an event");
        self.has_caught_up |= self.next > 0;
    }

    fn check_cancellation(&self, ledger: &Ledger, endpoint: &Endpoint, compacted: i64) {
        let is_true = self.next < compacted && compacted <= ledger.view().compact_revision();
        assert!(is_true, "a watch at {} was cancelled for a compaction at {compacted}", self.next);
        let has_missed =
            !self.has_caught_up || endpoint.seen.had_snapshot() || self.request.key != "quiet";
        assert!(has_missed, "a compaction cancelled a watch that had missed nothing");
    }
}

fn check(watches: &mut BTreeMap<i64, Watch>, reply: &WatchResponse, endpoint: &Endpoint) {
    let (ledger, revision) = (&*endpoint.seen.ledger.lock(), reply.header.unwrap().revision);
    if reply.watch_id == NO_WATCH {
        assert!(!reply.canceled, "a watch was refused: {}", reply.cancel_reason);
        return watches.values_mut().for_each(|watch| watch.check_progress(ledger, revision));
    }
    let watch = watches.get_mut(&reply.watch_id).expect("a cancelled watch got a reply");
    if reply.created {
        let start = watch.request.start_revision;
        watch.next = if start == 0 { revision + 1 } else { start };
    } else if reply.canceled {
        if !endpoint.excuses(&reply.cancel_reason) {
            watch.check_cancellation(ledger, endpoint, reply.compact_revision);
        }
        watches.remove(&reply.watch_id);
    } else if reply.events.is_empty() {
        watch.check_progress(ledger, revision);
    } else {
        watch.check_events(ledger, reply);
    }
}

pub(super) async fn follow(world: Rc<World>, endpoint: Endpoint) {
    let (clock, mut stream) = (&world.clock, endpoint.open(Method::Watch));
    let request = |request| WatchRequest { request_union: Some(request) };
    let mut watches = BTreeMap::new();
    for id in 1..clock.pick(2..5) {
        let watch = Watch::random(&world, id, endpoint.seen.revision());
        stream.send(&request(RequestUnion::CreateRequest(watch.request.clone())));
        watches.insert(id, watch);
    }
    let (is_slow, leaves_at) = (clock.one_in(4), clock.now() + clock.up_to_millis(6000));
    while !watches.is_empty() {
        let (shown, since) = (endpoint.seen.revision(), clock.now());
        let Some(reply) = clock.within(DELIVERY_TIME, stream.next::<WatchResponse>()).await else {
            if world.crowd.unhindered_since.get().is_some_and(|at| at <= since)
                && !endpoint.seen.has_rotten_disk()
            {
                let ledger = endpoint.seen.ledger.lock();
                assert!(
                    watches.values().all(|it| it.owed(&ledger, shown).is_empty()),
                    "an event was withheld"
                );
            }
            if !world.crowd.is_calling() || clock.now() > leaves_at {
                return;
            }
            continue;
        };
        let Some(reply) = reply else { return };
        check(&mut watches, &reply, &endpoint);
        if reply.canceled {
            world.reach("a compacted watch");
        } else if !reply.events.is_empty() {
            world.reach("an event");
        }
        if world.crowd.is_calling() && clock.now() > leaves_at {
            return;
        }
        if clock.one_in(4) {
            stream.send(&request(RequestUnion::ProgressRequest(WatchProgressRequest {})));
        }
        if is_slow && world.crowd.is_calling() {
            clock.nap(500).await;
        }
    }
}
