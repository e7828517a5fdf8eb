//! Turns what the stages publish into logs, metrics and signals.

use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::leases::Keeper;
use super::peers::Peers;
use super::pipeline::Board;
use crate::disk::DataDir;
use crate::metrics;
use crate::runtime::Runtime;

const GAUGE_INTERVAL: Duration = Duration::from_millis(100);

const MENDING_PATIENCE: Duration = Duration::from_secs(4);

/// Stands for the members and other bookkeeping. Tools divide by the size in use, and JSON omits a 0.
const LEAST_BYTES_IN_USE: u64 = 4096;

pub(super) struct Monitor {
    runtime: Runtime,
    board: Arc<Board>,
    wal_dir: PathBuf,
    /// Locked while its disk is asked, so that one that hangs keeps only one thread.
    dir: Arc<tokio::sync::Mutex<Arc<DataDir>>>,
    /// True once there has been no leader for long enough to give up on one.
    pub is_leaderless: watch::Sender<bool>,
    /// True once apply has waited for a damaged value for longer than mending takes.
    pub is_stuck: watch::Sender<bool>,
    leader_since: Mutex<SystemTime>,
}

impl Monitor {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        dir: Arc<DataDir>,
        wal_dir: PathBuf,
    ) -> Self {
        let dir = Arc::new(dir.into());
        let leader_since = runtime.wall_time().into();
        let (is_leaderless, is_stuck) = Default::default();
        Self { runtime, board, wal_dir, dir, is_leaderless, is_stuck, leader_since }
    }

    pub(super) fn leader_since(&self) -> SystemTime {
        *self.leader_since.lock()
    }

    /// The store's size, which is never less than the data that it is about to hold, and that data.
    pub(super) fn db_sizes(&self) -> (i64, i64) {
        let retained = self.board.usage().retained_bytes.max(LEAST_BYTES_IN_USE);
        (self.board.store_bytes().max(retained) as i64, retained as i64)
    }

    /// On the WAL's disk or the store's, whichever has less.
    pub(super) async fn disk_free_bytes(&self) -> Option<u64> {
        let dir = self.dir.clone().lock_owned().await;
        let ask = move || {
            let layout = &dir.layout;
            [&layout.wal, &layout.member()]
                .into_iter()
                .filter_map(|it| layout.volume.free_bytes(it))
                .min()
        };
        self.runtime.off_thread(ask).await.ok()?
    }

    pub(super) fn disk_fault(&self) -> Option<String> {
        if self.board.apply_is_blocked() {
            return Some("a write waits for a damaged value, which the log names".into());
        }
        let dir = self.wal_dir.display();
        self.board
            .disk_is_stalled()
            .then(|| format!("the disk that holds {dir} is stalled or full"))
    }

    pub(super) async fn follow_leader(
        self: Arc<Self>,
        patience: Duration,
        leases: Arc<Keeper>,
        peers: Arc<Peers>,
    ) {
        let (mut changes, mut last_leader) = (self.board.status_changes(), 0);
        loop {
            let status = *changes.borrow_and_update();
            let is_local = status.leader == self.board.id;
            metrics::HAS_LEADER.set((status.leader != 0).into());
            metrics::IS_LEADER.set(is_local.into());
            if status.leader == 0 {
                // A call that requires a leader rides out a quick election, but not a lost quorum.
                let elected = changes.wait_for(|status| status.leader != 0);
                if self.runtime.timeout(patience, elected).await.is_err() {
                    warn!("this member has no leader; a majority of the members must be reachable");
                    self.is_leaderless.send_replace(true);
                    let _ = changes.wait_for(|status| status.leader != 0).await;
                    self.is_leaderless.send_replace(false);
                }
                continue;
            }
            if mem::replace(&mut last_leader, status.leader) != status.leader {
                info!(
                    leader = format!("{:x}", status.leader),
                    term = status.term,
                    is_local,
                    "elected leader"
                );
                metrics::LEADER_CHANGES.inc();
                *self.leader_since.lock() = self.runtime.wall_time();
            }
            if !is_local {
                leases.hand_over(status, &peers).await;
            }
            let _ = changes.changed().await;
        }
    }

    fn note_stuck(&self, is_stuck: bool) {
        let has_changed =
            self.is_stuck.send_if_modified(|was| mem::replace(was, is_stuck) != is_stuck);
        if has_changed && is_stuck {
            error!(
                "the damaged value that a logged write needs is still not mended, so this member \
                 serves only serializable reads. If no quorate member with a good copy can be \
                 started, replace this member. If it is the only one, restore a backup, and copy \
                 newer keys from it with `etcdctl get --consistency=s`"
            );
        }
    }

    pub(super) async fn follow_gauges(self: Arc<Self>, quota_bytes: u64, dir: Arc<DataDir>) {
        metrics::SERVER_ID.reset();
        metrics::SERVER_ID.with_label_values(&[format!("{:x}", self.board.id)]).set(1);
        // With no quota, -1 would be one that every size has passed.
        metrics::QUOTA_BYTES.set(quota_bytes.try_into().unwrap_or(i64::MAX));
        metrics::CACHE_CAPACITY_BYTES.set(dir.cache.capacity() as i64);
        let (mut had_fault, mut blocked_since) = (false, None);
        loop {
            let now = self.runtime.now();
            let index = self.board.applied_index();
            let earlier = blocked_since.filter(|&(at, _)| at == index);
            blocked_since = self.board.apply_is_blocked().then(|| earlier.unwrap_or((index, now)));
            self.note_stuck(blocked_since.is_some_and(|(_, since)| now - since > MENDING_PATIENCE));
            let (size, in_use) = self.db_sizes();
            metrics::STORE_SIZE_BYTES.set(size);
            metrics::STORE_DISK_BYTES.set(self.board.store_bytes() as i64);
            metrics::CACHE_BYTES.set(dir.cache.bytes() as i64);
            // Alerts compare this one with the quota, which does not count the store's free space.
            metrics::DB_SIZE_BYTES.set(in_use);
            metrics::DB_SIZE_IN_USE_BYTES.set(in_use);
            metrics::PROPOSALS_COMMITTED.set(self.board.commit_index() as i64);
            metrics::PROPOSALS_APPLIED.set(self.board.applied_index() as i64);
            metrics::APPLY_IS_BLOCKED.set(blocked_since.is_some().into());
            let fault = self.disk_fault();
            match (&fault, had_fault) {
                (Some(fault), false) => {
                    error!("{fault}; this member is not ready until it recovers")
                }
                (None, true) => info!("the disk responds again"),
                _ => {}
            }
            had_fault = fault.is_some();
            self.runtime.sleep(GAUGE_INTERVAL).await;
        }
    }
}
