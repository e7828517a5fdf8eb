//! Random interleavings of writes, compactions, matching and reading, against a plain list.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use quorate_proto::mvccpb::{Event, KeyValue, event::EventType};

use super::*;
use crate::state::KeyRange;

const STREAMS: usize = 2;

#[derive(Clone, Debug)]
enum Step {
    Put(BTreeSet<String>, usize),
    Delete(String, String),
    Compact(i64),
    Trim,
    Publish,
    PassOver,
    Create(usize, WatchCreateRequest, Option<i64>),
    Cancel(usize, i64),
    Progress(usize),
    Read(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (key, end, stream) = ("[a-e]", "|[f-g]|e|\0", 0..STREAMS);
    let request = ("[a-d]", end, any::<bool>(), prop::collection::vec(0..2, 0..2)).prop_map(
        |(key, end, prev_kv, filters)| WatchCreateRequest { prev_kv, filters, ..watch(&key, &end) },
    );
    let value_len = prop_oneof![5 => 0..3usize, 1 => Just(70_000)];
    let step = prop_oneof![
        8 => (prop::collection::btree_set(key, 1..3), value_len)
            .prop_map(|(keys, len)| Step::Put(keys, len)),
        2 => (key, end).prop_map(|(key, end)| Step::Delete(key, end)),
        1 => (0..4i64).prop_map(Step::Compact),
        1 => Just(Step::Trim),
        4 => Just(Step::Publish),
        4 => Just(Step::PassOver),
        3 => (stream.clone(), request, prop::option::of(-6..3i64))
            .prop_map(|(stream, request, offset)| Step::Create(stream, request, offset)),
        1 => (stream.clone(), 0..4i64).prop_map(|(stream, id)| Step::Cancel(stream, id)),
        2 => stream.clone().prop_map(Step::Progress),
        10 => stream.prop_map(Step::Read),
    ];
    prop::collection::vec(step, 1..80)
}

#[derive(Default)]
struct History {
    live: BTreeMap<Bytes, KeyValue>,
    events: Vec<Event>,
}

impl History {
    fn put(&mut self, key: Bytes, value: Bytes, mod_revision: i64) {
        let prev_kv = self.live.get(&key).cloned();
        let (create_revision, version) = prev_kv
            .as_ref()
            .map_or((mod_revision, 1), |old| (old.create_revision, old.version + 1));
        let kv = KeyValue { key, value, mod_revision, create_revision, version, lease: 0 };
        self.live.insert(kv.key.clone(), kv.clone());
        self.events.push(Event { r#type: EventType::Put.into(), kv: Some(kv), prev_kv });
    }

    fn delete(&mut self, range: &KeyRange, mod_revision: i64) {
        for (key, old) in self.live.extract_if(.., |key, _| range.contains(key)) {
            let kv = Some(KeyValue { key, mod_revision, ..Default::default() });
            self.events.push(Event { r#type: EventType::Delete.into(), kv, prev_kv: Some(old) });
        }
    }

    /// Takes the events that `watch` is owed up to `last`, without any `prev_kv` it does not want.
    fn take(&self, watch: &mut WatchCreateRequest, last: i64) -> Vec<Event> {
        let range = KeyRange::new(watch.key.clone(), watch.range_end.clone());
        let span = watch.start_revision..=last;
        watch.start_revision = watch.start_revision.max(last + 1);
        let owed = self.events.iter().filter(|event| {
            let kv = event.kv.as_ref().unwrap();
            let is_filtered = watch.filters.contains(&event.r#type);
            span.contains(&kv.mod_revision) && range.contains(&kv.key) && !is_filtered
        });
        let trim =
            |event: Event| Event { prev_kv: event.prev_kv.filter(|_| watch.prev_kv), ..event };
        owed.cloned().map(trim).collect()
    }
}

/// What one client has been told. Each watch's `start_revision` moves on as it gets events.
#[derive(Default)]
struct Client {
    watches: BTreeMap<i64, WatchCreateRequest>,
    newest: i64,
}

impl Client {
    fn check(&mut self, history: &History, view: &View, reply: WatchResponse) {
        let revision = header_revision(&reply);
        if reply.canceled {
            let watch = self.watches.remove(&reply.watch_id);
            if reply.compact_revision != 0 {
                assert!(watch.unwrap().start_revision < reply.compact_revision);
            }
        } else if let Some(last) = revisions(std::slice::from_ref(&reply)).pop() {
            let mut owed = history.take(self.watches.get_mut(&reply.watch_id).unwrap(), last);
            for (owed, sent) in owed.iter_mut().zip(&reply.events) {
                let is_compacted =
                    sent.kv.as_ref().unwrap().mod_revision <= view.compact_revision();
                owed.prev_kv.take_if(|_| is_compacted && sent.prev_kv.is_none());
            }
            assert_eq!(reply.events, owed);
            assert!(revision >= last);
            self.newest = self.newest.max(last);
        } else {
            assert!(revision >= self.newest, "progress went backwards");
            self.assert_complete(history, revision);
        }
    }

    fn assert_complete(&mut self, history: &History, revision: i64) {
        for (id, watch) in &mut self.watches {
            assert!(history.take(watch, revision).is_empty(), "{id} lacks events by {revision}");
        }
    }
}

fn run(steps: Vec<Step>) {
    let (mut rig, mut history) = (Rig::new(), History::default());
    let mut streams = [(); STREAMS].map(|()| (rig.open(), Client::default()));
    for step in steps {
        let view = rig.view();
        match step {
            Step::Put(keys, len) => {
                let value = "v".repeat(len);
                let revision = rig.put_all(&keys, &value);
                keys.iter().for_each(|key| history.put(bytes(key), bytes(&value), revision));
            }
            Step::Delete(key, end) => {
                history.delete(&KeyRange::new(bytes(&key), bytes(&end)), rig.delete(&key, &end));
            }
            Step::Compact(back) if view.revision() - back > view.compact_revision().max(0) => {
                rig.compact(view.revision() - back);
            }
            Step::Compact(_) => {}
            Step::Trim => rig.trim(),
            Step::Publish => _ = rig.publish(),
            Step::PassOver => _ = rig.matcher.pass_over(view),
            Step::Create(index, mut request, offset) => {
                let (stream, client) = &mut streams[index];
                let start = (view.revision() + offset.unwrap_or(1)).max(1);
                request.start_revision = offset.map_or(0, |_| start);
                let id = rig.create(stream, request.clone()).watch_id;
                client.watches.insert(id, WatchCreateRequest { start_revision: start, ..request });
                client.newest = view.revision();
            }
            Step::Cancel(index, id) => {
                let (stream, client) = &mut streams[index];
                let notices = stream.cancel(&mut rig.matcher, view.clone(), id);
                notices
                    .into_iter()
                    .flat_map(decoded)
                    .for_each(|it| client.check(&history, &view, it));
                assert!(!client.watches.contains_key(&id));
            }
            Step::Progress(index) => {
                rig.request_progress(&mut streams[index].0);
                streams[index].1.newest = view.revision();
            }
            Step::Read(index) => {
                let (stream, client) = &mut streams[index];
                rig.step(stream)
                    .into_iter()
                    .flatten()
                    .for_each(|it| client.check(&history, &view, it));
            }
        }
    }
    rig.publish();
    let view = rig.view();
    for (stream, client) in &mut streams {
        rig.drain(stream).into_iter().for_each(|reply| client.check(&history, &view, reply));
        client.assert_complete(&history, view.revision());
        stream.close(&mut rig.matcher);
    }
    assert!(!rig.matcher.has_parked());
}

proptest! {
    #[test]
    fn every_watcher_gets_exactly_its_events_in_order(steps in steps()) {
        run(steps);
    }
}
