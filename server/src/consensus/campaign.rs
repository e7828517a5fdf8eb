//! When this member stands for election.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use super::{Consensus, EagerElection};

impl Consensus {
    /// raft panics if it wins with entries unwritten, or counts unapplied entries that a snapshot
    /// has replaced.
    pub(super) fn can_campaign(&self) -> bool {
        let log = &self.node.raft.raft_log;
        self.held.all_persisted()
            && log.persisted == log.last_index()
            && log.applied + 1 >= log.first_index()
    }

    pub(super) fn campaign_if_due(&mut self, now: Instant) {
        let status = self.status();
        self.eager.take_if(|eager| !eager.follow(status, now));
        self.takeover.take_if(|order| order.term < status.term);
        let due = self.eager.as_mut().is_some_and(|eager| eager.attempt_is_due(now));
        if self.is_leader() || !self.node.raft.promotable() || !self.can_campaign() {
            return;
        }
        // raft ignores a call to campaign while a conf change waits to be applied.
        if self.node.store().has_conf_change(self.node.raft.raft_log.applied, self.commit_index()) {
            return;
        }
        if let Some(order) = self.takeover.take() {
            let _ignored = self.node.step(order);
        } else if due || (status.leader == raft::INVALID_ID && self.node.raft.prs().is_singleton())
        {
            let _ignored = self.node.campaign();
        }
    }

    pub(super) fn hurry_election(&mut self, without: u64, now: Instant) {
        let mut voters = self.voters();
        voters.retain(|&id| id != without);
        let rank = voters.iter().position(|&id| id == self.settings.id);
        self.eager = rank.filter(|_| self.settings.pre_vote).map(|rank| {
            EagerElection::new(rank, voters.len(), self.status().term, &self.settings, now)
        });
    }

    /// raft would draw it from the thread's generator, which no seed can replay.
    pub(super) fn choose_election_timeout(&mut self) {
        let draw =
            (self.settings.seed, self.settings.id, self.node.raft.term, self.pre_votes_begun);
        let random = BuildHasherDefault::<DefaultHasher>::default().hash_one(draw) as usize;
        let least = self.settings.election_ticks;
        self.node.raft.set_randomized_election_timeout(least + random % least);
    }
}
