use quorate_proto::raftpb::Entry;

use crate::state::View;

/// Someone outside the member who follows its log, as the simulation's checks do.
pub(crate) trait Witness: Send + Sync {
    /// Before they are applied. After a restart, some come again; after a snapshot, some never do.
    fn committed(&self, entries: &[Entry]);
    /// From the WAL, for a follower.
    fn read_back(&self, entries: &[Entry]);
    fn published(&self, view: &View);
}
