//! Gets each applied entry into a chunk within the interval.

use std::time::{Duration, Instant};

use prost::Message;
use quorate_proto::raftpb::Entry;
use tracing::warn;

use super::audit::{Audit, Finding};
use super::health::Retries;
use super::own_log::Verdict;
use super::{Break, Context, Shared, Standing, survey};
use crate::backup::bodies::{Chunk, Stamp};
use crate::backup::name::{Kind, fingerprint};
use crate::backup::{ArchiveError, Place};
use crate::metrics;

/// The shares of the interval for which an entry waits. A member that stands by draws its own, so
/// that two seldom take over together. The rest is for the upload.
const ACTIVE_WAIT: f64 = 0.4;
const STANDBY_WAIT: std::ops::Range<f64> = 0.65..0.8;

/// After about so many intervals, the writer looks whether another one uploads the same entries.
const INTERVALS_BETWEEN_LOOKS: f64 = 10.0;

const LONGEST_REST: Duration = Duration::from_secs(2);

struct Shipper<'a> {
    context: &'a Context,
    standing: &'a Shared,
    audit: Audit,
    /// Until then it uploads without looking at the archive first.
    alone_until: Option<Instant>,
    /// It has uploaded since it last saw a chunk of another member.
    has_taken_over: bool,
    /// How long its last upload took, and so another's may.
    upload_time: Duration,
    has_met_others: bool,
}

enum Step {
    Uploaded,
    /// The cursor has moved in some other way, or there was nothing to do.
    Followed,
    Diverged,
}

/// Ends when the member has stopped and all is archived.
pub(super) async fn run(context: &Context, standing: &Shared, audit: Audit) -> Result<(), Break> {
    let (alone_until, has_taken_over, upload_time, has_met_others) = Default::default();
    let mut shipper = Shipper {
        context,
        standing,
        audit,
        alone_until,
        has_taken_over,
        upload_time,
        has_met_others,
    };
    let (trail, mut retries) =
        (&context.log.trail, Retries::new("uploading entries", LONGEST_REST));
    let (mut is_behind, mut has_followed) = (false, false);
    while shipper.wait_for_work().await {
        // Two that catch up after an outage would otherwise both upload everything.
        let is_alone =
            !is_behind && shipper.alone_until.is_some_and(|it| context.runtime.now() < it);
        if let Some(oldest) = trail.oldest().filter(|_| !is_behind) {
            let (wait, waited) = (shipper.wait(), context.now().since(oldest));
            // Entries that are overdue beside a writer that makes progress are left to it.
            let rest =
                if has_followed && waited > wait { wait } else { wait.saturating_sub(waited) };
            let _not_hurried = context.runtime.timeout(rest, context.hurried()).await;
        }
        let (due, before) = (trail.applied().index, shipper.cursor().index);
        let step = shipper.step(is_alone && trail.oldest().is_some()).await;
        let Standing { cursor, is_standby, .. } = *standing.lock();
        is_behind = matches!(step, Ok(Step::Uploaded)) && cursor.index < due;
        has_followed = matches!(step, Ok(Step::Followed)) && is_standby && cursor.index > before;
        match step {
            Ok(Step::Diverged) => return Err(Break::Diverged),
            Ok(_) => retries.succeeded(),
            Err(error) => {
                shipper.alone_until = None;
                context.failed(&mut retries, error).await?;
            }
        }
    }
    Ok(())
}

