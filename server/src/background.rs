//! Long work that must not take the processor from requests.

use std::{io, thread};

/// Runs `work` on a thread of its own, because a thread's priority cannot be raised again.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = || {
        yield_to_requests();
        work();
    };
    thread::Builder::new().name(name.into()).spawn(run).map(drop)
}

/// Only Linux gives each thread a niceness of its own. At 10, it still gets a tenth of a busy core.
pub(crate) fn yield_to_requests() {
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(10);
    }
}
