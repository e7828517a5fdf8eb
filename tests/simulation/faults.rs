//! What goes wrong, and what the operator does meanwhile.

use std::time::Duration;

use quorate_wal::Fault;
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::clients::Request;
use super::world::{Event, World};

impl World {
    pub(super) fn inject_fault(&mut self) {
        let leader = (self.machines.iter())
            .find(|(_, machine)| {
                machine.node.as_ref().is_some_and(|node| node.consensus.is_leader())
            })
            .map(|(&id, _)| id);
        let (other, anyone) = (self.any_member(), self.any_member());
        let id = leader.filter(|_| self.cx.rng.random()).unwrap_or(anyone);
        let everyone: Vec<_> = self.machines.keys().copied().collect();
        let (cx, machine) = (&mut self.cx, self.machines.get_mut(&id).expect("just chosen"));
        match cx.rng.random_range(0..24) {
            0 => cx.cut_links.extend(everyone.iter().map(|&to| (id, to))),
            1 => cx.cut_links.extend(everyone.iter().map(|&from| (from, id))),
            2 => cx.cut_links.extend(everyone.iter().flat_map(|&to| [(id, to), (to, id)])),
            3 => _ = cx.cut_links.insert((id, other)),
            4 => cx.loss_percent = cx.rng.random_range(0..30),
            5..10 => self.mend(),
            10 => self.crash(id, false),
            11..13 => self.crash(id, true),
            13 => everyone.into_iter().for_each(|id| self.crash(id, true)),
            14 => machine.disk.log.set_fault(Some(Fault::DiskFull)),
            15 => machine.disk.log.set_fault(Some(Fault::SyncFails)),
            16 => machine.disk.log.set_fault(Some(Fault::StopAfter(cx.rng.random_range(0..30)))),
            17 => machine.paused_until = cx.now.time + cx.millis(3000),
            18 => {
                let jump = cx.millis(4000);
                machine.clock_ahead += jump;
                cx.now.jumped += jump;
            }
            19 => {
                if let Some(node) = &mut machine.node {
                    node.consensus.transfer_leadership(other);
                }
            }
            _ if self.rejoins.is_on => self.lose_disk(id),
            _ => self.take_next_step_of_replacement(),
        }
    }

    /// Adds a learner, promotes it, then removes some voter. Steps may be repeated or lost.
    fn take_next_step_of_replacement(&mut self) {
        let Some(members) = self.newest_membership().map(|now| now.conf_state()) else { return };
        let request = if let Some(&learner) = members.learners.first() {
            Request::Promote(learner)
        } else if members.voters.len() > self.founders.max(3) {
            Request::Remove(members.voters.into_iter().choose(&mut self.cx.rng).expect("several"))
        } else {
            self.last_member_id += 1;
            self.add_machine(self.last_member_id, &[]);
            Request::AddLearner(self.last_member_id)
        };
        self.call_anyone(request);
    }

    /// A power cut drops or tears what was not synced. A killed process leaves it all, and its
    /// peers see its connections close.
    pub(super) fn crash(&mut self, id: u64, is_power_cut: bool) {
        let (cx, machine) = (&mut self.cx, self.machines.get_mut(&id).expect("a known member"));
        machine.node = None;
        if is_power_cut {
            let survival = cx.rng.random_range(0..=4);
            machine.disk.log.crash(|| cx.rng.random_ratio(survival, 4));
        } else {
            self.announce_exit(id);
        }
        let downtime = self.cx.millis(2000);
        self.cx.after(downtime, id, Event::Restart);
    }

    pub(super) fn retire(&mut self, id: u64) {
        if self.machines.remove(&id).is_some() {
            self.cx.count("removal");
            self.announce_exit(id);
        }
    }

    pub(super) fn announce_exit(&mut self, id: u64) {
        for &peer in self.machines.keys() {
            let delay = self.cx.millis(10);
            self.cx.after(delay, peer, Event::PeerDown(id));
        }
    }

    fn mend(&mut self) {
        self.cx.cut_links.clear();
        self.cx.loss_percent = 0;
        self.machines.values().for_each(|machine| machine.disk.log.set_fault(None));
    }

    pub(super) fn heal(&mut self) {
        self.cx.is_stormy = false;
        self.mend();
        self.machines.values_mut().for_each(|machine| machine.paused_until = Duration::ZERO);
    }
}
