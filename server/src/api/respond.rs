//! Plain HTTP responses.

use std::convert::Infallible;
use std::fmt::Display;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{ALLOW, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Response, StatusCode};
use quorate_proto::Code;
use serde::Serialize;

use crate::net::{self, Body};

pub(crate) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

pub(super) fn with_body(status: StatusCode, kind: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

pub(crate) fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(net::empty());
    *response.status_mut() = status;
    response
}

pub(crate) fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = with_body(status, TEXT, net::full(text.into()));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn line(status: StatusCode, line: impl Display) -> Response<Body> {
    text(status, format!("{line}\n"))
}

pub(crate) fn json(status: StatusCode, json: impl Into<Bytes>) -> Response<Body> {
    with_body(status, JSON, net::full(json.into()))
}

/// Each item goes out at once, as one HTTP chunk.
pub(crate) fn json_stream(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response<Body> {
    with_body(StatusCode::OK, JSON, net::from_stream(chunks.map(Ok::<_, Infallible>)))
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("replies hold only strings, numbers, lists and structs")
}

pub(crate) fn to_json_line(value: &impl Serialize) -> Bytes {
    let mut line = to_json(value);
    line.push(b'\n');
    line.into()
}

pub(crate) fn not_found() -> Response<Body> {
    line(StatusCode::NOT_FOUND, "404 page not found")
}

/// `allowed` is the text of the `Allow` header.
pub(crate) fn refuse_other_methods(
    method: &Method,
    allowed: &'static str,
) -> Option<Response<Body>> {
    if allowed.split(',').any(|allowed| method == allowed) {
        return None;
    }
    let mut response = line(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed");
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    Some(response)
}

/// The mapping that `google.rpc.Code` documents.
pub(crate) fn status_for(code: Code) -> StatusCode {
    match code {
        Code::Ok => StatusCode::OK,
        Code::Cancelled => StatusCode::from_u16(499).expect("499 has three digits"),
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
            StatusCode::BAD_REQUEST
        }
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::Aborted => StatusCode::CONFLICT,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Unknown | Code::Internal | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
