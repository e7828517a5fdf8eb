//! One request to a peer and its whole answer, and the ways in which that fails.

use std::fmt::Display;

use bytes::Bytes;
use http::{Method, Request, Response};
use quorate_proto::RpcError;

use super::handshake::excerpt;
use crate::net::{self, Body, HttpClient, HttpError, Url};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    /// The peer's considered answer, which another attempt would not change.
    #[error(transparent)]
    Refused(RpcError),
    /// The peer certainly did nothing: it was not reached, or is not the one to ask.
    #[error("{0}")]
    NotTaken(String),
    /// No answer, or none that makes sense. The text names the URL and the cause.
    #[error("{0}")]
    Failed(String),
}

impl PeerError {
    pub(super) fn at(url: &Url, cause: impl Display) -> Self {
        Self::Failed(format!("{url}: {cause}"))
    }

    pub(super) fn unexpected(url: &Url, answer: &Answer) -> Self {
        Self::at(url, format_args!("it answered {}: {:?}", answer.status(), excerpt(answer.body())))
    }
}

impl From<HttpError> for PeerError {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Dial(_) => Self::NotTaken(error.to_string()),
            HttpError::Broken { .. } => Self::Failed(error.to_string()),
        }
    }
}

pub(super) type Answer = Response<Bytes>;

pub(super) fn request(method: Method, path: &str, body: Body) -> Result<Request<Body>, PeerError> {
    let request = Request::builder().method(method).uri(path).body(body);
    request.map_err(|cause| PeerError::Failed(format!("{path:?}: {cause}")))
}

pub(super) async fn exchange(
    http: &HttpClient,
    url: &Url,
    request: Request<Body>,
    max_answer_bytes: usize,
) -> Result<Answer, PeerError> {
    let response = http.request(url, request).await;
    let (head, body) = response.map_err(PeerError::from)?.into_parts();
    let body = net::read_limited(body, max_answer_bytes).await;
    Ok(Response::from_parts(head, body.map_err(|cause| PeerError::at(url, cause))?))
}
