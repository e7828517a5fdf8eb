//! Reads every object of a timeline, and replays from each base to the next.

use std::collections::BTreeSet;
use std::pin::pin;

use futures_util::{FutureExt, StreamExt, TryFutureExt};
use prost::Message;

use super::fetch::ahead;
use super::replay::Route;
use super::{Checks, Reader, Span, Stop, Timeline};
use crate::backup::ArchiveError;
use crate::backup::archive::{Object, missing_part};
use crate::backup::bodies::Base;
use crate::backup::name::{Kind, Name, Shelf};
use crate::disk::DataDir;

pub(crate) struct Verdict {
    /// Without its damaged objects.
    pub sound: Timeline,
    pub faults: Vec<String>,
    pub hashes_compared: usize,
}

struct Verification<'a> {
    reader: &'a Reader,
    sound: Timeline,
    /// Each with the index that it concerns.
    faults: Vec<(u64, String)>,
    read: BTreeSet<Name>,
    /// A base, and the index up to which it has been replayed.
    replayed: BTreeSet<(Name, u64)>,
    relied_on: BTreeSet<u64>,
    hashes_compared: usize,
}

impl Reader {
    pub(crate) async fn verify(
        &self,
        timeline: &Timeline,
        dir: &DataDir,
    ) -> Result<Verdict, ArchiveError> {
        let (read, replayed, relied_on, hashes_compared) = Default::default();
        let (sound, faults) = (timeline.clone(), missing_objects(timeline));
        let mut work = Verification {
            reader: self,
            sound,
            faults,
            read,
            replayed,
            relied_on,
            hashes_compared,
        };
        self.progress.expect(timeline.size().1);
        while let Err(error) = work.replay_all(dir).await {
            work.note(error)?;
        }
        work.read_the_rest().await?;

        // Meanwhile a writer may have finished a base, or removed what was past its retention.
        let bases = self.archive.shelf(timeline.id, Shelf::Bases).await?;
        let gaps = self.archive.shelf(timeline.id, Shelf::Gaps).await?;
        let now = Timeline { gaps, ..timeline.clone() };
        let is_there =
            |index| timeline.bases.iter().chain(&bases).any(|it| it.name.place.index == index);
        for index in work.relied_on.into_iter().filter(|index| *index > 0 && !is_there(*index)) {
            work.faults.push((index, format!("the base at entry {index} is missing")));
        }
        let oldest = bases.iter().map(|it| it.name.place.index).min().unwrap_or(0);
        let pruned_below = now.floor().min(oldest);
        work.faults.retain(|(index, _)| *index >= pruned_below);
        let faults = work.faults.into_iter().map(|(_, fault)| fault).collect();
        Ok(Verdict { sound: work.sound, faults, hashes_compared: work.hashes_compared })
    }
}

/// Those that show in the names of the others.
fn missing_objects(timeline: &Timeline) -> Vec<(u64, String)> {
    let parts = timeline.bases.iter().filter_map(|base| missing_part(&base.name, &timeline.parts));
    let parts = parts.map(|part| (part.place.index, format!("{part} is missing")));
    let chunks = timeline.breaks().into_iter().filter_map(|gap| {
        let (index, revision) = (gap.missing_entry?, gap.after.revision);
        Some((
            index,
            format!("the chunk with entry {index}, after revision {revision}, is missing"),
        ))
    });
    let baseless = timeline.has_lost_all().then(|| {
        (
            u64::MAX,
            "its chunks have no complete base, unless a member is still uploading one".into(),
        )
    });
    parts.chain(chunks).chain(baseless).collect()
}

impl Verification<'_> {
    /// Goes on after damage, and fails for anything else.
    fn note(&mut self, error: ArchiveError) -> Result<(), ArchiveError> {
        let Some(object) = error.culprits().last() else { return Err(error) };
        error.culprits().iter().for_each(|object| self.sound.forget(object));
        // A chunk that ends at the oldest base is not needed, and goes with those before it.
        let is_chunk = matches!(object.kind, Kind::Chunk { .. });
        self.faults.push((object.place.index.saturating_sub(is_chunk.into()), error.to_string()));
        Ok(())
    }

    async fn replay_all(&mut self, dir: &DataDir) -> Result<(), ArchiveError> {
        for span in self.sound.spans() {
            for (number, base) in span.bases.iter().enumerate() {
                self.replay(&span, *base, span.bases.get(number + 1), dir).await?;
            }
        }
        Ok(())
    }

    async fn replay(
        &mut self,
        span: &Span,
        base: Name,
        next: Option<&Name>,
        dir: &DataDir,
    ) -> Result<(), ArchiveError> {
        let end = next.map_or(span.end, |it| it.place);
        if self.replayed.contains(&(base, end.index)) {
            return Ok(());
        }
        let stop = Stop::Index(end.index);
        let mut route = Route::new(&self.sound, base, span, stop, Checks::All);
        if let Some(&name) = next {
            let body = Base::decode(self.reader.body(Object { name, size: 0 }).await?);
            route.hashes.extend(body.map(|it| (end.index, it.hash.into())));
        }
        let rebuilt = self.reader.replay(&route, dir).await?;
        self.hashes_compared += rebuilt.hashes_compared;
        self.relied_on.extend(&rebuilt.relied_on);
        self.read.extend(route.objects().map(|it| it.name));
        self.replayed.insert((base, end.index));
        Ok(())
    }

    /// Gaps, hashes, and chunks that no replay needed.
    async fn read_the_rest(&mut self) -> Result<(), ArchiveError> {
        let rest: Vec<_> =
            self.sound.objects().filter(|it| !self.read.contains(&it.name)).copied().collect();
        let reader = self.reader;
        let base_of = |object: Object| match object.name.kind {
            Kind::Chunk { .. } => reader.chunk(object).map_ok(|chunk| chunk.base).left_future(),
            _ => reader.body(object).map_ok(|_| 0).right_future(),
        };
        let mut bases = pin!(ahead(&rest, base_of));
        while let Some((_, base)) = bases.next().await {
            base.map(|it| _ = self.relied_on.insert(it)).or_else(|error| self.note(error))?;
        }
        Ok(())
    }
}
