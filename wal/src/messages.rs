//! The payloads of records, with etcd's field numbers. Zeros are written out, as etcd does.

use bytes::Bytes;
use prost::Message;

/// Whose log this is. Every segment repeats it.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Metadata {
    #[prost(uint64, required, tag = "1")]
    pub member_id: u64,
    #[prost(uint64, required, tag = "2")]
    pub cluster_id: u64,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Entry {
    /// Raft's entry type, which the log does not interpret.
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint64, required, tag = "2")]
    pub term: u64,
    #[prost(uint64, required, tag = "3")]
    pub index: u64,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
}

/// An `Entry`, read without copying its data.
#[derive(Message)]
pub(crate) struct EntryHead {
    #[prost(uint64, required, tag = "2")]
    pub term: u64,
    #[prost(uint64, required, tag = "3")]
    pub index: u64,
}

impl Entry {
    pub fn position(&self) -> Position {
        Position { index: self.index, term: self.term }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct HardState {
    #[prost(uint64, required, tag = "1")]
    pub term: u64,
    #[prost(uint64, required, tag = "2")]
    pub vote: u64,
    #[prost(uint64, required, tag = "3")]
    pub commit: u64,
}

/// A place in the log. Also the first two fields of a snapshot marker.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Position {
    #[prost(uint64, required, tag = "1")]
    pub index: u64,
    #[prost(uint64, required, tag = "2")]
    pub term: u64,
}
