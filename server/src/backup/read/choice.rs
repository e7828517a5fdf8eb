//! From what an operator asks for to a point of one timeline.

use std::fmt;

use super::{Catalog, Reader, Span, Timeline};
use crate::backup::name::Name;
use crate::backup::{ArchiveError, Place, Time};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    Newest,
    Revision(i64),
    Time(Time),
    Index(u64),
}

/// Where a replay ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    /// After the entry that made it.
    Revision(i64),
    /// After that entry.
    Index(u64),
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Newest => out.write_str("the newest state"),
            Self::Revision(revision) => write!(out, "revision {revision}"),
            Self::Time(time) => write!(out, "{time}"),
            Self::Index(index) => write!(out, "entry {index}"),
        }
    }
}

impl Target {
    /// How that place lies to it.
    fn compare(self, place: Place) -> std::cmp::Ordering {
        match self {
            Self::Newest => std::cmp::Ordering::Equal,
            Self::Revision(revision) => place.revision.cmp(&revision),
            Self::Time(time) => place.time.cmp(&time),
            Self::Index(index) => place.index.cmp(&index),
        }
    }

    fn is_within(self, span: &Span) -> bool {
        self.compare(span.start()).is_le() && self.compare(span.end).is_ge()
    }
}

impl Stop {
    pub(super) fn is_reached(self, index: u64, revision: i64) -> bool {
        match self {
            Self::Revision(wanted) => revision >= wanted,
            Self::Index(wanted) => index >= wanted,
        }
    }

    fn target(self) -> Target {
        match self {
            Self::Revision(revision) => Target::Revision(revision),
            Self::Index(index) => Target::Index(index),
        }
    }
}

fn describe(place: Place) -> String {
    format!("revision {} ({})", place.revision, place.time)
}

impl Catalog {
    /// The one timeline that has the target, of those that `is_meant`.
    pub(crate) fn choose(
        &self,
        is_meant: impl Fn(&Timeline) -> bool,
        target: Target,
    ) -> Result<&Timeline, ArchiveError> {
        let meant = self.0.iter().filter(|it| is_meant(it)).map(|it| (it, it.spans()));
        let meant: Vec<_> = meant.filter(|(_, spans)| !spans.is_empty()).collect();
        let has_target = |(_, spans): &&(_, Vec<Span>)| spans.iter().any(|it| target.is_within(it));
        let found: Vec<_> = meant.iter().filter(has_target).collect();
        // A cluster that began again without its data must not hide the one that had it.
        let succeeds = |pair: &[&(&Timeline, Vec<Span>)]| {
            let ((older, old), (newer, new)) = (pair[0], pair[1]);
            let (end, start) = (old[old.len() - 1].end, new[0].start());
            older.id.cluster == newer.id.cluster
                && start.revision >= end.revision
                && start.time >= end.time
        };
        match (&found[..], &meant[..]) {
            ([.., (newest, _)], _) if found.windows(2).all(succeeds) => {
                let is_later =
                    |it: &&Timeline| it.id.cluster != newest.id.cluster || it.id > newest.id;
                let mut later = self.0.iter().filter(|it| is_meant(it)).filter(is_later);
                match later.find(|it| matches!(target, Target::Newest) && it.has_lost_all()) {
                    None => Ok(newest),
                    Some(lost) => Err(ArchiveError::Other(format!(
                        "timeline {} may have later writes, but no complete base; to restore the \
                         newest state without them, pass --timeline {}",
                        lost.id, newest.id
                    ))),
                }
            }
            ([], []) => Err(ArchiveError::Outside(
                "the archive has no complete base yet, so nothing can be restored from it".into(),
            )),
            ([], _) => {
                let reasons = meant.iter().map(|(timeline, spans)| match meant.len() {
                    1 => why_outside(spans, target),
                    _ => format!("in timeline {}, {}", timeline.id, why_outside(spans, target)),
                });
                Err(ArchiveError::Outside(reasons.collect::<Vec<_>>().join("; ")))
            }
            _ => {
                let choices = found.iter().map(|(timeline, spans)| {
                    format!("{} ends at {}", timeline.id, describe(spans[spans.len() - 1].end))
                });
                Err(ArchiveError::Other(format!(
                    "more than one timeline has {target}; choose one with --timeline: {}",
                    choices.collect::<Vec<_>>().join(", ")
                )))
            }
        }
    }
}

fn why_outside(spans: &[Span], target: Target) -> String {
    let before = spans.iter().rfind(|it| target.compare(it.end).is_lt());
    let after = spans.iter().find(|it| target.compare(it.start()).is_gt());
    match (before.map(|it| describe(it.end)), after.map(|it| describe(it.start()))) {
        (Some(end), Some(start)) => {
            format!(
                "{target} lies in a gap of the archive, between {end} and {start}; choose one of those"
            )
        }
        (Some(end), None) => format!(
            "{target} is after the archive's last write, which is {end}; choose that revision or an earlier point"
        ),
        (None, Some(start)) => {
            format!(
                "{target} is before the archive's oldest state, which is {start}; choose a later point"
            )
        }
        (None, None) => "no base is left to restore from".into(),
    }
}

impl Timeline {
    fn span_with(&self, target: Target) -> Result<Span, ArchiveError> {
        let mut spans = self.spans();
        match spans.iter().rposition(|it| target.is_within(it)) {
            Some(at) => Ok(spans.swap_remove(at)),
            None => Err(ArchiveError::Outside(why_outside(&spans, target))),
        }
    }

    /// The base with the shortest replay, and its span.
    pub(super) fn route(&self, stop: Stop) -> Result<(Name, Span), ArchiveError> {
        let span = self.span_with(stop.target())?;
        let is_early_enough = |base: &&Name| match stop {
            // One that has the revision may be past the entry that made it.
            Stop::Revision(revision) => base.place.revision < revision,
            Stop::Index(index) => base.place.index <= index,
        };
        Ok((*span.bases.iter().rfind(is_early_enough).unwrap_or(&span.bases[0]), span))
    }
}

impl Reader {
    /// For a time, it reads one chunk.
    pub(crate) async fn locate(
        &self,
        timeline: &Timeline,
        target: Target,
    ) -> Result<Stop, ArchiveError> {
        let span = timeline.span_with(target)?;
        match target {
            Target::Revision(revision) => Ok(Stop::Revision(revision)),
            Target::Index(index) => Ok(Stop::Index(index)),
            Target::Time(time) => self.last_entry_by(&span, time).await,
            Target::Newest => match timeline.breaks().pop().filter(|it| it.is_last) {
                None => Ok(Stop::Index(span.end.index)),
                Some(lost) => Err(ArchiveError::Outside(format!(
                    "the archive goes on to {}, but {}. The newest state that it can restore is \
                     {}; to accept that, pass --to-revision {}",
                    describe(lost.before),
                    match lost.missing_entry {
                        Some(_) => "an object before that is missing",
                        None => "has no base after its last gap",
                    },
                    describe(span.end),
                    span.end.revision,
                ))),
            },
        }
    }

    async fn last_entry_by(&self, span: &Span, time: Time) -> Result<Stop, ArchiveError> {
        let mut reached = span.start().index;
        for object in &span.chunks {
            if object.name.place.time > time {
                let chunk = self.chunk(*object).await?;
                let early = chunk.stamps.iter().take_while(|it| it.time <= time.0);
                return Ok(Stop::Index(early.map(|it| it.index).fold(reached, u64::max)));
            }
            reached = object.name.place.index;
        }
        Ok(Stop::Index(reached))
    }
}
