//! One member with more data than its cache holds: memory, disk, restarts and reads.

use std::time::{Duration, Instant};

use quorate_harness::request::{delete, prefix_end, watch_prefix};
use quorate_harness::{Client, Node, eventually_ok};
use quorate_proto::etcdserverpb::{DefragmentRequest, DeleteRangeRequest, WatchCreateRequest};
use tokio::time::sleep;

use super::{LARGE_QUOTA, LARGE_VALUE_BYTES, LONG_CALL, PAGE_KEYS};
use crate::anonymous::Peak;
use crate::bench::{Bench, Servers, until_serving};
use crate::data::{Data, PREFIX};
use crate::files;
use crate::meter::{anonymous_bytes, fetched_bytes, settled};
use crate::report::{Figure, Unit, labelled};
use crate::work::Work;

/// Memory has returned once a member has at most this much more than when it was empty.
const MEMORY_SLACK_BYTES: u64 = 64_000_000;

pub(super) async fn put(bench: Bench) -> Vec<Figure> {
    let (servers, data) = (bench.start(3, &[]).await, bench.data(40_000, LARGE_VALUE_BYTES));
    // With more in flight, one of etcd's members falls behind its log, and calls time out.
    servers.measure(Work::Put(data), data.keys, 64).await
}

/// The life of a store, from its filling to the deletion of everything.
pub(super) async fn two_gigabytes(bench: Bench) -> Vec<Figure> {
    let mut servers = bench.start(1, &[LARGE_QUOTA]).await;
    let data = bench.natural_data(2_000_000_000, LARGE_VALUE_BYTES);
    let empty = Footprint::of(&servers.cluster[0]);
    let mut figures = fill(&bench, &servers, data).await;
    figures.extend(restart(&mut servers.cluster[0], data).await);

    // Few and distinct keys, so that the reads do not warm the files for each other.
    let reads = data.keys.div_ceil(8).min(20_000);
    let pid = servers.cluster[0].pid();
    settled(&[pid]).await;
    files::evict(&mut servers.cluster[0]);
    let fetched = fetched_bytes(pid);
    figures.extend(send("cold reads", &servers, Work::Sample(data, 0), reads, &bench).await);
    figures.push(Figure::bytes("cold reads: fetched from the disk", fetched_bytes(pid) - fetched));
    files::warm(&servers.cluster[0]);
    let others = Work::Sample(data, reads);
    figures.extend(send("reads from the page cache", &servers, others, 3 * reads, &bench).await);
    figures.extend(list(&servers, data, data.keys).await);

    let node = &servers.cluster[0];
    let operator = Client::with_timeout(node.target(), LONG_CALL);
    figures.extend(step("Defragment", node, defragment(&operator)).await);
    figures.extend(labelled("delete all", delete_all(&bench, node, &operator, empty).await));
    figures
}

pub(super) async fn thirty_gigabytes(bench: Bench) -> Vec<Figure> {
    let data = bench.data(2_000_000, LARGE_VALUE_BYTES);
    files::require_free(data.bytes() * 5 / 4);
    let mut servers = bench.start(1, &[LARGE_QUOTA]).await;
    let mut figures = fill(&bench, &servers, data).await;
    let (node, count) = (&servers.cluster[0], data.keys.div_ceil(50));
    let before = node.client().status().await.unwrap().header.unwrap().revision;
    figures.extend(send("puts", &servers, Work::Put(data), count, &bench).await);
    figures.extend(send("reads", &servers, Work::Sample(data, 0), count, &bench).await);
    figures.extend(list(&servers, data, data.keys.div_ceil(10)).await);

    // It starts with the puts above, which are more than the cache holds, and ends with live ones.
    let watch = async {
        let puts = servers.send(Work::Put(data), count / 4, 16).await;
        follow(node, data, before + 1, count + count / 4).await;
        puts.finish().await;
    };
    figures.extend(step("watch", node, watch).await);
    figures.extend(restart(&mut servers.cluster[0], data).await);
    figures
}

/// How long some work takes, and the memory that the member needs for it.
async fn step(label: &str, node: &Node, work: impl Future<Output = ()>) -> Vec<Figure> {
    let (peak, started) = (Peak::of(node.pid()), Instant::now());
    work.await;
    let duration = Figure::time("duration", started.elapsed());
    labelled(label, vec![duration, Figure::bytes("peak anonymous", peak.finish())])
}

async fn send(
    label: &str,
    servers: &Servers,
    work: Work,
    count: u64,
    bench: &Bench,
) -> Vec<Figure> {
    let peak = Peak::of(servers.cluster[0].pid());
    let mut figures = servers.measure(work, count, bench.in_flight()).await;
    figures.retain(|figure| ["throughput", "p99", "server CPU each"].contains(&&*figure.name));
    figures.push(Figure::bytes("peak anonymous", peak.finish()));
    labelled(label, figures)
}

