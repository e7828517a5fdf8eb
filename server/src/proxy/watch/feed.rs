//! One watch on a member that many clients read. It does no I/O: `pump` fills it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prost::Message;
use tokio::sync::mpsc::UnboundedSender;

use super::Ticket;
use super::reply::WatchReply;

/// A reader that is further behind than either of these goes back to a watch of its own.
const KEPT_BYTES: usize = 4 << 20;
const KEPT_TIME: Duration = Duration::from_secs(5);
/// For all feeds together. Past it, a feed keeps only its newest reply.
const ALL_KEPT_BYTES: usize = 128 << 20;
/// Replies that wait for a reader reach it as one, up to this size. One by one they cost so much
/// that a busy proxy would leave all readers behind, and send them all back to the member.
const MERGED_BYTES: usize = 32 << 10;
/// Between the end of a feed and the next try, which the member may refuse again.
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// Tells a client's stream which of its watches to look at.
pub(super) type Bell = (UnboundedSender<Ticket>, Ticket);

pub(super) struct Feed {
    phase: Phase,
    /// Counts the upstream watches that this feed has had. A cursor is good for one of them.
    run: u64,
    entries: VecDeque<Entry>,
    /// The position of the first of `entries`.
    first: u64,
    /// Every event from this revision on is in `entries`, or still to come.
    floor: i64,
    /// Every event up to this revision has come.
    through: i64,
    /// A reader waits for `through` to get this far.
    wanted: i64,
    /// False once the member has proved too old to be asked for that.
    trusts_progress: bool,
    bytes: usize,
    all_bytes: Arc<AtomicUsize>,
    /// By seat. Each is rung once, by the next change.
    waiting: HashMap<u64, Bell>,
}

enum Phase {
    Idle { since: Option<Instant>, denial: Option<String> },
    Starting,
    Live,
}

struct Entry {
    /// The fragments of one reply, or the whole of it.
    replies: Arc<[WatchReply]>,
    last_event: Option<i64>,
    bytes: usize,
    arrived: Instant,
}

impl Entry {
    fn whole_reply_of_events(&self) -> Option<&WatchReply> {
        let [reply] = &*self.replies else { return None };
        self.last_event.map(|_| reply)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    run: u64,
    position: u64,
}

pub(super) enum Read {
    Replies(Arc<[WatchReply]>),
    /// The reader has had every event up to `revision`. Unless it `can_ask`, only the next event
    /// will take the feed further.
    Through {
        revision: i64,
        can_ask: bool,
    },
    FellBehind,
    /// With the member's reason, if it has withdrawn the permission.
    Ended(Option<String>),
}

impl Feed {
    pub(super) fn new(all_bytes: Arc<AtomicUsize>) -> Self {
        Self {
            phase: Phase::Idle { since: None, denial: None },
            run: 0,
            entries: VecDeque::new(),
            first: 0,
            floor: 0,
            through: 0,
            wanted: 0,
            trusts_progress: true,
            bytes: 0,
            all_bytes,
            waiting: HashMap::new(),
        }
    }

    /// True if the caller is now to start a pump.
    pub(super) fn claim_start(&mut self, now: Instant) -> bool {
        let is_due = |since: Instant| now >= since + RESTART_PAUSE;
        let may_start = matches!(self.phase, Phase::Idle { since, .. } if since.is_none_or(is_due));
        if may_start {
            self.phase = Phase::Starting;
        }
        may_start
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Live)
    }

    /// A place for a watch that has had all before `next`. One that must `be_level` gets none
    /// while it would have anything to catch up on.
    pub(super) fn cursor_at(&self, next: i64, be_level: bool) -> Option<Cursor> {
        let is_new = |entry: &Entry| entry.last_event.is_some_and(|last| last >= next);
        let known = self.entries.iter().position(is_new).unwrap_or(self.entries.len());
        let fits =
            self.is_live() && next >= self.floor && !(be_level && known < self.entries.len());
        fits.then_some(Cursor { run: self.run, position: self.first + known as u64 })
    }

