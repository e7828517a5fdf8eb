//! The writer. It reads applied entries back from the WAL, so a store that is slow or away costs
//! no memory and delays no write.
//!
//! Every member with the flag runs one. They never talk to each other: one that finds its entries
//! in the archive already stands by, and uploads only what has waited too long.

mod audit;
mod base;
mod health;
mod joining;
mod keeper;
mod own_log;
mod retention;
mod shipper;
mod survey;
mod trail;
mod uploader;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::try_join3;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::name::{Name, Place, Time, TimelineId};
use super::{Archive, ArchiveError, Recipient};
use crate::disk::DataDir;
use crate::metrics;
use crate::runtime::Runtime;
use crate::state::{LocalRules, Record, View};
use health::{Health, Retries};
pub(crate) use joining::leave_timeline;
use own_log::OwnLog;
pub(crate) use trail::Trail;
use uploader::Uploader;

/// How long a stop waits for the last uploads.
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);

const REST_AFTER_DIVERGING: Duration = Duration::from_millis(200);
const CURSOR_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub(crate) struct WriterSettings {
    pub interval: Duration,
    pub retention: Duration,
    pub recipients: Vec<Recipient>,
    /// These three have no flags; the simulation lowers them. A chunk or a part holds about so much.
    pub object_bytes: usize,
    /// No replay is long that costs less. See `survey::replay_cost`.
    pub long_replay: u64,
    pub hash_interval: Duration,
}

impl WriterSettings {
    pub(crate) fn new(interval: Duration, retention: Duration, recipients: Vec<Recipient>) -> Self {
        let (object_bytes, long_replay, hash_interval) =
            (8 << 20, 1 << 30, Duration::from_secs(60));
        Self { interval, retention, recipients, object_bytes, long_replay, hash_interval }
    }
}

/// The member, as its writer sees it.
#[async_trait]
pub(crate) trait Source: Send + Sync {
    async fn view(&self) -> Arc<View>;
    /// True once it has applied all that was committed before the call.
    async fn catch_up(&self) -> bool;
    /// Asks that the WAL keep the entries from that one on.
    fn hold_log(&self, first: Option<u64>);
    /// Asks that its value be mended.
    fn report_damage(&self, record: Record);
}

pub(crate) struct WriterParts {
    /// Its home is a thread for the writer alone.
    pub runtime: Runtime,
    pub archive: Archive,
    pub url: String,
    pub settings: WriterSettings,
    pub owner: quorate_wal::Metadata,
    pub rules: LocalRules,
    pub dir: Arc<DataDir>,
    pub wal: quorate_wal::Reader,
    pub trail: Arc<Trail>,
    pub source: Arc<dyn Source>,
}

/// Dropping it ends the writer at once.
pub(crate) struct Writer {
    runtime: Runtime,
    stopping: CancellationToken,
    ended: oneshot::Receiver<()>,
}

/// What the writer's tasks have in common.
struct Context {
    runtime: Runtime,
    archive: Archive,
    settings: WriterSettings,
    rules: LocalRules,
    log: OwnLog,
    uploader: Uploader,
    health: Health,
    /// Someone waits for the next chunk.
    hurry: Notify,
    /// No more entries will be applied.
    stopping: CancellationToken,
}

/// How far a timeline has got, as this writer knows it.
#[derive(Clone, Copy)]
struct Standing {
    timeline: TimelineId,
    /// The chunks reach this far.
    cursor: Place,
    /// They have been seen in the store up to here.
    confirmed: Place,
    /// The newest base from which they do so without a break. Without one, they restore nothing.
    base: Option<Name>,
    /// Some member has encrypted to this timeline.
    is_encrypted: bool,
    /// Of the chunks since that base.
    replay_cost: u64,
    /// The cursor has jumped to this index, over a gap or over chunks that it has not seen.
    unbroken_from: u64,
    /// Another member wrote the last chunk.
    is_standby: bool,
}

type Shared = Mutex<Standing>;

