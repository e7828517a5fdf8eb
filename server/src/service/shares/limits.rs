//! The limits that an operator has set for clients.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quorate_proto::error;

use super::party::Client;
use super::reports::Action;
use super::{OWN_NAME, Party};
use crate::service::RpcResult;

/// A client may use this much of its rates at once.
const BURST: Duration = Duration::from_secs(1);
/// A stream that is held back looks again this soon, since the limits may have changed.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_BOOKING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    RequestRate,
    ByteRate,
    Watches,
    Leases,
}

impl Limit {
    pub(crate) const ALL: [Self; 4] =
        [Self::RequestRate, Self::ByteRate, Self::Watches, Self::Leases];

    /// In the file, the log and the metric.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::RequestRate => "requests-per-second",
            Self::ByteRate => "bytes-per-second",
            Self::Watches => "watches",
            Self::Leases => "leases",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClientLimits {
    /// By `Limit`.
    pub most: [Option<u64>; Limit::ALL.len()],
    pub log_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LimitTable {
    pub named: BTreeMap<String, ClientLimits>,
    /// For each client that is not named.
    pub others: ClientLimits,
}

impl LimitTable {
    pub(super) fn of(&self, name: &str) -> ClientLimits {
        // A proxy's pings and shared watches serve all its clients.
        let unnamed = if name == OWN_NAME { ClientLimits::default() } else { self.others };
        self.named.get(name).copied().unwrap_or(unnamed)
    }
}

/// One client's limits, and what it has used of them.
#[derive(Default)]
pub(super) struct Allowance {
    has_rates: AtomicBool,
    meter: Mutex<Meter>,
    /// They are counted without a limit too, in case one is set.
    open: [AtomicU64; Limit::ALL.len()],
}

#[derive(Default)]
struct Meter {
    limits: ClientLimits,
    /// For each rate.
    debts: [Debt; 2],
    /// By `Booking`.
    booked_bytes: [Debt; 2],
}

/// Each kind waits only for its own bytes, so that neither a list nor a watch can keep a lock held.
#[derive(Clone, Copy)]
pub(crate) enum Booking {
    Call,
    OnStream,
}

/// When a rate will have paid for all that has been used.
#[derive(Default)]
struct Debt(Option<Instant>);

impl Debt {
    fn excess(&self, now: Instant) -> Option<Duration> {
        self.0?.checked_duration_since(now + BURST)
    }

    fn add(&mut self, cost: Duration, now: Instant) {
        self.0 = Some(self.0.map_or(now, |at| at.max(now)) + cost);
    }
}

impl Allowance {
    pub(super) fn set(&self, limits: ClientLimits) {
        let mut meter = self.meter.lock();
        if meter.limits != limits {
            *meter = Meter { limits, ..Meter::default() };
            let rates = [Limit::RequestRate, Limit::ByteRate].map(|it| limits.most[it as usize]);
            self.has_rates.store(rates != [None; 2], Relaxed);
        }
    }

    pub(super) fn owes(&self, now: Instant) -> bool {
        self.meter.lock().debts.iter().any(|debt| debt.0 > Some(now))
    }
}

impl Meter {
    fn is_blocked(&self) -> bool {
        [Limit::RequestRate, Limit::ByteRate]
            .iter()
            .any(|it| self.limits.most[*it as usize] == Some(0))
    }

    /// The first of `rates` that is used up, and for how long.
    fn shortfall(&self, rates: &[Limit], now: Instant) -> Option<(Limit, Duration)> {
        rates.iter().find_map(|&rate| match self.limits.most[rate as usize]? {
            0 => Some((rate, LONGEST_PAUSE)),
            _ => Some((rate, self.debts[rate as usize].excess(now)?)),
        })
    }

    fn cost(&self, rate: Limit, amount: usize) -> Duration {
        let Some(per_second @ 1..) = self.limits.most[rate as usize] else { return Duration::ZERO };
        Duration::from_secs_f64(amount as f64 / per_second as f64)
    }

    fn spend(&mut self, rate: Limit, amount: usize, now: Instant) {
        let cost = self.cost(rate, amount);
        self.debts[rate as usize].add(cost, now);
    }
}

/// One open watch or lease.
pub(crate) struct Counted(Arc<Client>, Limit);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.allowance.open[self.1 as usize].fetch_sub(1, Relaxed);
    }
}

impl Party {
    pub(crate) fn admit_request(&self) -> RpcResult<()> {
        let wait = self.pass(&[Limit::RequestRate, Limit::ByteRate], Action::Refused);
        wait.map_or(Ok(()), |_| Err(error::TOO_MANY_REQUESTS))
    }

