//! Threads for work that blocks or takes long. They exist only while there is work.
//!
//! Each kind has its own, so that small work never queues behind large. No client has them all, so
//! a newcomer's job starts at once, and the system divides the cores.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use quorate_proto::error;
use tokio::sync::oneshot;

use super::fair_queue::{FairQueue, Fit, Queued};
use super::{Party, Shares};
use crate::runtime::Job;
use crate::service::RpcResult;

const CREDIT_NANOS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// From the disk, for a reply of a few values or for a write.
    FewValues,
    ManyValues,
    /// Ranges that are too large for a client thread, and take milliseconds.
    Pages,
    Lists,
    /// Sorts by value. Each takes memory.
    SmallSorts,
    LargeSorts,
    /// Passes over all the data.
    Hashes,
    Passwords,
}

impl Work {
    pub(super) const ALL: [Self; 8] = [
        Self::FewValues,
        Self::ManyValues,
        Self::Pages,
        Self::Lists,
        Self::SmallSorts,
        Self::LargeSorts,
        Self::Hashes,
        Self::Passwords,
    ];

    /// A connection may use half of them, and a client three quarters.
    fn threads(self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        match self {
            // Enough to keep a fast disk busy.
            Self::FewValues | Self::ManyValues => 32,
            Self::Pages | Self::Lists | Self::Passwords => 2 * cores.max(2),
            Self::SmallSorts | Self::LargeSorts | Self::Hashes => 4,
        }
    }

    /// A job that took longer was probably paused, which is not to be held against its client.
    fn longest_counted(self) -> Duration {
        match self {
            Self::FewValues | Self::ManyValues => Duration::from_micros(500),
            Self::Pages => Duration::from_millis(5),
            _ => Duration::from_millis(200),
        }
    }

    /// The name of its threads, if they have low priority.
    fn in_background(self) -> Option<&'static str> {
        match self {
            Self::Lists => Some("list"),
            Self::LargeSorts => Some("sort"),
            Self::Hashes => Some("hash"),
            Self::Passwords => Some("bcrypt"),
            Self::FewValues | Self::ManyValues | Self::Pages | Self::SmallSorts => None,
        }
    }
}

pub(super) struct Crew {
    work: Work,
    most_threads: usize,
    line: Mutex<Line>,
}

struct Line {
    tickets: FairQueue<Ticket>,
    threads: usize,
}

/// The caller owns the job, so all that it holds is freed when the caller goes.
struct Ticket {
    party: Party,
    job: Weak<Mutex<Option<Job>>>,
}

impl Queued for Ticket {
    fn is_abandoned(&self) -> bool {
        self.job.strong_count() == 0
    }
}

impl Crew {
    pub(super) fn new(work: Work) -> Self {
        let line = Line { tickets: FairQueue::new(CREDIT_NANOS), threads: 0 };
        Self { work, most_threads: work.threads(), line: line.into() }
    }

    /// The threads that work for its client, and for it.
    fn counts<'a>(&self, party: &'a Party) -> [&'a AtomicUsize; 2] {
        [&party.0.client.usage, &party.0.usage].map(|usage| &usage.threads[self.work as usize])
    }

    fn fit(&self, party: &Party) -> Fit {
        match self.counts(party).map(|count| count.load(Relaxed)) {
            [of_client, _] if of_client >= self.most_threads * 3 / 4 => Fit::NotThisClient,
            [_, of_connection] if of_connection >= self.most_threads / 2 => Fit::NotThisConnection,
            _ => Fit::Yes,
        }
    }

    fn submit(&self, ticket: Ticket) -> RpcResult<()> {
        let (shares, work, mut line) = (ticket.party.0.shares.clone(), self.work, self.line.lock());
        let wants_thread = line.threads < self.most_threads && self.fit(&ticket.party) == Fit::Yes;
        line.tickets.push(ticket.party.place(), ticket);
        if !wants_thread {
            return Ok(());
        }
        line.threads += 1;
        drop(line);
        let runtime = shares.runtime.clone();
        let serve = Box::new(move || shares.crews[work as usize].serve(&shares));
        let Some(name) = work.in_background() else {
            runtime.spawn_blocking(serve);
            return Ok(());
        };
        runtime.spawn_in_background(name, serve).map_err(|_| {
            self.line.lock().threads -= 1;
            error::TOO_MANY_REQUESTS
        })
    }

    fn serve(&self, shares: &Shares) {
        let mut line = self.line.lock();
        while let Some((place, Ticket { party, job })) = line.tickets.pop(|it| self.fit(&it.party))
        {
            self.counts(&party).iter().for_each(|count| _ = count.fetch_add(1, Relaxed));
            drop(line);
            let began = shares.runtime.now();
            if let Some(job) = job.upgrade().and_then(|job| job.lock().take()) {
                let _its_caller_is_told = catch_unwind(AssertUnwindSafe(job));
            }
            let took = shares.runtime.since(began).min(self.work.longest_counted());
            line = self.line.lock();
            self.counts(&party).iter().for_each(|count| _ = count.fetch_sub(1, Relaxed));
            line.tickets.charge(place, took.as_nanos() as u64);
        }
        line.threads -= 1;
    }
}

impl Party {
    /// The job is queued at once. It is dropped with the future; once it runs, it can ask whether
    /// it is still wanted.
    pub(crate) fn run<T, Run>(
        &self,
        work: Work,
        job: Run,
    ) -> impl Future<Output = RpcResult<T>> + Unpin + use<T, Run>
    where
        T: Send + 'static,
        Run: FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        let job: Job = Box::new(move || {
            let result = job(&|| !done.is_closed());
            let _caller_has_gone = done.send(result);
        });
        let job = Arc::new(Mutex::new(Some(job)));
        let ticket = Ticket { party: self.clone(), job: Arc::downgrade(&job) };
        let submitted = self.0.shares.crews[work as usize].submit(ticket);
        let job = submitted.is_ok().then_some(job);
        result.map(move |result| {
            drop(job);
            submitted.and(result.map_err(|_| error::STOPPED))
        })
    }
}
