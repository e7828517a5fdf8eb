//! A look at the newest chunks of the timeline: are this writer's there, and are the others' its own
//! cluster's?

use std::collections::BTreeSet;

use super::own_log::Verdict;
use super::{Context, Standing};
use crate::backup::archive::{Object, chain};
use crate::backup::name::Name;
use crate::backup::{ArchiveError, Place};

pub(super) struct Audit {
    /// It trails the cursor by one look, since another writer's chunk may land late.
    after: u64,
    /// The chunks since then that this run has uploaded, or has compared with its log.
    known: BTreeSet<Name>,
}

pub(super) enum Finding {
    /// Some chunk is another cluster's.
    Diverged,
    Reaches {
        /// The chunks reach this far without a break.
        end: Place,
        /// Those of them that lie beyond the cursor.
        beyond: Vec<Object>,
        /// The other members that have uploaded since the last look.
        others: BTreeSet<u64>,
    },
}

impl Audit {
    pub(super) fn after(index: u64) -> Self {
        Self { after: index, known: BTreeSet::new() }
    }

    pub(super) fn note_upload(&mut self, chunk: Name) {
        self.known.insert(chunk);
    }

    pub(super) async fn look(
        &mut self,
        context: &Context,
        standing: Standing,
    ) -> Result<Finding, ArchiveError> {
        let Standing { timeline, cursor, confirmed, base, .. } = standing;
        let last = context.log.trail.applied().index.max(cursor.index);
        let listed =
            context.archive.chunks(timeline, self.after.min(confirmed.index) + 1..=last).await?;
        let mut others = BTreeSet::new();
        for Object { name, .. } in &listed {
            if self.known.contains(name) {
                continue;
            }
            if context.log.judge(name.place).await? == Verdict::Different {
                return Ok(Finding::Diverged);
            }
            self.known.insert(*name);
            others.extend(Some(name.writer).filter(|it| *it != context.uploader.member_id));
        }
        self.after = confirmed.index;
        self.known.retain(|it| it.place.index > confirmed.index);

        // Retention may have removed the chunks before a base.
        let base = base
            .map(|it| it.place)
            .filter(|it| (confirmed.index + 1..=cursor.index).contains(&it.index));
        let start = base.unwrap_or(confirmed);
        let mut chunks = chain(&listed, start.index);
        let end = chunks.last().map_or(start, |it| it.name.place);
        chunks.retain(|it| it.name.place.index > cursor.index);
        Ok(Finding::Reaches { end, beyond: chunks, others })
    }
}
