//! Matches new events against parked watchers, in rounds, and wakes their streams.

use std::sync::Arc;
use std::task::Waker;
use std::{iter, mem};

use super::batch::{Batch, Selection};
use super::intervals::Intervals;
use crate::replica::{HashMap, HashSet};
use crate::state::{KeyRange, Record, View};

/// A round takes no further revision after this many events and matches.
const ROUND_WORK: usize = 16 << 10;

/// `pass_over` looks at no more events than this.
const MOST_PASSED_OVER: usize = 16;

const SHARED_BATCH_BYTES: usize = 4 << 20;

pub(super) type StreamId = u64;

/// A stream and one of its watch IDs.
pub(super) type Address = (StreamId, i64);

pub(crate) struct Matcher {
    view: Arc<View>,
    /// Every event up to this revision has been matched. No watcher reads past it.
    horizon: i64,
    keys: HashMap<Box<[u8]>, HashSet<Address>>,
    ranges: Intervals<RangeGroup>,
    inboxes: Inboxes,
    last_stream: StreamId,
    round: Round,
}

#[derive(Default)]
struct RangeGroup {
    parked: HashSet<Address>,
    /// The revisions that have matched in the round under way.
    hits: Vec<i64>,
}

/// What the latest round found, so that the watchers it woke need not each find it again.
#[derive(Default)]
struct Round {
    first: i64,
    hits: HashMap<KeyRange, Vec<i64>>,
    batches: HashMap<(Selection, i64), Batch>,
    batch_bytes: usize,
}

/// What has happened to a stream's watchers since it last looked.
#[derive(Default)]
pub(super) struct News {
    /// Watch IDs, no longer parked, each with a revision before which nothing concerns it.
    pub woken: Vec<(i64, i64)>,
    pub auth_changed: bool,
}

#[derive(Default)]
struct Inboxes(HashMap<StreamId, (News, Option<Waker>)>);

impl Inboxes {
    /// Gives their number.
    fn wake(&mut self, parked: HashSet<Address>, revision: i64) -> usize {
        for (stream, id) in &parked {
            if let Some((news, waker)) = self.0.get_mut(stream) {
                news.woken.push((*id, revision));
                waker.take().into_iter().for_each(Waker::wake);
            }
        }
        parked.len()
    }

