//! The watchers of one stream, and what each is owed.

use std::collections::VecDeque;
use std::mem;
use std::ops::Bound;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use quorate_proto::NO_WATCH;
use quorate_proto::RpcError;
use quorate_proto::etcdserverpb::WatchCreateRequest;
use quorate_proto::etcdserverpb::watch_create_request::FilterType;

use super::batch::Selection;
use super::matcher::{Matcher, News, StreamId};
use super::notice::{Notice, denial_reason};
use crate::replica::HashMap;
use crate::state::auth::{Denial, Identity, reauthorize_watch};
use crate::state::{KeyRange, View};

/// Further progress requests are dropped while this many wait.
const MAX_PROGRESS_OWED: usize = 128;

struct Watcher {
    selection: Selection,
    who: Identity,
    /// As requested.
    start_revision: i64,
    /// The first revision that it has yet to be sent.
    next: i64,
    phase: Phase,
    /// It began in the past and has not caught up yet.
    is_replaying: bool,
    takes_fragments: bool,
    wants_progress: bool,
    has_had_events: bool,
}

#[derive(PartialEq)]
enum Phase {
    /// In the matcher, and complete up to its horizon.
    Parked,
    /// In the queue, to read on.
    Reading,
    /// In the queue, to be cancelled.
    Compacted,
    Denied(RpcError),
    /// Cancelled by the member. As in etcd, its ID stays taken until the client cancels it too.
    Ended,
}

pub(crate) struct Watchers {
    stream: StreamId,
    by_id: HashMap<i64, Watcher>,
    next_id: i64,
    /// Served in turn. It may hold IDs that have been cancelled since.
    queue: VecDeque<i64>,
    progress_owed: usize,
    /// The watchers that are owed a periodic notification.
    quiet: Vec<i64>,
    /// The client may know of this revision, so no progress is reported short of it.
    known_revision: i64,
    has_worked_long: bool,
    denials: Vec<(Denial, Identity)>,
}

