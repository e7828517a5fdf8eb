//! The members' counts, added up. Names in it have been through `text::show`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use quorate_proto::quoratepb::{self as pb, TopRequest, TopResponse};
use serde::Serialize;

use super::etcd::EtcdMember;
use crate::cli::endpoint::explain_admin_refusal;
use crate::cli::survey::{Cluster, Member, Running};
use crate::insight::text::show;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli) enum Measure {
    Requests,
    Bytes,
    Time,
}

/// Clients, methods, prefixes and keys each have the busiest by every measure.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::cli) struct Sample {
    /// How long the counts are for.
    pub(super) seconds: f64,
    /// Those that count.
    pub(super) members: Vec<String>,
    pub(super) total: Load,
    pub(super) clients: Vec<Share>,
    pub(super) methods: Vec<Share>,
    pub(super) prefixes: Vec<Share>,
    pub(super) keys: Vec<Share>,
    pub(super) refusals: Vec<Refusal>,
    pub(super) slow_watchers: Vec<SlowWatcher>,
    pub(super) leases: Leases,
    pub(super) etcd_members: Vec<EtcdMember>,
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Load {
    pub requests: u64,
    pub bytes: u64,
    pub seconds: f64,
}

#[derive(Clone, Serialize)]
pub(super) struct Share {
    pub name: String,
    #[serde(flatten)]
    pub load: Load,
}

#[derive(Serialize)]
pub(super) struct Refusal {
    pub client: String,
    pub reason: String,
    pub count: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SlowWatcher {
    pub client: String,
    pub address: String,
    pub member: String,
    pub key: String,
    pub range_end: String,
    pub revisions_behind: i64,
    pub seconds_behind: f64,
}

#[derive(Default, Serialize)]
pub(super) struct Leases {
    pub count: u64,
    pub clients: Vec<LeaseUser>,
    pub largest: Vec<Lease>,
}

#[derive(Default, Serialize)]
pub(super) struct LeaseUser {
    pub client: String,
    pub grants: u64,
    pub renewals: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Lease {
    pub id: String,
    pub ttl: i64,
    pub keys: u64,
    pub first_key: String,
}

impl Sample {
    /// With `count` of each kind by each measure, ranked by requests. It fails if no member tells.
    pub(in crate::cli) async fn of(cluster: &Cluster, count: usize) -> Result<Self, String> {
        let ask = async |(member, Running { endpoint, .. }): (&Member, &Running)| {
            let answer = endpoint.call_admin(endpoint.admin().top(TopRequest { limit: 0 })).await;
            (member.label(), answer)
        };
        let (etcds, others): (Vec<_>, Vec<_>) = cluster.running().partition(|(it, _)| it.is_etcd());
        let (answers, etcds) = tokio::join!(
            join_all(others.into_iter().map(ask)),
            join_all(etcds.into_iter().map(EtcdMember::ask))
        );
        let (mut reports, mut notes) = (Vec::new(), cluster.absences());
        for (name, answer) in answers {
            match answer {
                Ok(report) => reports.push((name, report)),
                Err(refusal) => {
                    notes.push(format!("{name} is left out: {}", explain_admin_refusal(&refusal)))
                }
            }
        }
        let etcd_members: Vec<_> =
            etcds.into_iter().flat_map(|it| it.map_err(|why| notes.push(why))).collect();
        if reports.is_empty() && etcd_members.is_empty() {
            return Err(notes.join("; "));
        }
        if !etcd_members.is_empty() {
            notes.push("etcd counts only methods, so its clients and keys are left out".into());
        }
        let mut sample = Self { etcd_members, notes, ..Self::sum(&reports, count) };
        sample.rank_by(Measure::Requests);
        Ok(sample)
    }

    pub(in crate::cli) fn rank_by(&mut self, measure: Measure) {
        for shares in [&mut self.clients, &mut self.methods, &mut self.prefixes, &mut self.keys] {
            rank(shares, measure);
        }
    }

