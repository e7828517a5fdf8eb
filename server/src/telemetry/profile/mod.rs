//! CPU profiles in pprof's format. A timer signals whichever thread is using the processor, and the
//! handler notes its stack.

mod format;

use std::time::Duration;
use std::{io, mem, thread};

use nix::sys::signal::{Signal, raise};
use parking_lot::Mutex;
use pprof::ProfilerGuard;
use quorate_proto::THREAD_STACK_BYTES;
use tokio::sync::oneshot;

/// Not 100, so that sampling does not keep step with timers.
const SAMPLES_PER_SECOND: i32 = 99;

/// The interval rounds down to zero microseconds, which leaves the timer off.
const WITHOUT_TIMER: i32 = i32::MAX;

static PROFILER: Mutex<State> = Mutex::new(State::Idle);

enum State {
    Idle,
    Sampling(ProfilerGuard<'static>),
    Reporting,
    Stopped,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProfileError {
    #[error("another CPU profile is being taken; try again when it has ended")]
    Busy,
    #[error("this process is stopping")]
    Stopping,
    #[error("the profiler needs a temporary file; set TMPDIR to a writable directory: {0}")]
    NoTemporaryFile(io::Error),
    #[error(
        "an earlier profile lost its temporary file, and the profiler needs a restart of this process"
    )]
    Stuck,
    #[error("the profiler failed: {0}")]
    Profiler(#[from] pprof::Error),
}

/// Gives the profile, compressed. Dropping the future ends the sampling.
pub(crate) async fn take(duration: Duration) -> Result<Vec<u8>, ProfileError> {
    let (done, profile) = oneshot::channel();
    let (_while_wanted, abandoned) = std::sync::mpsc::channel::<()>();
    let work = move || {
        let outcome = begin().and_then(|()| {
            let _either_way = abandoned.recv_timeout(duration);
            end()
        });
        let _caller_has_gone = done.send(outcome);
    };
    // At low priority, it would not report in time from the busy machines that get profiled.
    let thread = thread::Builder::new().name("profile".into()).stack_size(THREAD_STACK_BYTES);
    thread.spawn(work).map_err(pprof::Error::from)?;
    profile.await.map_err(|_| ProfileError::Stopping)?
}

/// The timer outlasts an `exec` and the handler does not, so the next signal would kill the new run.
pub(super) fn stop_for_good() {
    *PROFILER.lock() = State::Stopped;
}

fn begin() -> Result<(), ProfileError> {
    let mut state = PROFILER.lock();
    match *state {
        State::Idle => {}
        State::Sampling(_) | State::Reporting => return Err(ProfileError::Busy),
        State::Stopped => return Err(ProfileError::Stopping),
    }
    // pprof would neither say why it failed, nor ever try again.
    tempfile::tempfile().map_err(ProfileError::NoTemporaryFile)?;
    prepare_unwinder().map_err(|error| match error {
        pprof::Error::Running => ProfileError::Stuck,
        other => other.into(),
    })?;
    *state = State::Sampling(ProfilerGuard::new(SAMPLES_PER_SECOND)?);
    Ok(())
}

/// pprof loads its unwind tables in the first signal's handler. That allocates, so the first signal
/// must not come from the timer, which may interrupt the allocator.
fn prepare_unwinder() -> Result<(), pprof::Error> {
    let _handler = ProfilerGuard::new(WITHOUT_TIMER)?;
    Ok(raise(Signal::SIGPROF)?)
}

fn end() -> Result<Vec<u8>, ProfileError> {
    let report = {
        let mut state = PROFILER.lock();
        let State::Sampling(sampling) = mem::replace(&mut *state, State::Reporting) else {
            *state = State::Stopped;
            return Err(ProfileError::Stopping);
        };
        sampling.report().build_unresolved()
    };
    // Names are looked up only now, since that takes the loader's lock, as a handler may.
    let profile = report.and_then(|report| Ok(format::encode(report)?));
    if let state @ State::Reporting = &mut *PROFILER.lock() {
        *state = State::Idle;
    }
    Ok(profile?)
}
