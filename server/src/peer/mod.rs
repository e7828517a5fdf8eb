//! etcd's peer protocol: raft messages, snapshots, and the other routes of the peer listener.
//!
//! The receiver dials. Each member holds a GET open on every other, and reads that member's raft
//! messages from the endless response. Until it has been dialed, a sender falls back on POSTs.

mod client;
mod event;
mod exchange;
mod frames;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod handshake;
mod hash_json;
mod host;
mod inbound;
mod links;
mod local;
mod post;
mod post_queue;
mod refusal;
mod remote;
mod response;
mod routes;
mod stream_queue;
#[cfg(test)]
mod tests;
mod transport;

use std::time::Duration;

pub(crate) use client::PeerClient;
pub(crate) use event::PeerEvent;
#[cfg(test)]
pub(crate) use exchange::Exchange;
pub(crate) use exchange::{Answer, PeerError};
pub(crate) use handshake::{Handshake, cluster_id_in};
pub(crate) use host::{PeerHost, SnapshotBody};
pub(crate) use links::Links;
pub(crate) use path::EXTENSION as EXTENSION_PATH;
pub(crate) use routes::serve_connection;
#[cfg(test)]
pub(crate) use routes::{Calls, Unread};
pub(crate) use transport::{Transport, TransportSettings};

/// A third of the five idle seconds after which a peer may give up on a stream.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(1666);

/// A snapshot may pause for this long, since both ends wait for their disks.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);

mod path {
    pub(super) const MESSAGE: &str = "/raft";
    pub(super) const SNAPSHOT: &str = "/raft/snapshot";
    pub(super) const PROBE: &str = "/raft/probing";
    pub(super) const MESSAGE_STREAM: &str = "/raft/stream/message/";
    pub(super) const APPEND_STREAM: &str = "/raft/stream/msgapp/";
    pub(super) const MEMBERS: &str = "/members";
    pub(super) const PROMOTE: &str = "/members/promote/";
    pub(super) const HASH_KV: &str = "/members/hashkv";
    pub(super) const VERSION: &str = "/version";
    pub(super) const RENEW_LEASE: &str = "/leases";
    pub(super) const LEASE_TIME_TO_LIVE: &str = "/leases/internal";
    pub(super) const DOWNGRADE_ENABLED: &str = "/downgrade/enabled";
    pub(crate) const EXTENSION: &str = "/quorate/";
}
