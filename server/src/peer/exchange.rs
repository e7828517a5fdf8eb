//! One request to a peer and its whole answer, and the ways in which that fails.

use std::fmt::Display;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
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

pub(crate) type Answer = Response<Bytes>;

/// What carries a call to a peer URL, and its answer back.
pub(crate) trait Exchange: Send + Sync {
    /// Looks the host up, so that a call that follows need not.
    fn prepare<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, ()>;

    fn exchange<'a>(
        &'a self,
        url: &'a Url,
        request: Request<Bytes>,
        max_answer_bytes: usize,
    ) -> BoxFuture<'a, Result<Answer, PeerError>>;
}

impl Exchange for HttpClient {
    fn prepare<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, ()> {
        self.dialer().prepare(url).boxed()
    }

    fn exchange<'a>(
        &'a self,
        url: &'a Url,
        request: Request<Bytes>,
        max_answer_bytes: usize,
    ) -> BoxFuture<'a, Result<Answer, PeerError>> {
        exchange(self, url, request.map(net::full), max_answer_bytes).boxed()
    }
}

pub(super) fn request<B>(method: Method, path: &str, body: B) -> Result<Request<B>, PeerError> {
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
