//! Sends the state to a member that is behind the log, and takes it from a leader.

mod receiving;
mod sending;

use std::collections::BTreeMap;

pub(in crate::member) use receiving::SnapshotReceiver;
pub(super) use sending::send;

/// Takes the sender's ID, and gives `Held`. A member without this route is sent a bbolt file.
pub(in crate::member) const HELD_ROUTE: &str = "held-segments";

/// What the receiver has from earlier attempts.
#[derive(prost::Message)]
struct Held {
    /// How much of each of the sender's segments, by its number.
    #[prost(btree_map = "uint64, uint64", tag = "1")]
    lens: BTreeMap<u64, u64>,
    /// The revision of a value that arrived damaged, or 0. The sender is to check its own copy.
    #[prost(int64, tag = "2")]
    damaged_revision: i64,
    #[prost(uint32, tag = "3")]
    damaged_sub: u32,
}
