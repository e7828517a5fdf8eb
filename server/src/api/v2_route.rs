//! Hands the requests under `/v2` to whoever answers them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;

use super::connection::RequestBody;
use super::{admission, respond};
use crate::net::{Body, BoxError};
use crate::service::{Caller, Party};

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
    fn handle(&self, caller: Caller, request: Request<Body>) -> BoxFuture<'_, Response<Body>>;

    /// The token that these credentials were lately exchanged for.
    fn token_for(&self, _credentials: &str) -> Option<Arc<str>> {
        None
    }
}

impl V2Route {
    pub(super) fn token_for(&self, credentials: &str) -> Option<Arc<str>> {
        let Self::To(handler) = self else { return None };
        handler.token_for(credentials)
    }

    pub(super) async fn serve(
        &self,
        caller: Caller,
        request: Request<RequestBody>,
    ) -> Response<Body> {
        let advice = match self {
            Self::Off => "the v2 API is off: start with --enable-v2=true",
            Self::Absent => "grpc-proxy has no v2 API: use a proxy with --proxy=on",
            Self::To(handler) => return admit_to(&**handler, caller, request).await,
        };
        respond::line(StatusCode::NOT_FOUND, advice)
    }
}

async fn admit_to(
    handler: &dyn V2Handler,
    caller: Caller,
    request: Request<RequestBody>,
) -> Response<Body> {
    let party = caller.party.clone();
    let _room = match admission::admit(&party, request.uri().query().map_or(0, str::len)) {
        Ok(room) => room,
        Err(refusal) => {
            let body = respond::to_json_line(
                &serde_json::json!({"errorCode": 300, "message": refusal.message}),
            );
            return respond::json(StatusCode::TOO_MANY_REQUESTS, body);
        }
    };
    let response = handler.handle(caller, request.map(|body| counted(party.clone(), body))).await;
    response.map(|body| counted(party, body))
}

fn counted(
    party: Party,
    body: impl http_body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
) -> Body {
    body.inspect_frame(move |frame| party.note_bytes(frame.data_ref().map_or(0, Bytes::len)))
        .boxed_unsync()
}
