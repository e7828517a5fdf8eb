//! Counts the last minute's calls by client, method, prefix and key, in fixed memory.
//!
//! Each client thread counts in a tally of its own. Every few seconds the tallies are emptied into
//! a window, which keeps only the busiest names. A report adds up the windows.

mod table;
mod tally;
mod window;

use std::collections::VecDeque;
use std::num::NonZero;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use quorate_proto::quoratepb::{self as pb, TopResponse};
use quorate_proto::{Method, RpcError};

use self::tally::Tally;
use self::window::Window;
use crate::service::Caller;

const SPAN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub requests: u64,
    pub bytes: u64,
    pub nanos: u64,
}

impl Load {
    pub(crate) fn of_request(bytes: usize, took: Duration) -> Self {
        Self { requests: 1, bytes: bytes as u64, nanos: took.as_nanos() as u64 }
    }

    /// For a message from the member on a stream.
    pub(crate) fn of_reply(bytes: usize) -> Self {
        Self { bytes: bytes as u64, ..Self::default() }
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}

impl From<Load> for pb::Load {
    fn from(Load { requests, bytes, nanos }: Load) -> Self {
        Self { requests, bytes, seconds: nanos as f64 / 1e9 }
    }
}

/// What `top` lists as a method.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Rpc(Method),
    V2,
    Admin,
}

impl Call {
    const KINDS: usize = Method::ALL.len() + 2;

    fn all() -> impl Iterator<Item = Self> {
        Method::ALL.iter().copied().map(Self::Rpc).chain([Self::V2, Self::Admin])
    }

    fn index(self) -> usize {
        match self {
            Self::Rpc(method) => method as usize,
            Self::V2 => Method::ALL.len(),
            Self::Admin => Method::ALL.len() + 1,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Rpc(method) => method.name(),
            Self::V2 => "(v2)",
            Self::Admin => "(admin)",
        }
    }
}

/// Since the start.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub requests: u64,
    pub refusals: u64,
}

/// A thread's tally is made when it first counts. Aligned, so that threads do not slow each other.
#[derive(Default)]
#[repr(align(128))]
struct Desk(Mutex<Option<Box<Tally>>>);

pub(crate) struct Counters {
    desks: Box<[Desk]>,
    recent: Mutex<Recent>,
}

struct Recent {
    closed: VecDeque<Window>,
    open: Window,
    /// Swapped for a thread's tally, so that the thread does not wait while that is read.
    spare: Option<Box<Tally>>,
    totals: Totals,
}

impl Default for Counters {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        let (closed, spare, totals) = Default::default();
        let recent = Recent { closed, open: Window::new(Instant::now()), spare, totals };
        Self { desks: (0..threads).map(|_| Desk::default()).collect(), recent: recent.into() }
    }
}

impl Counters {
    pub(crate) fn count(&self, caller: &Caller, call: Call, keys: &[&[u8]], load: Load) {
        self.own_tally().add(&caller.client_name(), call, keys, load);
    }

    pub(crate) fn count_refusal(&self, caller: &Caller, refusal: &RpcError) {
        self.own_tally().add_refusal(&caller.client_name(), refusal);
    }

    fn own_tally(&self) -> MappedMutexGuard<'_, Box<Tally>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        let desk = &self.desks[NUMBER.with(|number| number % self.desks.len())];
        MutexGuard::map(desk.0.lock(), Option::get_or_insert_default)
    }

    pub(super) fn close_window(&self) -> Totals {
        let (mut recent, now) = (self.gather(), Instant::now());
        let window = std::mem::replace(&mut recent.open, Window::new(now));
        recent.totals.requests += window.total.requests;
        recent.totals.refusals += window.refusal_count;
        recent.closed.push_back(window);
        recent.closed.retain(|window| now - window.began <= SPAN);
        recent.totals
    }

    /// Names `limit` of each kind by each measure.
    pub(super) fn report(&self, limit: usize) -> TopResponse {
        let (recent, mut sum) = (self.gather(), Window::new(Instant::now()));
        recent.closed.iter().chain([&recent.open]).for_each(|window| sum.add(window));
        drop(recent);
        sum.report(limit)
    }

    fn gather(&self) -> MutexGuard<'_, Recent> {
        let mut recent = self.recent.lock();
        let Recent { open, spare, .. } = &mut *recent;
        for desk in &self.desks {
            std::mem::swap(&mut *desk.0.lock(), spare);
            spare.iter_mut().for_each(|tally| open.absorb(tally));
        }
        open.keep_the_busiest();
        recent
    }
}
