//! The requests that clients and the operator make, and their log entries.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_proto::MemberInfo;
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{self as pb, request_op};
use quorate_proto::raftpb::{ConfChange, ConfChangeType, Entry, EntryType};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;

use super::checker::{Checker, Moment};
use super::rejoin::host_of;
use crate::state::Record;

pub(super) const LEASE_TTL: Duration = Duration::from_secs(3);
const KEYS: u8 = 5;

/// A write's value, and a granted lease's ID, are the call's ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Get {
        key: u8,
    },
    Put {
        key: u8,
        lease: i64,
    },
    Swap {
        key: u8,
        expected: i64,
    },
    Delete {
        key: u8,
    },
    Compact {
        revision: i64,
    },
    Grant,
    Renew {
        lease: i64,
    },
    Expire {
        lease: i64,
    },
    /// A read of nothing, which shows that the member is up to date.
    Linearize,
    AddLearner(u64),
    Promote(u64),
    Remove(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub id: u64,
    pub request: Request,
    pub began: Moment,
    /// The furthest that any call had reached in the log when this one began.
    pub finished_index: u64,
}

impl Request {
    pub(super) fn random(rng: &mut StdRng, checker: &Checker) -> Self {
        let key = rng.random_range(1..=KEYS);
        let lease = checker.leases.keys().copied().choose(rng).unwrap_or(0);
        match rng.random_range(0..40) {
            0..12 => Self::Get { key },
            12..20 => Self::Put { key, lease: 0 },
            20..22 => Self::Put { key, lease },
            22..26 => Self::Swap { key, expected: checker.mod_revision(key) },
            26..28 => Self::Delete { key },
            28 => Self::Compact { revision: (checker.revision() - rng.random_range(0..20)).max(1) },
            29 => Self::Grant,
            _ => Self::Renew { lease },
        }
    }

    /// `None` for a request that does not go through the log.
    pub(super) fn entry(self, id: u64) -> Option<Entry> {
        let put = |key, lease| {
            let value = Bytes::copy_from_slice(&id.to_be_bytes());
            pb::PutRequest { key: vec![key].into(), value, lease, ..Default::default() }
        };
        let operation = match self {
            Self::Get { .. } | Self::Renew { .. } | Self::Linearize => return None,
            Self::Put { key, lease } => Operation::Put(put(key, lease)),
            Self::Swap { key, expected } => Operation::Txn(pb::TxnRequest {
                compare: vec![pb::Compare {
                    key: vec![key].into(),
                    target: CompareTarget::Mod as i32,
                    target_union: Some(TargetUnion::ModRevision(expected)),
                    ..Default::default()
                }],
                success: vec![pb::RequestOp {
                    request: Some(request_op::Request::RequestPut(put(key, 0))),
                }],
                failure: Vec::new(),
            }),
            Self::Delete { key } => Operation::DeleteRange(pb::DeleteRangeRequest {
                key: vec![key].into(),
                ..Default::default()
            }),
            Self::Compact { revision } => {
                Operation::Compaction(pb::CompactionRequest { revision, physical: false })
            }
            Self::Grant => Operation::LeaseGrant(pb::LeaseGrantRequest {
                id: id as i64,
                ttl: LEASE_TTL.as_secs() as i64,
            }),
            Self::Expire { lease } => Operation::LeaseRevoke(pb::LeaseRevokeRequest { id: lease }),
            Self::AddLearner(member) => {
                let learner = MemberInfo { is_learner: true, ..member_info(member) };
                return Some(conf_change(id, ConfChangeType::ConfChangeAddLearnerNode, &learner));
            }
            Self::Promote(member) => {
                let promoted = MemberInfo { id: member, is_promote: true, ..Default::default() };
                return Some(conf_change(id, ConfChangeType::ConfChangeAddNode, &promoted));
            }
            Self::Remove(member) => {
                return Some(conf_change(
                    id,
                    ConfChangeType::ConfChangeRemoveNode,
                    &member_info(member),
                ));
            }
        };
        let header = Some(pb::RequestHeader { id, ..Default::default() });
        let payload = pb::InternalRaftRequest { header, id: 0, operation: Some(operation) };
        Some(Entry { data: Some(payload.encode_to_vec().into()), ..Default::default() })
    }
}

fn conf_change(id: u64, kind: ConfChangeType, member: &MemberInfo) -> Entry {
    let context = Some(member.to_json().into());
    let change = ConfChange { id, r#type: kind as i32, node_id: member.id, context };
    let data = Some(change.encode_to_vec().into());
    Entry { r#type: EntryType::EntryConfChange as i32, data, ..Default::default() }
}

pub(super) fn member_info(id: u64) -> MemberInfo {
    let peer_urls = vec![format!("http://m{}:2380", host_of(id))];
    MemberInfo { id, peer_urls, ..Default::default() }
}

pub(super) fn value_of(record: &Record) -> u64 {
    u64::from_be_bytes(record.value().try_into().expect("every value is a call's ID"))
}
