//! The writer's slow work: bases, hashes, and checking that the archive is still whole.

use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::health::Retries;
use super::{Break, Context, Shared, Standing, base, survey};
use crate::backup::name::{Kind, Name};
use crate::backup::{ArchiveError, Place, seal};
use crate::{background, metrics};

const TICK: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// By then, members that started together have seen each other's first objects.
const FIRST_SURVEY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_BETWEEN_SURVEYS: Duration = Duration::from_secs(60);

/// Retention can only drop what lies before a base, so even a quiet cluster needs new ones.
const LONGEST_BETWEEN_BASES: Duration = Duration::from_secs(24 * 3600);

/// A hash visits every record. This keeps that to a small share of one core.
const HASH_REST_PER_RECORD: Duration = Duration::from_micros(100);

struct Keeper<'a> {
    context: &'a Context,
    standing: &'a Shared,
    survey_due: Instant,
    hash_due: Instant,
    hashed: u64,
    /// What the state took when it was last looked at, which is what a base costs to restore.
    state_bytes: u64,
    /// The parts of a base that failed.
    abandoned: Vec<Name>,
    /// Until then, it makes do with the base that it has.
    next_base_allowed: Instant,
}

/// Ends when the member has stopped, and the last chunk has a base.
pub(super) async fn run(context: &Context, standing: &Shared) -> Result<(), Break> {
    let now = context.runtime.now();
    let (survey_due, hash_due) = (now + FIRST_SURVEY_AFTER, now + context.settings.hash_interval);
    let mut keeper = Keeper {
        context,
        standing,
        survey_due,
        hash_due,
        hashed: 0,
        state_bytes: 0,
        abandoned: Vec::new(),
        next_base_allowed: now,
    };
    let mut retries = Retries::new("tending the archive", LONGEST_REST);
    let has_base = || standing.lock().base.is_some();
    while !(context.stopping.is_cancelled() && context.log.trail.oldest().is_none() && has_base()) {
        let outcome = match has_base() {
            false => keeper.provide_base().await,
            true => tokio::select! {
                biased;
                () = context.stopping.cancelled() => Ok(()),
                outcome = keeper.tend() => outcome,
            },
        };
        match outcome {
            Ok(()) if context.runtime.now() < keeper.next_base_allowed => {}
            Ok(()) => retries.succeeded(),
            Err(error) => context.failed(&mut retries, error).await?,
        }
        match context.stopping.is_cancelled() {
            true => context.runtime.sleep(TICK / 20).await,
            false => context.rest(TICK).await,
        }
    }
    Ok(())
}

pub(super) fn between_surveys(context: &Context) -> Duration {
    (context.settings.retention / 4).clamp(Duration::from_secs(1), LONGEST_BETWEEN_SURVEYS)
}

impl Keeper<'_> {
    /// Another member may have taken one. Asking also spares a store that is away a whole base.
    async fn provide_base(&mut self) -> Result<(), ArchiveError> {
        self.survey().await?;
        if self.standing.lock().base.is_some() { Ok(()) } else { self.take_base().await }
    }

    async fn tend(&mut self) -> Result<(), ArchiveError> {
        let Context { runtime, .. } = self.context;
        let is_active = !self.standing.lock().is_standby;
        if is_active && runtime.now() >= self.next_base_allowed && self.is_base_due().await {
            self.survey().await?;
            if self.is_base_due().await {
                self.take_base().await?;
            }
        }
        if is_active && runtime.now() >= self.hash_due {
            self.record_hash().await?;
        }
        if runtime.now() >= self.survey_due {
            self.survey().await?;
            self.survey_due = runtime.now() + between_surveys(self.context);
        }
        Ok(())
    }

    async fn is_base_due(&mut self) -> bool {
        let Context { settings, log, .. } = self.context;
        let Standing { base, cursor, replay_cost, .. } = *self.standing.lock();
        let Some(Name { kind: Kind::Base { keys, .. }, place, .. }) = base else { return false };
        if cursor.index <= place.index {
            return false;
        }
        if replay_cost > settings.long_replay.max(self.state_bytes) {
            self.state_bytes = log.state_bytes().await;
        }
        replay_cost > settings.long_replay.max(self.state_bytes)
            || keys != seal::tag_of(&settings.recipients)
            || self.context.now().since(place.time)
                > LONGEST_BETWEEN_BASES.min(settings.retention / 2)
    }

    async fn take_base(&mut self) -> Result<(), ArchiveError> {
        let (began, cost_before) = (self.context.runtime.now(), self.standing.lock().replay_cost);
        self.remove_abandoned().await?;
        let base = match base::take(self.context, self.standing, &mut self.abandoned).await {
            Ok(base) => base,
            Err(error) => {
                self.next_base_allowed = self.context.runtime.now() + between_surveys(self.context);
                let _tried_again_before_the_next = self.remove_abandoned().await;
                return Err(error);
            }
        };
        self.next_base_allowed = began;
        metrics::BACKUP_BASES.inc();
        info!(revision = base.place.revision, took = ?self.context.runtime.since(began), "archived a base");
        let mut standing = self.standing.lock();
        if base.place.index >= standing.unbroken_from {
            standing.base = Some(base);
            standing.replay_cost = standing.replay_cost.saturating_sub(cost_before);
            self.context.advanced(&standing);
        }
        Ok(())
    }

    /// They may take the room that chunks need.
    async fn remove_abandoned(&mut self) -> Result<(), ArchiveError> {
        if !self.abandoned.is_empty() {
            self.context
                .archive
                .0
                .delete(self.abandoned.iter().map(Name::to_string).collect())
                .await?;
            self.abandoned.clear();
        }
        Ok(())
    }

    async fn survey(&mut self) -> Result<(), ArchiveError> {
        let Standing { timeline, cursor: Place { index: cursor, .. }, .. } = *self.standing.lock();
        let reach = survey::reach(&self.context.archive, timeline).await?;
        let may_lack_a_key = self.context.settings.recipients.is_empty();
        let is_encrypted =
            may_lack_a_key && survey::has_encryption(&self.context.archive, timeline).await?;
        let mut standing = self.standing.lock();
        standing.is_encrypted |= is_encrypted;
        if standing.unbroken_from > cursor {
            return Ok(());
        }
        match reach.filter(|it| it.end.index >= cursor) {
            Some(reach) => {
                standing.base = Some(reach.base);
                standing.replay_cost = reach.replay_cost;
            }
            None if standing.base.take().is_some() => {
                warn!(%timeline, "objects have gone from the archive; taking a new base");
            }
            None => {}
        }
        self.context.advanced(&standing);
        Ok(())
    }

    async fn record_hash(&mut self) -> Result<(), ArchiveError> {
        let Context { runtime, log, uploader, settings, .. } = self.context;
        let Standing { timeline, base, cursor, .. } = *self.standing.lock();
        if cursor.index <= self.hashed.max(base.map_or(0, |it| it.place.index)) {
            return Ok(());
        }
        let (view, place) = log.view().await?;
        let rest = HASH_REST_PER_RECORD.saturating_mul(view.record_count() as u32);
        let hash = runtime
            .in_background("backup-hash", move || view.hash_for_archive(background::give_way));
        let hash = hash.await.map_err(ArchiveError::other)?.into();
        // A hash beyond the last chunk then shows that chunks are missing.
        self.context.wait_for_chunks(self.standing, place.index).await;
        uploader.record(timeline, place, Kind::Hash { hash }).await?;
        self.hash_due = runtime.now() + rest.max(settings.hash_interval);
        self.hashed = place.index;
        Ok(())
    }
}
