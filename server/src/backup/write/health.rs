//! How backup is doing: its metrics, its log lines, and what it keeps for after an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::{Source, Standing, Trail};
use crate::backup::{ArchiveError, Time};
use crate::disk::DataDir;
use crate::metrics;
use crate::runtime::Runtime;

/// Holds the trail, so that a restart during an outage loses few times.
const TIMES_NOTE: &str = "backup-times";

const WATCH_INTERVAL: Duration = Duration::from_millis(250);
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// With less left on the WAL's disk, a gap is better than a member that cannot write.
const LEAST_FREE_BYTES: u64 = 512 << 20;

const FIRST_REST: Duration = Duration::from_millis(100);
const REPEAT_WARNING_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Health {
    runtime: Runtime,
    dir: Arc<DataDir>,
    trail: Arc<Trail>,
    source: Arc<dyn Source>,
    known: Mutex<Known>,
}

#[derive(Clone, Copy)]
struct Known {
    confirmed: u64,
    /// The time of the first write that the archive cannot restore for lack of a base.
    baseless_since: Option<Time>,
}

impl Trail {
    /// With the times that an earlier run has kept, if any.
    pub(crate) fn resume(dir: &DataDir, view: &crate::state::View, now: Time) -> Self {
        Self::new(dir.read_note(TIMES_NOTE).ok().flatten(), view, now)
    }
}

impl Health {
    pub(super) fn new(
        runtime: Runtime,
        dir: Arc<DataDir>,
        trail: Arc<Trail>,
        source: Arc<dyn Source>,
    ) -> Self {
        metrics::BACKUP_ENABLED.set(1);
        let baseless_since = trail.oldest().or(Some(runtime.wall_time().into()));
        Self { runtime, dir, trail, source, known: Known { confirmed: 0, baseless_since }.into() }
    }

    /// Call before the trail forgets the entries up to `cursor`.
    pub(super) fn note_standing(&self, Standing { cursor, confirmed, base, .. }: &Standing) {
        let (mut known, now) = (self.known.lock(), Time::from(self.runtime.wall_time()));
        let since = known.baseless_since.or(self.trail.oldest()).unwrap_or(now);
        let baseless_since = base.is_none().then_some(since);
        *known = Known { confirmed: confirmed.index, baseless_since };
        if base.is_some() {
            let has_moved = metrics::BACKUP_REVISION.get() != cursor.revision;
            metrics::BACKUP_REVISION.set(cursor.revision);
            if has_moved || cursor.index >= self.trail.applied().index {
                metrics::BACKUP_LAST_SUCCESS.set(now.since(Time(0)).as_secs_f64());
            }
        }
    }

    pub(super) async fn keep_watch(&self) {
        let (mut saved, mut may_have_note) = (None, true);
        loop {
            let (Known { confirmed, baseless_since }, now) =
                (*self.known.lock(), Time::from(self.runtime.wall_time()));
            let waiting = self.trail.oldest().map(|oldest| now.since(oldest)).unwrap_or_default();
            let lag = baseless_since.map_or(waiting, |since| now.since(since));
            metrics::BACKUP_LAG_SECONDS.set(lag.as_secs_f64());

            let layout = &self.dir.layout;
            let has_room =
                layout.volume.free_bytes(&layout.wal).is_none_or(|it| it >= LEAST_FREE_BYTES);
            self.source.hold_log(has_room.then_some(confirmed));

            let applied = self.trail.applied().index;
            let is_due = |(at, index)| self.runtime.since(at) >= SAVE_INTERVAL && index != applied;
            if waiting >= SAVE_INTERVAL && saved.is_none_or(is_due) {
                saved = Some((self.runtime.now(), applied));
                self.save_times().await;
                may_have_note = true;
            } else if lag < SAVE_INTERVAL && confirmed > 0 && std::mem::take(&mut may_have_note) {
                let dir = self.dir.clone();
                let _only_misleads_the_lag =
                    self.runtime.off_thread(move || dir.remove_note(TIMES_NOTE)).await;
            }
            self.runtime.sleep(WATCH_INTERVAL).await;
        }
    }

    pub(super) async fn save_times(&self) {
        let (dir, trail) = (self.dir.clone(), self.trail.clone());
        let save = move || dir.write_note(TIMES_NOTE, &trail.save());
        let _times_are_later_otherwise = self.runtime.off_thread(save).await;
    }
}

/// The failures of one task since its last success.
pub(super) struct Retries {
    task: &'static str,
    longest_rest: Duration,
    count: u32,
    warned: Option<Instant>,
}

impl Retries {
    pub(super) fn new(task: &'static str, longest_rest: Duration) -> Self {
        Self { task, longest_rest, count: 0, warned: None }
    }

    /// Gives how long to rest.
    pub(super) fn failed(&mut self, cause: &ArchiveError, now: Instant) -> Duration {
        metrics::BACKUP_FAILURES.inc();
        self.count = self.count.saturating_add(1);
        if self.warned.is_none_or(|at| now - at >= REPEAT_WARNING_AFTER) {
            self.warned = Some(now);
            warn!(task = self.task, failures = self.count, %cause, "backup failed");
        }
        (FIRST_REST * (1 << (self.count - 1).min(16))).min(self.longest_rest)
    }

    pub(super) fn succeeded(&mut self) {
        if self.warned.take().is_some() {
            info!(task = self.task, failures = self.count, "backup works again");
        }
        self.count = 0;
    }
}
