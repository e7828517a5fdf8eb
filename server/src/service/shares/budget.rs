//! What there is to share, and how much of each.

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// What a call counts beside its request. That covers a reply of this size.
pub(crate) const CALL_BYTES: usize = 4 * KIB;

/// In bytes, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Budget {
    /// A count.
    Connections,
    /// Calls under way, with their requests.
    Calls,
    Watches,
    /// Requests that have arrived in part, or that their stream has yet to take.
    Receiving,
    /// What has been encoded, and waits for its connection.
    Sending,
    /// Replies of few keys. They have their own budget, so that they never wait for lists.
    Pages,
    Lists,
    /// Replies that cannot be built as they are read: v2 listings, and a proxy's.
    WholeReplies,
    /// A count.
    Backups,
    /// Writes that have been proposed and not yet applied.
    Proposals,
    /// The views that the large ranges of writes keep until they are built.
    UnbuiltRanges,
    /// A count of those that will keep the apply thread busy.
    HeavyWrites,
}

impl Budget {
    pub(super) const ALL: [Self; 12] = [
        Self::Connections,
        Self::Calls,
        Self::Watches,
        Self::Receiving,
        Self::Sending,
        Self::Pages,
        Self::Lists,
        Self::WholeReplies,
        Self::Backups,
        Self::Proposals,
        Self::UnbuiltRanges,
        Self::HeavyWrites,
    ];

    /// For logs and metrics.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Connections => "connections-budget",
            Self::Calls => "calls-budget",
            Self::Watches => "watches-budget",
            Self::Receiving => "receiving-budget",
            Self::Sending => "sending-budget",
            Self::Pages => "pages-budget",
            Self::Lists => "lists-budget",
            Self::WholeReplies => "whole-replies-budget",
            Self::Backups => "backups-budget",
            Self::Proposals => "proposals-budget",
            Self::UnbuiltRanges => "unbuilt-ranges-budget",
            Self::HeavyWrites => "heavy-writes-budget",
        }
    }

    pub(super) fn capacity(self, most_connections: usize) -> usize {
        match self {
            Self::Connections => most_connections,
            Self::Watches => 1024 * MIB,
            Self::Calls | Self::WholeReplies => 512 * MIB,
            Self::Receiving => 192 * MIB,
            Self::Sending | Self::Pages | Self::Lists => 128 * MIB,
            Self::Proposals | Self::UnbuiltRanges => 64 * MIB,
            Self::HeavyWrites => 1024,
            Self::Backups => 64,
        }
    }

    /// What each connection may hold outside the budget. Small calls thus go on whatever others
    /// hold, and take no lock that threads share.
    pub(super) fn petty(self) -> usize {
        match self {
            Self::Calls | Self::Sending => 256 * KIB,
            Self::Pages => 64 * KIB,
            Self::Watches => 16 * KIB,
            _ => 0,
        }
    }
}
