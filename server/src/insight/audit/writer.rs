//! The thread that turns events into lines, and writes them.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::AuditSettings;
use super::event::Event;
use super::line::{Key, Line};
use super::queue::{Batch, Queue};
use super::refusals::RefusalBudget;
use super::touch::{Action, Touch};
use crate::logging::{LogFile, LogRotation};
use crate::metrics;

pub(super) const START: &str = "AuditStart";
pub(super) const STOP: &str = "AuditStop";
/// Marks a start that follows no stop.
pub(super) const CUT_OFF: &str = "afterCrash";

/// The line that says how many were lost before it.
pub(super) const DROPPED: &str = "AuditDropped";
pub(super) const DROPPED_LINES: &str = "lines";
const DROPPED_REFUSALS: &str = "refusals";

const KEYS_IN_A_LINE: usize = 1000;
const BYTES_IN_A_WRITE: usize = 64 << 10;

/// After a write, lines gather for this long. Waking for each would cost more than the line.
const REST: Duration = Duration::from_millis(2);
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    settings: AuditSettings,
    member: String,
    file: LogFile,
    unwritten: Vec<u8>,
    /// Dropped lines that the file does not mention yet.
    unmentioned: u64,
    /// `None` if new lines never push out old ones.
    refusals: Option<RefusalBudget>,
}

impl Writer {
    pub(super) fn open(settings: AuditSettings, member: &str) -> io::Result<Self> {
        let (max_bytes, max_backups) = (settings.max_file_bytes, settings.max_old_files);
        let rotation = LogRotation { max_bytes, max_backups, max_age: None, compress: false };
        let path = &settings.path;
        // It may be the data directory, which is for its owner alone.
        path.parent()
            .into_iter()
            .try_for_each(|dir| DirBuilder::new().recursive(true).mode(0o700).create(dir))?;
        let file = LogFile::open_at_once(path, rotation)?;
        if path.is_symlink() && path.is_file() {
            tracing::warn!("--audit-log is a symbolic link, so its file is not rotated");
        }
        let (member, refusals) = (member.into(), file.capacity_bytes().map(RefusalBudget::within));
        Ok(Self { settings, member, file, unwritten: Vec::new(), unmentioned: 0, refusals })
    }

    pub(super) fn run(mut self, queue: &Queue) {
        loop {
            queue.drain(RETRY, |batch| self.write_batch(batch, queue));
            std::thread::sleep(REST);
        }
    }

    fn write_batch(&mut self, Batch { events, dropped, .. }: Batch, queue: &Queue) {
        let (now, is_stopping) = (Instant::now(), events.iter().any(|it| it.operation == STOP));
        for event in events {
            let budget = self.refusals.as_mut().filter(|_| event.is_refusal());
            if budget.is_none_or(|budget| budget.admits(now)) {
                self.write_event(&event, queue);
            } else {
                queue.report_dropped_refusal();
            }
        }
        let left_out = self.refusals.as_mut().and_then(|it| it.take_mention(now, is_stopping));
        left_out.into_iter().for_each(|count| self.add_mention(DROPPED_REFUSALS, count));
        self.write_out(queue);
        self.unmentioned += dropped;
        if self.unmentioned > 0 {
            self.add_mention(DROPPED_LINES, self.unmentioned);
            if self.append().is_ok() {
                self.unmentioned = 0;
            }
        }
    }

    fn write_event(&mut self, event: &Event, queue: &Queue) {
        let is_narrowed = !self.settings.prefixes.is_empty();
        let settings = event.lease.is_some().then(|| self.settings.clone());
        let of_lease = (event.lease.iter().flat_map(|lease| lease.keys()))
            .filter(|key| settings.as_ref().is_some_and(|settings| settings.covers(key)))
            .map(|key| Key::of(&Touch::new(Action::Delete, key, &[])));
        let mut keys = event.touches.iter().map(Key::of).chain(of_lease).peekable();
        if is_narrowed && event.lease.is_some() && keys.peek().is_none() {
            return;
        }
        let mut line = Line::of(event, &self.member);
        for part in 1.. {
            line.keys = keys.by_ref().take(KEYS_IN_A_LINE).collect();
            let is_last = keys.peek().is_none();
            line.part = (part > 1 || !is_last).then_some(part);
            let bytes = self.add(&line);
            self.refusals.iter_mut().filter(|_| event.is_refusal()).for_each(|it| it.spend(bytes));
            if self.unwritten.len() >= BYTES_IN_A_WRITE {
                self.write_out(queue);
            }
            if is_last {
                break;
            }
        }
    }

    fn add_mention(&mut self, of_what: &'static str, count: u64) {
        let details = vec![(of_what, count.to_string())];
        self.add(&Line::of(&Event { details, ..Event::about_the_log(DROPPED) }, &self.member));
    }

    /// Gives its length.
    fn add(&mut self, line: &Line) -> usize {
        let before = self.unwritten.len();
        serde_json::to_writer(&mut self.unwritten, line).expect("a line is plain data");
        self.unwritten.push(b'\n');
        self.unwritten.len() - before
    }

    fn write_out(&mut self, queue: &Queue) {
        let lines = self.unwritten.iter().filter(|byte| **byte == b'\n').count() as u64;
        if lines == 0 {
            return;
        }
        match self.append() {
            Ok(()) => metrics::AUDIT_LINES.inc_by(lines),
            Err(cause) => {
                self.unmentioned += lines;
                queue.report_dropped(lines, &cause);
            }
        }
    }

    fn append(&mut self) -> io::Result<()> {
        let appended = self.file.append_whole(&self.unwritten);
        self.unwritten.clear();
        appended
    }
}

/// Whether the run that last wrote to this file ended without a stop, and so may have lost lines.
pub(super) fn was_cut_off(path: &Path) -> bool {
    const TAIL_BYTES: u64 = 64 << 10;
    let read_tail = || {
        let (mut file, mut tail) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut tail).map(|_| String::from_utf8_lossy(&tail).into_owned())
    };
    let Some(Ok(tail)) = path.is_file().then(read_tail) else { return false };
    let last = |operation| tail.rfind(&format!("\"operation\":\"{operation}\""));
    !tail.is_empty() && last(STOP) <= last(START)
}
