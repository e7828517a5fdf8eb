//! Turns an engine's panic on a damaged file into a report that names the file.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Once;

use crate::disk::DiskError;

const REASON: &str = "the storage engine cannot make sense of it";

thread_local! {
    static READING: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
}

/// Runs `read`. If it panics, the result is an error or, in a build that cannot unwind, the same
/// message and an ordinary exit.
pub(super) fn blame_file<T>(
    path: &Path,
    read: impl FnOnce() -> Result<T, DiskError>,
) -> Result<T, DiskError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            match READING.try_with(RefCell::take).ok().flatten() {
                Some(path) if cfg!(panic = "abort") => {
                    eprintln!("{}", DiskError::damaged(&path, REASON));
                    std::process::exit(1);
                }
                Some(_) => {}
                None => previous(info),
            }
        }));
    });
    READING.set(Some(path.into()));
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    READING.set(None);
    result.unwrap_or_else(|_| Err(DiskError::damaged(path, REASON)))
}