    fn announce_auth_change(&mut self) {
        for (news, waker) in self.0.values_mut() {
            news.auth_changed = true;
            waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Matcher {
    pub(crate) fn new(view: Arc<View>) -> Self {
        Self {
            horizon: view.revision(),
            view,
            keys: HashMap::default(),
            ranges: Intervals::default(),
            inboxes: Inboxes::default(),
            last_stream: 0,
            round: Round::default(),
        }
    }

    pub(super) fn view(&self) -> &View {
        &self.view
    }

    pub(crate) fn horizon(&self) -> i64 {
        self.horizon
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.horizon < self.view.revision()
    }

    pub(super) fn open_stream(&mut self) -> StreamId {
        self.last_stream += 1;
        self.inboxes.0.insert(self.last_stream, Default::default());
        self.last_stream
    }

    pub(super) fn close_stream(&mut self, stream: StreamId) {
        self.inboxes.0.remove(&stream);
    }

    /// `waker` is woken by the next news.
    pub(super) fn take_news(&mut self, stream: StreamId, waker: Option<&Waker>) -> News {
        let (news, waiting) = self.inboxes.0.entry(stream).or_default();
        if waker.is_some() {
            *waiting = waker.cloned();
        }
        mem::take(news)
    }

    /// The watcher is woken by the first event in `range` past the horizon.
    pub(super) fn park(&mut self, range: &KeyRange, watcher: Address) {
        if let Some(parked) = self.parked(range) {
            parked.insert(watcher);
            return;
        }
        let parked = HashSet::from_iter([watcher]);
        if range.is_single() {
            self.keys.insert(range.start().into(), parked);
        } else {
            self.ranges.insert(range.clone(), RangeGroup { parked, hits: Vec::new() });
        }
    }

    pub(super) fn unpark(&mut self, range: &KeyRange, watcher: Address) {
        let Some(parked) = self.parked(range) else { return };
        parked.remove(&watcher);
        match (parked.is_empty(), range.is_single()) {
            (false, _) => {}
            (true, true) => _ = self.keys.remove(range.start()),
            (true, false) => _ = self.ranges.remove(range),
        }
    }

    fn parked(&mut self, range: &KeyRange) -> Option<&mut HashSet<Address>> {
        match range.is_single() {
            true => self.keys.get_mut(range.start()),
            false => self.ranges.get_mut(range).map(|group| &mut group.parked),
        }
    }

    pub(super) fn has_parked(&self) -> bool {
        !(self.keys.is_empty() && self.ranges.is_empty())
    }

    /// Takes `view` as the one to read from, unless it is older. `advance` matches its events.
    pub(crate) fn show(&mut self, view: Arc<View>) {
        if view.applied_index() < self.view.applied_index() {
            return;
        }
        if self.has_other_rules(&view) {
            self.inboxes.announce_auth_change();
        }
        if view.history_floor() != self.view.history_floor() {
            self.round = Round::default();
        }
        self.view = view;
        if self.horizon + 1 < self.view.history_floor() {
            self.skip_lost_history();
        }
    }

    fn has_other_rules(&self, view: &View) -> bool {
        let rules = |view: &View| (view.auth().enabled(), view.auth().revision());
        rules(view) != rules(&self.view)
    }

    /// Does the work of `show` and `advance`, if it is quick to see that they would wake nobody.
    pub(crate) fn pass_over(&mut self, view: Arc<View>) -> bool {
        let is_unwatched = |(count, event): (usize, &Record)| {
            count < MOST_PASSED_OVER
                && !self.keys.contains_key(event.key())
                && !self.ranges.has_one_containing(event.key())
        };
        let passes = view.applied_index() >= self.view.applied_index()
            && view.history_floor() == self.view.history_floor()
            && !self.has_other_rules(&view)
            && view.events_from(self.horizon + 1).enumerate().all(is_unwatched);
        if passes {
            self.view = view;
            if self.is_behind() {
                self.begin_round();
            }
        }
        passes
    }

    /// Gives its first revision.
    fn begin_round(&mut self) -> i64 {
        let first = mem::replace(&mut self.horizon, self.view.revision()) + 1;
        self.round = Round { first, ..Round::default() };
        first
    }

    /// After a snapshot, events may be gone that were never matched. Each watcher finds out for
    /// itself whether it needed them.
    fn skip_lost_history(&mut self) {
        let ranges = iter::from_fn(|| self.ranges.pop()).map(|group| group.parked);
        for parked in self.keys.drain().map(|(_, parked)| parked).chain(ranges) {
            self.inboxes.wake(parked, self.horizon + 1);
        }
        self.horizon = self.view.history_floor() - 1;
    }

    /// One round. Gives its fan-out: how many more watchers it woke than it saw events.
    pub(crate) fn advance(&mut self) -> usize {
        if !self.is_behind() {
            return 0;
        }
        let first = self.begin_round();
        if !self.has_parked() {
            return 0;
        }
        let (mut events, mut matches, mut woken) = (0, 0, 0);
        let mut touched = Vec::new();
        let mut revision = first;
        for event in self.view.events_from(first) {
            if event.mod_revision() > revision && events + matches >= ROUND_WORK {
                self.horizon = revision;
                break;
            }
            revision = event.mod_revision();
            events += 1;
            if let Some(parked) = self.keys.remove(event.key()) {
                woken += self.inboxes.wake(parked, revision);
            }
            self.ranges.for_each_containing(event.key(), |range, group| {
                matches += 1;
                match group.hits.last() {
                    Some(last) if *last == revision => return,
                    Some(_) => {}
                    None => touched.push(range.clone()),
                }
                group.hits.push(revision);
            });
        }
        for range in touched {
            let RangeGroup { parked, hits } =
                self.ranges.remove(&range).expect("it has just matched");
            woken += self.inboxes.wake(parked, hits[0]);
            self.round.hits.insert(range, hits);
        }
        woken.saturating_sub(events)
    }

    /// The events from revision `from`, which lies between the history's floor and the horizon.
    pub(super) fn read(&mut self, selection: &Selection, from: i64) -> Batch {
        let key = (selection.clone(), from);
        if let Some(batch) = self.round.batches.get(&key) {
            return batch.clone();
        }
        let batch = self.read_history(selection, from);
        let bytes = size_of::<((Selection, i64), Batch)>() + batch.heap_bytes();
        if self.round.batch_bytes + bytes <= SHARED_BATCH_BYTES {
            self.round.batch_bytes += bytes;
            self.round.batches.insert(key, batch.clone());
        }
        batch
    }

    fn read_history(&self, selection: &Selection, from: i64) -> Batch {
        let (view, range) = (&*self.view, &selection.range);
        if range.is_single() {
            let changes = view.key_events_from(range.start(), from);
            return Batch::read(view, selection, changes, self.horizon);
        }
        let Some(hits) = self.round.hits.get(range).filter(|_| from >= self.round.first) else {
            return Batch::read(view, selection, view.events_from(from), self.horizon);
        };
        let changes = hits[hits.partition_point(|&hit| hit < from)..].iter().flat_map(|&hit| {
            view.events_from(hit).take_while(move |event| event.mod_revision() == hit)
        });
        Batch::read(view, selection, changes, self.horizon)
    }
}