/// With single puts: etcd trims its log by the number of entries, so it would keep every large txn
/// in memory, and replay them all at a start.
async fn fill(bench: &Bench, servers: &Servers, data: Data) -> Vec<Figure> {
    let node = &servers.cluster[0];
    let mut figures = send("fill", servers, Work::Put(data), data.keys, bench).await;
    let (space, retained) = (files::space(node), data.bytes());
    let share = |name, bytes| Figure::new(name, bytes as f64 / retained as f64, Unit::Fraction);
    figures.extend([
        Figure::new("keys", data.keys as f64, Unit::Count),
        Figure::bytes("retained keys and values", retained),
        Figure::bytes("anonymous memory at rest", anonymous_bytes(node.pid())),
        Figure::bytes("quorate's bound, with the default cache", data.memory_bound()),
        share("disk without the WAL, of retained", space.rest),
        share("disk with the WAL, of retained", space.rest + space.wal),
    ]);
    figures
}

async fn restart(node: &mut Node, data: Data) -> Vec<Figure> {
    node.kill();
    let started = Instant::now();
    let peak = Peak::of(node.spawn().pid());
    until_serving(node, data).await;
    let duration = Figure::time("duration", started.elapsed());
    labelled(
        "restart after kill -9",
        vec![duration, Figure::bytes("peak anonymous", peak.finish())],
    )
}

/// The first `keys` keys, one page after another.
async fn list(servers: &Servers, data: Data, keys: u64) -> Vec<Figure> {
    let (page, pages) = (Work::Page(data, PAGE_KEYS), keys.div_ceil(PAGE_KEYS));
    let list = async { drop(servers.send(page, pages, 1).await.finish().await) };
    step("paged list", &servers.cluster[0], list).await
}

/// Reads and checks the events of `puts` single puts.
async fn follow(node: &Node, data: Data, start_revision: i64, puts: u64) {
    let create = WatchCreateRequest { start_revision, ..watch_prefix(PREFIX) };
    let mut watch = node.client().open_watch(create).await.unwrap();
    let mut next = start_revision;
    while next < start_revision + puts as i64 {
        let reply = watch.next().await.unwrap();
        assert!(!reply.canceled, "the watch was cancelled: {}", reply.cancel_reason);
        for found in reply.events.into_iter().map(|event| event.kv.unwrap()) {
            data.check_pair(&found.key, &found.value);
            assert_eq!(found.mod_revision, next);
            next += 1;
        }
    }
}

async fn defragment(operator: &Client) {
    operator.maintenance().defragment(DefragmentRequest {}).await.unwrap();
}

#[derive(Clone, Copy)]
struct Footprint {
    /// Without the WAL, whose size follows from `--max-wals`.
    disk: u64,
    memory: u64,
}

impl Footprint {
    fn of(node: &Node) -> Self {
        Self { disk: files::space(node).rest, memory: anonymous_bytes(node.pid()) }
    }
}

/// The times count from the request to delete.
async fn delete_all(
    bench: &Bench,
    node: &Node,
    operator: &Client,
    empty: Footprint,
) -> Vec<Figure> {
    let (full, peak, started) = (Footprint::of(node), Peak::of(node.pid()), Instant::now());
    let request = DeleteRangeRequest { range_end: prefix_end(PREFIX), ..delete(PREFIX) };
    // So large a deletion may outlast the server's own timeout.
    eventually_ok("the deletion", async || operator.kv().delete_range(request.clone()).await).await;
    // A compaction keeps the deletions at its own revision.
    operator.compact(operator.put("later", "").await.unwrap()).await.unwrap();
    let compacted = started.elapsed();
    if bench.is_etcd {
        defragment(operator).await;
    }

    let deadline = Instant::now() + 3 * bench.rest();
    let (mut disk, mut memory, mut now) = (None, None, Footprint::of(node));
    loop {
        disk = disk.or((now.disk <= empty.disk + full.disk / 10).then(|| started.elapsed()));
        memory =
            memory.or((now.memory <= empty.memory + MEMORY_SLACK_BYTES).then(|| started.elapsed()));
        if disk.and(memory).is_some() || Instant::now() > deadline {
            break;
        }
        sleep(Duration::from_millis(50)).await;
        now = Footprint::of(node);
    }
    vec![
        Figure::time("until compacted", compacted),
        Figure::wait("until 90% of the disk is back", disk),
        Figure::wait("until the memory is back", memory),
        Figure::bytes("peak anonymous", peak.finish()),
        Figure::bytes("disk left, without the WAL", now.disk),
        Figure::bytes("anonymous memory left", now.memory),
    ]
}
