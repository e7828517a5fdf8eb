//! What applying an entry asks of the rest of the member.

use quorate_proto::Bucket;
use quorate_proto::raftpb::ConfChangeType;

use super::auth::AuthEffect;
use super::record::Record;

/// About what a change costs until it is stored, beyond its key and value.
const OVERHEAD_BYTES: usize = 48;

/// One write to the checkpoint store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    PutRow(Record),
    DeleteRow(Record),
    /// A row of another bucket than the keys', and its new value.
    Other(Box<(Bucket, Vec<u8>, Option<Vec<u8>>)>),
}

impl Change {
    pub(crate) fn put(bucket: Bucket, key: Vec<u8>, value: Vec<u8>) -> Self {
        Self::Other((bucket, key, Some(value)).into())
    }

    pub(crate) fn delete(bucket: Bucket, key: Vec<u8>) -> Self {
        Self::Other((bucket, key, None).into())
    }

    /// The memory that it keeps alive while it waits for a checkpoint.
    pub(crate) fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + match self {
                Self::PutRow(record) => record.value().len(),
                Self::DeleteRow(record) => record.head().len(),
                Self::Other(row) => row.1.len() + row.2.as_ref().map_or(0, Vec::len),
            }
    }
}

/// Something that the parts outside the state machine must act on.
#[derive(Debug)]
pub(crate) enum Effect {
    LeaseGranted {
        id: i64,
        ttl: i64,
    },
    LeaseRevoked {
        id: i64,
    },
    /// `State::trim` has work to do. `hash.compute` gives what HashKV answers at `revision`.
    Compacted {
        revision: i64,
        hash: super::CompactionHash,
    },
    /// Each conf-change entry gives exactly one of this and `ConfChangeRejected`.
    ConfChanged {
        kind: ConfChangeType,
        id: u64,
    },
    ConfChangeRejected,
    /// It was not active before.
    SpaceAlarmRaised {
        member: u64,
    },
    /// The NOSPACE alarm of this member is its quota's, and not an operator's.
    RanOutOfSpace {
        member: u64,
    },
    /// The first member since the founding has published itself, in the entry with this ID.
    FirstIntroduction {
        request_id: u64,
    },
    /// Members, their attributes, the cluster version or the downgrade target changed.
    MembershipChanged,
    Auth(AuthEffect),
}
