//! Tells apart clusters that were founded separately under one cluster ID, as the same flags give.
//!
//! Founders read their mark from the log, where all find the same. Others take it from a member that
//! follows the same leader. A cluster that is older than marks gets one from its leader, once every
//! member has said that it has none.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::consensus::RaftStatus;
use crate::state::Membership;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// The revision that the founders began with, or 0 if the mark was drawn later.
    pub origin: i64,
    /// Unknown until the first founder has introduced itself in the log.
    pub seal: Option<u64>,
}

/// What a member knows of its cluster's founding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Founding {
    /// `None` agrees with every other, as etcd and older releases have none.
    pub mark: Option<Mark>,
    /// The members that `--force-new-cluster` left behind. They are strangers, not removed.
    pub dropped: BTreeSet<u64>,
}

impl Founding {
    pub(crate) fn marked(mark: Mark) -> Self {
        Self { mark: Some(mark), ..Self::default() }
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.mark.is_some_and(|mark| mark.seal.is_some())
    }

    /// What a founder is to keep instead, once the first introduction has had this request ID.
    pub(crate) fn sealed_by(&self, request_id: u64) -> Option<Self> {
        let unsealed = self.mark.filter(|mark| mark.seal.is_none())?;
        Some(Self::marked(Mark { seal: Some(request_id), ..unsealed }))
    }

    /// A founder that a snapshot took past that entry has to ask, like any other member.
    pub(crate) fn has_missed_seal(&self, membership: &Membership) -> bool {
        // A removed member took its introduction with it.
        let may_be_past = membership.has_introductions() || membership.removed().next().is_some();
        self.mark.is_some_and(|mark| mark.seal.is_none()) && may_be_past
    }
}

/// What a member tells one that has no mark.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub founding: Founding,
    /// It may be about to get a mark, by drawing one or from another member.
    pub is_drawing: bool,
    pub leader: u64,
    pub term: u64,
}

pub(crate) enum Finding {
    Sealed(Founding),
    /// No member has a mark, or is about to.
    Unmarked,
    Unknown,
}

/// Takes an answer, or none, from each other member.
pub(crate) fn weigh(reports: Vec<Option<Report>>, own: RaftStatus) -> Finding {
    if own.leader == 0 {
        return Finding::Unknown;
    }
    let mut finding = Finding::Unmarked;
    for report in reports {
        // Another cluster may have taken over a member's URL.
        match report.filter(|it| RaftStatus { leader: it.leader, term: it.term } == own) {
            Some(report) if report.founding.is_sealed() => return Finding::Sealed(report.founding),
            Some(report) if report.founding.mark.is_none() && !report.is_drawing => {}
            _ => finding = Finding::Unknown,
        }
    }
    finding
}

impl Mark {
    pub(crate) fn drawn(random: u64) -> Self {
        Self { origin: 0, seal: Some(random) }
    }

    pub(crate) fn contradicts(self, other: Self) -> bool {
        self.origin != other.origin || self.seal.zip(other.seal).is_some_and(|(a, b)| a != b)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (origin, seal) = text.split_once('-')?;
        Some(Self { origin: origin.parse().ok()?, seal: u64::from_str_radix(seal, 16).ok() })
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-", self.origin)?;
        self.seal.map_or(Ok(()), |seal| write!(f, "{seal:x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_contradict_only_in_what_both_know() {
        let mark = |text| Mark::parse(text).inspect(|it| assert_eq!(it.to_string(), text)).unwrap();
        let contradict = |one, other| mark(one).contradicts(mark(other));
        assert!(!contradict("1-ab", "1-ab") && !contradict("1-", "1-ab"));
        assert!(contradict("1-ab", "1-ac") && contradict("90-", "1-ab"));
    }
}
