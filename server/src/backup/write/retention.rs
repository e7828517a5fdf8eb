//! Removes from this writer's own timeline what no point within the retention needs.

use std::time::Duration;

use tracing::info;

use super::health::Retries;
use super::{Break, Context, Shared, keeper, survey};
use crate::backup::archive::Object;
use crate::backup::name::{FOLDER_ENTRIES, Kind, Name, Shelf};
use crate::backup::{ArchiveError, TimelineId};

/// Parts that have had no base for this long are what an interrupted upload has left.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 3600);

/// Beside the other tasks, since a store that is full lets none of them succeed.
pub(super) async fn run(context: &Context, standing: &Shared) -> Result<(), Break> {
    let (timeline, period) = (standing.lock().timeline, keeper::between_surveys(context));
    let mut retries = Retries::new("removing old objects", period);
    let passes = async {
        loop {
            context.runtime.sleep(period).await;
            let is_stuck =
                context.log.trail.oldest().is_some_and(|it| context.now().since(it) > period);
            if standing.lock().is_standby && !is_stuck {
                continue;
            }
            match prune(context, timeline).await {
                Ok(()) => retries.succeeded(),
                Err(error) => _ = retries.failed(&error, context.runtime.now()),
            }
        }
    };
    context.stopping.run_until_cancelled(passes).await;
    Ok(())
}

async fn prune(context: &Context, timeline: TimelineId) -> Result<(), ArchiveError> {
    let Context { archive, settings, uploader, .. } = context;
    let age = |name: &Name| context.now().since(name.place.time);
    let remove = async |mut objects: Vec<Object>, is_spent: &(dyn Fn(&Name) -> bool + Sync)| {
        objects.retain(|it| is_spent(&it.name));
        let paths: Vec<_> = objects.iter().map(|it| it.name.to_string()).collect();
        if paths.is_empty() { Ok(()) } else { archive.0.delete(paths).await }
    };

    let bases = archive.shelf(timeline, Shelf::Bases).await?;
    let is_abandoned = |part: &Name| {
        age(part) > ABANDONED_AFTER && !bases.iter().any(|base| part.belongs_to(&base.name))
    };
    remove(archive.shelf(timeline, Shelf::Parts).await?, &is_abandoned).await?;

    // Every later point is restored from this base or a later one. A clock that was set back
    // makes an old base look young, so nothing after the first young one counts as old.
    let whole = survey::whole_bases(archive, timeline).await?;
    let old = whole.iter().take_while(|base| age(base) >= settings.retention);
    let Some(kept) = old.last().map(|base| base.place) else { return Ok(()) };
    let is_before = |name: &Name| name.place.index < kept.index;

    let gaps = archive.shelf(timeline, Shelf::Gaps).await?;
    let mut is_recorded = gaps.iter().any(|gap| gap.name.first() == 1 && !is_before(&gap.name));
    let record = || uploader.record(timeline, kept, Kind::Gap { after: 0 });
    if !is_recorded {
        info!(revision = kept.revision, since = %kept.time, "removing older objects from the archive");
        // A store that is full takes it only afterwards.
        is_recorded = record().await.is_ok();
    }
    // Bases go first, so that nothing is listed as restorable once a part of it has gone.
    remove(bases, &is_before).await?;
    for folder in archive.log_folders(timeline).await? {
        if folder <= kept.index / FOLDER_ENTRIES {
            let chunks = archive.log_folder(timeline, folder).await?;
            remove(chunks, &|chunk| chunk.place.index <= kept.index).await?;
        }
    }
    for shelf in [Shelf::Parts, Shelf::Hashes, Shelf::Gaps] {
        remove(archive.shelf(timeline, shelf).await?, &is_before).await?;
    }
    if is_recorded { Ok(()) } else { record().await }
}
