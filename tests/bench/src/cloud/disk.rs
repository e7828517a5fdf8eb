//! Slow syncs for any program, through the launcher in `slow_sync.c`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use quorate_harness::Node;
use tempfile::TempDir;

pub(super) struct SlowDisk {
    launcher: PathBuf,
    delay: Duration,
    _dir: TempDir,
}

impl SlowDisk {
    pub(super) fn build(delay: Duration) -> Self {
        let dir = TempDir::with_prefix("quorate-slow-sync-").unwrap();
        let (source, launcher) = (dir.path().join("slow_sync.c"), dir.path().join("slow_sync"));
        fs::write(&source, include_str!("slow_sync.c")).unwrap();
        let compiled = Command::new("cc").args(["-O2", "-o"]).args([&launcher, &source]).status();
        assert!(
            compiled.as_ref().is_ok_and(|status| status.success()),
            "slow syncs need `cc` and Linux's headers, as in Debian's build-essential: {compiled:?}"
        );
        Self { launcher, delay, _dir: dir }
    }

    /// For a node that has not started.
    pub(super) fn attach(&self, node: &mut Node) {
        let program = std::mem::replace(&mut node.program, self.launcher.clone());
        node.env.extend([
            ("SLOW_SYNC_PROGRAM".into(), program.display().to_string()),
            ("SLOW_SYNC_MICROSECONDS".into(), self.delay.as_micros().to_string()),
        ]);
    }
}

/// Of all the members' WAL syncs since they started, by their own metrics.
pub(super) async fn mean_sync(nodes: &[Node]) -> Duration {
    let (mut seconds, mut syncs) = (0.0, 0.0);
    for node in nodes {
        let metrics = node.http().get("/metrics").await.text();
        let total = |suffix| {
            let name = format!("etcd_disk_wal_fsync_duration_seconds_{suffix} ");
            let value = metrics.lines().find_map(|line| line.strip_prefix(&name));
            value.expect("a metric of the WAL's syncs").parse::<f64>().unwrap()
        };
        seconds += total("sum");
        syncs += total("count");
    }
    Duration::from_secs_f64(seconds / syncs)
}
