//! The WAL's thread. All that has queued during one fdatasync shares the next.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc::Receiver;

use prost::Message;
use quorate_proto::raftpb;
use quorate_wal::Wal;
use tracing::{error, info};

use super::{DISK_FULL_RETRY, Pipeline};
use crate::consensus::LogWrite;
use crate::disk::IncomingSnapshot;
use crate::{background, metrics};

/// One write to the file holds about this much at most.
const GROUP_BYTES: usize = 8 << 20;

pub(super) enum LogJob {
    Write(LogWrite, Option<Box<(IncomingSnapshot, raftpb::Snapshot)>>),
    /// A durable checkpoint holds everything up to this index.
    Checkpointed(u64),
}

pub(super) struct LogWriter {
    wal: Wal,
    keep_segments: usize,
    pipeline: Arc<Pipeline>,
}

impl LogWriter {
    pub(super) fn new(wal: Wal, keep_segments: usize, pipeline: Arc<Pipeline>) -> Self {
        Self { wal, keep_segments, pipeline }
    }

    pub(super) fn run(mut self, jobs: &Receiver<LogJob>) {
        while let Ok(first) = jobs.recv() {
            if let Err(error) = self.write_group([first].into_iter().chain(jobs.try_iter())) {
                return self.pipeline.fail(error);
            }
        }
    }

    fn write_group(&mut self, jobs: impl Iterator<Item = LogJob>) -> Result<(), Box<dyn Error>> {
        let mut to_report = None;
        for job in jobs {
            match job {
                LogJob::Checkpointed(index) => self.wal.purge(index, self.keep_segments)?,
                LogJob::Write(write, received) => {
                    if let Some((file, snapshot)) = received.map(|boxed| *boxed) {
                        file.accept(&snapshot)?;
                    }
                    append_write(&mut self.wal, &write);
                    to_report = write.must_sync.then_some(write.number).or(to_report);
                }
            }
            if self.wal.buffered_bytes() >= GROUP_BYTES {
                break;
            }
        }
        let Some(number) = to_report else { return Ok(self.until_there_is_room(Wal::flush)?) };
        let timer = metrics::WAL_FSYNC_SECONDS.start_timer();
        self.until_there_is_room(Wal::sync)?;
        let micros = timer.stop_and_record() * 1e6;
        self.pipeline.gauges.last_fsync_micros.store(micros as u64, Relaxed);
        self.pipeline.gauges.persisted.store(number, Release);
        self.pipeline.wake_driver.notify_one();
        background::note_write();
        Ok(())
    }

    fn until_there_is_room(
        &mut self,
        write: fn(&mut Wal) -> Result<(), quorate_wal::Error>,
    ) -> Result<(), quorate_wal::Error> {
        let mut was_full = false;
        loop {
            match write(&mut self.wal) {
                Err(error) if error.is_out_of_space() => {
                    if !std::mem::replace(&mut was_full, true) {
                        error!(%error, "this member acknowledges no writes until there is room");
                    }
                    std::thread::sleep(DISK_FULL_RETRY);
                }
                Ok(()) if was_full => {
                    info!("the disk has room again");
                    return Ok(());
                }
                done => return done,
            }
        }
    }
}

/// The hard state goes last, so that its commit index never names an entry that was torn off.
pub(crate) fn append_write(wal: &mut Wal, write: &LogWrite) {
    if let Some(at) = &write.snapshot {
        wal.append_snapshot_marker(at.index, at.term, &at.conf_state.encode_to_vec());
    }
    for entry in &write.entries {
        wal.append_entry(entry.index, entry.term, entry.r#type, entry.data());
    }
    let raftpb::HardState { term, vote, commit } = write.hard_state;
    wal.append_hard_state(term, vote, commit);
}
