//! A seeded simulation of members that ask each other one at a time, while they are restarted and
//! wiped between any two questions.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const CLUSTER_ID: u64 = 7;

enum Member {
    Empty { own: Founder, decider: Decider, answers: Vec<(u64, Option<Standing>)> },
    Running { founders: Vec<Founder> },
}

struct World {
    members: Vec<Member>,
    nonces: u64,
    /// The founders' IDs that have had a log since the last moment when nobody had one.
    used_ids: BTreeSet<u64>,
    /// The planted bug: believing a single round.
    trusts_one_round: bool,
}

impl World {
    fn wipe(&mut self, position: usize) {
        self.nonces += 1;
        self.start_empty(position, Founder { id: position as u64, nonce: self.nonces.to_string() });
    }

    fn start_empty(&mut self, position: usize, own: Founder) {
        let decider = Decider::new(Some(own.clone()), CLUSTER_ID);
        self.members[position] = Member::Empty { own, decider, answers: Vec::new() };
        if !self.has_cluster() {
            self.used_ids.clear();
        }
    }

    fn has_cluster(&self) -> bool {
        self.members.iter().any(|member| matches!(member, Member::Running { .. }))
    }

    fn standing(&self, position: usize) -> Standing {
        match &self.members[position] {
            Member::Empty { own, .. } => {
                Standing::Empty { founder: own.clone(), cluster_id: CLUSTER_ID }
            }
            Member::Running { founders } => Standing::Running {
                founders: founders.clone(),
                has_quorum: true,
                cluster_id: None,
                knows_token: None,
            },
        }
    }

    /// Asks one more member, or decides. False if a founder would vote with a forgotten log.
    fn step(&mut self, position: usize, is_answered: bool) -> bool {
        let Member::Empty { answers, .. } = &self.members[position] else { return true };
        let next = (0..self.members.len()).filter(|&other| other != position).nth(answers.len());
        let answer = next.map(|other| (other as u64, is_answered.then(|| self.standing(other))));
        let Member::Empty { own, decider, answers } = &mut self.members[position] else {
            return true;
        };
        if let Some(answer) = answer {
            answers.push(answer);
            return true;
        }
        let answers = std::mem::take(answers);
        let mut decision = decider.decide(&answers);
        if self.trusts_one_round {
            decision = decider.decide(&answers);
        }
        let (founders, is_safe) = match decision {
            Decision::Wait(_) => return true,
            Decision::Found { founders, .. } => (founders, self.used_ids.insert(own.id)),
            // It gets a new ID, from a cluster that must still be there.
            Decision::Join(_) if self.has_cluster() => (Vec::new(), true),
            Decision::Join(_) => return true,
        };
        self.members[position] = Member::Running { founders };
        is_safe
    }
}

fn is_safe_and_settles(seed: u64, trusts_one_round: bool) -> bool {
    let mut rng = StdRng::seed_from_u64(seed);
    let size = rng.random_range(1..=5);
    let members = (0..size).map(|_| Member::Running { founders: Vec::new() }).collect();
    let mut world = World { members, nonces: 0, used_ids: BTreeSet::new(), trusts_one_round };
    (0..size).for_each(|position| world.wipe(position));
    for _ in 0..200 {
        let position = rng.random_range(0..size);
        match (rng.random_range(0..12), &world.members[position]) {
            (0..3, Member::Running { .. }) | (0, _) => world.wipe(position),
            (1, Member::Empty { own, .. }) => world.start_empty(position, own.clone()),
            // Some run far ahead while the others stand still.
            _ => {
                let steps = rng.random_range(1..=2 * size);
                if !(0..steps).all(|_| world.step(position, rng.random_ratio(19, 20))) {
                    return false;
                }
            }
        }
    }
    (0..size * size * 4).all(|turn| world.step(turn % size, true))
        && world.members.iter().all(|member| matches!(member, Member::Running { .. }))
}

#[test]
fn no_founders_id_is_ever_used_for_a_second_log() {
    for seed in 0..2000 {
        assert!(is_safe_and_settles(seed, false), "seed {seed}");
    }
}

#[test]
fn one_round_would_not_be_enough() {
    assert!((0..2000).any(|seed| !is_safe_and_settles(seed, true)));
}

#[test]
fn a_member_that_would_found_another_cluster_is_waited_for() {
    let founder = |id| Founder { id, nonce: "n".into() };
    let mut decider = Decider::new(Some(founder(1)), CLUSTER_ID);
    let answers = [(2, Some(Standing::Empty { founder: founder(2), cluster_id: 8 }))];
    assert_eq!(decider.decide(&answers), Decision::Wait(vec![0]));
    assert_eq!(decider.decide(&answers), Decision::Wait(vec![0]));
}

#[test]
fn nonces_enter_the_cluster_id_unless_a_founder_is_of_an_older_release() {
    let founded_by = |nonces: [&str; 2]| {
        let founders = [0, 1].map(|at| Founder { id: at, nonce: nonces[at as usize].into() });
        let [one, other] = [0, 1].map(|at| {
            let mut decider = Decider::new(Some(founders[at].clone()), CLUSTER_ID);
            let founder = founders[1 - at].clone();
            let answers = [(founder.id, Some(Standing::Empty { founder, cluster_id: CLUSTER_ID }))];
            decider.decide(&answers);
            let Decision::Found { cluster_id, .. } = decider.decide(&answers) else { panic!() };
            cluster_id
        });
        assert_eq!(one, other);
        one
    };
    assert_ne!(founded_by(["id-a", "id-b"]), founded_by(["id-a", "id-c"]));
    assert_eq!(founded_by(["id-a", "b"]), CLUSTER_ID);
}
