//! Finds the timeline that this cluster's log continues, or begins one.
//!
//! A cluster ID does not settle it: a restored cluster, one founded again with the same flags, and
//! one on older copies of its disks all have that of their predecessor. So the log itself is compared.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::audit::Audit;
use super::health::Retries;
use super::own_log::Verdict;
use super::{Break, Context, Standing, survey};
use crate::backup::name::Kind;
use crate::backup::{ArchiveError, Place, TimelineId};
use crate::disk::{DataDir, DiskError};

const NOTE: &str = "backup-timeline";

const LONGEST_DOUBT: Duration = Duration::from_secs(30);
const REQUEST_POLL: Duration = Duration::from_millis(20);
const REQUEST_POLLS: u32 = 500;

const LONGEST_REST: Duration = Duration::from_secs(2);

/// With it, a member goes on with a timeline whose last entry it can no longer compare.
#[derive(PartialEq, Serialize, Deserialize)]
struct Note {
    url: String,
    number: u64,
}

/// For a member whose log is about to part from its cluster's.
pub(crate) fn leave_timeline(dir: &DataDir) -> Result<(), DiskError> {
    dir.remove_note(NOTE)
}

pub(super) struct Joining<'a> {
    pub context: &'a Context,
    pub dir: Arc<DataDir>,
    pub url: String,
    pub cluster: u64,
}

enum Search {
    Found(TimelineId, Place),
    /// With the first free number, and whether some timeline could not be ruled out.
    None {
        next: u64,
        is_in_doubt: bool,
    },
}

impl Joining<'_> {
    pub(super) async fn join(&self, left: Option<TimelineId>) -> Result<(Standing, Audit), Break> {
        let mut retries = Retries::new("finding the timeline", LONGEST_REST);
        loop {
            match self.attempt(left).await {
                Ok(standing) => {
                    retries.succeeded();
                    return Ok(standing);
                }
                Err(error) => self.context.failed(&mut retries, error).await?,
            }
        }
    }

    async fn attempt(&self, left: Option<TimelineId>) -> Result<(Standing, Audit), ArchiveError> {
        let Context { archive, log, settings, uploader, .. } = self.context;
        let mut search = self.search(left).await?;
        if matches!(search, Search::None { .. }) {
            log.catch_up().await;
            self.wait_for_a_request().await?;
            search = self.search(left).await?;
        }
        if matches!(search, Search::None { is_in_doubt: true, .. }) {
            // If another member writes to it, its next chunk has an entry that this one has too.
            self.context.rest((2 * settings.interval).min(LONGEST_DOUBT)).await;
            search = self.search(left).await?;
        }
        let (timeline, tip) = match search {
            Search::Found(timeline, tip) => (timeline, tip),
            Search::None { .. } if log.trail.applied().index == 0 => {
                return Err(ArchiveError::other("this member has not received its cluster's data"));
            }
            Search::None { next, .. } => {
                let (timeline, (_, start)) = (self.timeline(next), log.view().await?);
                uploader.record(timeline, start, Kind::Gap { after: 0 }).await?;
                (timeline, start)
            }
        };
        let reach = survey::reach(archive, timeline).await?;
        self.remember(timeline).await?;
        // What lies beyond the tip has not been compared with this member's log yet.
        let cursor = reach.as_ref().map(|it| it.end).filter(|end| *end < tip).unwrap_or(tip);
        info!(url = self.url, %timeline, revision = cursor.revision, "backing up");
        let base = reach.as_ref().map(|it| it.base);
        let standing = Standing {
            timeline,
            cursor,
            confirmed: cursor,
            base,
            is_encrypted: survey::has_encryption(archive, timeline).await?,
            replay_cost: reach.as_ref().map_or(0, |it| it.replay_cost),
            unbroken_from: cursor.index,
            is_standby: base.is_some(),
        };
        if let Err(refusal) = uploader.check_encryption(&standing) {
            warn!("this member will upload nothing: {refusal}");
        }
        Ok((standing, Audit::after(reach.map_or(cursor.index, |it| it.recent.min(cursor.index)))))
    }

    /// Other members can recognise a timeline only by a request. A start logs one of its own.
    async fn wait_for_a_request(&self) -> Result<(), ArchiveError> {
        for _ in 0..REQUEST_POLLS {
            if self.context.stopping.is_cancelled() || self.context.log.view().await?.1.print != 0 {
                break;
            }
            self.context.rest(REQUEST_POLL).await;
        }
        Ok(())
    }

    async fn search(&self, left: Option<TimelineId>) -> Result<Search, ArchiveError> {
        let Context { archive, log, .. } = self.context;
        let mut timelines = archive.timelines(self.cluster).await?;
        let next = timelines.last().copied().max(left).map_or(1, |last| last.number + 1);
        let noted = self.noted().filter(|it| it.url == self.url).map(|it| self.timeline(it.number));
        let has_noted = noted.is_some_and(|it| timelines.contains(&it));
        // One that it has left may still end in its own entries.
        timelines.retain(|it| Some(*it) > left && Some(*it) >= noted.filter(|_| has_noted));
        timelines.sort_by_key(|it| Some(*it) == noted);
        let mut is_in_doubt = false;
        for timeline in timelines.into_iter().rev() {
            // Its first object may be on its way.
            let Some(tip) = survey::tip(archive, timeline).await? else {
                is_in_doubt = true;
                continue;
            };
            match log.judge(tip).await? {
                Verdict::Same => return Ok(Search::Found(timeline, tip)),
                Verdict::Unknown | Verdict::Ahead if Some(timeline) == noted => {
                    return Ok(Search::Found(timeline, tip));
                }
                Verdict::Ahead => {
                    return Err(ArchiveError::other(
                        "this member has not caught up with its cluster",
                    ));
                }
                Verdict::Unknown => is_in_doubt = true,
                Verdict::Different => {}
            }
        }
        Ok(Search::None { next, is_in_doubt })
    }

    fn timeline(&self, number: u64) -> TimelineId {
        TimelineId { cluster: self.cluster, number }
    }

    fn noted(&self) -> Option<Note> {
        serde_json::from_slice(&self.dir.read_note(NOTE).ok()??).ok()
    }

    async fn remember(&self, timeline: TimelineId) -> Result<(), ArchiveError> {
        let (note, dir) =
            (Note { url: self.url.clone(), number: timeline.number }, self.dir.clone());
        if self.noted().as_ref() == Some(&note) {
            return Ok(());
        }
        let json = serde_json::to_vec(&note).expect("strings and numbers always serialize");
        let written = self.context.runtime.off_thread(move || dir.write_note(NOTE, &json)).await;
        Ok(written.map_err(ArchiveError::other)??)
    }
}
