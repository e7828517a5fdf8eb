//! kill -9 under load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quorate_harness::request::get_prefix;
use quorate_harness::{Client, Cluster, eventually, eventually_ok};
use tokio::task::JoinSet;

use crate::{QUORATE, on_both_backends};

/// Writers that put a new key each time, through every member, and note what is acknowledged.
struct Load {
    acknowledged: Arc<Mutex<Vec<(String, i64)>>>,
    is_stopped: Arc<AtomicBool>,
    writers: JoinSet<()>,
}

impl Load {
    fn start(cluster: &Cluster) -> Self {
        let mut load = Self {
            acknowledged: Arc::default(),
            is_stopped: Arc::default(),
            writers: JoinSet::new(),
        };
        for (writer, node) in cluster.iter().cycle().take(6).enumerate() {
            let writing = load.write(writer, node.client());
            load.writers.spawn(writing);
        }
        load
    }

    fn write(&self, writer: usize, client: Client) -> impl Future<Output = ()> + use<> {
        let (acknowledged, is_stopped) = (self.acknowledged.clone(), self.is_stopped.clone());
        async move {
            for n in (0..).take_while(|_| !is_stopped.load(Ordering::Relaxed)) {
                let key = format!("load/{writer}/{n}");
                match tokio::time::timeout(Duration::from_secs(1), client.put(&key, &key)).await {
                    Ok(Ok(revision)) => acknowledged.lock().unwrap().push((key, revision)),
                    _ => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        }
    }

    async fn advance(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let goal = count() + 60;
        eventually("writes to be acknowledged", async || count() >= goal).await;
    }

    async fn stop(self) -> Vec<(String, i64)> {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.writers.join_all().await;
        self.acknowledged.lock().unwrap().clone()
    }
}

on_both_backends!(no_acknowledged_write_is_lost);
async fn no_acknowledged_write_is_lost(backend: &str) {
    // Frequent checkpoints, so that a restart needs both the store and the WAL.
    let mut cluster = Cluster::of(QUORATE).flags([backend, "--snapshot-count=50"]).start().await;
    let load = Load::start(&cluster);
    load.advance().await;

    for distance_from_leader in [1, 0] {
        let victim = (cluster.leader().await + distance_from_leader) % cluster.len();
        cluster[victim].kill();
        load.advance().await;
        cluster[victim].start().await;
        load.advance().await;
    }
    for _ in 0..2 {
        cluster.kill();
        cluster.start().await;
        load.advance().await;
    }

    let acknowledged = load.stop().await;
    let revision = cluster.assert_converges().await;
    for node in cluster.iter() {
        let read = async || node.client().range(get_prefix("load/")).await;
        let stored = eventually_ok("a read", read).await.kvs;
        assert!(stored.len() as i64 >= revision - 1, "a write was applied twice");
        for (key, revision) in &acknowledged {
            let found = stored.binary_search_by(|kv| kv.key[..].cmp(key.as_bytes()));
            let found = &stored[found.unwrap_or_else(|_| panic!("{} lost {key}", node.name))];
            assert_eq!((&found.value[..], found.mod_revision), (key.as_bytes(), *revision));
        }
    }
}
