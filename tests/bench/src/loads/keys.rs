//! Writes and reads of keys.

use super::{LARGE_QUOTA, PAGE_KEYS};
use crate::bench::{Bench, time_start};
use crate::client::Amounts;
use crate::data::Data;
use crate::meter::{anonymous_bytes, resident_bytes};
use crate::report::{Figure, Unit, labelled};
use crate::work::Work;

const LISTS_IN_FLIGHT: usize = 4;

pub(super) async fn put(bench: Bench) -> Vec<Figure> {
    let data = bench.data(bench.client.amounts().puts, 256);
    bench.start(3, &[]).await.measure(Work::Put(data), data.keys, bench.in_flight()).await
}

pub(super) async fn put_one(bench: Bench) -> Vec<Figure> {
    let data = bench.data(bench.client.amounts().single_puts, 256);
    bench.start(3, &[]).await.measure(Work::Put(data), data.keys, 1).await
}

pub(super) async fn read(bench: Bench) -> Vec<Figure> {
    let Amounts { read_keys, reads, .. } = bench.client.amounts();
    let (servers, data) = (bench.start(3, &[]).await, bench.data(read_keys, 256));
    servers.fill(data).await;
    servers.measure(Work::Read(data), bench.scaled(reads), bench.in_flight()).await
}

fn objects(bench: &Bench) -> Data {
    bench.data(50_000, 2048)
}

pub(super) async fn create(bench: Bench) -> Vec<Figure> {
    let data = objects(&bench);
    bench.start(1, &[]).await.measure(Work::Create(data), data.keys, bench.in_flight()).await
}

pub(super) async fn list(bench: Bench) -> Vec<Figure> {
    let (servers, data) = (bench.start(1, &[]).await, objects(&bench));
    servers.fill(data).await;
    servers.measure(Work::List(data), 40, LISTS_IN_FLIGHT).await
}

pub(super) async fn page(bench: Bench) -> Vec<Figure> {
    let (servers, data) = (bench.start(1, &[]).await, objects(&bench));
    servers.fill(data).await;
    servers.measure(Work::Page(data, PAGE_KEYS), bench.scaled(3000), LISTS_IN_FLIGHT).await
}

pub(super) async fn read_under_writes(bench: Bench) -> Vec<Figure> {
    let (servers, data) = (bench.start(3, &[LARGE_QUOTA]).await, bench.data(100_000, 256));
    servers.fill(data).await;
    let reads = servers.send(Work::Read(data), u64::MAX, 16).await;
    let writes = servers.send(Work::Put(data), bench.scaled(200_000), bench.in_flight()).await;
    let (mut writes, mut reads) = (writes.finish().await, reads.stop().await);
    vec![
        Figure::time("read p50", reads.quantile(0.5)),
        Figure::time("read p99", reads.quantile(0.99)),
        Figure::time("write p99", writes.quantile(0.99)),
    ]
}

pub(super) async fn sized(bench: Bench, keys: u64, value_bytes: usize) -> Vec<Figure> {
    let mut servers = bench.start(1, &[LARGE_QUOTA]).await;
    let data = bench.data(keys, value_bytes);
    servers.fill(data).await;
    let count = bench.scaled(100_000);
    let writes = servers.measure(Work::Put(data), count, bench.in_flight()).await;
    let reads = servers.measure(Work::Read(data), count, bench.in_flight()).await;
    let mut figures = [labelled("put", writes), labelled("read", reads)].concat();

    let node = &mut servers.cluster[0];
    let (resident, anonymous) = (resident_bytes(node.pid()), anonymous_bytes(node.pid()));
    let history = Data { keys: data.keys + count, ..data };
    let allowance = history.memory_bound();
    node.kill();
    figures.extend([
        Figure::bytes("RSS", resident),
        Figure::new(
            "anonymous memory, of quorate's bound",
            anonymous as f64 / allowance as f64,
            Unit::Fraction,
        ),
        Figure::time("restart after kill -9", time_start(node, data).await),
        Figure::bytes("RSS after the restart", resident_bytes(node.pid())),
        Figure::bytes("anonymous memory after the restart", anonymous_bytes(node.pid())),
    ]);
    figures
}
