//! What the admin service says about this member's archive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quorate_proto::quoratepb::{ArchiveResponse, Backup, RestorableSpan};
use quorate_proto::{Code, RpcError};
use tokio::sync::Mutex;

use crate::backup::Archive;
use crate::backup::read::{Catalog, Timeline};
use crate::backup::store::{Location, Purpose};
use crate::metrics;
use crate::net::BoxError;
use crate::runtime::Runtime;
use crate::service::RpcResult;

const PATIENCE: Duration = Duration::from_secs(120);

/// A list is used again for this many times as long as it took, so that a console that is left
/// open costs the store little.
const REUSE_FACTOR: u32 = 20;

pub(crate) struct Backups {
    location: Location,
    interval: Duration,
    cluster: u64,
    /// And until when it is good.
    last_list: Arc<Mutex<Option<(ArchiveResponse, Instant)>>>,
}

impl Backups {
    pub(crate) fn new(location: Location, interval: Duration, cluster: u64) -> Self {
        Self { location, interval, cluster, last_list: Arc::default() }
    }

    pub(super) fn standing(&self) -> Backup {
        Backup {
            lag_seconds: metrics::BACKUP_LAG_SECONDS.get(),
            interval_seconds: self.interval.as_secs_f64(),
            revision: metrics::BACKUP_REVISION.get(),
        }
    }

    pub(super) async fn list(&self) -> RpcResult<ArchiveResponse> {
        let (mut last_list, began) = (self.last_list.clone().lock_owned().await, Instant::now());
        if let Some((answer, _)) = last_list.as_ref().filter(|(_, until)| began < *until) {
            return Ok(answer.clone());
        }
        let (location, cluster) = (self.location.clone(), self.cluster);
        // The lock goes with the work, so callers that give up leave only one list running.
        let list = move || {
            let url = location.to_string();
            let spans = list_spans(&location, cluster).map_err(|cause| {
                RpcError::new(
                    Code::Unavailable,
                    format!("cannot list the archive at {url}: {cause}"),
                )
            })?;
            let until = Instant::now() + began.elapsed() * REUSE_FACTOR;
            Ok(last_list.insert((ArchiveResponse { url, spans }, until)).0.clone())
        };
        Runtime::current().in_background("archive-list", list).await?
    }
}

/// With connections of its own, so that the writer does not wait for it.
fn list_spans(location: &Location, cluster: u64) -> Result<Vec<RestorableSpan>, BoxError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let catalog = runtime.block_on(async {
        let archive = Archive(location.open(Purpose::Read)?);
        Ok::<_, BoxError>(tokio::time::timeout(PATIENCE, Catalog::read(&archive)).await??)
    });
    runtime.shutdown_background();
    Ok(catalog?.0.iter().filter(|it| it.id.cluster == cluster).flat_map(spans_of).collect())
}

fn spans_of(timeline: &Timeline) -> impl Iterator<Item = RestorableSpan> {
    timeline.spans().into_iter().map(|span| RestorableSpan {
        timeline: timeline.id.to_string(),
        from_revision: span.start().revision,
        to_revision: span.end.revision,
        from_time: span.start().time.to_string(),
        to_time: span.end.time.to_string(),
    })
}
