//! A private directory under `TMPDIR` that does not outlive the command, even an interrupted one.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::disk::files::Scratch;
use crate::disk::{DiskError, OnPath, os};
use crate::logging;
use crate::process::StopSignals;

/// Held from a signal until the exit, so that files which vanish are not reported as damage.
static STOPPING: Mutex<()> = Mutex::new(());

/// From here on, SIGINT and SIGTERM end the process with 1.
pub(super) fn with_directory<T>(
    work: impl FnOnce(&Path) -> Result<T, DiskError>,
) -> Result<T, DiskError> {
    let path = std::env::temp_dir().join(format!("quorate-{:016x}", rand::random::<u64>()));
    remove_at_a_signal(path.clone()).on("watch for signals to remove", &path)?;
    let scratch = Scratch::new(&os::volume(), path);
    let outcome = os::volume().create_dir(scratch.path()).and_then(|()| work(scratch.path()));
    let _unless_stopping = STOPPING.lock();
    drop(scratch);
    outcome
}

fn remove_at_a_signal(path: PathBuf) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals = runtime.block_on(async { StopSignals::new() })?;
    let watch = move || {
        runtime.block_on(signals.next());
        let _stopping = STOPPING.lock();
        // The work goes on meanwhile, and may add files.
        for _ in (0..100).take_while(|_| path.exists()) {
            _ = os::volume().remove(&path);
        }
        super::say("quorate: interrupted");
        logging::flush();
        std::process::exit(1)
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}
