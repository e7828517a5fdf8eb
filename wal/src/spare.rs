//! Slow file work that must not delay a write: making the next segment and removing old ones.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::{Directory, File};

/// Zeros go out in synced pieces this large, so that the log's own syncs never queue behind many.
const FILL_BYTES: usize = 256 << 10;
/// Linux caches a large write as one large folio. Each later sync of a few bytes would go through
/// all of that folio, and count all of it in the process's `write_bytes`.
const WRITE_BYTES: usize = 16 << 10;

/// Makes an empty segment of `len` bytes.
///
/// Merely allocated space reads as zeros, but the first sync of each block must also commit the
/// file system's journal. `fill` pays that cost ahead, by writing the zeros.
pub(crate) fn make(
    dir: &dyn Directory,
    name: &str,
    len: u64,
    fill: bool,
) -> io::Result<Box<dyn File>> {
    let mut file = dir.open(name)?;
    file.set_len(0)?;
    if let Err(error) = file.allocate(len) {
        // A failed allocation keeps what it got, on a disk that has nothing to spare.
        file.set_len(0)?;
        return Err(error);
    }
    if fill {
        for start in (0..len).step_by(FILL_BYTES) {
            for offset in (start..len.min(start + FILL_BYTES as u64)).step_by(WRITE_BYTES) {
                file.write_at(
                    &[0; WRITE_BYTES][..WRITE_BYTES.min((len - offset) as usize)],
                    offset,
                )?;
            }
            file.sync()?;
        }
    }
    file.sync()?;
    Ok(file)
}

/// Work on a thread of its own or, for a deterministic caller, already done. Dropping it waits.
pub(crate) struct Job<T> {
    running: Option<JoinHandle<io::Result<T>>>,
    result: Option<io::Result<T>>,
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(
        dir: &Arc<dyn Directory>,
        in_background: bool,
        work: impl FnOnce(&dyn Directory) -> io::Result<T> + Send + 'static,
    ) -> Self {
        if !in_background {
            return Self { running: None, result: Some(work(&**dir)) };
        }
        let dir = Arc::clone(dir);
        match thread::Builder::new().name("wal-files".into()).spawn(move || work(&*dir)) {
            Ok(running) => Self { running: Some(running), result: None },
            Err(error) => Self { running: None, result: Some(Err(error)) },
        }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.running.as_ref().is_none_or(JoinHandle::is_finished)
    }

    pub(crate) fn finish(mut self) -> io::Result<T> {
        let result = self.running.take().and_then(|running| running.join().ok());
        result
            .or(self.result.take())
            .unwrap_or_else(|| Err(io::Error::other("its thread panicked")))
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        // The next owner of the directory must not find us still at work in it.
        if let Some(running) = self.running.take() {
            let _ = running.join();
        }
    }
}
