//! Who else is about, and so how many writes one client may have under way.
//!
//! Whatever is in the log delays all who come after it, and cannot be overtaken. So while someone
//! who writes little is about, a client that writes much gets a window just wide enough to keep
//! the disks and the network busy. Its other writes wait outside the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Budget, OWN_NAME, Party, Room, Shares};
use crate::metrics;
use crate::service::RpcResult;

/// What a proposal costs beyond its entry. It is about what as many bytes cost to write.
const PROPOSAL_BYTES: usize = 2048;

const LEAST_WINDOW_BYTES: usize = 128 * PROPOSAL_BYTES;
/// Slow disks and distant peers need more under way for the same rate.
const WINDOW_BYTES_PER_MICROSECOND: usize = 64 * PROPOSAL_BYTES / 1000;

const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// One who proposes this many times less than another is light.
const LIGHT_RATIO: usize = 8;
/// A call that finds less than this under way has nothing to gain from the window.
const LONG_LOG_BYTES: usize = LEAST_WINDOW_BYTES / 2;
/// One call says little about the next.
const FIRST_CROWDED_FOR: Duration = Duration::from_secs(1);
const CROWDED_FOR: Duration = Duration::from_secs(10);

/// Of one party, since the last review.
#[derive(Default)]
pub(super) struct Activity {
    is_listed: AtomicBool,
    proposed_bytes: AtomicUsize,
    met_long_log: AtomicBool,
}

/// What an `Activity` came to.
#[derive(Clone, Copy, Default)]
struct Tally {
    proposed_bytes: usize,
    met_long_log: bool,
}

impl Activity {
    fn take(&self) -> Tally {
        self.is_listed.store(false, Relaxed);
        Tally {
            proposed_bytes: self.proposed_bytes.swap(0, Relaxed),
            met_long_log: self.met_long_log.swap(false, Relaxed),
        }
    }
}

pub(super) struct Crowding {
    /// What other members have proposed, as if it were one client's.
    foreign: Activity,
    /// Whose connection last had a turn on any client thread.
    last_served: AtomicU64,
    has_served_several: AtomicBool,
    state: Mutex<State>,
}

struct State {
    /// Those who have made a call since the last review, each with its client's ID.
    active: Vec<(u64, Arc<Activity>)>,
    reviewed: Instant,
    /// When someone light last met a long log.
    last_delay: Option<Instant>,
    crowded_until: Instant,
    had_several_clients: bool,
    /// Someone stands to gain if a busy client is interrupted often.
    is_contended: bool,
    /// What a write takes when it is alone: about the median of late.
    lone_write: Option<Duration>,
}

impl Crowding {
    pub(super) fn new(now: Instant) -> Self {
        let state = State {
            active: Vec::new(),
            reviewed: now,
            last_delay: None,
            crowded_until: now,
            had_several_clients: false,
            is_contended: false,
            lone_write: None,
        };
        Self {
            foreign: Activity::default(),
            last_served: 0.into(),
            has_served_several: false.into(),
            state: state.into(),
        }
    }
}

impl Shares {
    pub(crate) fn note_foreign_entries(&self, count: usize) {
        if count > 0 {
            self.crowding.foreign.proposed_bytes.fetch_add(count * PROPOSAL_BYTES, Relaxed);
            self.note_length_of_log(&self.crowding.foreign);
        }
    }

    fn note_length_of_log(&self, caller: &Activity) {
        if !caller.met_long_log.load(Relaxed)
            && self.pool(Budget::Proposals).held() >= LONG_LOG_BYTES
        {
            caller.met_long_log.store(true, Relaxed);
        }
    }

    pub(crate) fn has_no_proposals(&self) -> bool {
        self.pool(Budget::Proposals).held() == 0
    }

    /// For a write that had no other of this member's before it or behind it.
    pub(crate) fn note_lone_write(&self, took: Duration) {
        let usual = &mut self.crowding.state.lock().lone_write;
        *usual = Some(usual.map_or(took, |usual| took.clamp(usual * 7 / 8, usual * 9 / 8)));
    }

    /// A stream can keep a thread busy without making any call.
    pub(super) fn note_turn(&self, client: u64) {
        if self.crowding.last_served.load(Relaxed) != client {
            self.crowding.last_served.store(client, Relaxed);
            self.crowding.has_served_several.store(true, Relaxed);
        }
    }

