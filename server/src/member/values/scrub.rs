//! Looks for damage that no read has met yet.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tracing::debug;

use super::Values;
use crate::member::pipeline::{Board, Log};
use crate::runtime::Runtime;
use crate::service::RpcResult;
use crate::state::{Record, RowKey};
use crate::{background, metrics};

const BYTES_PER_SECOND: f64 = (16 << 20) as f64;
const SLICE_BYTES: usize = 1 << 20;

/// What reading a value costs, however short it is.
const READ_COST_BYTES: usize = 1 << 10;

/// The first pass begins after this share of the interval, so that restarts cannot put it off for ever.
const FIRST_REST_SHARE: u32 = 100;

/// After an attempt that left a value lost.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(in crate::member) struct Scrub {
    runtime: Runtime,
    board: Arc<Board>,
    log: Arc<Log>,
    values: Arc<Values>,
    found_damage: Notify,
}

/// What a slice came to.
struct Checked {
    next: Option<RowKey>,
    bytes: usize,
    has_mended: bool,
}

impl Scrub {
    pub(in crate::member) fn new(
        (runtime, board, log): (Runtime, Arc<Board>, Arc<Log>),
        values: Arc<Values>,
    ) -> Self {
        Self { runtime, board, log, values, found_damage: Notify::new() }
    }

    pub(in crate::member) async fn pass_over_all(self: Arc<Self>, interval: Duration) {
        let mut rest = interval / FIRST_REST_SHARE;
        loop {
            let _rested = self.runtime.timeout(rest, self.found_damage.notified()).await;
            let mut next = Some(RowKey::default());
            while let Some(first) = next {
                let Ok(checked) = self.check_slice(first).await else {
                    self.runtime.sleep(RETRY_PAUSE).await;
                    continue;
                };
                let due = Duration::from_secs_f64(checked.bytes as f64 / BYTES_PER_SECOND);
                self.runtime.sleep(due).await;
                next = checked.next;
            }
            debug!("checked all stored values");
            metrics::SCRUBS.inc();
            rest = interval;
        }
    }

    /// Mends what others have found. Damage seldom comes alone, so it checks on from there.
    pub(in crate::member) async fn follow_reports(self: Arc<Self>) {
        loop {
            for record in self.board.repairs.take_reports().await {
                if record.value().is_lost() {
                    let _reported_again = self.values.mender.mend(vec![record.clone()]).await;
                }
                if record.value().is_lost() {
                    self.make_way().await;
                    continue;
                }
                let mut next = Some(*record.row_key());
                while let Some(first) = next.take()
                    && let Ok(checked) = self.check_slice(first).await
                {
                    // The value that apply waits for comes first.
                    next = checked
                        .next
                        .filter(|_| checked.has_mended && !self.board.apply_is_blocked());
                }
                self.found_damage.notify_one();
            }
        }
    }

    /// A leader that cannot apply would hold up everyone's writes.
    async fn make_way(&self) {
        if self.board.apply_is_blocked() && self.board.is_leader() {
            let _nobody_else = self.log.transfer_leadership(None).await;
        }
        self.runtime.sleep(RETRY_PAUSE).await;
    }

    async fn check_slice(&self, first: RowKey) -> RpcResult<Checked> {
        let view = self.board.views.current().await;
        let (mut slice, mut bytes) = (Vec::new(), 0);
        let mut records = view.records_from(first);
        while bytes < SLICE_BYTES
            && let Some(record) = records.next()
        {
            bytes += READ_COST_BYTES + record.value().len();
            slice.push(record.clone());
        }
        let next = records.next().map(|record| *record.row_key());
        drop(records);
        drop(view);
        let damaged = self.runtime.in_background("scrub", || damaged_among(slice)).await?;
        let has_mended = !damaged.is_empty() && !self.values.mender.mend(damaged).await?.is_empty();
        Ok(Checked { next, bytes, has_mended })
    }
}

fn damaged_among(mut records: Vec<Record>) -> Vec<Record> {
    let mut scratch = Vec::new();
    records.retain(|record| {
        background::give_way();
        record.verify(&mut scratch).is_err() || record.value().is_damaged()
    });
    records
}
