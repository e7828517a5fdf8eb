use crate::replica::gate::{self, Facts};
use crate::replica::leases::Resignation;
use crate::state::{Effect, View};

/// The rest of the member, as the stages see it.
pub(in crate::member) trait Observer: Facts + Send + Sync {
    /// These four are called on the apply thread, before readers see the change.
    fn effect(&self, effect: Effect);
    fn batch_applied(&self, view: &View);
    /// The members, their attributes or the cluster version may differ.
    fn members_changed(&self, view: &View);
    /// A snapshot has taken the place of entries whose effects were never seen.
    fn state_replaced(&self, view: &View);

    /// These two are called on the raft thread, before a peer hears of it.
    fn gate_passed(&self, output: gate::Output);
    fn resigning(&self, resignation: Resignation);
}
