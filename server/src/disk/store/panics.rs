//! Turns an engine's panic on a damaged file into a report that names the file.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use crate::disk::DiskError;

const REASON: &str = "the storage engine cannot make sense of it";

thread_local! {
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `read`. If it panics, the result is an error, where any other panic ends the process.
pub(super) fn blame_file<T>(
    path: &Path,
    read: impl FnOnce() -> Result<T, DiskError>,
) -> Result<T, DiskError> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_READING.try_with(Cell::get).unwrap_or(false) {
                previous(info);
            }
        }));
    });
    IS_READING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING.set(false);
    result.unwrap_or_else(|_| Err(DiskError::damaged(path, REASON)))
}
