//! The memory that the system cannot take back from a process. Linux records no peak of it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::meter::anonymous_bytes;

const INTERVAL: Duration = Duration::from_millis(10);

/// Samples on a thread of its own, since the generator's may be busy.
pub(crate) struct Peak {
    stop: mpsc::Sender<()>,
    sampler: JoinHandle<u64>,
}

impl Peak {
    pub(crate) fn of(pid: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let sampler = thread::spawn(move || {
            let mut peak = anonymous_bytes(pid);
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(anonymous_bytes(pid));
            }
            peak
        });
        Self { stop, sampler }
    }

    pub(crate) fn finish(self) -> u64 {
        drop(self.stop);
        self.sampler.join().expect("the member outlives the sampling")
    }
}