    fn sum(named: &[(String, TopResponse)], count: usize) -> Self {
        let reports = || named.iter().map(|(_, report)| report);
        let busiest =
            |kind: fn(&TopResponse) -> &Vec<pb::Share>| busiest(reports().flat_map(kind), count);
        let mut total = Load::default();
        reports().for_each(|report| total.add(report.total));
        Self {
            seconds: reports().map(|report| report.seconds).fold(0.0, f64::max),
            members: named.iter().map(|(name, _)| name.clone()).collect(),
            total,
            clients: busiest(|it| &it.clients),
            methods: busiest(|it| &it.methods),
            prefixes: busiest(|it| &it.prefixes),
            keys: busiest(|it| &it.keys),
            refusals: refusals(reports().flat_map(|report| &report.refusals), count),
            slow_watchers: slow_watchers(named, count),
            leases: leases(reports().flat_map(|report| &report.leases), count),
            ..Self::default()
        }
    }
}

impl Load {
    fn add(&mut self, other: Option<pb::Load>) {
        let other = other.unwrap_or_default();
        self.requests = self.requests.saturating_add(other.requests);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.seconds += other.seconds;
    }
}

fn rank(shares: &mut [Share], measure: Measure) {
    let amount = |Share { load, .. }: &Share| match measure {
        Measure::Requests => load.requests as f64,
        Measure::Bytes => load.bytes as f64,
        Measure::Time => load.seconds,
    };
    shares.sort_by(|a, b| amount(b).total_cmp(&amount(a)).then_with(|| a.name.cmp(&b.name)));
}

fn busiest<'a>(shares: impl Iterator<Item = &'a pb::Share>, count: usize) -> Vec<Share> {
    let mut sums = BTreeMap::<_, Load>::new();
    shares.for_each(|share| sums.entry(show(&share.name)).or_default().add(share.load));
    let mut all: Vec<_> = sums.into_iter().map(|(name, load)| Share { name, load }).collect();
    let mut chosen = BTreeMap::new();
    for measure in [Measure::Requests, Measure::Bytes, Measure::Time] {
        rank(&mut all, measure);
        chosen.extend(all.iter().take(count).map(|share| (share.name.clone(), share.clone())));
    }
    chosen.into_values().collect()
}

fn greatest<T, K: Ord>(all: impl Iterator<Item = T>, count: usize, by: fn(&T) -> K) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|item| Reverse(by(item)));
    all.truncate(count);
    all
}

fn refusals<'a>(all: impl Iterator<Item = &'a pb::Refusal>, count: usize) -> Vec<Refusal> {
    let mut sums = BTreeMap::<_, u64>::new();
    all.for_each(|it| {
        *sums.entry([&it.client, &it.reason].map(|it| show(it.as_bytes()))).or_default() += it.count
    });
    let sums = sums.into_iter().map(|([client, reason], count)| Refusal { client, reason, count });
    greatest(sums, count, |refusal| refusal.count)
}

fn slow_watchers(named: &[(String, TopResponse)], count: usize) -> Vec<SlowWatcher> {
    let all = named.iter().flat_map(|(member, report)| {
        report.slow_watchers.iter().map(|it| SlowWatcher {
            client: show(it.client.as_bytes()),
            address: show(it.address.as_bytes()),
            member: member.clone(),
            key: show(&it.key),
            range_end: show(&it.range_end),
            revisions_behind: it.revisions_behind,
            seconds_behind: it.seconds_behind,
        })
    });
    greatest(all, count, |watcher| watcher.revisions_behind)
}

fn leases<'a>(all: impl Iterator<Item = &'a pb::Leases> + Clone, count: usize) -> Leases {
    let mut users = BTreeMap::<_, LeaseUser>::new();
    for user in all.clone().flat_map(|leases| &leases.clients) {
        let sum = users.entry(show(user.client.as_bytes())).or_default();
        (sum.grants, sum.renewals) = (sum.grants + user.grants, sum.renewals + user.renewals);
    }
    let users = users.into_iter().map(|(client, user)| LeaseUser { client, ..user });
    // Every member has every lease.
    let Some(one) = all.max_by_key(|leases| leases.count) else { return Leases::default() };
    let largest = one.largest.iter().take(count).map(|it| Lease {
        id: format!("{:x}", it.id),
        ttl: it.ttl,
        keys: it.keys,
        first_key: show(&it.first_key),
    });
    let clients = greatest(users, count, |user| user.grants + user.renewals);
    Leases { count: one.count, clients, largest: largest.collect() }
}
