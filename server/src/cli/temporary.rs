//! Files that do not outlive the command, even an interrupted one.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::disk::files::Scratch;
use crate::disk::{DiskError, OnPath, os};
use crate::logging;
use crate::process::StopSignals;

/// What a signal removes. The lock is held from the signal until the exit, so that files which
/// vanish are not reported as damage. `None` until signals are watched for.
static DOOMED: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

/// A file or tree that goes when this is dropped, or at a signal.
pub(super) struct Temporary(Option<Scratch>);

impl Temporary {
    /// From here on, SIGINT and SIGTERM end the process with 1.
    pub(super) fn new(path: PathBuf) -> Result<Self, DiskError> {
        let mut doomed = DOOMED.lock();
        if doomed.is_none() {
            remove_at_a_signal().on("watch for signals to remove", &path)?;
        }
        doomed.get_or_insert_default().push(path.clone());
        Ok(Self(Some(Scratch::new(&os::volume(), path))))
    }

    /// A private one under `TMPDIR`.
    pub(super) fn directory() -> Result<Self, DiskError> {
        let path = std::env::temp_dir().join(format!("quorate-{:016x}", rand::random::<u64>()));
        let temporary = Self::new(path.clone())?;
        os::volume().create_dir(&path).map(|()| temporary)
    }

    pub(super) fn path(&self) -> &Path {
        self.0.as_ref().expect("only its end takes it").path()
    }

    /// Keeps `all` if `finish` succeeds. A signal waits for that.
    pub(super) fn keep_after<T, E>(
        mut all: Vec<Self>,
        finish: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let mut doomed = DOOMED.lock();
        let outcome = finish();
        if outcome.is_ok() {
            for scratch in all.iter_mut().filter_map(|it| it.0.take()) {
                doomed.iter_mut().for_each(|paths| paths.retain(|path| path != scratch.path()));
                scratch.keep();
            }
        }
        drop(doomed);
        outcome
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _unless_stopping = DOOMED.lock();
        self.0.take();
    }
}

fn remove_at_a_signal() -> std::io::Result<()> {
    let (ready, is_ready) = std::sync::mpsc::channel();
    let watch = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build();
        let signals = runtime.and_then(|it| Ok((it.block_on(async { StopSignals::new() })?, it)));
        let (mut signals, runtime) = match signals {
            Ok(both) => both,
            Err(error) => return drop(ready.send(error)),
        };
        drop(ready);
        runtime.block_on(signals.next());
        let doomed = DOOMED.lock();
        super::say("quorate: interrupted");
        logging::flush();
        os::stop_making_directories();
        for path in doomed.iter().flatten() {
            // The work goes on meanwhile, and may add files.
            for _ in (0..100).take_while(|_| path.exists()) {
                _ = os::volume().remove(path);
            }
        }
        std::process::exit(1)
    };
    std::thread::Builder::new().spawn(watch)?;
    is_ready.recv().map_or(Ok(()), Err)
}
