//! What a leader asks before it logs a proposal. Each member checks its own, but only the leader
//! sees those of all members, in the order in which they will be applied.

use quorate_proto::raftpb::Entry;

pub(crate) enum Ruling {
    Log,
    /// Logs this entry first, and the proposal right behind it.
    LogAfter(Entry),
    /// Asks again at the next poll. Later proposals wait too.
    Wait,
    Drop,
}

pub(crate) trait Gate {
    /// This member has been elected, with these entries logged but not known to be applied.
    fn begin_term(&mut self, term: u64, unapplied: &mut dyn Iterator<Item = &Entry>);

    /// `index` is the next free one. A conf change is judged only once every earlier one is applied.
    fn judge(&mut self, proposal: &Entry, index: u64) -> Ruling;
}
