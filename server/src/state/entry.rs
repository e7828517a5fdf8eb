//! Reading a committed entry, in any of the forms that etcd 3.4 to 3.7 log.

use bytes::Bytes;
use prost::Message;
use quorate_proto::MemberInfo;
use quorate_proto::etcdserverpb::internal_raft_request::Operation;
use quorate_proto::etcdserverpb::{InternalRaftRequest, RequestHeader, V2Request};
use quorate_proto::membershippb::{
    Attributes, ClusterMemberAttrSetRequest, ClusterVersionSetRequest,
};
use quorate_proto::raftpb::{ConfChange, ConfChangeType, Entry, EntryType};

use super::stray_bytes;
use super::v2_store::{V2_ADVICE, VERSION_PATH, member_with_attributes_at};

/// A committed entry that this member cannot apply. Skipping it would part this member's data
/// from the others', so the member must stop.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FatalEntry {
    #[error(
        "committed entry {index} cannot be read: {cause}. If a newer release wrote it, upgrade \
         this member; otherwise remove this member, move its --data-dir aside and add it again"
    )]
    Unreadable { index: u64, cause: String },
    #[error("committed entry {index} is the v2 write {method} {path:?}. {V2_ADVICE}")]
    V2Write { index: u64, method: String, path: String },
    /// Once the value has been mended, the entry can be applied after all.
    #[error("committed entry {index} cannot be applied, because {cause}")]
    NeedsValue { index: u64, cause: super::Unreadable },
}

pub(crate) enum Payload {
    /// A new leader's first entry, or one that changes nothing that quorate keeps.
    Nothing,
    Request(RequestHeader, Operation),
    ConfChange(ConfChange),
}

pub(crate) fn decode(entry: &Entry) -> Result<Payload, FatalEntry> {
    let data = entry.data.clone().unwrap_or_default();
    match EntryType::try_from(entry.r#type) {
        Ok(EntryType::EntryNormal) if data.is_empty() => Ok(Payload::Nothing),
        Ok(EntryType::EntryNormal) => decode_request(entry, data),
        Ok(EntryType::EntryConfChange) => {
            let change = ConfChange::decode(data).map_err(|error| unreadable(entry, error))?;
            ConfChangeType::try_from(change.r#type).map_err(|error| unreadable(entry, error))?;
            Ok(Payload::ConfChange(change))
        }
        _ => Err(unreadable(entry, format_args!("etcd logs no entries of type {}", entry.r#type))),
    }
}

/// A quota's alarm has its request ID beside the header as well as in it. That means the same to
/// every reader, and no etcd writes it.
pub(crate) fn as_quotas_alarm(request: InternalRaftRequest) -> InternalRaftRequest {
    InternalRaftRequest { id: request.header.as_ref().map_or(0, |header| header.id), ..request }
}

pub(super) fn is_quotas_alarm(entry: &Entry) -> bool {
    InternalRaftRequest::decode(entry.data()).is_ok_and(|it| it.id != 0 && it.header.is_some())
}

fn decode_request(entry: &Entry, data: Bytes) -> Result<Payload, FatalEntry> {
    // A v2 request either fails to decode as this, or its method passes for the `v2` field.
    let failure = match stray_bytes::decode("etcdserverpb.InternalRaftRequest", &data) {
        Ok(InternalRaftRequest { operation: None | Some(Operation::V2(_)), .. }) => {
            unreadable(entry, "it holds an unknown operation")
        }
        Ok(InternalRaftRequest { header, id, operation: Some(operation) }) => {
            let header = header.unwrap_or_default();
            let id = if id == 0 { header.id } else { id };
            return Ok(Payload::Request(RequestHeader { id, ..header }, operation));
        }
        Err(error) => unreadable(entry, error),
    };
    let Ok::<V2Request, _>(request) = stray_bytes::decode("etcdserverpb.V2Request", &data) else {
        return Err(failure);
    };
    let operation = match (&*request.method, member_with_attributes_at(&request.path)) {
        // A quorum read, and the tick that expires v2 keys.
        ("QGET" | "SYNC", _) => return Ok(Payload::Nothing),
        ("PUT", Some(member_id)) => {
            let MemberInfo { name, client_urls, .. } =
                serde_json::from_str(&request.val).map_err(|error| unreadable(entry, error))?;
            let member_attributes = Some(Attributes { name, client_urls });
            let request = ClusterMemberAttrSetRequest { member_id, member_attributes };
            Operation::ClusterMemberAttrSet(request)
        }
        ("PUT", None) if request.path == VERSION_PATH => {
            Operation::ClusterVersionSet(ClusterVersionSetRequest { ver: request.val })
        }
        ("PUT" | "POST" | "DELETE", _) => {
            let V2Request { method, path, .. } = request;
            return Err(FatalEntry::V2Write { index: entry.index, method, path });
        }
        _ => return Err(failure),
    };
    Ok(Payload::Request(RequestHeader { id: request.id, ..RequestHeader::default() }, operation))
}

fn unreadable(entry: &Entry, cause: impl ToString) -> FatalEntry {
    // The path to a fault deep in a nested txn can run to many kilobytes.
    let cause = cause.to_string().rsplit(": ").next().unwrap_or_default().to_owned();
    FatalEntry::Unreadable { index: entry.index, cause }
}