    /// `next` is the first revision that the reader has not heard of.
    pub(super) fn read(&self, cursor: &mut Cursor, next: i64) -> Read {
        if cursor.run != self.run {
            let Phase::Idle { denial, .. } = &self.phase else { return Read::Ended(None) };
            return Read::Ended(denial.clone());
        }
        if cursor.position < self.first && next < self.floor {
            return Read::FellBehind;
        }
        cursor.position = cursor.position.max(self.first);
        let index = (cursor.position - self.first) as usize;
        let Some(entry) = self.entries.get(index) else {
            return Read::Through { revision: self.through, can_ask: self.trusts_progress };
        };
        let (replies, entries) = self.merged_from(index).unwrap_or((entry.replies.clone(), 1));
        cursor.position += entries as u64;
        Read::Replies(replies)
    }

    /// One reply for as many entries as fit, and their number, if that is two or more.
    fn merged_from(&self, index: usize) -> Option<(Arc<[WatchReply]>, usize)> {
        let mut room = MERGED_BYTES;
        let fitting = self.entries.range(index..).map_while(|entry| {
            room = room.checked_sub(entry.bytes)?;
            entry.whole_reply_of_events()
        });
        let replies: Vec<_> = fitting.collect();
        let [_, .., last] = replies[..] else { return None };
        let events = replies.iter().flat_map(|reply| &reply.events).cloned().collect();
        let merged = WatchReply { header: last.header, events, ..Default::default() };
        Some((Arc::new([merged]), replies.len()))
    }

    pub(super) fn has_more_after(&self, cursor: Cursor) -> bool {
        cursor.position < self.first + self.entries.len() as u64
    }

    pub(super) fn ring_at_next_change(&mut self, seat: u64, bell: Bell) {
        self.waiting.insert(seat, bell);
    }

    pub(super) fn forget(&mut self, seat: u64) {
        self.waiting.remove(&seat);
    }

    pub(super) fn want(&mut self, revision: i64) {
        self.wanted = self.wanted.max(revision);
    }

    pub(super) fn is_progress_wanted(&self) -> bool {
        self.trusts_progress && self.wanted > self.through
    }

    pub(super) fn distrust_progress(&mut self) {
        self.trusts_progress = false;
        self.ring();
    }

    /// The member has created the watch at `revision`.
    pub(super) fn begin(&mut self, revision: i64) {
        (self.phase, self.floor) = (Phase::Live, revision.saturating_add(1));
        self.through = revision;
        self.ring();
    }

    pub(super) fn push(&mut self, replies: Vec<WatchReply>, last_event: Option<i64>, now: Instant) {
        let bytes = replies.iter().map(|it| size_of::<Entry>() + it.encoded_len()).sum();
        self.bytes += bytes;
        self.all_bytes.fetch_add(bytes, Relaxed);
        let revision = last_event.or(replies.last().map(WatchReply::revision)).unwrap_or_default();
        self.entries.push_back(Entry { replies: replies.into(), last_event, bytes, arrived: now });
        while self.entries.len() > 1
            && (self.bytes > KEPT_BYTES || self.all_bytes.load(Relaxed) > ALL_KEPT_BYTES)
        {
            self.drop_oldest();
        }
        self.advance(revision);
    }

    pub(super) fn advance(&mut self, revision: i64) {
        self.through = self.through.max(revision);
        self.ring();
    }

    /// Drops what has been kept long enough, and tells when the next will have been.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let due = self.entries.front()?.arrived + KEPT_TIME;
            if due > now {
                return Some(due);
            }
            self.drop_oldest();
        }
    }

    pub(super) fn end(&mut self, denial: Option<String>, now: Instant) {
        while !self.entries.is_empty() {
            self.drop_oldest();
        }
        self.phase = Phase::Idle { since: Some(now), denial };
        (self.run, self.wanted, self.trusts_progress) = (self.run + 1, 0, true);
        self.ring();
    }

    fn drop_oldest(&mut self) {
        let Some(entry) = self.entries.pop_front() else { return };
        self.first += 1;
        self.floor = self.floor.max(entry.last_event.map_or(0, |last| last.saturating_add(1)));
        self.bytes -= entry.bytes;
        self.all_bytes.fetch_sub(entry.bytes, Relaxed);
    }

    fn ring(&mut self) {
        for (_, (stream, ticket)) in self.waiting.drain() {
            let _stream_has_ended = stream.send(ticket);
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.all_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
