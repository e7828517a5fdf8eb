//! Damaged values on their way from whoever found them to the mender, and from there to the store.

use std::io;
use std::task::Context;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::state::{Record, Unreadable};

/// The scrub finds any that are dropped.
const MOST_REPORTS: usize = 64;

/// Mending waits while the store has this much to write.
const MENDED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(in crate::member) struct Repairs {
    reported: Mutex<Vec<Record>>,
    has_reports: Notify,
    mended: Mutex<(Vec<Record>, usize)>,
    store: AtomicWaker,
}

impl Repairs {
    pub(in crate::member) fn report(&self, record: Record) {
        let mut reported = self.reported.lock();
        if reported.len() < MOST_REPORTS && !reported.contains(&record) {
            reported.push(record);
            self.has_reports.notify_one();
        }
    }

    /// For the error that ends a snapshot or a backup, so that the next attempt succeeds.
    pub(in crate::member) fn report_cause_of(&self, error: &io::Error) {
        if let Some(Unreadable { record, .. }) = error.get_ref().and_then(|it| it.downcast_ref()) {
            self.report(record.clone());
        }
    }

    pub(in crate::member) async fn take_reports(&self) -> Vec<Record> {
        self.has_reports.notified().await;
        std::mem::take(&mut self.reported.lock())
    }

    pub(in crate::member) fn has_room(&self) -> bool {
        self.mended.lock().1 < MENDED_BYTES
    }

    /// Their values are in memory again.
    pub(in crate::member) fn rewrite(&self, records: Vec<Record>) {
        let (waiting, bytes) = &mut *self.mended.lock();
        *bytes += records.iter().map(Record::encoded_len).sum::<usize>();
        waiting.extend(records);
        self.store.wake();
    }

    pub(super) fn take_mended(&self, context: &Context) -> Vec<Record> {
        self.store.register(context.waker());
        std::mem::take(&mut *self.mended.lock()).0
    }
}
