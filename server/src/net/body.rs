//! The one body type of the HTTP requests and responses that we send, and reading one whole.

use std::pin::pin;

use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use quorate_proto::RpcError;

use crate::service::Party;
use crate::service::shares::Unfinished;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;

pub(crate) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

pub(crate) fn empty() -> Body {
    Body::default()
}

/// Each item goes out as one chunk.
pub(crate) fn from_stream<E: Into<BoxError> + 'static>(
    chunks: impl futures_util::Stream<Item = Result<Bytes, E>> + Send + 'static,
) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data).map_err(Into::into)).boxed_unsync()
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadBodyError {
    #[error("the body is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("the body broke off: {0}")]
    Broken(BoxError),
    #[error("{0}")]
    NoRoom(RpcError),
}

/// Reads a whole body. One that announces more than `limit` bytes is refused unread.
pub(crate) async fn read_limited(
    body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    limit: usize,
) -> Result<Bytes, ReadBodyError> {
    read(body, limit, None).await
}

/// Like `read_limited`, for a client's request: it counts as `Unfinished` until it is whole.
pub(crate) async fn read_request(
    party: &Party,
    body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    limit: usize,
) -> Result<Bytes, ReadBodyError> {
    read(body, limit, Some(Unfinished::of(party))).await
}

async fn read(
    body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    limit: usize,
    mut share: Option<Unfinished>,
) -> Result<Bytes, ReadBodyError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(ReadBodyError::TooLarge(limit));
    }
    let mut body = pin!(body);
    let mut whole = BytesMut::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ReadBodyError::Broken(error.into()))?;
        let Some(data) = frame.data_ref() else { continue };
        if whole.len() + data.len() > limit {
            return Err(ReadBodyError::TooLarge(limit));
        }
        whole.extend_from_slice(data);
        if let Some(share) = &mut share {
            share.grow_to(whole.len()).map_err(ReadBodyError::NoRoom)?;
        }
    }
    Ok(whole.freeze())
}
