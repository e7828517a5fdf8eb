//! Loads a base, and applies chunks to it with the real state machine.

use std::pin::pin;

use futures_util::StreamExt;
use prost::Message;

use super::fetch::ahead;
use super::{Reader, Span, Stop, Timeline};
use crate::backup::archive::Object;
use crate::backup::bodies::{Base, Chunk};
use crate::backup::name::{Kind, Name, contradict, fingerprint};
use crate::backup::{ArchiveError, Place, Time};
use crate::disk::transfer::{MAGIC, Receiver};
use crate::disk::{DataDir, DiskError, Workbench};
use crate::state::{FatalEntry, LocalRules, State, no_pause};

/// Which of the recorded hashes are compared. Each visits every record.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    None,
    /// The last on the way.
    Last,
    All,
}

/// A state whose values lie in the directory that it was rebuilt in.
pub(crate) struct Rebuilt {
    pub state: State,
    pub workbench: Workbench,
    pub place: Place,
    pub hashes_compared: usize,
    /// The damaged objects that others stood in for.
    pub avoided: Vec<String>,
    /// The indexes of the bases that its chunks were written beside.
    pub(super) relied_on: Vec<u64>,
}

impl Reader {
    /// If an object is damaged, it tries again without it.
    pub(crate) async fn rebuild(
        &self,
        timeline: &Timeline,
        stop: Stop,
        dir: &DataDir,
        checks: Checks,
    ) -> Result<Rebuilt, ArchiveError> {
        let (mut timeline, mut avoided) = (timeline.clone(), Vec::new());
        loop {
            let (base, span) = timeline.route(stop).map_err(|outside| match &avoided[..] {
                [] => outside,
                _ => ArchiveError::Outside(format!(
                    "{}. Without that, {outside}",
                    avoided.join("; ")
                )),
            })?;
            let route = Route::new(&timeline, base, &span, stop, checks);
            self.progress.expect(route.bytes());
            match self.replay(&route, dir).await {
                Ok(rebuilt) => return Ok(Rebuilt { avoided, ..rebuilt }),
                Err(error) if error.culprits().is_empty() => return Err(error),
                Err(error) => {
                    avoided.push(error.to_string());
                    error.culprits().iter().for_each(|object| timeline.forget(object));
                }
            }
        }
    }

    pub(super) async fn replay(
        &self,
        route: &Route<'_>,
        dir: &DataDir,
    ) -> Result<Rebuilt, ArchiveError> {
        let mut rebuilt = self.load(route, dir).await?;
        let mut chunks = pin!(ahead(route.chunks, |object| self.chunk(object)));
        while !rebuilt.has_reached(route.stop)
            && let Some((object, chunk)) = chunks.next().await
        {
            rebuilt.apply(&object.name, chunk?, route)?;
        }
        if !rebuilt.has_reached(route.stop) {
            let last = route.chunks.last().map_or(&route.base.name, |it| &it.name);
            return Err(ArchiveError::damaged(
                last,
                "does not lead to the revision that its name gives",
            ));
        }
        Ok(rebuilt)
    }

    async fn load(&self, route: &Route<'_>, dir: &DataDir) -> Result<Rebuilt, ArchiveError> {
        let name = &route.base.name;
        let unusable = |error: DiskError| {
            let is_its_fault = matches!(error, DiskError::BadSnapshot { .. }) || error.is_damage();
            if is_its_fault {
                ArchiveError::damaged(name, format_args!("cannot be loaded: {error}"))
            } else {
                error.into()
            }
        };
        let Base { hash } = Base::decode(self.body(route.base).await?)
            .map_err(|error| ArchiveError::damaged(name, format_args!("is damaged: {error}")))?;
        dir.segments.remove_parts()?;
        let mut receiver = Receiver::new(dir.segments.clone(), 0, LocalRules::OFFLINE);
        let (mut parts, mut skipped) = (pin!(ahead(&route.parts, |it| self.body(it))), MAGIC.len());
        while let Some((_, body)) = parts.next().await {
            let body = body?;
            receiver
                .take(body.get(std::mem::take(&mut skipped)..).unwrap_or_default())
                .map_err(unusable)?;
        }
        let (workbench, state) = receiver.finish_on_workbench().map_err(unusable)?;
        let (hashes_compared, avoided, relied_on) = Default::default();
        let mut rebuilt =
            Rebuilt { state, workbench, place: name.place, hashes_compared, avoided, relied_on };
        if route.checks != Checks::None {
            rebuilt.compare_hash(hash.into(), name)?;
        }
        Ok(rebuilt)
    }
}

/// The objects of one replay.
pub(super) struct Route<'a> {
    pub base: Object,
    pub parts: Vec<Object>,
    pub chunks: &'a [Object],
    /// Every chunk of the timeline.
    all_chunks: &'a [Object],
    pub stop: Stop,
    checks: Checks,
    /// By index.
    pub hashes: Vec<(u64, u64)>,
}

