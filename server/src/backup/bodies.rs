//! What objects hold, as protobuf messages. A part holds a stretch of a snapshot instead, and a gap
//! or a hash holds nothing.

use prost::Message;
use quorate_proto::raftpb::Entry;

use crate::state::LocalRules;

pub(super) const FORMAT: u32 = 1;

/// Comes first in every object, so that one which was renamed or overwritten is noticed.
#[derive(Message)]
pub(super) struct Label {
    #[prost(uint32, tag = "1")]
    pub format: u32,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message)]
pub(super) struct Chunk {
    #[prost(int64, tag = "1")]
    pub least_lease_ttl: i64,
    #[prost(uint64, tag = "2")]
    pub max_learners: u64,
    /// The fingerprint of the entry before its first.
    #[prost(fixed32, tag = "3")]
    pub previous: u32,
    /// The index of the base that its writer relied on, or zero.
    #[prost(uint64, tag = "4")]
    pub base: u64,
    #[prost(message, repeated, tag = "5")]
    pub stamps: Vec<Stamp>,
    #[prost(message, repeated, tag = "6")]
    pub entries: Vec<Entry>,
}

impl Chunk {
    pub(super) fn rules(&self) -> LocalRules {
        let max_learners = self.max_learners.try_into().unwrap_or(usize::MAX);
        LocalRules { least_lease_ttl: self.least_lease_ttl, max_learners }
    }
}

/// By that time, the writer had applied the entries up to that index.
#[derive(Clone, Copy, Message)]
pub(super) struct Stamp {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(int64, tag = "2")]
    pub revision: i64,
    #[prost(int64, tag = "3")]
    pub time: i64,
}

#[derive(Message)]
pub(super) struct Base {
    #[prost(fixed32, tag = "1")]
    pub hash: u32,
}
