//! How errors cross the peer routes. etcd reads the status, and for some errors the text.

use http::StatusCode;
use quorate_proto::RpcError;
use quorate_proto::error::*;

/// With a 403, this stops the member that reads it.
pub(super) const REMOVED_SENDER: &str = "cannot process message from removed member";

const REFUSALS: [(RpcError, StatusCode, &str); 14] = [
    (LEASE_NOT_FOUND, StatusCode::NOT_FOUND, "lease not found"),
    (MEMBER_NOT_FOUND, StatusCode::NOT_FOUND, "membership: ID not found"),
    (
        LEARNER_NOT_READY,
        StatusCode::PRECONDITION_FAILED,
        "etcdserver: can only promote a learner member which is in sync with leader",
    ),
    (
        MEMBER_NOT_LEARNER,
        StatusCode::PRECONDITION_FAILED,
        "membership: can only promote a learner member",
    ),
    (CLUSTER_ID_MISMATCH, StatusCode::PRECONDITION_FAILED, "cluster ID mismatch"),
    (COMPACTED, StatusCode::BAD_REQUEST, "mvcc: required revision has been compacted"),
    (FUTURE_REVISION, StatusCode::BAD_REQUEST, "mvcc: required revision is a future revision"),
    (PERMISSION_DENIED, StatusCode::INTERNAL_SERVER_ERROR, "auth: permission denied"),
    (INVALID_AUTH_TOKEN, StatusCode::INTERNAL_SERVER_ERROR, "auth: invalid auth token"),
    (USER_EMPTY, StatusCode::INTERNAL_SERVER_ERROR, "auth: user name is empty"),
    (USER_NOT_FOUND, StatusCode::INTERNAL_SERVER_ERROR, "auth: user not found"),
    (AUTH_OLD_REVISION, StatusCode::INTERNAL_SERVER_ERROR, "auth: revision in header is old"),
    (UNHEALTHY, StatusCode::INTERNAL_SERVER_ERROR, "etcdserver: unhealthy cluster"),
    (
        MEMBER_NOT_ENOUGH_STARTED,
        StatusCode::INTERNAL_SERVER_ERROR,
        "etcdserver: re-configuration failed due to not enough started members",
    ),
];

pub(super) fn to_http(error: &RpcError) -> (StatusCode, &str) {
    if let Some((_, status, text)) = REFUSALS.iter().find(|(known, ..)| known == error) {
        return (*status, text);
    }
    let is_timeout = error.message.starts_with(&*TIMEOUT.message);
    let status =
        if is_timeout { StatusCode::REQUEST_TIMEOUT } else { StatusCode::INTERNAL_SERVER_ERROR };
    (status, &error.message)
}

/// `None` for an answer that another attempt, or another member, might improve on.
pub(super) fn from_http(status: StatusCode, text: &str) -> Option<RpcError> {
    let found = REFUSALS.into_iter().find(|known| known.1 == status && text.contains(known.2));
    found.map(|(error, ..)| error)
}
