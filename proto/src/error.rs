//! The errors that clients match on. Codes and texts are etcd's, to the letter.

use std::borrow::Cow;
use std::fmt;

pub use tonic::Code;

/// A refusal as the client sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RpcError {
    pub code: Code,
    pub message: Cow<'static, str>,
}

impl RpcError {
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into() }
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RpcError {}

macro_rules! catalogue {
    ($($name:ident = $code:ident, $text:literal;)*) => {$(
        pub const $name: RpcError = RpcError {
            code: Code::$code,
            message: Cow::Borrowed(concat!("etcdserver: ", $text)),
        };
    )*};
}

catalogue! {
    CANCELED = Cancelled, "request canceled";
    WATCH_CANCELED = Cancelled, "watch canceled";
    CORRUPT = DataLoss, "corrupt cluster";
    AUTH_NOT_ENABLED = FailedPrecondition, "authentication is not enabled";
    BAD_LEADER_TRANSFEREE = FailedPrecondition, "bad leader transferee";
    CLUSTER_ID_MISMATCH = FailedPrecondition, "cluster ID mismatch";
    CLUSTER_VERSION_UNAVAILABLE = FailedPrecondition, "cluster version not found during downgrade";
    DOWNGRADE_IN_PROCESS = FailedPrecondition, "cluster has a downgrade job in progress";
    LEARNER_NOT_READY = FailedPrecondition, "can only promote a learner member which is in sync with leader";
    LEASE_EXISTS = FailedPrecondition, "lease already exists";
    MEMBER_EXISTS = FailedPrecondition, "member ID already exist";
    MEMBER_NOT_ENOUGH_STARTED = FailedPrecondition, "re-configuration failed due to not enough started members";
    MEMBER_NOT_LEARNER = FailedPrecondition, "can only promote a learner member";
    NOT_CAPABLE = FailedPrecondition, "not capable";
    NOT_LEADER = FailedPrecondition, "not leader";
    NOT_SUPPORTED_FOR_LEARNER = FailedPrecondition, "rpc not supported for learner";
    PEER_URL_EXISTS = FailedPrecondition, "Peer URLs already exists";
    PERMISSION_NOT_GRANTED = FailedPrecondition, "permission is not granted to the role";
    ROLE_EXISTS = FailedPrecondition, "role name already exists";
    ROLE_NOT_FOUND = FailedPrecondition, "role name not found";
    ROLE_NOT_GRANTED = FailedPrecondition, "role is not granted to the user";
    ROOT_ROLE_MISSING = FailedPrecondition, "root user does not have root role";
    ROOT_USER_MISSING = FailedPrecondition, "root user does not exist";
    TOO_MANY_LEARNERS = FailedPrecondition, "too many learner members in cluster";
    USER_EXISTS = FailedPrecondition, "user name already exists";
    USER_NOT_FOUND = FailedPrecondition, "user name not found";
    AUTH_FAILED = InvalidArgument, "authentication failed, invalid user ID or password";
    AUTH_OLD_REVISION = InvalidArgument, "revision of auth store is old";
    DUPLICATE_KEY = InvalidArgument, "duplicate key given in txn request";
    EMPTY_KEY = InvalidArgument, "key is not provided";
    INVALID_AUTH_MANAGEMENT = InvalidArgument, "invalid auth management";
    INVALID_DOWNGRADE_TARGET_VERSION = InvalidArgument, "invalid downgrade target version";
    INVALID_SORT_OPTION = InvalidArgument, "invalid sort option";
    KEY_NOT_FOUND = InvalidArgument, "key not found";
    LEASE_PROVIDED = InvalidArgument, "lease is provided";
    MEMBER_BAD_URLS = InvalidArgument, "given member URLs are invalid";
    PERMISSION_NOT_GIVEN = InvalidArgument, "permission not given";
    REQUEST_TOO_LARGE = InvalidArgument, "request is too large";
    ROLE_EMPTY = InvalidArgument, "role name is empty";
    TOO_MANY_OPS = InvalidArgument, "too many operations in txn request";
    USER_EMPTY = InvalidArgument, "user name is empty";
    VALUE_PROVIDED = InvalidArgument, "value is provided";
    WRONG_DOWNGRADE_VERSION_FORMAT = InvalidArgument, "wrong downgrade target version format";
    LEASE_NOT_FOUND = NotFound, "requested lease not found";
    MEMBER_NOT_FOUND = NotFound, "member not found";
    COMPACTED = OutOfRange, "mvcc: required revision has been compacted";
    FUTURE_REVISION = OutOfRange, "mvcc: required revision is a future revision";
    LEASE_TTL_TOO_LARGE = OutOfRange, "too large lease TTL";
    PERMISSION_DENIED = PermissionDenied, "permission denied";
    NO_SPACE = ResourceExhausted, "mvcc: database space exceeded";
    TOO_MANY_REQUESTS = ResourceExhausted, "too many requests";
    INVALID_AUTH_TOKEN = Unauthenticated, "invalid auth token";
    NO_LEADER = Unavailable, "no leader";
    STOPPED = Unavailable, "server stopped";
    TIMEOUT = Unavailable, "request timed out";
    TIMEOUT_DUE_TO_LEADER_FAIL = Unavailable, "request timed out, possibly due to previous leader failure";
    UNHEALTHY = Unavailable, "unhealthy cluster";
    TIMEOUT_LEADER_TRANSFER = Unknown, "request timed out, leader transfer took too long";
}
