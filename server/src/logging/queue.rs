//! Stands between those who log and an output that may be slow, so that it never stalls Raft.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::line::{Line, Severity};
use super::output::Output;
use super::settings::LogFormat;

/// Lines beyond this backlog are dropped, and counted in a later line.
pub(super) const MAX_BACKLOG_BYTES: usize = 4 << 20;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Queue {
    backlog: Mutex<Backlog>,
    filled: Condvar,
    drained: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<(Severity, String)>,
    bytes: usize,
    dropped: u64,
    accepted: u64,
    written: u64,
    /// A flush gave up on the output, so others need not wait for it too.
    stalled: bool,
}

impl Queue {
    pub(super) fn start(mut outputs: Vec<Output>, format: LogFormat) -> Arc<Self> {
        let queue = Arc::new(Self::default());
        let shared = queue.clone();
        let write_forever = move || {
            loop {
                shared.drain(format, |severity, line| {
                    outputs.iter_mut().for_each(|output| output.write(severity, line));
                });
            }
        };
        let thread = std::thread::Builder::new().name("log".into());
        thread.spawn(write_forever).expect("a starting process can start a thread");
        queue
    }

    pub(super) fn push(&self, severity: Severity, line: String) {
        let mut backlog = self.backlog.lock();
        if backlog.bytes + line.len() > MAX_BACKLOG_BYTES && severity != Severity::Fatal {
            backlog.dropped += 1;
            return;
        }
        backlog.bytes += line.len();
        backlog.accepted += 1;
        backlog.lines.push((severity, line));
        self.filled.notify_one();
    }

    pub(super) fn flush(&self) {
        let mut backlog = self.backlog.lock();
        let target = backlog.accepted;
        let is_behind = |backlog: &mut Backlog| !backlog.stalled && backlog.written < target;
        if self.drained.wait_while_for(&mut backlog, is_behind, FLUSH_PATIENCE).timed_out() {
            backlog.stalled = true;
        }
    }

    /// Waits for lines, and writes all that there are.
    pub(super) fn drain(&self, format: LogFormat, mut write: impl FnMut(Severity, &str)) {
        let mut backlog = self.backlog.lock();
        self.filled.wait_while(&mut backlog, |backlog| backlog.lines.is_empty());
        let (lines, dropped) = (mem::take(&mut backlog.lines), mem::take(&mut backlog.dropped));
        backlog.bytes = 0;
        drop(backlog);

        lines.iter().for_each(|(severity, line)| write(*severity, line));
        if dropped > 0 {
            let message = "dropped log lines because the output is too slow".into();
            let mut line = Line::new(Severity::Warn, file!(), line!(), message);
            line.add("count", dropped.into());
            write(line.severity, &line.render(format));
        }

        let mut backlog = self.backlog.lock();
        backlog.written += lines.len() as u64;
        backlog.stalled = false;
        self.drained.notify_all();
    }
}
