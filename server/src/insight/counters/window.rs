//! What all threads have counted in a stretch of time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use quorate_proto::quoratepb::{LeaseUser, Leases, Refusal, Share, TopResponse};

use super::tally::{SEPARATOR, Tally};
use super::{Call, Load};

/// A window keeps so many names of each kind, by each measure.
const KEPT: usize = 128;
const MOST_WHILE_ADDING: usize = 4096;

#[derive(Default)]
struct Ranking(BTreeMap<Bytes, Load>);

pub(super) struct Window {
    pub began: Instant,
    pub total: Load,
    pub refusal_count: u64,
    /// Clients, methods, prefixes, keys, refusals, grants and renewals.
    rankings: [Ranking; 7],
}

impl Window {
    pub(super) fn new(began: Instant) -> Self {
        Self { began, total: Load::default(), refusal_count: 0, rankings: Default::default() }
    }

    /// Leaves the tally empty.
    pub(super) fn absorb(&mut self, tally: &mut Tally) {
        let [clients, methods, prefixes, keys, refusals, grants, renewals] = &mut self.rankings;
        for call in Call::all() {
            let load = std::mem::take(&mut tally.calls[call.index()]);
            self.total += load;
            methods.add(call.name().as_bytes(), load);
        }
        self.refusal_count += std::mem::take(&mut tally.refusal_count);
        tally.clients.drain(|name, load| clients.add(name, load));
        tally.prefixes.drain(|name, load| prefixes.add(name, load));
        tally.keys.drain(|name, load| keys.add(name, load));
        tally.refusals.drain(|name, load| refusals.add(name, load));
        tally.grants.drain(|name, load| grants.add(name, load));
        tally.renewals.drain(|name, load| renewals.add(name, load));
        let crowded =
            self.rankings.iter_mut().filter(|ranking| ranking.0.len() > MOST_WHILE_ADDING);
        crowded.for_each(|ranking| ranking.keep_the_busiest(MOST_WHILE_ADDING / 8));
    }

    pub(super) fn keep_the_busiest(&mut self) {
        self.rankings.iter_mut().for_each(|ranking| ranking.keep_the_busiest(KEPT));
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.began = self.began.min(other.began);
        self.total += other.total;
        for (own, other) in self.rankings.iter_mut().zip(&other.rankings) {
            other.0.iter().for_each(|(name, load)| own.add(name, *load));
        }
    }

    pub(super) fn report(mut self, limit: usize) -> TopResponse {
        self.rankings.iter_mut().for_each(|ranking| ranking.keep_the_busiest(limit));
        let [clients, methods, prefixes, keys, refusals, grants, renewals] = self.rankings;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let refusal = |(name, load): (Bytes, Load)| {
            let mut parts = name.splitn(2, |byte| *byte == SEPARATOR).map(text);
            let (reason, client) = (parts.next(), parts.next());
            Some(Refusal { client: client?, reason: reason?, count: load.requests })
        };
        let mut lease_users = BTreeMap::<Bytes, LeaseUser>::new();
        for (name, load) in grants.0 {
            lease_users.entry(name).or_default().grants = load.requests;
        }
        for (name, load) in renewals.0 {
            lease_users.entry(name).or_default().renewals = load.requests;
        }
        let named = |(name, user): (Bytes, _)| LeaseUser { client: text(&name), ..user };
        TopResponse {
            seconds: self.began.elapsed().as_secs_f64(),
            total: Some(self.total.into()),
            clients: clients.into_shares(),
            methods: methods.into_shares(),
            prefixes: prefixes.into_shares(),
            keys: keys.into_shares(),
            refusals: refusals.0.into_iter().filter_map(refusal).collect(),
            leases: Some(Leases {
                clients: lease_users.into_iter().map(named).collect(),
                ..Leases::default()
            }),
            slow_watchers: Vec::new(),
        }
    }
}

impl Ranking {
    fn add(&mut self, name: &[u8], load: Load) {
        match self.0.get_mut(name) {
            Some(sum) => *sum += load,
            None if load == Load::default() => {}
            None => _ = self.0.insert(Bytes::copy_from_slice(name), load),
        }
    }

    fn keep_the_busiest(&mut self, count: usize) {
        if self.0.len() <= count {
            return;
        }
        let mut all: Vec<_> = std::mem::take(&mut self.0).into_iter().collect();
        let measures: [fn(&Load) -> u64; 3] = [|it| it.requests, |it| it.bytes, |it| it.nanos];
        for measure in measures {
            all.select_nth_unstable_by_key(count, |(_, load)| Reverse(measure(load)));
            self.0.extend(all[..count].iter().cloned());
        }
    }

    fn into_shares(self) -> Vec<Share> {
        self.0.into_iter().map(|(name, load)| Share { name, load: Some(load.into()) }).collect()
    }
}
