//! A store, seen as timelines of named objects.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::name::{FOLDER_ENTRIES, Name, Shelf, TimelineId};
use super::store::{Store, StoreError};

const LISTS_AT_ONCE: usize = 16;

/// Up to this many folders are listed without asking which exist.
const FEW_FOLDERS: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Object {
    pub name: Name,
    pub size: u64,
}

#[derive(Clone)]
pub(crate) struct Archive(pub Arc<dyn Store>);

impl Archive {
    pub(super) async fn clusters(&self) -> Result<Vec<u64>, StoreError> {
        let folders = self.0.folders("").await?;
        let id = |name: &String| {
            u64::from_str_radix(name, 16).ok().filter(|id| format!("{id:x}") == *name)
        };
        Ok(sorted(folders.iter().filter_map(id)))
    }

    /// Oldest first.
    pub(super) async fn timelines(&self, cluster: u64) -> Result<Vec<TimelineId>, StoreError> {
        let numbers = self.numbered_folders(&format!("{cluster:x}")).await?;
        Ok(numbers.into_iter().map(|number| TimelineId { cluster, number }).collect())
    }

    /// In the order of their places, as every list here is.
    pub(super) async fn shelf(
        &self,
        timeline: TimelineId,
        shelf: Shelf,
    ) -> Result<Vec<Object>, StoreError> {
        self.objects(timeline.shelf(shelf), String::new()).await
    }

    /// The chunks that end at these indexes, and perhaps some that end a little later.
    pub(super) async fn chunks(
        &self,
        timeline: TimelineId,
        ends: RangeInclusive<u64>,
    ) -> Result<Vec<Object>, StoreError> {
        let (first, last) = (ends.start() / FOLDER_ENTRIES, ends.end() / FOLDER_ENTRIES);
        let mut folders = match last.saturating_sub(first) < FEW_FOLDERS {
            true => (first..=last).collect(),
            false => self.log_folders(timeline).await?,
        };
        folders.retain(|number| (first..=last).contains(number));
        let after = format!("{}/{:016}", timeline.log_folder(first), ends.start());
        let lists = folders.into_iter().map(|number| {
            let after = if number == first { after.clone() } else { String::new() };
            self.objects(timeline.log_folder(number), after)
        });
        stream::iter(lists).buffered(LISTS_AT_ONCE).try_concat().await
    }

    pub(super) async fn log_folders(&self, timeline: TimelineId) -> Result<Vec<u64>, StoreError> {
        self.numbered_folders(&timeline.shelf(Shelf::Log)).await
    }

    pub(super) async fn log_folder(
        &self,
        timeline: TimelineId,
        number: u64,
    ) -> Result<Vec<Object>, StoreError> {
        self.objects(timeline.log_folder(number), String::new()).await
    }

    async fn numbered_folders(&self, folder: &str) -> Result<Vec<u64>, StoreError> {
        let names = self.0.folders(folder).await?;
        Ok(sorted(names.iter().filter_map(|name| name.parse::<u32>().ok()).map(u64::from)))
    }

    async fn objects(&self, folder: String, after: String) -> Result<Vec<Object>, StoreError> {
        let listed = self.0.list(&folder, &after).await?.into_iter();
        let named =
            listed.filter_map(|(path, size)| Some(Object { name: Name::parse(&path)?, size }));
        let mut objects: Vec<_> = named.collect();
        objects.sort_unstable_by_key(|object| object.name);
        Ok(objects)
    }
}

fn sorted(numbers: impl Iterator<Item = u64>) -> Vec<u64> {
    numbers.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The fewest of `chunks` that go on from the entry `after` without a break.
pub(super) fn chain(chunks: &[Object], mut after: u64) -> Vec<Object> {
    let later = &chunks[chunks.partition_point(|it| it.name.place.index <= after)..];
    let mut by_start: Vec<_> = later.iter().collect();
    by_start.sort_by_key(|it| it.name.first());
    let (mut by_start, mut chain) = (by_start.into_iter().peekable(), Vec::new());
    loop {
        let reachable = std::iter::from_fn(|| by_start.next_if(|it| it.name.first() <= after + 1));
        let longest = reachable.max_by_key(|it| it.name.place.index);
        let Some(next) = longest.filter(|it| it.name.place.index > after) else { return chain };
        after = next.name.place.index;
        chain.push(*next);
    }
}

/// The first part of that base which is not among `parts`.
pub(super) fn missing_part(base: &Name, parts: &[Object]) -> Option<Name> {
    base.parts().find(|part| parts.binary_search_by_key(part, |it| it.name).is_err())
}