impl<'a> Route<'a> {
    pub(super) fn new(
        timeline: &'a Timeline,
        base: Name,
        span: &'a Span,
        stop: Stop,
        checks: Checks,
    ) -> Self {
        let is_reached = |place: Place| stop.is_reached(place.index, place.revision);
        let chunks = span.chunks_after(base.place.index);
        let count = chunks
            .iter()
            .position(|it| is_reached(it.name.place))
            .map_or(chunks.len(), |at| at + 1);
        let on_the_way = |it: &Object| match it.name {
            Name { kind: Kind::Hash { hash }, place, .. } if place.index > base.place.index => {
                (!is_reached(Place { index: place.index - 1, ..place }))
                    .then_some((place.index, hash))
            }
            _ => None,
        };
        let mut hashes: Vec<_> = timeline.hashes.iter().filter_map(on_the_way).collect();
        let kept = match checks {
            Checks::None => 0,
            Checks::Last => 1,
            Checks::All => hashes.len(),
        };
        hashes.drain(..hashes.len().saturating_sub(kept));
        Self {
            base: *timeline
                .bases
                .iter()
                .find(|it| it.name == base)
                .expect("the span is this timeline's"),
            all_chunks: &timeline.chunks,
            parts: timeline.parts_of(&base),
            chunks: if is_reached(base.place) { &[] } else { &chunks[..count] },
            stop,
            checks,
            hashes,
        }
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        std::iter::once(&self.base).chain(&self.parts).chain(self.chunks)
    }

    /// A chunk that ends within this one, on another entry than this one has there. `prints` begins
    /// with that of the entry before its first.
    fn rival_of(&self, name: &Name, chunk: &Chunk, prints: &[u32]) -> Option<Name> {
        let from = self.all_chunks.partition_point(|it| it.name.place.index < name.first());
        let within = self.all_chunks[from..].iter().map(|it| it.name);
        within.take_while(|it| it.place.index <= name.place.index).find(|other| {
            let at = (other.place.index - name.first()) as usize;
            chunk.entries[at].term != other.place.term
                || contradict(prints[at + 1], other.place.print)
        })
    }

    fn bytes(&self) -> u64 {
        self.objects().map(|it| it.size).sum()
    }
}

impl Rebuilt {
    fn has_reached(&self, stop: Stop) -> bool {
        stop.is_reached(self.place.index, self.place.revision)
    }

    fn apply(&mut self, name: &Name, chunk: Chunk, route: &Route) -> Result<(), ArchiveError> {
        let applied = (self.place.index + 1 - name.first()) as usize;
        let mut prints = vec![chunk.previous];
        chunk.entries.iter().for_each(|it| prints.push(fingerprint(prints[prints.len() - 1], it)));
        if let Some(rival) = route.rival_of(name, &chunk, &prints) {
            return Err(ArchiveError::Forked([*name, rival].into()));
        }
        if contradict(prints[applied], self.place.print) {
            let cause =
                "does not continue the entries before it: two clusters wrote to this timeline";
            return Err(ArchiveError::damaged(name, cause));
        }
        if self.relied_on.last() != Some(&chunk.base) {
            self.relied_on.push(chunk.base);
        }
        self.state.set_rules(chunk.rules());
        let mut stamps = chunk.stamps.iter().peekable();
        let mut hashes = route.hashes.iter().filter(|(index, _)| *index >= name.first()).peekable();
        for (entry, &print) in chunk.entries.iter().zip(&prints[1..]).skip(applied) {
            let _refusal_or_reply =
                self.state.apply(entry, |_| false).map_err(|fatal| match fatal {
                    FatalEntry::NeedsValue { cause, .. } => DiskError::from(cause).into(),
                    _ => ArchiveError::damaged(name, format_args!("cannot be replayed: {fatal}")),
                })?;
            self.workbench.follow(&mut self.state)?;
            let (index, revision) = (entry.index, self.state.view().revision());
            while stamps.next_if(|it| it.index < index).is_some() {}
            let time = stamps.peek().map_or(name.place.time, |it| Time(it.time));
            self.place = Place { index, term: entry.term, print, revision, time };
            while let Some((at, hash)) = hashes.next_if(|(at, _)| *at <= index) {
                if *at == index {
                    self.compare_hash(*hash, name)?;
                }
            }
            if self.has_reached(route.stop) {
                break;
            }
        }
        Ok(())
    }

    /// A difference is blamed on `object`, so that nothing from there on is trusted.
    fn compare_hash(&mut self, recorded: u64, object: &Name) -> Result<(), ArchiveError> {
        self.hashes_compared += 1;
        if u64::from(self.state.view().hash_for_archive(no_pause)) == recorded {
            return Ok(());
        }
        let revision = self.place.revision;
        let cause = format!(
            "leads to another state at revision {revision} than the member had, by its hash"
        );
        Err(ArchiveError::damaged(object, cause))
    }
}
