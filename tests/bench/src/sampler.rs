//! Samples taken on a thread of their own, since the generator's may be busy.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub(crate) struct Sampler<T> {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Vec<T>>,
}

impl<T: Send + 'static> Sampler<T> {
    pub(crate) fn start(
        interval: Duration,
        mut sample: impl FnMut() -> T + Send + 'static,
    ) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut samples = vec![sample()];
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                samples.push(sample());
            }
            samples
        });
        Self { stop, thread }
    }

    /// Gives at least one.
    pub(crate) fn finish(self) -> Vec<T> {
        drop(self.stop);
        self.thread.join().expect("what is sampled outlives the sampling")
    }
}
