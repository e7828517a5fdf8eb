//! Sends followers the entries that are on the shelf, as they are read back from the WAL.
//!
//! raft does not tell its storage whom entries are for, so it could keep no bound for each
//! follower. The log therefore answers that shelved entries are unavailable for now, and they go
//! out only from here: each append is lent to the log for the length of one call.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::RangeInclusive;

use quorate_proto::raftpb::Entry;
use raft::{Progress, ProgressState, Raft, StateRole};

use super::log::{Log, weight};

/// What may be sent from the WAL and not yet acknowledged: in all, and half of it to one follower.
const IN_FLIGHT_BYTES: u64 = 16 << 20;

/// Entries to read back from the WAL. They are durable and committed, and all of one term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fetch {
    pub follower: u64,
    pub indexes: RangeInclusive<u64>,
    pub term: u64,
    /// The read may stop once it has this much.
    pub enough_bytes: u64,
}

pub(super) struct CatchUp {
    append_bytes: u64,
    feeds: BTreeMap<u64, Feed>,
}

/// The way from the WAL to one follower.
#[derive(Default)]
struct Feed {
    is_fetching: bool,
    /// The last that was read. It stays, since a probe may have to be repeated.
    batch: Vec<Entry>,
    /// The last index and the weight of each append that is not yet acknowledged.
    in_flight: VecDeque<(u64, u64)>,
    /// Within this tick. A follower that is slow to apply refuses appends, and each probe that
    /// it accepts has them all read and sent again.
    has_probed: bool,
}

enum Move {
    Send(Vec<Entry>),
    Fetch,
    Wait,
}

impl CatchUp {
    pub(super) fn new(append_bytes: u64) -> Self {
        Self { append_bytes, feeds: BTreeMap::new() }
    }

    pub(super) fn tick(&mut self) {
        self.feeds.values_mut().for_each(|feed| feed.has_probed = false);
    }

    /// A committed entry never changes, so an answer is good however late it comes.
    pub(super) fn fetched(&mut self, follower: u64, entries: Vec<Entry>) {
        if let Some(feed) = self.feeds.get_mut(&follower) {
            (feed.is_fetching, feed.batch) = (false, entries);
        }
    }

    /// Has raft send what can be sent, and asks for what must be read first.
    pub(super) fn advance(&mut self, raft: &mut Raft<Log>, fetches: &mut Vec<Fetch>) {
        let (leads, shelf) = (raft.state == StateRole::Leader, raft.store().shelf());
        let shelved = shelf.base() + 1..=shelf.end();
        let is_behind = |progress: &Progress| leads && shelved.contains(&progress.next_idx);
        // One read at a time for each follower, even if it leaves the shelf and comes back.
        self.feeds
            .retain(|&id, feed| feed.is_fetching || raft.prs().get(id).is_some_and(is_behind));
        let followers = raft.prs().iter().filter(|(id, it)| **id != raft.id && is_behind(it));
        let followers: Vec<_> = followers.map(|(&id, _)| id).collect();
        let window = IN_FLIGHT_BYTES / followers.len().max(2) as u64;
        for follower in followers {
            let feed = self.feeds.entry(follower).or_default();
            while let Some(progress) = raft.prs().get(follower).filter(|it| is_behind(it)) {
                let first = progress.next_idx;
                match feed.next_move(progress, window) {
                    Move::Send(entries) => {
                        raft.mut_store().lend(Some(entries));
                        raft.send_append(follower);
                        raft.mut_store().lend(None);
                    }
                    Move::Fetch => {
                        fetches.extend(raft.store().shelf().run_at(first).map(|(last, term)| {
                            let enough_bytes = self.append_bytes;
                            Fetch { follower, indexes: first..=last, term, enough_bytes }
                        }));
                    }
                    Move::Wait => break,
                }
            }
        }
    }
}

impl Feed {
    fn next_move(&mut self, follower: &Progress, window: u64) -> Move {
        let (next, is_probe) = (follower.next_idx, follower.state == ProgressState::Probe);
        self.in_flight.retain(|&(last, _)| follower.matched < last && last < next);
        if follower.is_paused() || (is_probe && self.has_probed) {
            return Move::Wait;
        }
        // An empty append costs no read. It finds out where the follower's log ends, and whether
        // what fills the window was lost.
        let is_guess = is_probe && next > follower.matched + 1;
        if is_guess || self.in_flight.iter().map(|&(_, bytes)| bytes).sum::<u64>() >= window {
            let has_probed = mem::replace(&mut self.has_probed, true);
            return if has_probed { Move::Wait } else { Move::Send(Vec::new()) };
        }
        let Some(entries @ [.., last]) = self.batch_from(next) else {
            return if mem::replace(&mut self.is_fetching, true) {
                Move::Wait
            } else {
                Move::Fetch
            };
        };
        let (sent, entries) = ((last.index, entries.iter().map(weight).sum()), entries.to_vec());
        self.in_flight.push_back(sent);
        self.has_probed |= is_probe;
        Move::Send(entries)
    }

    fn batch_from(&self, index: u64) -> Option<&[Entry]> {
        self.batch.get(index.checked_sub(self.batch.first()?.index)? as usize..)
    }
}
