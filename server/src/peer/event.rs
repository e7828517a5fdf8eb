use quorate_proto::raftpb;

/// What the transport tells its member.
#[derive(Debug, PartialEq)]
pub(crate) enum PeerEvent {
    /// All that one read held. Each is to this member, and of a type that travels between members.
    /// `from` is the sender, except in what raft forwards: proposals, reads and transfer requests.
    Messages(Vec<raftpb::Message>),
    /// A message to this peer was dropped.
    Unreachable(u64),
    /// Its stream closed and a redial was refused.
    Down(u64),
    /// This peer says that this member has been removed.
    RemovedBy(u64),
    /// The same, by `--force-new-cluster`.
    DroppedBy(u64),
}
