//! An open loop: writes at a steady rate whether or not earlier ones have returned.
//!
//! A closed loop stops sending during a stall, and so hides the stall from its percentiles.

use std::time::{Duration, Instant};

use quorate_harness::Client;
use tokio::task::JoinSet;

use crate::bench::IN_FLIGHT;
use crate::data::{Data, PREFIX, key};
use crate::report::{Figure, Latencies, Unit, labelled};

const INTERVAL: Duration = Duration::from_millis(2);
const VALUE: [u8; 256] = [b'p'; 256];

#[derive(Default)]
pub(crate) struct Probed {
    /// Of all writes, failed ones included.
    pub(crate) latencies: Latencies,
    pub(crate) failures: u64,
    /// The longest time without a successful reply.
    pub(crate) stall: Duration,
}

/// Writes through `client` for as long as `event` takes.
pub(crate) async fn probe(client: &Client, event: impl Future<Output = ()>) -> Probed {
    let started = Instant::now();
    let mut writes = JoinSet::new();
    let mut ticks = tokio::time::interval(INTERVAL);
    let send = async {
        loop {
            ticks.tick().await;
            let (client, sent_at) = (client.clone(), Instant::now());
            writes.spawn_local(async move {
                (client.put(PREFIX, VALUE).await.is_ok(), sent_at, Instant::now())
            });
        }
    };
    tokio::select! {
        () = event => {}
        _ = send => {}
    }

    let mut probed = Probed::default();
    let mut successes = vec![started, Instant::now()];
    for (succeeded, sent_at, ended_at) in writes.join_all().await {
        probed.latencies.record(ended_at - sent_at);
        if succeeded {
            successes.push(ended_at);
        } else {
            probed.failures += 1;
        }
    }
    successes.sort();
    probed.stall = successes.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
    probed
}

/// How long `event` takes, and what it does to writes.
pub(crate) async fn during(
    label: &str,
    writer: &Client,
    event: impl Future<Output = ()>,
) -> Vec<Figure> {
    let mut took = Duration::ZERO;
    let timed = async {
        let started = Instant::now();
        event.await;
        took = started.elapsed();
    };
    let mut writes = probe(writer, timed).await;
    let figures = vec![
        Figure::time("duration", took),
        Figure::time("write p99", writes.latencies.quantile(0.99)),
        Figure::new("failed writes", writes.failures as f64, Unit::Count),
    ];
    labelled(label, figures)
}

pub(crate) struct Poured {
    pub(crate) bytes_per_second: u64,
    pub(crate) failures: u64,
}

/// Overwrites `data` at this rate for as long as `event` takes. Unlike `probe`, it waits for a server
/// that falls behind, whose memory would otherwise fill with requests.
pub(crate) async fn pour(
    client: &Client,
    data: Data,
    bytes_per_second: f64,
    event: impl Future<Output = ()>,
) -> Poured {
    let put_bytes = (data.bytes() / data.keys) as f64;
    let mut ticks = tokio::time::interval(Duration::from_secs_f64(put_bytes / bytes_per_second));
    let (mut writes, mut outcomes, started) = (JoinSet::new(), Vec::new(), Instant::now());
    let send = async {
        for number in (0..).map(|nth| data.scattered(nth)) {
            ticks.tick().await;
            if writes.len() >= IN_FLIGHT {
                outcomes.extend(writes.join_next().await.map(Result::unwrap));
            }
            let (client, mut value) = (client.clone(), Vec::new());
            data.append_value(number, &mut value);
            writes.spawn_local(async move { client.put(key(number), value).await.is_ok() });
        }
    };
    tokio::select! {
        () = event => {}
        () = send => {}
    }
    outcomes.extend(writes.join_all().await);
    let successes = outcomes.iter().filter(|&&succeeded| succeeded).count();
    Poured {
        bytes_per_second: (successes as f64 * put_bytes / started.elapsed().as_secs_f64()) as u64,
        failures: (outcomes.len() - successes) as u64,
    }
}
