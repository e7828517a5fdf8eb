use std::time::Instant;

use futures_util::future::BoxFuture;
use quorate_proto::{MemberInfo, raftpb};

use super::client::PeerClient;
use super::exchange::PeerError;
use super::handshake::Handshake;
use super::host::SnapshotBody;

/// A member's links to its peers. What comes in on them is sent as `PeerEvent`s.
pub(crate) trait Links: Send + Sync {
    fn handshake(&self) -> &Handshake;

    /// Its calls name this member's cluster.
    fn client(&self) -> PeerClient;

    /// Follows the applied membership, which may include this member.
    fn set_members(&self, members: &[MemberInfo], removed: &[u64]);

    /// Connects to the members that a joiner has been told of, before its log names them.
    fn add_remotes(&self, members: &[MemberInfo]);

    /// Never blocks. All that is sent to a peer before the caller yields goes out in one write.
    fn send(&self, message: raftpb::Message);

    /// Resolves once the receiver has taken the whole snapshot.
    fn send_snapshot(
        &self,
        message: raftpb::Message,
        body: SnapshotBody,
    ) -> BoxFuture<'_, Result<(), PeerError>>;

    /// Since when this member has been hearing from that one without a break.
    fn active_since(&self, id: u64) -> Option<Instant>;

    /// Since when this member has known of that one without hearing from it.
    fn absent_since(&self, id: u64) -> Option<Instant>;
}