impl Shipper<'_> {
    /// For entries, or until it is time to confirm the last uploads. False once all is done.
    async fn wait_for_work(&self) -> bool {
        let Context { runtime, log, stopping, .. } = self.context;
        let Standing { cursor, confirmed, .. } = *self.standing.lock();
        let is_unconfirmed = confirmed.index < cursor.index;
        let look_due = self.alone_until.unwrap_or_else(|| runtime.now());
        tokio::select! {
            biased;
            () = log.trail.wait_for_entries() => true,
            () = stopping.cancelled() => is_unconfirmed,
            () = async { runtime.sleep_until(look_due).await }, if is_unconfirmed => true,
        }
    }

    fn wait(&self) -> Duration {
        let interval = self.context.settings.interval;
        let active = interval.mul_f64(ACTIVE_WAIT);
        if self.has_taken_over {
            return active;
        }
        let share = STANDBY_WAIT.start + self.chance() * (STANDBY_WAIT.end - STANDBY_WAIT.start);
        let others_upload = self.upload_time.min(5 * interval) * u32::from(self.has_met_others);
        interval.mul_f64(share).max(active + others_upload.mul_f64(1.5))
    }

    fn chance(&self) -> f64 {
        (self.context.runtime.random() % 1024) as f64 / 1024.0
    }

    fn cursor(&self) -> Place {
        self.standing.lock().cursor
    }

    async fn step(&mut self, is_alone: bool) -> Result<Step, ArchiveError> {
        if !is_alone && let Some(step) = self.follow().await? {
            return Ok(step);
        }
        let Context { log, settings, runtime, .. } = self.context;
        if log.trail.oldest().is_none() {
            return Ok(Step::Followed);
        }
        let began = runtime.now();
        let Some(entries) = log.read(self.cursor().index + 1, settings.object_bytes).await? else {
            return self.cross_gap().await;
        };
        self.upload(entries).await?;
        self.upload_time = runtime.since(began);
        // Several may take over at one moment, which only the next look shows.
        if std::mem::replace(&mut self.has_taken_over, true) && !is_alone {
            let intervals = INTERVALS_BETWEEN_LOOKS * (0.5 + self.chance());
            self.alone_until = Some(runtime.now() + settings.interval.mul_f64(intervals));
        }
        Ok(Step::Uploaded)
    }

    /// Moves the cursor to where the archive's chunks really end. `None` if it is there already.
    async fn follow(&mut self) -> Result<Option<Step>, ArchiveError> {
        let before = *self.standing.lock();
        let Finding::Reaches { end, beyond, others } =
            self.audit.look(self.context, before).await?
        else {
            return Ok(Some(Step::Diverged));
        };
        if end.index < before.cursor.index {
            warn!(
                after_revision = end.revision,
                "chunks have gone from the archive; uploading them again"
            );
        }
        let mut standing = self.standing.lock();
        (standing.cursor, standing.confirmed) = (end, end);
        standing.replay_cost = standing.replay_cost.saturating_add(survey::total_cost(&beyond));
        // Of those that upload the same entries, the one with the lowest ID goes on.
        let own = self.context.uploader.member_id;
        let gives_way = others.iter().any(|other| !self.has_taken_over || *other < own);
        if gives_way {
            (standing.is_standby, self.has_taken_over) = (true, false);
        }
        standing.is_encrypted |= beyond.iter().any(|it| it.name.is_encrypted);
        self.has_met_others |= !others.is_empty();
        self.context.advanced(&standing);
        Ok((gives_way || end.index != before.cursor.index).then_some(Step::Followed))
    }

    async fn upload(&mut self, entries: Vec<Entry>) -> Result<(), ArchiveError> {
        let Context { log, uploader, rules, .. } = self.context;
        let Standing { timeline, cursor, base, .. } = *self.standing.lock();
        uploader.check_encryption(&self.standing.lock())?;
        let last = entries.last().expect("a read gives at least one entry");
        let (mut stamps, covering) = log.trail.through(last.index);
        let before = stamps.last().unwrap_or(&cursor);
        let revision =
            if covering.index == last.index { covering.revision } else { before.revision };
        let (index, term, print) = (
            last.index,
            last.term,
            entries
                .iter()
                .rev()
                .map(|it| fingerprint(0, it))
                .find(|it| *it != 0)
                .unwrap_or(cursor.print),
        );
        let end = Place { index, term, print, revision, time: covering.time };
        stamps.push(end);
        let stamp = |it: &Place| Stamp { index: it.index, revision: it.revision, time: it.time.0 };
        let bytes = entries.iter().map(|entry| entry.data().len() as u64).sum();
        let chunk = Chunk {
            least_lease_ttl: rules.least_lease_ttl,
            max_learners: rules.max_learners as u64,
            previous: cursor.print,
            base: base.map_or(0, |it| it.place.index),
            stamps: stamps.iter().map(stamp).collect(),
            entries,
        };
        let name = uploader.name(timeline, end, Kind::Chunk { first: cursor.index + 1, bytes });
        uploader
            .send(
                name,
                uploader
                    .seal(name, move |out| chunk.encode(out).expect("a vector grows as needed"))
                    .await?,
            )
            .await?;
        self.audit.note_upload(name);

        let mut standing = self.standing.lock();
        (standing.cursor, standing.is_standby) = (end, false);
        standing.replay_cost = standing.replay_cost.saturating_add(survey::replay_cost(&name));
        self.context.advanced(&standing);
        Ok(())
    }

    /// The next entry is not in the WAL. Unless another member has archived it, it is lost.
    async fn cross_gap(&mut self) -> Result<Step, ArchiveError> {
        let Context { archive, log, uploader, .. } = self.context;
        let Standing { timeline, cursor: from, .. } = *self.standing.lock();
        let reach = survey::reach(archive, timeline).await?.filter(|it| it.end.index > from.index);
        let cursor = match &reach {
            Some(reach) if log.judge(reach.end).await? == Verdict::Different => {
                return Ok(Step::Diverged);
            }
            Some(reach) => reach.end,
            None => {
                let (_, resumed) = log.view().await?;
                if resumed.index <= from.index {
                    // The snapshot's view is about to be published.
                    self.context.runtime.sleep(Duration::from_millis(10)).await;
                    return Ok(Step::Followed);
                }
                uploader.record(timeline, resumed, Kind::Gap { after: from.index }).await?;
                metrics::BACKUP_GAPS.inc();
                warn!(
                    after_revision = from.revision,
                    before_revision = resumed.revision,
                    "the archive has a gap, since entries left this member's log, or came in a \
                     snapshot, before they were archived; taking a new base"
                );
                resumed
            }
        };
        let mut standing = self.standing.lock();
        (standing.cursor, standing.confirmed, standing.unbroken_from) =
            (cursor, cursor, cursor.index);
        standing.base = reach.as_ref().map(|it| it.base);
        self.audit = Audit::after(cursor.index);
        standing.replay_cost = reach.map_or(0, |it| it.replay_cost);
        self.context.advanced(&standing);
        Ok(Step::Followed)
    }
}
