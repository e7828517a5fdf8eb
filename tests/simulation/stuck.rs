//! Judges a healed cluster that has not recovered in time.

use super::node::Node;
use super::world::{Machine, World};
use super::{Verdict, require};

impl World {
    /// Raft's own limit: of two voters, the removed one may exit before the other knows that the
    /// removal is committed. `--force-new-cluster` then needs the survivor's log to be whole.
    pub(super) fn excuse_stranded_voter(&mut self) -> Verdict {
        let voters = self.newest_membership().unwrap_or_default().conf_state().voters;
        let left: Vec<_> = voters.iter().filter(|id| self.machines.contains_key(id)).collect();
        let (&[survivor], 2, false) = (&left[..], voters.len(), self.rejoins.is_on) else {
            return Err(format!("the healed cluster is stuck:\n{}", self.describe()));
        };
        self.cx.count("stranded voter");
        let machine = self.machines.get_mut(survivor).expect("just found");
        machine.node = None;
        let (_, log) = machine.disk.recover()?;
        let last = log.entries.last().map_or(0, |entry| entry.index);
        require(last >= self.cx.checker.last_index(), || "the survivor lacks entries".into())
    }

    fn describe(&self) -> String {
        let line = |(id, machine): (&u64, &Machine)| {
            let Some(Node { consensus, state, .. }) = &machine.node else {
                return format!("m{id}: down\n");
            };
            let (status, commit) = (consensus.status(), consensus.commit_index());
            let (applied, members) = (state.view().applied_index(), state.view().membership());
            let (voters, learners) = (members.conf_state().voters, members.conf_state().learners);
            format!(
                "m{id}: {status:?}, commit {commit}, applied {applied}, \
                 voters {voters:?}, learners {learners:?}\n"
            )
        };
        self.machines.iter().map(line).collect()
    }
}
