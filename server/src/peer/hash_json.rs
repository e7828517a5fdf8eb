//! The bodies of `/members/hashkv`. Unlike the gateway's JSON, they hold numbers as numbers.

use quorate_proto::etcdserverpb::{HashKvResponse, ResponseHeader};
use serde::{Deserialize, Serialize};

/// The request, and the header of the reply.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Revision {
    pub revision: i64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HashReply {
    header: Revision,
    hash: u32,
    compact_revision: i64,
    hash_revision: i64,
}

impl From<HashKvResponse> for HashReply {
    fn from(response: HashKvResponse) -> Self {
        let HashKvResponse { header, hash, compact_revision, hash_revision } = response;
        let header = Revision { revision: header.unwrap_or_default().revision };
        Self { header, hash, compact_revision, hash_revision }
    }
}

impl From<HashReply> for HashKvResponse {
    fn from(reply: HashReply) -> Self {
        let HashReply { header, hash, compact_revision, hash_revision } = reply;
        let header = Some(ResponseHeader { revision: header.revision, ..Default::default() });
        Self { header, hash, compact_revision, hash_revision }
    }
}
