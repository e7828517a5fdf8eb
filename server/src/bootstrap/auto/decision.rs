//! Whether an empty member founds the cluster, joins it or waits. No I/O.
//!
//! A nonce lasts from when a directory is found empty until it gets a log. So if two rounds of
//! questions bring the same nonce from every member, there was a moment between them when all were
//! empty, and nobody who still holds one of those nonces has ever voted or stored an entry.

use super::protocol::{Founder, Standing};
use crate::replica::ids;

/// Begins the nonce of a member that mixes nonces into the cluster ID. An older release does not,
/// and founders must agree.
pub(super) const MIXING_NONCE: &str = "id-";

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Found {
        founders: Vec<Founder>,
        cluster_id: u64,
    },
    /// Through the members at these positions among the answers.
    Join(Vec<usize>),
    /// For the members at these positions. With none, only the second round is missing.
    Wait(Vec<usize>),
}

pub(crate) struct Decider {
    /// `None` if this member is not one of `--initial-cluster`.
    own: Option<Founder>,
    /// As the flags alone give it.
    cluster_id: u64,
    last_round: Option<Vec<Founder>>,
}

impl Decider {
    pub(crate) fn new(own: Option<Founder>, cluster_id: u64) -> Self {
        Self { own, cluster_id, last_round: None }
    }

    /// `answers` holds each other member's founding ID and its answer in this round.
    pub(crate) fn decide(&mut self, answers: &[(u64, Option<Standing>)]) -> Decision {
        let last_round = self.last_round.take();
        let (mut empty, mut running, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (id, answer)) in answers.iter().enumerate() {
            match answer {
                Some(Standing::Running { founders, cluster_id, .. }) => {
                    if self.own.as_ref().is_some_and(|own| founders.contains(own)) {
                        let cluster_id = cluster_id.unwrap_or(self.cluster_id);
                        return Decision::Found { founders: founders.clone(), cluster_id };
                    }
                    running.push(position);
                }
                Some(Standing::Empty { founder, cluster_id })
                    if (founder.id, *cluster_id) == (*id, self.cluster_id) =>
                {
                    empty.push(founder.clone());
                }
                _ => missing.push(position),
            }
        }
        if !running.is_empty() {
            return Decision::Join(running);
        }
        let Some(own) = self.own.clone().filter(|_| missing.is_empty()) else {
            return Decision::Wait(missing);
        };
        empty.push(own);
        // Even a lone member waits a round, in which members that it does not list can dial it.
        if last_round.as_ref() == Some(&empty) {
            return Decision::Found { cluster_id: self.id_founded_by(&empty), founders: empty };
        }
        self.last_round = Some(empty);
        Decision::Wait(Vec::new())
    }

    fn id_founded_by(&self, founders: &[Founder]) -> u64 {
        if !founders.iter().all(|founder| founder.nonce.starts_with(MIXING_NONCE)) {
            return self.cluster_id;
        }
        ids::cluster_id(founders.iter().map(|it| ids::member_id(&[it.id], &it.nonce)))
    }
}

#[cfg(test)]
mod tests;
