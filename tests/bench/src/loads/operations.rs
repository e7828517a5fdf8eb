//! Backup, recovery, maintenance and failover.

use std::path::Path;
use std::time::{Duration, Instant};

use quorate_harness::{Client, Node, Process, Signal, command, eventually};
use quorate_proto::etcdserverpb::{DefragmentRequest, SnapshotRequest};
use tokio::fs::File;
use tokio::io::{AsyncWrite, AsyncWriteExt, sink};
use tokio::time::sleep;

use super::{LARGE_QUOTA, LONG_CALL};
use crate::bench::{Bench, IN_FLIGHT, time_start};
use crate::data::Data;
use crate::meter::{peak_bytes, reset_peak, resident_bytes, settled};
use crate::probe::{during, probe};
use crate::report::{Figure, Unit, labelled};
use crate::work::Work;

fn gigabyte(bench: &Bench) -> Data {
    bench.data(500_000, 2048)
}

pub(super) async fn backup(bench: Bench) -> Vec<Figure> {
    let (mut servers, data) = (bench.start(1, &[LARGE_QUOTA]).await, gigabyte(&bench));
    servers.fill(data).await;
    let node = &mut servers.cluster[0];
    let file = node.dir().join("backup.db");

    let started = Instant::now();
    save(node, &file).await;
    let saving = started.elapsed();
    node.kill();
    let restarting = time_start(node, data).await;
    node.kill();

    let mut restored = Node::new(&bench.program, "restored");
    restored.flags = [bench.flags.clone(), vec![LARGE_QUOTA.into()]].concat();
    let started = Instant::now();
    restore_snapshot(&bench, &file, &restored).await;
    let restoring = started.elapsed();
    vec![
        Figure::time("save", saving),
        Figure::bytes("size of the file", file.metadata().unwrap().len()),
        Figure::time("restart after kill -9", restarting),
        Figure::time("restore", restoring),
        Figure::time("first start after it", time_start(&mut restored, data).await),
    ]
}

pub(super) async fn save(node: &Node, file: &Path) {
    let mut out = File::create(file).await.unwrap();
    download(&node.client(), &mut out).await;
    out.sync_all().await.unwrap();
}

async fn download(client: &Client, mut file: impl AsyncWrite + Unpin) {
    let mut pieces = client.maintenance().snapshot(SnapshotRequest {}).await.unwrap().into_inner();
    while let Some(piece) = pieces.message().await.unwrap() {
        file.write_all(&piece.blob).await.unwrap();
    }
    file.flush().await.unwrap();
}

pub(super) async fn restore_snapshot(bench: &Bench, file: &Path, node: &Node) {
    let tool = match bench.sibling("etcdutl") {
        _ if !bench.is_etcd => bench.program.clone(),
        etcdutl if etcdutl.exists() => etcdutl,
        _ => bench.sibling("etcdctl"),
    };
    restore(&tool, &["snapshot", "restore", file.to_str().unwrap()], node).await;
}

/// `source` is the subcommand, and what it restores from.
pub(super) async fn restore(tool: &Path, source: &[&str], node: &Node) {
    let mut restore = Process::spawn(command(tool).args(source).args([
        format!("--name={}", node.name),
        format!("--data-dir={}", node.data_dir.display()),
        format!("--initial-cluster={}={}", node.name, node.peer_url),
        format!("--initial-advertise-peer-urls={}", node.peer_url),
    ]));
    assert!(restore.wait_for_exit().await.success());
}

pub(super) async fn catch_up(bench: Bench) -> Vec<Figure> {
    /// Well over the 5,000 entries that a leader keeps for slow followers.
    const ENTRIES: u64 = 12_000;
    let mut servers = bench.start(3, &[LARGE_QUOTA, "--snapshot-count=1000"]).await;
    let (data, absent) = (gigabyte(&bench), servers.cluster.follower().await);
    servers.cluster[absent].kill();
    servers.targets.truncate(1);
    servers.fill(data).await;
    servers.send(Work::Put(data), ENTRIES, IN_FLIGHT).await.finish().await;

    let sender = servers.cluster[servers.cluster.leader().await].pid();
    let writer = Client::new(servers.targets[0].clone());
    let resident = resident_bytes(sender);
    reset_peak(sender);

    let (node, mut time) = (&mut servers.cluster[absent], Duration::ZERO);
    let mut writes = probe(&writer, async { time = time_start(node, data).await }).await;
    eventually("the member to count a received snapshot", async || {
        let metrics = node.http().get("/metrics").await.text();
        metrics.lines().any(|line| line.starts_with("etcd_network_snapshot_receive_success{"))
    })
    .await;
    vec![
        Figure::time("from its start to a linearizable read", time),
        Figure::time("write p99 meanwhile", writes.latencies.quantile(0.99)),
        Figure::new("failed writes", writes.failures as f64, Unit::Count),
        Figure::new(
            "the sender's peak RSS, of that before",
            peak_bytes(sender) as f64 / resident as f64,
            Unit::Fraction,
        ),
    ]
}

pub(super) async fn maintenance(bench: Bench) -> Vec<Figure> {
    let (servers, data) = (bench.start(1, &[LARGE_QUOTA]).await, gigabyte(&bench));
    servers.fill(data).await;
    // A second revision of half the keys gives the compaction something to remove.
    servers.fill(Data { keys: data.keys.div_ceil(2), ..data }).await;
    let node = &servers.cluster[0];
    let (writer, operator) = (node.client(), Client::with_timeout(node.target(), LONG_CALL));
    let revision = writer.put("probe", "").await.unwrap();

    let compact = async {
        operator.compact(revision).await.unwrap();
        settled(&[node.pid()]).await;
    };
    let defragment =
        async { drop(operator.maintenance().defragment(DefragmentRequest {}).await.unwrap()) };
    // On a thread of its own, or receiving it would delay the writes' replies.
    // It is not stored, because a backup belongs on another disk than the member's.
    let target = node.target();
    let snapshot = async {
        let save = move || {
            crate::runtime().block_on(async { download(&Client::new(target), sink()).await })
        };
        tokio::task::spawn_blocking(save).await.unwrap();
    };
    [
        during("at rest", &writer, sleep(bench.rest())).await,
        during("compaction", &writer, compact).await,
        during("snapshot", &writer, snapshot).await,
        during("Defragment", &writer, defragment).await,
    ]
    .concat()
}

pub(super) async fn failover(bench: Bench) -> Vec<Figure> {
    let mut figures = Vec::new();
    for (label, signal) in [("kill -9", Signal::KILL), ("SIGTERM", Signal::TERM)] {
        let mut cluster = bench.start(3, &[]).await.cluster;
        let leader = cluster.leader().await;
        let follower = cluster.client(cluster.follower().await);
        let outage = async {
            sleep(Duration::from_secs(1)).await;
            cluster[leader].process().signal(signal);
            cluster[leader].wait_for_exit().await;
            cluster.leader().await;
            sleep(Duration::from_millis(500)).await;
        };
        let writes = probe(&follower, outage).await;
        let stall = Figure::time("writes stop for", writes.stall);
        let failures = Figure::new("failed writes", writes.failures as f64, Unit::Count);
        figures.extend(labelled(label, vec![stall, failures]));
    }
    figures
}
