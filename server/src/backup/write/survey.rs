//! What a timeline can restore, from the names of its newest objects.

use crate::backup::archive::{Object, chain, missing_part};
use crate::backup::name::{Kind, Name, Shelf};
use crate::backup::store::StoreError;
use crate::backup::{Archive, Place, TimelineId};

/// In the time that it takes to apply an entry or to fetch an object, so many bytes could be loaded.
const ENTRY_COST: u64 = 500;
const OBJECT_COST: u64 = 100 << 10;

/// More than a writer uploads between two looks at the archive.
const RECENT_CHUNKS: usize = 100;

/// In bytes of a base that take as long to restore.
pub(super) fn replay_cost(chunk: &Name) -> u64 {
    let Kind::Chunk { first, bytes } = chunk.kind else { return 0 };
    let entries = chunk.place.index.saturating_sub(first) + 1;
    OBJECT_COST.saturating_add(entries.saturating_mul(ENTRY_COST)).saturating_add(bytes)
}

pub(super) fn total_cost(chunks: &[Object]) -> u64 {
    chunks.iter().map(|it| replay_cost(&it.name)).fold(0, u64::saturating_add)
}

/// The newest base, and the chunks that follow it without a break.
pub(super) struct Reach {
    pub base: Name,
    pub end: Place,
    /// Its last few chunks lie after this index.
    pub recent: u64,
    pub replay_cost: u64,
}

/// Those that have all their parts, oldest first.
pub(super) async fn whole_bases(
    archive: &Archive,
    timeline: TimelineId,
) -> Result<Vec<Name>, StoreError> {
    let bases = archive.shelf(timeline, Shelf::Bases).await?;
    let parts = archive.shelf(timeline, Shelf::Parts).await?;
    Ok(bases.iter().map(|it| it.name).filter(|it| missing_part(it, &parts).is_none()).collect())
}

pub(super) async fn reach(
    archive: &Archive,
    timeline: TimelineId,
) -> Result<Option<Reach>, StoreError> {
    let Some(base) = whole_bases(archive, timeline).await?.pop() else { return Ok(None) };
    let index = base.place.index;
    let chunks = chain(&archive.chunks(timeline, index + 1..=u64::MAX).await?, index);
    let end = chunks.last().map_or(base.place, |it| it.name.place);
    let recent = chunks.iter().nth_back(RECENT_CHUNKS).map_or(index, |it| it.name.place.index);
    Ok(Some(Reach { base, end, recent, replay_cost: total_cost(&chunks) }))
}

/// The furthest place that it names, whether or not that can be restored.
pub(super) async fn tip(
    archive: &Archive,
    timeline: TimelineId,
) -> Result<Option<Place>, StoreError> {
    let mut objects = archive.shelf(timeline, Shelf::Gaps).await?;
    objects.extend(archive.shelf(timeline, Shelf::Bases).await?);
    // An upload that was killed may have left an empty folder.
    for folder in archive.log_folders(timeline).await?.into_iter().rev() {
        if let Some(last) = archive.log_folder(timeline, folder).await?.pop() {
            objects.push(last);
            break;
        }
    }
    Ok(objects.iter().map(|it| it.name.place).max())
}

/// Whether any member has encrypted a base of it, or its start.
pub(super) async fn has_encryption(
    archive: &Archive,
    timeline: TimelineId,
) -> Result<bool, StoreError> {
    let (bases, gaps) =
        (archive.shelf(timeline, Shelf::Bases).await?, archive.shelf(timeline, Shelf::Gaps).await?);
    Ok(bases.iter().chain(&gaps).any(|it| it.name.is_encrypted))
}
