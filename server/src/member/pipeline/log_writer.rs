//! The WAL's thread. All that has queued during one fdatasync shares the next.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::{Context, Poll};
use std::time::Instant;

use prost::Message;
use quorate_proto::raftpb;
use quorate_wal::Wal;
use tokio::sync::mpsc::UnboundedReceiver;
use tracing::{error, info};

use super::purging::Purging;
use super::{DISK_FULL_RETRY, Log};
use crate::consensus::LogWrite;
use crate::disk::IncomingSnapshot;
use crate::runtime::{Next, Stage};
use crate::{background, metrics};

/// One write to the file holds about this much at most.
const GROUP_BYTES: usize = 8 << 20;

pub(super) enum LogJob {
    Write(LogWrite, Option<Box<IncomingSnapshot>>),
    /// A durable checkpoint holds everything up to this index.
    Checkpointed(u64),
    /// For each of these, a follower lacks the entries after it.
    NeededAfter(Vec<u64>),
}

#[derive(Clone, Copy)]
enum Phase {
    Gather,
    /// With the number of the last write that must be synced.
    Write(Option<u64>),
    Report(u64),
}

pub(super) struct LogWriter {
    wal: Wal,
    purging: Purging,
    jobs: UnboundedReceiver<LogJob>,
    phase: Phase,
    /// While the disk is full.
    retry_at: Option<Instant>,
    log: Arc<Log>,
}

impl Stage for LogWriter {
    fn step(&mut self, context: &mut Context, now: Instant) -> Next {
        let next = match self.phase {
            Phase::Gather => self.gather(context),
            Phase::Write(to_report) => self.write(to_report, now),
            Phase::Report(number) => {
                self.log.board.gauges.persisted.store(number, Release);
                self.log.inbox.wake_driver.notify_one();
                background::note_write();
                self.phase = Phase::Gather;
                Ok(Next::Step)
            }
        };
        next.unwrap_or_else(|error| {
            self.log.board.fail(error);
            Next::End
        })
    }
}

impl LogWriter {
    pub(super) fn new(
        wal: Wal,
        keep_segments: usize,
        jobs: UnboundedReceiver<LogJob>,
        log: Arc<Log>,
    ) -> Self {
        let purging = Purging::new(keep_segments);
        Self { wal, purging, jobs, phase: Phase::Gather, retry_at: None, log }
    }

    fn gather(&mut self, context: &mut Context) -> Result<Next, Box<dyn Error>> {
        let Poll::Ready(mut next) = self.jobs.poll_recv(context) else {
            return Ok(Next::Wait(None));
        };
        if next.is_none() {
            return Ok(Next::End);
        }
        let mut to_report = None;
        while let Some(job) = next {
            match job {
                LogJob::Checkpointed(index) => {
                    self.purging.checkpointed = index;
                    self.purge()?;
                }
                LogJob::NeededAfter(indexes) => {
                    self.purging.needed_after = indexes;
                    self.purge()?;
                }
                LogJob::Write(write, received) => {
                    if let Some(store) = received {
                        store.accept()?;
                    }
                    self.append(&write);
                    to_report = write.must_sync.then_some(write.number).or(to_report);
                }
            }
            let has_room = self.wal.buffered_bytes() < GROUP_BYTES;
            next = has_room.then(|| self.jobs.try_recv().ok()).flatten();
        }
        self.phase = Phase::Write(to_report);
        Ok(Next::Step)
    }

    fn purge(&mut self) -> Result<(), quorate_wal::Error> {
        self.purging.unarchived = *self.log.board.unarchived.lock();
        self.purging.purge(&mut self.wal, self.log.board.gauges.retained_bytes.load(Relaxed))
    }

    /// The hard state goes last, so that its commit index never names an entry that was torn off.
    fn append(&mut self, write: &LogWrite) {
        if let Some(at) = &write.snapshot {
            self.wal.append_snapshot_marker(at.index, at.term, &at.conf_state.encode_to_vec());
        }
        for entry in &write.entries {
            self.wal.append_entry(entry.index, entry.term, entry.r#type, entry.data());
        }
        let raftpb::HardState { term, vote, commit } = write.hard_state;
        self.wal.append_hard_state(term, vote, commit);
    }

    fn write(&mut self, to_report: Option<u64>, now: Instant) -> Result<Next, Box<dyn Error>> {
        if self.retry_at.is_some_and(|due| now < due) {
            return Ok(Next::Wait(self.retry_at));
        }
        match if to_report.is_some() { self.sync(now) } else { self.wal.flush() } {
            Err(error) if error.is_out_of_space() => {
                if self.retry_at.replace(now + DISK_FULL_RETRY).is_none() {
                    error!(%error, "this member acknowledges no writes until there is room");
                }
                self.purging.purge_despite_followers(&mut self.wal)?;
                return Ok(Next::Wait(self.retry_at));
            }
            written => written?,
        }
        if self.retry_at.take().is_some() {
            info!("the disk has room again");
        }
        self.phase = to_report.map_or(Phase::Gather, Phase::Report);
        Ok(Next::Step)
    }

    fn sync(&mut self, began: Instant) -> Result<(), quorate_wal::Error> {
        self.wal.sync()?;
        let took = self.log.runtime.since(began);
        metrics::WAL_FSYNC_SECONDS.observe(took.as_secs_f64());
        self.log.board.gauges.last_fsync_micros.store(took.as_micros() as u64, Relaxed);
        Ok(())
    }
}