impl Watchers {
    pub(crate) fn new(matcher: &mut Matcher) -> Self {
        Self {
            stream: matcher.open_stream(),
            by_id: HashMap::default(),
            next_id: 0,
            queue: VecDeque::new(),
            progress_owed: 0,
            quiet: Vec::new(),
            known_revision: 0,
            has_worked_long: false,
            denials: Vec::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// What a watcher watches, and the first revision that it has yet to be sent.
    pub(crate) fn cursor(&self, id: i64) -> Option<(&KeyRange, i64)> {
        self.by_id.get(&id).map(|watcher| (&watcher.selection.range, watcher.next))
    }

    /// Who has lost the permission for a watch since the last call.
    pub(crate) fn take_denials(&mut self) -> Vec<(Denial, Identity)> {
        mem::take(&mut self.denials)
    }

    pub(crate) fn close(&mut self, matcher: &mut Matcher) {
        for (id, watcher) in self.by_id.drain() {
            matcher.unpark(&watcher.selection.range, (self.stream, id));
        }
        matcher.close_stream(self.stream);
    }

    /// `who` has been authorized at `view`, the latest.
    pub(crate) fn create(
        &mut self,
        matcher: &mut Matcher,
        view: Arc<View>,
        who: Identity,
        request: &WatchCreateRequest,
    ) -> Notice {
        let revision = view.revision();
        let watcher = Watcher::new(request, who, &view);
        let range = &watcher.selection.range;
        if matches!(range.end(), Bound::Excluded(end) if end <= range.start()) {
            return Notice::refusal(revision, "mvcc: watcher range is empty".into());
        }
        let Some(id) = self.claim_id(request.watch_id) else {
            let reason = "mvcc: duplicate watch ID provided on the WatchStream";
            return Notice::refusal(revision, reason.into());
        };
        self.observe(matcher, view);
        if watcher.is_replaying {
            matcher.advance();
        }
        self.by_id.insert(id, watcher);
        self.queue.push_back(id);
        Notice::created(revision, id)
    }

    fn claim_id(&mut self, wanted: i64) -> Option<i64> {
        if wanted != 0 {
            return (!self.by_id.contains_key(&wanted)).then_some(wanted);
        }
        let id = (self.next_id..).find(|id| !self.by_id.contains_key(id))?;
        self.next_id = id + 1;
        Some(id)
    }

    /// An unknown ID gets no reply.
    pub(crate) fn cancel(
        &mut self,
        matcher: &mut Matcher,
        view: Arc<View>,
        id: i64,
    ) -> Vec<Notice> {
        let revision = view.revision();
        self.observe(matcher, view);
        // A watcher that keeps up still gets the writes that preceded its cancellation.
        matcher.advance();
        let news = matcher.take_news(self.stream, None);
        self.absorb(matcher, news);
        let last_words = self.serve(matcher, id);
        let Some(watcher) = self.by_id.remove(&id) else { return Vec::new() };
        matcher.unpark(&watcher.selection.range, (self.stream, id));
        last_words.into_iter().chain([Notice::canceled(revision, id, String::new())]).collect()
    }

    /// Ends a watcher whose next events could not be sent. The others go on.
    pub(crate) fn fail(
        &mut self,
        matcher: &mut Matcher,
        id: i64,
        reason: String,
    ) -> Option<Notice> {
        let watcher = self.by_id.get_mut(&id).filter(|watcher| watcher.phase != Phase::Ended)?;
        watcher.phase = Phase::Ended;
        matcher.unpark(&watcher.selection.range, (self.stream, id));
        Some(Notice::canceled(matcher.view().revision(), id, reason))
    }

    /// The reply comes once every watcher has been sent all of `view`. As in etcd there is none
    /// without a watcher, or while one starts in the future.
    pub(crate) fn request_progress(&mut self, matcher: &mut Matcher, view: Arc<View>) {
        self.observe(matcher, view);
        self.progress_owed = MAX_PROGRESS_OWED.min(self.progress_owed + 1);
    }

    /// Ends a progress interval. Those who want to, and have had no event in it, hear of `view`.
    pub(crate) fn notify_quiet(&mut self, matcher: &mut Matcher, view: Arc<View>) {
        self.observe(matcher, view);
        self.quiet.clear();
        for (id, watcher) in self.by_id.iter_mut().filter(|(_, it)| it.wants_progress) {
            if !mem::take(&mut watcher.has_had_events) {
                self.quiet.push(*id);
            }
        }
    }

    fn observe(&mut self, matcher: &mut Matcher, view: Arc<View>) {
        self.known_revision = self.known_revision.max(view.revision());
        matcher.show(view);
    }

    /// Ready when `step` has something to do.
    pub(crate) fn poll_work(&mut self, matcher: &mut Matcher, context: &Context) -> Poll<()> {
        let news = matcher.take_news(self.stream, Some(context.waker()));
        self.absorb(matcher, news);
        let is_idle = self.queue.is_empty() && self.progress_owed == 0 && self.quiet.is_empty();
        if is_idle { Poll::Pending } else { Poll::Ready(()) }
    }

    fn absorb(&mut self, matcher: &mut Matcher, news: News) {
        for (id, revision) in news.woken {
            let Some(watcher) = self.by_id.get_mut(&id).filter(|it| it.phase != Phase::Ended)
            else {
                continue;
            };
            watcher.next = watcher.next.max(revision);
            watcher.phase = Phase::Reading;
            self.queue.push_back(id);
        }
        if news.auth_changed {
            self.reauthorize(matcher);
        }
    }

    fn reauthorize(&mut self, matcher: &mut Matcher) {
        for (id, watcher) in self.by_id.iter_mut().filter(|(_, it)| it.is_open()) {
            // Logins end when auth is switched off.
            if !matcher.view().auth().enabled() && watcher.who.password.is_some() {
                watcher.who = Identity::default();
            }
            let (range, who) = (&watcher.selection.range, &watcher.who);
            let range_end = match range.end() {
                Bound::Included(_) => &[][..],
                Bound::Excluded(end) => end,
                Bound::Unbounded => &[0],
            };
            if let Err(denial) = reauthorize_watch(matcher.view(), who, range.start(), range_end) {
                matcher.unpark(range, (self.stream, *id));
                watcher.phase = Phase::Denied(denial.error.clone());
                self.denials.push((denial, who.clone()));
                self.queue.push_back(*id);
            }
        }
    }

    /// Whether the last step was cut short, so that other tasks should run before the next.
    pub(crate) fn has_worked_long(&mut self) -> bool {
        mem::take(&mut self.has_worked_long)
    }

    /// A bounded piece of work, which may or may not end in a reply.
    pub(crate) fn step(&mut self, matcher: &mut Matcher) -> Option<Notice> {
        let is_progress_due = self.progress_owed > 0 || !self.quiet.is_empty();
        if is_progress_due && matcher.horizon() < self.known_revision {
            matcher.advance();
            self.has_worked_long = matcher.is_behind();
            return None;
        }
        let news = matcher.take_news(self.stream, None);
        self.absorb(matcher, news);
        let horizon = matcher.horizon();
        // A watcher that is behind delays only the progress reply that speaks for all.
        if let Some(id) = self.quiet.pop() {
            let watcher = self.by_id.get(&id)?;
            let is_current = watcher.phase == Phase::Parked && watcher.has_begun(horizon);
            return is_current.then(|| Notice::progress(horizon, id));
        }
        if let Some(id) = self.queue.pop_front() {
            return self.serve(matcher, id);
        }
        self.progress_owed = self.progress_owed.checked_sub(1)?;
        let mut open = self.by_id.values().filter(|watcher| watcher.is_open()).peekable();
        let speaks_for_all = open.peek().is_some() && open.all(|it| it.has_begun(horizon));
        speaks_for_all.then(|| Notice::progress(horizon, NO_WATCH))
    }

    fn serve(&mut self, matcher: &mut Matcher, id: i64) -> Option<Notice> {
        let watcher = self.by_id.get_mut(&id)?;
        let (view, horizon) = (matcher.view(), matcher.horizon());
        let farewell = match &watcher.phase {
            Phase::Parked | Phase::Ended => return None,
            Phase::Reading if watcher.next >= view.history_floor() => {
                let notice = watcher.read(matcher, id);
                if watcher.next > horizon {
                    (watcher.phase, watcher.is_replaying) = (Phase::Parked, false);
                    matcher.park(&watcher.selection.range, (self.stream, id));
                } else {
                    self.queue.push_back(id);
                    self.has_worked_long = true;
                }
                return notice;
            }
            Phase::Reading | Phase::Compacted => Notice::compacted(id, view.compact_revision()),
            Phase::Denied(denial) => {
                Notice::canceled(view.revision(), id, denial_reason(denial.clone()))
            }
        };
        watcher.phase = Phase::Ended;
        Some(farewell)
    }
}

impl Watcher {
    fn new(request: &WatchCreateRequest, who: Identity, view: &View) -> Self {
        // Copies, so as not to keep the connection's read buffer alive.
        let key = Bytes::copy_from_slice(if request.key.is_empty() { &[0] } else { &request.key });
        let range = KeyRange::new(key, Bytes::copy_from_slice(&request.range_end));
        let passes = |filter: FilterType| !request.filters.contains(&filter.into());
        let start_revision = request.start_revision;
        let next = if start_revision == 0 { view.revision() + 1 } else { start_revision };
        // What an event at the compaction revision replaced is compacted, even if not yet freed.
        let previous_from = if next == view.compact_revision() { next + 1 } else { 0 };
        Self {
            selection: Selection {
                range,
                puts: passes(FilterType::Noput),
                deletes: passes(FilterType::Nodelete),
                previous_from: request.prev_kv.then_some(previous_from),
            },
            who,
            start_revision,
            next,
            phase: if next < view.compact_revision() { Phase::Compacted } else { Phase::Reading },
            is_replaying: next <= view.revision(),
            takes_fragments: request.fragment,
            wants_progress: request.progress_notify,
            has_had_events: false,
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Parked | Phase::Reading)
    }

    fn has_begun(&self, revision: i64) -> bool {
        self.start_revision <= revision
    }

    fn read(&mut self, matcher: &mut Matcher, id: i64) -> Option<Notice> {
        if self.next > matcher.horizon() {
            return None;
        }
        let batch = matcher.read(&self.selection, self.next);
        self.next = batch.next;
        let events = batch.events?;
        self.has_had_events = true;
        let revision = if self.is_replaying { matcher.horizon() } else { events.last_revision };
        Some(Notice::events(revision, id, events, self.takes_fragments))
    }
}
