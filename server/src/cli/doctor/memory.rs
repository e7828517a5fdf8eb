//! Whether the cache fits in memory, and how large an index fits beside it.

use crate::cli::report::Section;
use crate::config::StorageConfig;
use crate::memory::{ASSUMED_KEY_BYTES, Available, Need};

/// Counting the stored revisions would mean opening the checkpoint, which may change it.
pub(super) fn check(storage: &StorageConfig, mut section: Section) {
    let Some(available) = Available::here() else { return };
    let need =
        Need { cache_bytes: storage.cache_bytes, revisions: 0, key_bytes: ASSUMED_KEY_BYTES };
    match need.shortage(&available) {
        Some(shortage) => section.warning(shortage),
        None => section.ok(format!(
            "{available}, enough for the cache and about {} revisions",
            need.room_in(&available)
        )),
    }
}