/// Why the work on a timeline ends early.
enum Break {
    /// The timeline holds entries that are not this cluster's.
    Diverged,
    /// A step failed during a stop.
    GaveUp,
}

impl Writer {
    pub(crate) fn start(parts: WriterParts) -> Self {
        let WriterParts { runtime, archive, url, settings, owner, rules, dir, wal, trail, source } =
            parts;
        let stopping = CancellationToken::new();
        let context = Context {
            health: Health::new(runtime.clone(), dir.clone(), trail.clone(), source.clone()),
            log: OwnLog::new(runtime.clone(), wal, trail, source, stopping.clone()),
            uploader: Uploader {
                runtime: runtime.clone(),
                archive: archive.clone(),
                recipients: settings.recipients.clone().into(),
                member_id: owner.member_id,
            },
            runtime: runtime.clone(),
            stopping: stopping.clone(),
            hurry: Notify::new(),
            archive,
            settings,
            rules,
        };
        let (mut end, ended) = oneshot::channel();
        let work = async move {
            let joining =
                joining::Joining { context: &context, dir, url, cluster: owner.cluster_id };
            tokio::select! {
                biased;
                () = end.closed() => {}
                () = context.run(joining) => {}
                () = context.health.keep_watch() => {}
            }
        };
        runtime.spawn_at_home(work.boxed());
        Self { runtime, stopping, ended }
    }

    /// Call once apply has ended.
    pub(crate) async fn flush(self) {
        self.stopping.cancel();
        if self.runtime.timeout(FLUSH_PATIENCE, self.ended).await.is_err() {
            warn!("backup did not finish in {FLUSH_PATIENCE:?}; it goes on at the next start");
        }
    }
}

impl Context {
    fn now(&self) -> Time {
        self.runtime.wall_time().into()
    }

    async fn run(&self, joining: joining::Joining<'_>) {
        let mut diverged_from = None;
        while let Ok((standing, audit)) = joining.join(diverged_from).await {
            let timeline = standing.timeline;
            self.advanced(&standing);
            let standing = Shared::new(standing);
            let (shipping, keeping) =
                (shipper::run(self, &standing, audit), keeper::run(self, &standing));
            match try_join3(shipping, keeping, retention::run(self, &standing)).await {
                Ok(_) => return info!("the archive has all that this member applied"),
                Err(Break::GaveUp) => break,
                Err(Break::Diverged) => diverged_from = Some(timeline),
            }
            warn!(
                %timeline,
                "another cluster with this one's ID writes to its timeline, as a copy of its disks \
                 would; moving to a new timeline. The old one's last writes may be that cluster's. \
                 Give each cluster a --backup-url of its own"
            );
            metrics::BACKUP_FAILURES.inc();
            self.rest(REST_AFTER_DIVERGING).await;
        }
        self.health.save_times().await;
        warn!("stopping with writes that are not archived; backup goes on at the next start");
    }

    /// Call whenever the cursor or the base has changed.
    fn advanced(&self, standing: &Standing) {
        self.health.note_standing(standing);
        self.log.trail.forget_through(standing.cursor.index);
    }

    /// Reports a failed step, and rests before the next attempt.
    async fn failed(&self, retries: &mut Retries, error: ArchiveError) -> Result<(), Break> {
        let was_stopping = self.stopping.is_cancelled();
        let rest = retries.failed(&error, self.runtime.now());
        if was_stopping {
            return Err(Break::GaveUp);
        }
        self.rest(rest).await;
        Ok(())
    }

    /// Waits until the chunks reach that entry, and has the next one uploaded at once.
    async fn wait_for_chunks(&self, standing: &Shared, index: u64) {
        while standing.lock().cursor.index < index {
            self.hurry.notify_waiters();
            self.runtime.sleep(CURSOR_POLL).await;
        }
    }

    async fn hurried(&self) {
        self.stopping.run_until_cancelled(self.hurry.notified()).await;
    }

    /// A stop cuts it short.
    async fn rest(&self, duration: Duration) {
        let _not_stopping = self.runtime.timeout(duration, self.stopping.cancelled()).await;
    }
}
