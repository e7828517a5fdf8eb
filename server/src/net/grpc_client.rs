use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use quorate_proto::{Method, RpcError};

use super::{Dialer, Url};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The server certainly did not get the call.
    #[error("{0}")]
    NotSent(String),
    /// The connection failed, and the server may have acted on the call.
    #[error("{0}")]
    Broken(String),
    /// The server's answer.
    #[error(transparent)]
    Status(RpcError),
}

/// Dials on the first call, and again after the connection is lost.
#[derive(Clone)]
pub(crate) struct GrpcClient;

impl GrpcClient {
    pub(crate) fn new(_dialer: Dialer, _url: Url) -> Self {
        Self
    }

    pub(crate) async fn unary(
        &self,
        _method: Method,
        _metadata: HeaderMap,
        _request: Bytes,
    ) -> Result<Bytes, CallError> {
        todo!()
    }

    /// Returns once the call is on its way. Dropping the replies cancels it.
    pub(crate) async fn stream(
        &self,
        _method: Method,
        _metadata: HeaderMap,
        _requests: BoxStream<'static, Bytes>,
    ) -> Result<BoxStream<'static, Result<Bytes, CallError>>, CallError> {
        todo!()
    }
}
