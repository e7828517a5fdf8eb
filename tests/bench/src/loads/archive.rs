//! What continuous backup costs, and how long a restore from it takes. etcd has none, so its
//! figures are those without backup, and of a snapshot.

use std::path::Path;
use std::time::Instant;

use quorate_harness::{Node, eventually};
use tempfile::TempDir;

use super::operations::{restore, restore_snapshot, save};
use super::{LARGE_QUOTA, LARGE_VALUE_BYTES};
use crate::bench::{Bench, IN_FLIGHT, time_start};
use crate::data::Data;
use crate::report::{Figure, Unit, labelled, medians};
use crate::work::Work;

/// With and without backup in turns, and each first as often as second, because a disk's speed drifts.
const ROUNDS: usize = 10;

fn url_flag(archive: &Path) -> String {
    format!("--backup-url=file://{}", archive.display())
}

pub(super) async fn cost(bench: Bench) -> Vec<Figure> {
    let data = bench.data(300_000, 256);
    let put = async |has_backup: bool| {
        let archive = TempDir::new().unwrap();
        let url = (has_backup && !bench.is_etcd).then(|| url_flag(archive.path()));
        let servers = bench.start(3, url.as_deref().as_slice()).await;
        let (meter, started) = (servers.meter(), Instant::now());
        servers.send(Work::Put(data), data.keys, bench.in_flight()).await.finish().await;
        let rate = data.keys as f64 / started.elapsed().as_secs_f64();
        let cpu = meter.server_cpu().await.div_f64(data.keys as f64);
        vec![Figure::rate("puts", rate), Figure::time("server CPU for each", cpu)]
    };
    let mut runs = [Vec::new(), Vec::new()];
    if bench.is_etcd {
        runs.fill(vec![put(false).await]);
    } else {
        for has_backup in [false, true, true, false].into_iter().cycle().take(2 * ROUNDS) {
            runs[usize::from(has_backup)].push(put(has_backup).await);
        }
    }
    let [without, mut with] = runs.map(|it| medians(&it));
    with.push(Figure::new(
        "puts, of those without",
        with[0].value / without[0].value,
        Unit::Fraction,
    ));
    [labelled("without backup", without), labelled("with backup", with)].concat()
}

pub(super) async fn recovery(bench: Bench) -> Vec<Figure> {
    let (mut servers, archive) = (bench.start(1, &[LARGE_QUOTA]).await, TempDir::new().unwrap());
    let data = bench.natural_data(2_000_000_000, LARGE_VALUE_BYTES);
    servers.fill(data).await;
    let mut restored = Node::new(&bench.program, "restored");
    restored.flags = [bench.flags.clone(), vec![LARGE_QUOTA.into()]].concat();

    let (node, snapshot) = (&mut servers.cluster[0], archive.path().join("snapshot.db"));
    let url = url_flag(archive.path());
    if bench.is_etcd {
        save(node, &snapshot).await;
    } else {
        node.flags.push(url.clone());
        node.restart().await;
        eventually("a base", async || node.log().contains("archived a base")).await;
        // They overwrite only a hundredth of the keys, so the data keeps its size.
        let later = Data { keys: data.keys / 100 + 1, ..bench.data(0, 2048) };
        servers.send(Work::Put(later), bench.scaled(100_000), IN_FLIGHT).await.finish().await;
    }
    servers.cluster[0].stop().await;

    let started = Instant::now();
    match bench.is_etcd {
        true => restore_snapshot(&bench, &snapshot, &restored).await,
        false => restore(&bench.program, &["backup", "restore", &url], &restored).await,
    }
    let (restoring, starting) = (started.elapsed(), time_start(&mut restored, data).await);
    vec![
        Figure::time("restore", restoring),
        Figure::time("first start after it", starting),
        Figure::time("both", restoring + starting),
    ]
}
