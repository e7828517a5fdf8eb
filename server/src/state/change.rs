//! What applying an entry asks of the rest of the member.

use quorate_proto::Bucket;
use quorate_proto::raftpb::ConfChangeType;

use super::auth::AuthEffect;
use super::record::{Record, RowKey, RowKeyBytes};

/// One write to the checkpoint store. Applied in order, changes give `View::for_each_row`'s rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    PutRow(Record),
    DeleteRow(RowKey),
    Put(Bucket, Vec<u8>, Vec<u8>),
    Delete(Bucket, Vec<u8>),
}

pub(crate) enum ChangeKey<'a> {
    Row(RowKeyBytes),
    Other(&'a [u8]),
}

impl AsRef<[u8]> for ChangeKey<'_> {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Row(row) => row.as_ref(),
            Self::Other(key) => key,
        }
    }
}

impl Change {
    pub(crate) fn bucket(&self) -> Bucket {
        match self {
            Self::PutRow(_) | Self::DeleteRow(_) => Bucket::Key,
            Self::Put(bucket, ..) | Self::Delete(bucket, _) => *bucket,
        }
    }

    pub(crate) fn key(&self) -> ChangeKey<'_> {
        match self {
            Self::PutRow(record) => ChangeKey::Row(record.row_key().to_bytes()),
            Self::DeleteRow(row) => ChangeKey::Row(row.to_bytes()),
            Self::Put(_, key, _) | Self::Delete(_, key) => ChangeKey::Other(key),
        }
    }

    /// `None` deletes the row.
    pub(crate) fn value(&self) -> Option<&[u8]> {
        match self {
            Self::PutRow(record) => Some(record.row_value()),
            Self::Put(_, _, value) => Some(value),
            Self::DeleteRow(_) | Self::Delete(..) => None,
        }
    }

    /// The memory that it keeps alive while it waits for a checkpoint.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.key().as_ref().len() + self.value().map_or(0, <[u8]>::len)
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
