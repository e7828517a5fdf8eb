//! The peer routes by which members find and join each other. Bodies are JSON.

use bytes::Bytes;
use quorate_proto::MemberInfo;
use serde::{Deserialize, Serialize};

pub(crate) const STANDING_ROUTE: &str = "auto/standing";
pub(crate) const JOIN_ROUTE: &str = "auto/join";
pub(crate) const PROMOTE_ROUTE: &str = "auto/promote";

/// The note that holds the founders as a JSON list, on each of them.
pub(crate) const FOUNDERS_NOTE: &str = "founders";

/// The note that holds the ID of a member that added itself, and so promotes itself too.
pub(crate) const SELF_JOINED_NOTE: &str = "self-joined";

/// A member and the nonce of its empty data directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Founder {
    pub id: u64,
    pub nonce: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub(crate) enum Standing {
    /// It has no data, and its flags give this ID.
    Empty { founder: Founder, cluster_id: u64 },
    Running {
        founders: Vec<Founder>,
        has_quorum: bool,
        /// `None` from a release that does not mix nonces into it.
        cluster_id: Option<u64>,
        /// Whether it has more than its own flag to go by. `None` from a release that checks no token.
        knows_token: Option<bool>,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub name: String,
    pub peer_urls: Vec<String>,
    /// The new ID follows from it, so applying twice adds one member.
    pub nonce: String,
    /// `None` from a release that does not send it.
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub(crate) enum Verdict {
    Admitted { member_id: u64, cluster_id: u64, members: Vec<MemberInfo>, version: String },
    NotNow { reason: String },
    OtherToken,
}

pub(crate) fn to_json(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("strings and numbers always serialize").into()
}
