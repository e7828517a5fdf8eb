//! What a noisy client does to a quiet one, and how much of its own work it gets done.

mod flood;
mod noisy;
mod outcomes;
mod pace;
mod quiet;
mod replay;

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use quorate_harness::request::{Op, get_prefix, txn};
use quorate_proto::Method;
use quorate_proto::etcdserverpb::RangeRequest;
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use tokio::task::spawn_blocking;
use tokio::time::sleep_until;

use crate::bench::Bench;
use crate::data::{Data, PREFIX};
use crate::meter::{peak_bytes, reset_peak};
use crate::report::{Figure, labelled};
use crate::work::Work;
use flood::{Requests, flood, leave_unread};
use noisy::Noisy;
use pace::Schedule;

/// A server can tell the clients apart by these.
const NOISY_ADDRESS: Ipv4Addr = Ipv4Addr::LOCALHOST;
const QUIET_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(8);

pub(super) async fn nothing(bench: Bench) -> Vec<Figure> {
    beside(bench, None, |_, _| {}).await
}

pub(super) async fn puts(bench: Bench) -> Vec<Figure> {
    beside(bench, Some("puts"), |noisy, data| {
        let puts = Requests::of(Work::Put(data));
        noisy.keep(8, move |link, tally| flood(link, puts.clone(), 256, tally));
    })
    .await
}

pub(super) async fn lists(bench: Bench) -> Vec<Figure> {
    beside(bench, Some("lists"), |noisy, data| {
        let lists = Requests::of(Work::List(data));
        noisy.keep(8, move |link, tally| flood(link, lists.clone(), 1, tally));
    })
    .await
}

/// etcd holds each reply whole, so more or larger lists would need a larger machine.
pub(super) async fn unread(bench: Bench) -> Vec<Figure> {
    beside(bench, None, |noisy, data| {
        let lists = Requests::of(Work::List(data));
        let lifetime = Duration::from_millis(4500);
        noisy.rotate(45, lifetime, move |link, _| leave_unread(link, lists.clone()));
    })
    .await
}

pub(super) async fn abandoned(bench: Bench) -> Vec<Figure> {
    // The limit keeps the reply small, but every key must still be sorted.
    let newest = RangeRequest {
        sort_target: SortTarget::Mod.into(),
        sort_order: SortOrder::Descend.into(),
        limit: 10,
        ..get_prefix(PREFIX)
    };
    let txns = Requests::repeating(Method::Txn, txn(vec![newest.op(); 128]));
    beside(bench, Some("txns"), |noisy, _| {
        let lifetime = Duration::from_secs(1);
        noisy.rotate(16, lifetime, move |link, tally| flood(link, txns.clone(), 1, tally));
    })
    .await
}

/// Watches share streams, as those of etcd's client do. On a stream each, etcd could hold the whole
/// history 100 times over.
pub(super) async fn replays(bench: Bench) -> Vec<Figure> {
    beside(bench, Some("events"), |noisy, data| {
        noisy.keep(10, move |link, tally| replay::replay(link, 10, data.keys, tally));
    })
    .await
}

pub(super) async fn connections(bench: Bench) -> Vec<Figure> {
    beside(bench, Some("puts and gets"), |noisy, data| {
        for requests in [Work::Put(data), Work::Read(data)].map(Requests::of) {
            noisy.keep(500, move |link, tally| flood(link, requests.clone(), 1, tally));
        }
    })
    .await
}

/// `work` names what the noisy client completes, if it waits for anything.
async fn beside(
    bench: Bench,
    work: Option<&str>,
    start_noise: impl FnOnce(&mut Noisy, Data),
) -> Vec<Figure> {
    // A connection from a chosen address has no TLS.
    let bench = Bench { tls: false, ..bench };
    let (servers, data) = (bench.start(3, &[]).await, bench.data(100_000, 256));
    servers.fill(data).await;
    servers.send(Work::Grant, 1, 1).await.finish().await;
    let leader = &servers.cluster[servers.cluster.leader().await];
    reset_peak(leader.pid());

    let mut noisy = Noisy::new(NOISY_ADDRESS, leader.target());
    start_noise(&mut noisy, data);
    let start = Instant::now();
    let measured_from = start + WARM_UP;
    let end = measured_from + MEASURED.mul_f64(bench.scale.clamp(0.01, 1.0));
    let schedule = Schedule { start, measured_from, end };
    let source = if bench.same_address { NOISY_ADDRESS } else { QUIET_ADDRESS };
    let target = leader.target();
    // On a thread of its own, or the noisy client's replies would delay its own.
    let quiet = spawn_blocking(move || {
        crate::runtime().block_on(quiet::run(source, target, data, schedule))
    });

    sleep_until(measured_from.into()).await;
    let counting = noisy.count();
    sleep_until(end.into()).await;
    let noise = work.map(|work| counting.finish(work)).unwrap_or_default();
    // The noise goes on until the quiet client's last call has ended.
    let quiet = quiet.await.unwrap();
    noisy.stop();
    let peak = Figure::bytes("the leader's peak RSS", peak_bytes(leader.pid()));
    [labelled("quiet", quiet), labelled("noisy", noise), vec![peak]].concat()
}