    /// For a request that should wait rather than be refused. It takes the next free place in the
    /// rates, and gives the time until then. `None` if that is too far off.
    pub(crate) fn book_request(&self, kind: Booking, bytes: usize) -> Option<Duration> {
        let allowance = &self.0.client.allowance;
        if !allowance.has_rates.load(Relaxed) {
            return Some(Duration::ZERO);
        }
        let (now, mut meter) = (self.0.shares.runtime.now(), allowance.meter.lock());
        if meter.limits.log_only {
            drop(meter);
            return self.admit_request().ok().map(|()| Duration::ZERO);
        }
        let for_bytes =
            meter.booked_bytes[kind as usize].excess(now).map(|wait| (Limit::ByteRate, wait));
        let shortfalls = meter.shortfall(&[Limit::RequestRate], now).into_iter().chain(for_bytes);
        let longest = shortfalls.max_by_key(|(_, wait)| *wait);
        let wait = longest.map_or(Duration::ZERO, |(_, wait)| wait);
        if meter.is_blocked() || wait > LONGEST_BOOKING {
            return None;
        }
        meter.spend(Limit::RequestRate, 1, now);
        let cost = meter.cost(Limit::ByteRate, bytes);
        meter.booked_bytes[kind as usize].add(cost, now);
        drop(meter);
        longest.inspect(|(limit, _)| self.report(limit.name(), Action::Delayed));
        Some(wait)
    }

    /// Refuses if other calls have used up the bytes since this one was admitted.
    pub(crate) fn admit_reply(&self, request_bytes: usize) -> RpcResult<()> {
        let (now, meter) = (self.0.shares.runtime.now(), self.0.client.allowance.meter.lock());
        let excess = meter.debts[Limit::ByteRate as usize].excess(now);
        let is_used_up = excess > Some(meter.cost(Limit::ByteRate, request_bytes));
        drop(meter);
        match is_used_up && self.pass(&[Limit::ByteRate], Action::Refused).is_some() {
            true => Err(error::TOO_MANY_REQUESTS),
            false => Ok(()),
        }
    }

    pub(crate) fn has_rates(&self) -> bool {
        self.0.client.allowance.has_rates.load(Relaxed)
    }

    /// One of its rates is zero.
    pub(crate) fn is_blocked(&self) -> bool {
        let allowance = &self.0.client.allowance;
        allowance.has_rates.load(Relaxed) && allowance.meter.lock().is_blocked()
    }

    /// `Some` says when to ask again.
    pub(crate) fn delay_of_reply(&self) -> Option<Duration> {
        self.pass(&[Limit::ByteRate], Action::Delayed)
    }

    fn pass(&self, rates: &[Limit], action: Action) -> Option<Duration> {
        let allowance = &self.0.client.allowance;
        if !allowance.has_rates.load(Relaxed) {
            return None;
        }
        let (now, mut meter) = (self.0.shares.runtime.now(), allowance.meter.lock());
        let Some((limit, wait)) = meter.shortfall(rates, now) else {
            if rates.contains(&Limit::RequestRate) {
                meter.spend(Limit::RequestRate, 1, now);
            }
            return None;
        };
        let is_enforced = !meter.limits.log_only;
        drop(meter);
        self.report(limit.name(), if is_enforced { action } else { Action::Logged });
        is_enforced.then_some(wait.min(LONGEST_PAUSE))
    }

    /// Of a request or a reply. They are paid for afterwards, so no size is too large to pass.
    pub(crate) fn note_bytes(&self, bytes: usize) {
        let allowance = &self.0.client.allowance;
        if allowance.has_rates.load(Relaxed) {
            let (now, mut meter) = (self.0.shares.runtime.now(), allowance.meter.lock());
            // These would have been refused. Their debt would be logged long after they had ended.
            if !meter.limits.log_only || meter.shortfall(&[Limit::ByteRate], now).is_none() {
                meter.spend(Limit::ByteRate, bytes, now);
            }
        }
    }

    pub(crate) fn open(&self, limit: Limit) -> RpcResult<Counted> {
        let allowance = &self.0.client.allowance;
        let before = allowance.open[limit as usize].fetch_add(1, Relaxed);
        let (counted, limits) =
            (Counted(self.0.client.clone(), limit), allowance.meter.lock().limits);
        match limits.most[limit as usize] {
            Some(most) if before >= most && limits.log_only => {
                self.report(limit.name(), Action::Logged)
            }
            Some(most) if before >= most => {
                self.report(limit.name(), Action::Refused);
                return Err(error::TOO_MANY_REQUESTS);
            }
            _ => {}
        }
        Ok(counted)
    }
}
