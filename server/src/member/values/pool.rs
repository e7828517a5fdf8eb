//! The threads that read values. They exist only while there is work.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use quorate_proto::error;
use tokio::sync::oneshot;

use crate::runtime::{Job, Runtime};
use crate::service::RpcResult;

/// Enough to keep a fast disk busy.
const MOST_THREADS: usize = 16;

pub(super) struct Pool {
    runtime: Runtime,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// Each call has a few here at most.
    jobs: VecDeque<Job>,
    threads: usize,
}

impl Pool {
    pub(super) fn new(runtime: Runtime) -> Self {
        Self { runtime, queue: Mutex::default() }
    }

    /// The work is queued at once, and holds nobody up if its result is never awaited.
    pub(super) fn run<T: Send + 'static, Work: FnOnce() -> T + Send + 'static>(
        self: &Arc<Self>,
        work: Work,
    ) -> impl Future<Output = RpcResult<T>> + Unpin + use<T, Work> {
        let (done, result) = oneshot::channel();
        let job = move || {
            if !done.is_closed() {
                let _caller_has_gone = done.send(work());
            }
        };
        let mut queue = self.queue.lock();
        queue.jobs.push_back(Box::new(job));
        if queue.threads < MOST_THREADS {
            queue.threads += 1;
            drop(queue);
            let this = self.clone();
            self.runtime.spawn_blocking(Box::new(move || this.work()));
        }
        futures_util::TryFutureExt::map_err(result, |_| error::STOPPED)
    }

    fn work(&self) {
        loop {
            let mut queue = self.queue.lock();
            let Some(job) = queue.jobs.pop_front() else { return queue.threads -= 1 };
            drop(queue);
            job();
        }
    }
}
