//! Tells apart clusters that were founded separately under one cluster ID, as the same flags give.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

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

impl Mark {
    pub(crate) fn drawn() -> Self {
        Self { origin: 0, seal: Some(rand::random()) }
    }

    pub(super) fn contradicts(self, other: Self) -> bool {
        self.origin != other.origin || self.seal.zip(other.seal).is_some_and(|(a, b)| a != b)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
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
