//! The checkpoint store's thread. It writes behind apply, and only shortens the next restart.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};

use tracing::{error, info};

use super::checkpoint_queue::{CheckpointQueue, Job, Report};
use super::log_writer::LogJob;
use super::{DISK_FULL_RETRY, Pipeline};
use crate::disk::{CheckpointStore, DataDir, DiskError};
use crate::metrics;
use crate::state::{Change, View};

pub(super) struct Checkpointer {
    dir: Arc<DataDir>,
    store: CheckpointStore,
    /// The store takes no more commits, so changes are dropped until it is rebuilt.
    store_is_spent: bool,
    jobs: Receiver<Job>,
    reports: Sender<Report>,
    to_log: Sender<LogJob>,
    pipeline: Arc<Pipeline>,
}

impl Checkpointer {
    pub(super) fn new(
        dir: Arc<DataDir>,
        store: CheckpointStore,
        to_log: Sender<LogJob>,
        pipeline: Arc<Pipeline>,
    ) -> (Self, CheckpointQueue) {
        let (queue, jobs, reports) = CheckpointQueue::new(dir.pace.clone());
        let checkpointer =
            Self { dir, store, store_is_spent: false, jobs, reports, to_log, pipeline };
        checkpointer.report_size();
        (checkpointer, queue)
    }

    pub(super) fn run(mut self) {
        crate::background::yield_to_requests();
        while let Ok(job) = self.jobs.recv() {
            let bytes = job.bytes;
            if let Err(error) = self.write(job) {
                return self.pipeline.fail(error);
            }
            let _ = self.reports.send(Report::Finished { bytes });
        }
    }

    fn write(&mut self, Job { index, changes, rebuild, .. }: Job) -> Result<(), DiskError> {
        if let Some(changes) = changes.as_ref().filter(|_| !self.store_is_spent) {
            self.commit(changes)?;
        }
        if let Some((view, waiting)) = rebuild {
            let _timer = metrics::DEFRAG_SECONDS.start_timer();
            let outcome = if changes.is_some() && !self.store_is_spent {
                self.defragment(&view)?
            } else {
                Ok(self.replace(&view)?)
            };
            self.report_size();
            waiting.into_iter().for_each(|done| drop(done.send(outcome.clone())));
        }
        self.report_size();
        if !self.store_is_spent {
            let _ = self.to_log.send(LogJob::Checkpointed(index));
        }
        Ok(())
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), DiskError> {
        let _timer = metrics::CHECKPOINT_SECONDS.start_timer();
        until_there_is_room(|| match self.store.commit(changes) {
            Err(error @ DiskError::StoreSpent { .. }) => {
                error!(%error, "the checkpoint store will be rebuilt; the WAL loses nothing");
                self.store_is_spent = true;
                let _ = self.reports.send(Report::StoreIsSpent);
                Ok(())
            }
            committed => {
                committed.map(|took| metrics::BACKEND_COMMIT_SECONDS.observe(took.as_secs_f64()))
            }
        })
    }

    fn replace(&mut self, view: &View) -> Result<(), DiskError> {
        until_there_is_room(|| self.store.adopt(CheckpointStore::rebuild(&self.dir, view)?))?;
        if std::mem::take(&mut self.store_is_spent) {
            info!("rebuilt the checkpoint store");
        }
        Ok(())
    }

    /// The store is up to date, so it can stay if there is no room for a second. The outer error
    /// leaves unknown which of the two a restart will find.
    fn defragment(&mut self, view: &View) -> Result<Result<(), String>, DiskError> {
        match CheckpointStore::rebuild(&self.dir, view).map(|fresh| self.store.adopt(fresh)) {
            Ok(Ok(())) => Ok(Ok(())),
            Ok(Err(error)) if !error.is_out_of_space() => Err(error),
            Ok(Err(error)) | Err(error) => Ok(Err(error.to_string())),
        }
    }

    fn report_size(&self) {
        self.pipeline.gauges.store_bytes.store(self.store.size(), Relaxed);
    }
}

fn until_there_is_room<T>(mut write: impl FnMut() -> Result<T, DiskError>) -> Result<T, DiskError> {
    let mut is_reported = false;
    loop {
        match write() {
            Err(error) if error.is_out_of_space() => {
                if !std::mem::replace(&mut is_reported, true) {
                    error!(%error, "checkpoints wait until there is room; the WAL loses nothing");
                }
                std::thread::sleep(DISK_FULL_RETRY);
            }
            done => return done,
        }
    }
}
