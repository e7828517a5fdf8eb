//! Responses. Each has the headers that confine the browser.

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use serde_json::json;

use super::{Answer, Failure};

pub(super) type Reply = Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

const CONFINEMENT: [(&str, &str); 6] = [
    (
        "content-security-policy",
        // With no trusted types, the browser itself refuses to turn any string into markup.
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

pub(super) fn file(content_type: &'static str, text: &'static str) -> Reply {
    confined(StatusCode::OK, content_type, text)
}

pub(super) fn answer(outcome: Result<Answer, Failure>) -> Reply {
    let failed = |status, text: &str| confined(status, JSON, json!({ "error": text }).to_string());
    match outcome {
        Ok(Answer::Json(value)) => confined(StatusCode::OK, JSON, value.to_string()),
        Ok(Answer::Bytes(bytes)) => confined(StatusCode::OK, "application/octet-stream", bytes),
        Err(Failure::UnknownQuestion) => failed(StatusCode::NOT_FOUND, "no such question"),
        Err(Failure::BadQuestion(text)) => failed(StatusCode::BAD_REQUEST, &text),
        Err(Failure::Cluster(text)) => failed(StatusCode::BAD_GATEWAY, &text),
    }
}

pub(super) fn refusal(status: StatusCode, advice: &str) -> Reply {
    let mut reply = confined(status, TEXT, format!("{advice}\n"));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET"));
    }
    reply
}

pub(super) fn redirect(path: &str) -> Reply {
    let mut reply = confined(StatusCode::TEMPORARY_REDIRECT, TEXT, "");
    reply.headers_mut().extend(HeaderValue::from_str(path).map(|path| (LOCATION, path)));
    reply
}

fn confined(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Full::new(body.into()));
    *reply.status_mut() = status;
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, value) in CONFINEMENT {
        headers.insert(name, HeaderValue::from_static(value));
    }
    reply
}
