//! What an archive can restore, by the names of its objects alone.

use crate::backup::archive::{Object, chain, missing_part};
use crate::backup::name::{Kind, Name, Shelf};
use crate::backup::store::StoreError;
use crate::backup::{Archive, Place, TimelineId};

/// By cluster, and oldest first.
pub(crate) struct Catalog(pub Vec<Timeline>);

/// Each list is in the order of the log.
#[derive(Clone)]
pub(crate) struct Timeline {
    pub id: TimelineId,
    pub(super) bases: Vec<Object>,
    pub(super) parts: Vec<Object>,
    pub(super) chunks: Vec<Object>,
    pub(super) gaps: Vec<Object>,
    pub(super) hashes: Vec<Object>,
}

/// A stretch of the log at whose every entry the state can be restored.
pub(crate) struct Span {
    /// Never empty. It begins at the first.
    pub bases: Vec<Name>,
    pub(super) chunks: Vec<Object>,
    pub end: Place,
}

/// What lies after a span, and cannot be restored.
pub(crate) struct Break {
    pub after: Place,
    /// The start of the next span or, if there is none, the furthest that the objects reach.
    pub before: Place,
    /// The first entry that is in no chunk, though no writer left it out.
    pub missing_entry: Option<u64>,
    pub is_last: bool,
}

impl Catalog {
    pub(crate) async fn read(archive: &Archive) -> Result<Self, StoreError> {
        let mut timelines = Vec::new();
        for cluster in archive.clusters().await? {
            for id in archive.timelines(cluster).await? {
                timelines.push(Timeline::read(archive, id).await?);
            }
        }
        timelines.retain(|timeline| timeline.objects().next().is_some());
        Ok(Self(timelines))
    }

    pub(crate) fn highest_revision(&self) -> i64 {
        self.0
            .iter()
            .flat_map(Timeline::objects)
            .map(|it| it.name.place.revision)
            .max()
            .unwrap_or(0)
    }
}

impl Timeline {
    /// A writer may be at work, so each kind of object is listed before those that it relies on.
    pub(super) async fn read(archive: &Archive, id: TimelineId) -> Result<Self, StoreError> {
        let bases = archive.shelf(id, Shelf::Bases).await?;
        let parts = archive.shelf(id, Shelf::Parts).await?;
        let hashes = archive.shelf(id, Shelf::Hashes).await?;
        let mut chunks = archive.chunks(id, 0..=u64::MAX).await?;
        // A list that is under way may show a new chunk, and miss the one before it.
        let end = chunks.last().map_or(0, |it| it.name.place.index);
        let base = bases.last().map_or(0, |it| it.name.place.index);
        let reached = chain(&chunks, base).last().map_or(base, |it| it.name.place.index);
        if reached < end {
            chunks.retain(|it| it.name.place.index <= reached);
            chunks.extend(archive.chunks(id, reached + 1..=end).await?);
            chunks.retain(|it| it.name.place.index <= end);
        }
        let gaps = archive.shelf(id, Shelf::Gaps).await?;
        Ok(Self { id, bases, parts, chunks, gaps, hashes })
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        [&self.bases, &self.parts, &self.chunks, &self.gaps, &self.hashes].into_iter().flatten()
    }

    /// How many objects it has, and their bytes.
    pub(crate) fn size(&self) -> (usize, u64) {
        (self.objects().count(), self.objects().map(|it| it.size).sum())
    }

    pub(crate) fn encrypted_objects(&self) -> usize {
        self.objects().filter(|it| it.name.is_encrypted).count()
    }

    /// It has taken writes, and can restore none.
    pub(super) fn has_lost_all(&self) -> bool {
        !self.chunks.is_empty() && self.spans().is_empty()
    }

    /// As if that object were not there.
    pub(super) fn forget(&mut self, object: &Name) {
        let Self { bases, parts, chunks, gaps, hashes, .. } = self;
        for list in [bases, parts, chunks, gaps, hashes] {
            list.retain(|it| it.name != *object);
        }
    }

    pub(super) fn parts_of(&self, base: &Name) -> Vec<Object> {
        self.parts.iter().filter(|it| it.name.belongs_to(base)).copied().collect()
    }

    /// Nothing before this index was meant to be kept.
    pub(super) fn floor(&self) -> u64 {
        let from_the_start = self.gaps.iter().filter(|it| it.name.kind == Kind::Gap { after: 0 });
        from_the_start.map(|it| it.name.place.index).max().unwrap_or(0)
    }

    pub(crate) fn spans(&self) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::new();
        let bases = self.bases.iter().map(|it| it.name);
        for base in bases.filter(|base| missing_part(base, &self.parts).is_none()) {
            match spans.last_mut().filter(|span| base.place.index <= span.end.index) {
                Some(span) => span.bases.push(base),
                None => {
                    let chunks = chain(&self.chunks, base.place.index);
                    let end = chunks.last().map_or(base.place, |it| it.name.place);
                    // Another member may have stamped the last chunk before this one took the base.
                    let end = Place { time: end.time.max(base.place.time), ..end };
                    spans.push(Span { bases: vec![base], chunks, end });
                }
            }
        }
        spans
    }

    pub(crate) fn breaks(&self) -> Vec<Break> {
        let spans = self.spans();
        let logged = self.chunks.iter().chain(&self.gaps).chain(&self.bases).chain(&self.hashes);
        let furthest = logged.map(|it| it.name.place).max();
        let after = |(number, span): (usize, &Span)| {
            let next = spans.get(number + 1).map(Span::start);
            let before = next.or(furthest).filter(|it| it.index > span.end.index)?;
            let accounted = self.accounted_for_after(span.end.index);
            let missing_entry = (accounted < before.index).then_some(accounted + 1);
            Some(Break { after: span.end, before, missing_entry, is_last: next.is_none() })
        };
        spans.iter().enumerate().filter_map(after).collect()
    }

    /// How far chunks and recorded gaps reach from there, between them.
    fn accounted_for_after(&self, index: u64) -> u64 {
        let mut both = [&self.chunks[..], &self.gaps].concat();
        both.sort_unstable_by_key(|it| it.name);
        chain(&both, index).last().map_or(index, |it| it.name.place.index)
    }
}

impl Span {
    pub(crate) fn start(&self) -> Place {
        self.bases[0].place
    }

    /// The chunks that lead on from that entry.
    pub(super) fn chunks_after(&self, index: u64) -> &[Object] {
        &self.chunks[self.chunks.partition_point(|it| it.name.place.index <= index)..]
    }
}

#[cfg(test)]
impl Timeline {
    /// Makes a replay compare these, by index, in place of the recorded hashes.
    pub(crate) fn expect_hashes(&mut self, hashes: impl Iterator<Item = (u64, u32)>) {
        let model = self.bases[0].name;
        let object = |(index, hash): (u64, u32)| {
            let (place, kind) =
                (Place { index, ..Place::default() }, Kind::Hash { hash: hash.into() });
            Object { name: Name { place, kind, ..model }, size: 0 }
        };
        self.hashes = hashes.map(object).collect();
    }
}
