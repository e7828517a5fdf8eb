//! `--initial-cluster-state=auto`: a host loses its disk, decides what to do, and joins again.
//! The decision and the rules for changing members are the server's; the steps between them follow
//! `member/self_join.rs`.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::clients::Request;
use super::disk::Disk;
use super::node::Node;
use super::world::{Event, World};
use super::{Bug, Verdict};
use crate::bootstrap::auto::decision::{Decider, Decision};
use crate::bootstrap::auto::protocol::{Founder, Standing};
use crate::member::reconfig::{self, Voter};

const CLUSTER_ID: u64 = 1;
const ROUND_INTERVAL: Duration = Duration::from_millis(400);

/// Shorter than the server's, or hardly any member would be admitted before the storm is over.
const STEADY: Duration = Duration::from_secs(1);

/// A member's ID is its host's number, below the nonce of the directory that it began with.
const HOST_BITS: u32 = 16;

pub(super) fn host_of(id: u64) -> u64 {
    id % (1 << HOST_BITS)
}

fn founder(id: u64) -> Founder {
    Founder { id: host_of(id), nonce: (id >> HOST_BITS).to_string() }
}

/// What a host does next about the member that it is to become.
pub(super) enum Step {
    AskStandings,
    Admitted,
    AskForPromotion,
}

/// What a running member is doing for the applicant with this ID.
#[derive(Clone, Copy)]
enum Errand {
    Admit(u64),
    Promote(u64),
}

#[derive(Default)]
pub(super) struct Rejoins {
    /// Members lose their disks and replace themselves, and the operator changes none.
    pub is_on: bool,
    pub may_have_lost_majority: bool,
    last_nonce: u64,
    /// The hosts without data, by the ID that each would join under.
    empty: BTreeMap<u64, Decider>,
    /// By the call that each waits for.
    errands: BTreeMap<u64, Errand>,
}

impl Rejoins {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on, ..Self::default() }
    }
}

/// The side of the host that lost its disk.
impl World {
    pub(super) fn lose_disk(&mut self, id: u64) {
        if self.cx.has(Bug::OldIdAfterWipe) {
            let disk = Disk::format(id, &Vec::from_iter(self.hosts()));
            self.machines.get_mut(&id).expect("a known member").disk = disk;
            return self.crash(id, false);
        }
        if !self.can_spare(id) {
            // If every disk were lost, a new cluster would be right.
            if self.machines.len() == 1 || !self.cx.rng.random_ratio(1, 8) {
                return;
            }
            self.rejoins.may_have_lost_majority = true;
        }
        self.cx.count("lost disk");
        self.machines.remove(&id);
        self.announce_exit(id);
        self.rejoins.last_nonce += 1;
        let new_id = self.rejoins.last_nonce << HOST_BITS | host_of(id);
        self.rejoins.empty.insert(new_id, Decider::new(Some(founder(new_id)), CLUSTER_ID));
        let downtime = self.cx.millis(1000);
        self.cx.after(downtime, new_id, Event::Rejoin(Step::AskStandings));
    }

    /// Whether the others are a majority in every list of voters that a restart could bring back.
    fn can_spare(&self, id: u64) -> bool {
        let stored_voters = |disk: &Disk| {
            let state = disk.checkpoint.load().expect("a checkpoint loads");
            let voters = state.view().membership().conf_state().voters;
            if voters.is_empty() { self.hosts().collect() } else { voters }
        };
        let lists: Vec<Vec<u64>> = self.machines.values().map(|m| stored_voters(&m.disk)).collect();
        let others = self.machines.keys().filter(|&&other| other != id);
        others.filter(|other| lists.iter().all(|list| list.contains(other))).count()
            > self.founders / 2
    }

    pub(super) fn has_every_host_back(&self) -> bool {
        let voters = || self.newest_membership().unwrap_or_default().conf_state().voters;
        !self.rejoins.is_on || voters().len() == self.founders && self.rejoins.empty.is_empty()
    }

    pub(super) fn take_rejoin_step(&mut self, id: u64, step: Step) -> Verdict {
        match step {
            Step::AskStandings => return self.ask_standings(id),
            Step::Admitted if self.rejoins.empty.remove(&id).is_some() => {
                self.add_machine(id, &[]);
                self.cx.after(ROUND_INTERVAL, id, Event::Rejoin(Step::AskForPromotion));
            }
            Step::AskForPromotion if self.machines.contains_key(&id) => self.ask_for_promotion(id),
            Step::Admitted | Step::AskForPromotion => {}
        }
        Ok(())
    }

    fn ask_standings(&mut self, id: u64) -> Verdict {
        let others = self.hosts().filter(|&host| host != host_of(id));
        let answers: Vec<_> = others.map(|host| (host, self.standing_of(host, id))).collect();
        let Some(decider) = self.rejoins.empty.get_mut(&id) else { return Ok(()) };
        match decider.decide(&answers) {
            Decision::Found { .. } => return Err("it founds a second cluster".into()),
            Decision::Wait(_) => self.cx.count("wait while empty"),
            // It does not wait for the verdict, so applications overlap as they do after a timeout.
            Decision::Join(running) => {
                let (host, _) = answers[*running.choose(&mut self.cx.rng).expect("one runs")];
                let member = self.member_on(host).expect("it has just answered");
                self.begin_errand(member, Request::Linearize, Errand::Admit(id));
            }
        }
        self.cx.after(ROUND_INTERVAL, id, Event::Rejoin(Step::AskStandings));
        Ok(())
    }

