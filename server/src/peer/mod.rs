//! etcd's peer protocol: raft messages, snapshots, and the other routes of the peer listener.
//!
//! The receiver dials. Each member holds a GET open on every other, and reads that member's raft
//! messages from the endless response. Until it has been dialed, a sender falls back on POSTs.

mod client;
mod host;
mod routes;
mod transport;

pub(crate) use client::{PeerClient, PeerError};
pub(crate) use host::{PeerHost, SnapshotBody};
pub(crate) use routes::serve_connection;
pub(crate) use transport::{PeerEvent, Transport, TransportSettings};
