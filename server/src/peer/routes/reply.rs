//! Whole answers on the peer port.

use std::fmt::Display;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use quorate_proto::RpcError;

use crate::peer::exchange::Answer;
use crate::peer::refusal;

pub(super) struct Rejection(Box<Answer>);

impl Rejection {
    pub(super) fn new(status: StatusCode, text: impl Display) -> Self {
        let mut answer = content("text/plain; charset=utf-8", format!("{text}\n").into());
        *answer.status_mut() = status;
        Self(answer.into())
    }

    pub(super) fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "404 page not found")
    }

    pub(super) fn unless_method(allowed: &Method, used: &Method) -> Result<(), Self> {
        if allowed == used {
            return Ok(());
        }
        let mut rejection = Self::new(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed");
        rejection.0.headers_mut().extend(allowed.as_str().parse().map(|name| (ALLOW, name)));
        Err(rejection)
    }

    pub(super) fn into_answer(self) -> Answer {
        *self.0
    }
}

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        let (status, text) = refusal::to_http(&error);
        Self::new(status, text)
    }
}

pub(super) fn content(kind: &'static str, body: Bytes) -> Answer {
    let mut answer = Answer::new(body);
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    answer
}

pub(super) fn json(value: &impl serde::Serialize) -> Answer {
    content("application/json", serde_json::to_vec(value).expect("plain data serializes").into())
}
