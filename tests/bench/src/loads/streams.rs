//! Watches and keep-alives.

use std::time::Instant;

use crate::bench::{Bench, Servers};
use crate::client::{Amounts, Client};
use crate::data::Data;
use crate::go_client::Job;
use crate::report::{Figure, labelled};
use crate::traffic::Traffic;
use crate::watchers::{Scope, Watchers};
use crate::work::Work;

/// Throughput and CPU are per event; latency is that of the puts.
pub(super) async fn fan_out(bench: Bench) -> Vec<Figure> {
    const STREAMS: usize = 500;
    const WRITERS: usize = 16;
    let Amounts { watched_members, watched_puts, .. } = bench.client.amounts();
    let (servers, data) = (bench.start(watched_members, &[]).await, bench.data(watched_puts, 256));
    if bench.client == Client::Go {
        let job = Job {
            work: Work::Put(data),
            requests: data.keys,
            in_flight: WRITERS,
            watchers: STREAMS,
        };
        return job.measure(&servers).await;
    }
    let watchers = Watchers::create(servers.connect(STREAMS).await, STREAMS, data, Scope::Prefix);
    measure_events(&servers, watchers.await, data, WRITERS).await
}

pub(super) async fn distinct_watches(bench: Bench) -> Vec<Figure> {
    const STREAMS: usize = 100;
    let (servers, data) = (bench.start(1, &[]).await, bench.data(100_000, 256));
    let links = servers.connect(STREAMS).await;
    let started = Instant::now();
    let watchers = Watchers::create(links, STREAMS, data, Scope::EachKey).await;
    let creation = Figure::time("creating them", started.elapsed());
    let events = measure_events(&servers, watchers, data, bench.in_flight()).await;
    [vec![creation], labelled("put and event", events)].concat()
}

async fn measure_events(
    servers: &Servers,
    watchers: Watchers,
    data: Data,
    writers: usize,
) -> Vec<Figure> {
    let links = servers.connect(writers).await;
    let meter = servers.meter();
    let events = watchers.read();
    let mut puts = Traffic::start(links, writers, Work::Put(data), data.keys).finish().await;
    meter.finish(events.await, &mut puts).await
}

pub(super) async fn leases(bench: Bench) -> Vec<Figure> {
    let (servers, leases) = (bench.start(3, &[]).await, bench.scaled(100_000));
    let grants = servers.measure(Work::Grant, leases, bench.in_flight()).await;
    let renewals = servers.measure(Work::Renew(leases), 3 * leases, bench.in_flight()).await;
    [labelled("grant", grants), labelled("renew", renewals)].concat()
}