    fn standing_of(&mut self, host: u64, asker: u64) -> Option<Standing> {
        if !self.gets_through(asker, host) {
            return None;
        }
        if let Some(&id) = self.rejoins.empty.keys().find(|&&id| host_of(id) == host) {
            return Some(Standing::Empty { founder: founder(id), cluster_id: CLUSTER_ID });
        }
        let id = self.member_on(host)?;
        let node = self.node(id).filter(|_| self.machines[&id].paused_until <= self.cx.now.time)?;
        // Only founders hold the record.
        let is_recorded = |&it: &u64| id == host && !node.state.view().membership().is_removed(it);
        let founders = self.hosts().filter(is_recorded).map(founder).collect();
        let has_quorum = node.consensus.status().leader != 0;
        Some(Standing::Running {
            founders,
            has_quorum,
            cluster_id: Some(CLUSTER_ID),
            knows_token: Some(true),
        })
    }

    fn ask_for_promotion(&mut self, id: u64) {
        let known = self.node(id).and_then(|node| {
            let own = node.state.view().membership().get(id)?;
            Some((own.is_learner, node.consensus.status().leader))
        });
        match known {
            Some((false, _)) => {
                self.cx.count("rejoin");
                return self.cx.count_if(self.cx.is_stormy, "rejoin amid faults");
            }
            Some((true, leader)) if self.gets_through(id, leader) => {
                self.begin_errand(leader, Request::Linearize, Errand::Promote(id));
            }
            _ => {}
        }
        self.cx.after(ROUND_INTERVAL, id, Event::Rejoin(Step::AskForPromotion));
    }
}

/// The side of the member that is asked.
impl World {
    fn begin_errand(&mut self, member: u64, request: Request, errand: Errand) {
        let (call, delay) = (self.cx.begin(request), self.cx.latency());
        self.rejoins.errands.insert(call.id, errand);
        self.cx.after(delay, member, Event::Call(call));
    }

    /// `call` has succeeded on `member`.
    pub(super) fn resume_errand(&mut self, member: u64, call: u64) {
        match self.rejoins.errands.remove(&call) {
            Some(Errand::Admit(id)) => self.admit(member, id),
            Some(Errand::Promote(id)) if self.may_promote(member, id) => {
                let call = self.cx.begin(Request::Promote(id));
                self.cx.after(Duration::ZERO, member, Event::Call(call));
            }
            _ => {}
        }
    }

    fn admit(&mut self, member: u64, id: u64) {
        let membership = self.node(member).expect("it answered").state.view().membership().clone();
        if membership.get(id).is_some() {
            if self.gets_through(member, id) {
                let delay = self.cx.latency();
                self.cx.after(delay, id, Event::Rejoin(Step::Admitted));
            }
            return;
        }
        let voters = self.voters_seen_by(member);
        let next = match membership.members().find(|former| host_of(former.id) == host_of(id)) {
            _ if membership.is_removed(id) => None,
            Some(former) if self.is_connected(member, former.id) => None,
            Some(former) => (former.is_learner
                || reconfig::check_remove(&voters, former.id).is_ok())
            .then_some(Request::Remove(former.id)),
            None => reconfig::check_add(&voters, true).ok().map(|()| Request::AddLearner(id)),
        };
        match next {
            Some(request) => self.begin_errand(member, request, Errand::Admit(id)),
            None => self.cx.count("refused application"),
        }
    }

    fn may_promote(&self, leader: u64, id: u64) -> bool {
        let node = self.node(leader).expect("it answered");
        let stored = node.consensus.match_index(id).zip(node.consensus.match_index(leader));
        node.state.view().membership().get(id).is_some_and(|member| member.is_learner)
            && stored.is_some_and(|(learner, leader)| reconfig::has_caught_up(learner, leader))
            && self.is_connected(leader, id)
            && reconfig::check_promote(&self.voters_seen_by(leader)).is_ok()
    }

    fn voters_seen_by(&self, member: u64) -> Vec<Voter> {
        let is_old = |id| self.machines[&id].started_at + STEADY <= self.cx.now.time;
        let voter = |id| {
            let is_connected = self.is_connected(member, id);
            let is_steady = id == member || is_connected && is_old(id) && is_old(member);
            Voter { id, has_started: true, is_connected, is_steady }
        };
        let membership = self.node(member).expect("it answered").state.view().membership();
        membership.conf_state().voters.into_iter().map(voter).collect()
    }
}

/// Who is where, and who can reach whom.
impl World {
    fn hosts(&self) -> impl Iterator<Item = u64> + use<> {
        1..=self.founders as u64
    }

    fn member_on(&self, host: u64) -> Option<u64> {
        self.machines.keys().copied().find(|&id| host_of(id) == host)
    }

    fn node(&self, id: u64) -> Option<&Node> {
        self.machines.get(&id)?.node.as_ref()
    }

    fn is_connected(&self, member: u64, other: u64) -> bool {
        member == other || self.node(other).is_some() && !self.is_cut(member, other)
    }

    /// A call needs both directions.
    fn is_cut(&self, one: u64, other: u64) -> bool {
        let (one, other) = (host_of(one), host_of(other));
        let mut cut = self.cx.cut_links.iter().map(|&(from, to)| (host_of(from), host_of(to)));
        cut.any(|link| link == (one, other) || link == (other, one))
    }

    fn gets_through(&mut self, from: u64, to: u64) -> bool {
        !self.is_cut(from, to) && !self.cx.rng.random_ratio(self.cx.loss_percent, 100)
    }
}
