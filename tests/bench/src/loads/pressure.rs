//! Whether compaction and a new member keep up with writes that never pause.

use std::time::{Duration, Instant};

use quorate_harness::{Client, Node};
use quorate_proto::etcdserverpb::CompactionRequest;
use tokio::time::{sleep, timeout};

use super::{LARGE_QUOTA, LARGE_VALUE_BYTES, LONG_CALL};
use crate::anonymous::Peak;
use crate::bench::{BATCHES_IN_FLIGHT, Bench};
use crate::meter::settled;
use crate::probe::pour;
use crate::report::{Figure, Unit};
use crate::work::{PUTS_PER_BATCH, Work};

const DEFAULT_QUOTA_BYTES: f64 = (2u64 << 30) as f64;
const COMPACTION_INTERVAL: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

/// The quota is raised, so that a store that outgrows the default shows by how much.
pub(super) async fn churn(bench: Bench) -> Vec<Figure> {
    let (servers, mut data) = (bench.start(1, &[LARGE_QUOTA]).await, bench.data(10_000, 256));
    data.keys = data.keys.next_multiple_of(PUTS_PER_BATCH);
    let node = &servers.cluster[0];
    let operator = Client::with_timeout(node.target(), LONG_CALL);
    let half = bench.rest().max(2 * COMPACTION_INTERVAL);

    let (peak, started) = (Peak::of(node.pid()), Instant::now());
    let txns = servers.send(Work::Batch(data), u64::MAX, BATCHES_IN_FLIGHT).await;
    let (first, second) = tokio::select! {
        peaks = async { (most_in_use(node, half).await, most_in_use(node, half).await) } => peaks,
        () = keep_compacting(&operator) => unreachable!(),
    };
    let puts = txns.stop().await.count() * PUTS_PER_BATCH;
    let (rate, stopped) = (puts as f64 / started.elapsed().as_secs_f64(), Instant::now());
    operator.compact(operator.put("later", "").await.unwrap()).await.unwrap();
    vec![
        Figure::rate("puts", rate),
        Figure::bytes("keys and values written", data.bytes() * puts / data.keys),
        Figure::bytes("most in use, first half", first),
        Figure::bytes("most in use, second half", second),
        Figure::new(
            "most in use, of the default quota",
            first.max(second) as f64 / DEFAULT_QUOTA_BYTES,
            Unit::Fraction,
        ),
        Figure::time("freeing the rest afterwards", stopped.elapsed()),
        Figure::bytes("peak anonymous", peak.finish()),
    ]
}

/// As Kubernetes does, it does not wait for the history to be gone.
async fn keep_compacting(operator: &Client) {
    let mut compacted = 0;
    loop {
        sleep(COMPACTION_INTERVAL).await;
        let revision = revision(operator).await.expect("a status");
        if revision > compacted {
            operator.kv().compact(CompactionRequest { revision, physical: false }).await.unwrap();
            compacted = revision;
        }
    }
}

async fn most_in_use(node: &Node, time: Duration) -> u64 {
    let (client, started, mut most) = (node.client(), Instant::now(), 0);
    while started.elapsed() < time {
        sleep(POLL).await;
        most = most.max(client.status().await.unwrap().db_size_in_use as u64);
    }
    most
}

async fn revision(client: &Client) -> Option<i64> {
    Some(client.status().await.ok()?.header?.revision)
}

pub(super) async fn join(bench: Bench) -> Vec<Figure> {
    /// With these, a leader has dropped the start of its log at any scale.
    const LEAST_ENTRIES: u64 = 11_000;
    const WRITTEN_BYTES_PER_SECOND: f64 = 30e6;
    const PATIENCE: Duration = Duration::from_secs(150);

    // It is etcd's default since 3.6.
    let mut servers = bench.start(1, &[LARGE_QUOTA, "--snapshot-count=10000"]).await;
    let data = bench.data(2_000_000_000 / LARGE_VALUE_BYTES as u64, LARGE_VALUE_BYTES);
    let entries = data.keys.max(LEAST_ENTRIES);
    servers.send(Work::Put(data), entries, bench.in_flight()).await.finish().await;
    let cluster = &mut servers.cluster;
    let leader = cluster.leader().await;
    settled(&[cluster[leader].pid()]).await;
    let (_, new) = cluster.add_member(&bench.program, true).await;

    let (writer, started) = (cluster.client(leader), Instant::now());
    let peaks = [cluster[leader].pid(), cluster[new].spawn().pid()].map(Peak::of);
    let mut took = None;
    let catch_up = async {
        let caught_up = timeout(PATIENCE, keeps_up(&cluster[new], &cluster[leader])).await;
        took = caught_up.ok().map(|()| started.elapsed());
    };
    let rate = WRITTEN_BYTES_PER_SECOND * bench.scale.min(1.0);
    let poured = pour(&writer, data, rate, catch_up).await;
    let [of_leader, of_new] = peaks.map(Peak::finish);
    vec![
        Figure::wait("from its start until it keeps up", took),
        Figure::new("snapshots sent", snapshots_sent(&cluster[leader]).await, Unit::Count),
        Figure::bytes("written each second meanwhile", poured.bytes_per_second),
        Figure::new("failed writes", poured.failures as f64, Unit::Count),
        Figure::bytes("the leader's peak anonymous", of_leader),
        Figure::bytes("the new member's peak anonymous", of_new),
    ]
}

/// Returns once the new member has applied what the leader had a moment before.
async fn keeps_up(new: &Node, leader: &Node) {
    const LAG: Duration = Duration::from_millis(250);
    let (new, leader) = (Client::with_timeout(new.target(), LAG), leader.client());
    loop {
        let goal = revision(&leader).await.expect("the leader's status");
        sleep(LAG).await;
        if revision(&new).await >= Some(goal) {
            return;
        }
    }
}

/// Those that failed too.
async fn snapshots_sent(leader: &Node) -> f64 {
    let metrics = leader.http().get("/metrics").await.text();
    let counts = metrics.lines().filter_map(|line| {
        let (outcome, _) = line.strip_prefix("etcd_network_snapshot_send_")?.split_once('{')?;
        let count = line.rsplit_once(' ')?.1.parse::<f64>().ok();
        count.filter(|_| ["success", "failures"].contains(&outcome))
    });
    counts.fold(0.0, |sum, count| sum + count)
}