    pub(super) fn is_contended(&self) -> bool {
        self.review_crowding(self.runtime.now());
        self.crowding.state.lock().is_contended
    }

    pub(super) fn review_crowding(&self, now: Instant) {
        let mut state = self.crowding.state.lock();
        if now < state.reviewed + REVIEW_INTERVAL {
            return;
        }
        let (mut of_clients, mut of_connections) = (BTreeMap::<_, Tally>::new(), Vec::new());
        for (client, activity) in state.active.drain(..) {
            let (tally, sum) = (activity.take(), of_clients.entry(client).or_default());
            sum.proposed_bytes += tally.proposed_bytes;
            sum.met_long_log |= tally.met_long_log;
            of_connections.push(tally);
        }
        let foreign = Some(self.crowding.foreign.take()).filter(|it| it.proposed_bytes > 0);
        // A flood through other members may well be the same client's.
        let few_foreign = foreign.filter(|it| it.proposed_bytes <= LEAST_WINDOW_BYTES);
        let contenders = of_clients.len() + usize::from(few_foreign.is_some());
        let of_clients = Vec::from_iter(of_clients.into_values().chain(foreign));
        if has_light_behind_heavy(&of_clients) || has_light_behind_heavy(&of_connections) {
            let recurs = state.last_delay.replace(now).is_some_and(|then| now < then + CROWDED_FOR);
            state.crowded_until = now + if recurs { CROWDED_FOR } else { FIRST_CROWDED_FOR };
        }
        (state.reviewed, state.had_several_clients) = (now, of_clients.len() > 1);
        state.is_contended = self.crowding.has_served_several.swap(false, Relaxed)
            || contenders > 1
            || now < state.crowded_until;
        let micros = state.lone_write.unwrap_or_default().as_micros() as usize;
        let window = LEAST_WINDOW_BYTES.max(micros * WINDOW_BYTES_PER_MICROSECOND);
        let most = if now < state.crowded_until { window } else { usize::MAX };
        self.pool(Budget::Proposals).most_for_client.store(most, Relaxed);
    }
}

fn has_light_behind_heavy(tallies: &[Tally]) -> bool {
    let most = tallies.iter().map(|it| it.proposed_bytes).max().unwrap_or_default();
    most > LEAST_WINDOW_BYTES
        && tallies.iter().any(|it| it.met_long_log && it.proposed_bytes * LIGHT_RATIO < most)
}

impl Party {
    /// It has made a call that a long log would delay.
    pub(crate) fn note_call(&self) {
        // Upkeep is always about, and in no hurry.
        if self.name() == OWN_NAME {
            return;
        }
        self.0.shares.note_length_of_log(&self.0.activity);
        let is_listed = &self.0.activity.is_listed;
        if !is_listed.load(Relaxed) && !is_listed.swap(true, Relaxed) {
            let listed = (self.0.client.id, self.0.activity.clone());
            self.0.shares.crowding.state.lock().active.push(listed);
        }
    }

    /// Whether another client has made a call just now.
    pub(crate) fn has_company(&self) -> bool {
        let crowding = &self.0.shares.crowding;
        let state = crowding.state.lock();
        state.had_several_clients
            || crowding.foreign.proposed_bytes.load(Relaxed) > 0
            || state.active.iter().any(|(client, _)| *client != self.0.client.id)
    }

    /// Refuses if there is no room by `deadline`.
    pub(crate) async fn reserve_proposal(
        &self,
        entry_bytes: usize,
        now: Instant,
        deadline: Instant,
    ) -> RpcResult<Room> {
        let (shares, bytes) = (&self.0.shares, entry_bytes + PROPOSAL_BYTES);
        shares.review_crowding(now);
        self.0.activity.proposed_bytes.fetch_add(bytes, Relaxed);
        if let Some(room) = self.try_reserve(Budget::Proposals, bytes) {
            return Ok(room);
        }
        metrics::WRITES_HELD_BACK.inc();
        let room = shares.runtime.timeout(deadline - now, self.reserve(Budget::Proposals, bytes));
        Box::pin(room).await.map_err(|_| self.refuse(Budget::Proposals))
    }
}
