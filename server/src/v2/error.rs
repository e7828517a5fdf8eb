//! The errors of `/v2/keys`. Codes, texts and statuses are etcd's.

use http::{Response, StatusCode};
use quorate_proto::{Code, RpcError, error};
use serde::Serialize;

use super::INDEX;
use crate::api::respond;
use crate::net::Body;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fault {
    code: u16,
    status: StatusCode,
    message: &'static str,
}

macro_rules! faults {
    ($($name:ident = $code:literal, $status:ident, $message:literal;)*) => {$(
        pub(super) const $name: Fault =
            Fault { code: $code, status: StatusCode::$status, message: $message };
    )*};
}

faults! {
    NOT_FOUND = 100, NOT_FOUND, "Key not found";
    COMPARE_FAILED = 101, PRECONDITION_FAILED, "Compare failed";
    NOT_A_FILE = 102, FORBIDDEN, "Not a file";
    NOT_A_DIRECTORY = 104, BAD_REQUEST, "Not a directory";
    EXISTS = 105, PRECONDITION_FAILED, "Key already exists";
    ROOT_IS_READ_ONLY = 107, BAD_REQUEST, "Root is read only";
    NOT_EMPTY = 108, FORBIDDEN, "Directory not empty";
    UNAUTHORIZED = 110, UNAUTHORIZED, "The request requires user authentication";
    PREV_VALUE_REQUIRED = 201, BAD_REQUEST, "PrevValue is Required in POST form";
    BAD_TTL = 202, BAD_REQUEST, "The given TTL in POST form is not a number";
    BAD_INDEX = 203, BAD_REQUEST, "The given index in POST form is not a number";
    BAD_FIELD = 209, BAD_REQUEST, "Invalid field";
    BAD_FORM = 210, BAD_REQUEST, "Invalid POST form";
    TOO_LARGE = 210, PAYLOAD_TOO_LARGE, "Invalid POST form";
    VALUE_ON_REFRESH = 211, BAD_REQUEST, "Value provided on refresh";
    REFRESH_WITHOUT_TTL = 212, BAD_REQUEST, "A TTL must be provided on refresh";
    INTERNAL = 300, INTERNAL_SERVER_ERROR, "Raft Internal Error";
    // v2 clients report any 5xx as "no leader", and would hide the cause.
    MIXED_CLUSTER = 300, FORBIDDEN, "Raft Internal Error";
    HISTORY_CLEARED = 401, BAD_REQUEST, "The event in requested index is outdated and cleared";
}

impl Fault {
    pub(super) fn because(self, cause: impl ToString) -> KeyError {
        self.at(0, cause)
    }

    pub(super) fn at(self, index: i64, cause: impl ToString) -> KeyError {
        KeyError::V2 { fault: self, cause: cause.to_string(), index }
    }
}

#[derive(Debug)]
pub(super) enum KeyError {
    V2 { fault: Fault, cause: String, index: i64 },
    V3(RpcError),
}

pub(super) type KeyResult<T> = Result<T, KeyError>;

impl From<RpcError> for KeyError {
    fn from(error: RpcError) -> Self {
        Self::V3(error)
    }
}

pub(super) const NO_CREDENTIALS: &str = "Insufficient credentials";

pub(super) fn is_about_credentials(refusal: &RpcError) -> bool {
    matches!(refusal.code, Code::PermissionDenied | Code::Unauthenticated)
        || [error::USER_EMPTY, error::USER_NOT_FOUND, error::AUTH_FAILED, error::AUTH_OLD_REVISION]
            .contains(refusal)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    error_code: u16,
    message: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    cause: &'a str,
    index: i64,
}

impl KeyError {
    pub(super) fn v3(&self) -> Option<&RpcError> {
        if let Self::V3(error) = self { Some(error) } else { None }
    }

    pub(super) fn to_response(&self) -> Response<Body> {
        let (fault, cause, index) = match self {
            Self::V2 { fault, cause, index } => (*fault, cause.as_str(), *index),
            Self::V3(v3) if is_about_credentials(v3) => (UNAUTHORIZED, NO_CREDENTIALS, 0),
            Self::V3(v3) if *v3 == error::REQUEST_TOO_LARGE => (TOO_LARGE, &*v3.message, 0),
            Self::V3(v3) if *v3 == error::LEASE_TTL_TOO_LARGE => (BAD_TTL, &*v3.message, 0),
            Self::V3(v3) if *v3 == error::TOO_MANY_REQUESTS => (
                Fault {
                    status: StatusCode::TOO_MANY_REQUESTS,
                    message: "Too many requests",
                    ..INTERNAL
                },
                &*v3.message,
                0,
            ),
            Self::V3(v3) => (INTERNAL, &*v3.message, 0),
        };
        let report = Report { error_code: fault.code, message: fault.message, cause, index };
        let mut response = respond::json(fault.status, respond::to_json_line(&report));
        response.headers_mut().insert(INDEX, index.into());
        response
    }
}
