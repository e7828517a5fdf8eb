//! Long work that must not take the processor from requests.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use quorate_proto::THREAD_STACK_BYTES;

/// Writes count as under way for this long after the log's last sync.
const LINGER: Duration = Duration::from_secs(2);

/// However nice a thread is, the kernel lets it finish a slice of milliseconds, and a write has
/// several threads to wake. So beside writes it works in bursts, and sleeps between them.
const BURST: Duration = Duration::from_micros(200);
const PAUSE: Duration = Duration::from_micros(500);

static LAST_WRITE: Mutex<Option<Instant>> = Mutex::new(None);

thread_local! {
    /// `None` on a thread that is not in the background.
    static BURST_BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(crate) fn note_write() {
    *LAST_WRITE.lock() = Some(Instant::now());
}

pub(crate) fn are_writes_under_way() -> bool {
    LAST_WRITE.lock().is_some_and(|last| last.elapsed() < LINGER)
}

/// Runs `work` on a thread of its own, because a thread's priority cannot be raised again.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = || {
        yield_to_requests();
        work();
    };
    thread::Builder::new().name(name.into()).stack_size(THREAD_STACK_BYTES).spawn(run).map(drop)
}

/// Only Linux gives each thread a niceness of its own. At 10, it still gets a tenth of a busy core.
fn yield_to_requests() {
    work_in_bursts();
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(10);
    }
}

/// Makes `give_way` count on this thread.
pub(crate) fn work_in_bursts() {
    BURST_BEGAN.set(Some(Instant::now()));
}

/// For the loops of long work. It does nothing on other threads than the background's.
pub(crate) fn give_way() {
    if BURST_BEGAN.get().is_some_and(|began| began.elapsed() >= BURST) {
        if are_writes_under_way() {
            thread::sleep(PAUSE);
        }
        BURST_BEGAN.set(Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_background_thread_pauses_beside_writes() {
        let give_way_after_a_burst = || {
            thread::sleep(BURST);
            note_write();
            let called = Instant::now();
            give_way();
            BURST_BEGAN.get().map(|next_burst| next_burst - called >= PAUSE)
        };
        assert_eq!(give_way_after_a_burst(), None);
        let (done, paused) = std::sync::mpsc::channel();
        spawn("test", move || done.send(give_way_after_a_burst()).unwrap()).unwrap();
        assert_eq!(paused.recv(), Ok(Some(true)));
    }
}
