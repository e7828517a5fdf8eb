//! Segments that no commit names any more. Each stays for as long as a view or a reply holds it.

use std::sync::Arc;

use crate::disk::{Cache, DiskError, Volume};
use crate::values::Segment;

#[derive(Default)]
pub(super) struct Retired(pub Vec<Arc<Segment>>);

impl Retired {
    pub(super) fn bytes(&self) -> u64 {
        self.0.iter().map(|segment| u64::from(segment.len())).sum()
    }

    /// They are closed here too, since giving back a file's space can take a while.
    pub(super) fn free(&mut self, volume: &Volume, cache: &Cache) -> Result<(), DiskError> {
        let is_held = |segment: &Arc<Segment>| Arc::strong_count(segment) > 1;
        if self.0.iter().any(is_held) {
            cache.sweep();
        }
        let mut unheld = self.0.extract_if(.., |segment| !is_held(segment));
        unheld.try_for_each(|segment| volume.remove(&segment.path))
    }
}
