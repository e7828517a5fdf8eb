//! Hands the requests under `/v2` to whoever answers them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::respond;
use crate::net::{Body, BoxError, ConnectionInfo};

pub(crate) enum V2Route {
    /// `--enable-v2=false`.
    Off,
    /// `grpc-proxy`, which has no such flag.
    Absent,
    To(Arc<dyn V2Handler>),
}

/// A member answers from a view over its own v3 service, and a proxy forwards.
pub(crate) trait V2Handler: Send + Sync + 'static {
    /// Gets each request under `/v2` as it arrived, its body unread. Dropping the future or the
    /// response's body means that the client has hung up.
    fn handle<'a>(
        &'a self,
        request: Request<Body>,
        connection: &'a ConnectionInfo,
    ) -> BoxFuture<'a, Response<Body>>;
}

impl V2Route {
    pub(super) async fn serve(
        &self,
        connection: &ConnectionInfo,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let advice = match self {
            Self::Off => "the v2 API is off: start with --enable-v2=true",
            Self::Absent => "grpc-proxy has no v2 API: use a proxy with --proxy=on",
            Self::To(handler) => {
                let request = request.map(|body| body.map_err(BoxError::from).boxed_unsync());
                return handler.handle(request, connection).await;
            }
        };
        respond::line(StatusCode::NOT_FOUND, advice)
    }
}
