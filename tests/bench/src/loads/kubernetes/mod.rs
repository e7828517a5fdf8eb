//! What three apiservers ask of their store in a cluster of 25,000 nodes.

mod collection;
mod ledger;
mod mix;
mod resource;
mod search;
mod storage;
mod tally;
mod watcher;

use super::{LARGE_QUOTA, tls};
use crate::anonymous::Peak;
use crate::bench::{Bench, Servers};
use crate::files::device_written_bytes;
use crate::meter::{dirtied_bytes, peak_bytes, settled};
use crate::report::{Figure, Unit, in_a_line};
use mix::{Mix, Plan};
use search::Search;

const MEASURED_PERIODS: u64 = 4;

async fn start(bench: &Bench) -> (Servers, Mix) {
    let servers = tls(bench.clone()).start(3, &[LARGE_QUOTA]).await;
    let mix = Mix::preload(bench, &servers).await;
    settled(&servers.pids()).await;
    (servers, mix)
}

pub(super) async fn steady(bench: Bench) -> Vec<Figure> {
    let (servers, mix) = start(&bench).await;
    // After this, every compaction has history to remove.
    let warm_up = Plan { multiple: 1.0, periods: 1, gives_up: false };
    mix.run(warm_up).await;

    let pids = servers.pids();
    let written = || {
        let dirtied = pids.iter().copied().map(dirtied_bytes).sum::<u64>();
        [dirtied as f64, device_written_bytes().map_or(f64::NAN, |bytes| bytes as f64)]
    };
    let anonymous: Vec<_> = pids.iter().copied().map(Peak::of).collect();
    let (meter, written_before) = (servers.meter(), written());
    let periods = bench.scaled(MEASURED_PERIODS).max(MEASURED_PERIODS) as u32;
    let (mut tally, delays) = servers.with_delays(mix.run(Plan { periods, ..warm_up })).await;
    let usage = meter.usage();
    let written_after = written();
    let [dirtied, stored] =
        [0, 1].map(|it| (written_after[it] - written_before[it]) / usage.elapsed.as_secs_f64());
    let mut figures = vec![
        Figure::new("server CPU, cores", usage.server_cores(), Unit::Number),
        Figure::bytes("peak RSS", pids.iter().copied().map(peak_bytes).max().unwrap()),
        Figure::bytes(
            "peak anonymous memory",
            anonymous.into_iter().map(Peak::finish).max().unwrap(),
        ),
        Figure::new("written, by the members' write_bytes", dirtied, Unit::BytesPerSecond),
        Figure::new("written, by the device's count", stored, Unit::BytesPerSecond),
    ];
    figures.extend(tally.figures());
    figures.push(Figure::new("generator CPU, cores", usage.generator_cores(), Unit::Number));
    figures.extend(delays.await);
    figures
}

pub(super) async fn peak(bench: Bench) -> Vec<Figure> {
    let (servers, mix) = start(&bench).await;
    let (mut search, mut best) = (Search::default(), None);
    while let Some(multiple) = search.next_multiple() {
        let meter = servers.meter();
        let mut tally = mix.run(Plan { multiple, periods: 1, gives_up: true }).await;
        let (usage, has_passed) = (meter.usage(), tally.is_within_limits());
        let mut figures = vec![
            Figure::new("multiple", multiple, Unit::Number),
            Figure::rate("writes", multiple * mix.writes_per_second()),
            Figure::new("server CPU, cores", usage.server_cores(), Unit::Number),
            Figure::new("generator's share of the CPU", usage.generator_share(), Unit::Fraction),
        ];
        figures.extend(tally.figures());
        eprintln!("  {}: {}", if has_passed { "passed" } else { "failed" }, in_a_line(&figures));
        search.record(multiple, has_passed);
        if has_passed {
            best = Some(figures);
        }
        settled(&servers.pids()).await;
    }
    best.expect("some rate is sustained; is the machine busy?")
}
