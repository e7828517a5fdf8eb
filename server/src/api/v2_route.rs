//! Hands the requests under `/v2` to whoever answers them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;

use super::connection::RequestBody;
use super::{Api, admission, respond};
use crate::insight::{Call, Load};
use crate::net::{Body, BoxError};
use crate::service::Caller;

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
}

impl Api {
    pub(super) async fn serve_v2(
        self: &Arc<Self>,
        caller: Caller,
        request: Request<RequestBody>,
    ) -> Response<Body> {
        let advice = match &self.v2 {
            V2Route::Off => "the v2 API is off: start with --enable-v2=true",
            V2Route::Absent => "grpc-proxy has no v2 API: use a proxy with --proxy=on",
            V2Route::To(handler) => return self.admit_to(&**handler, caller, request).await,
        };
        respond::line(StatusCode::NOT_FOUND, advice)
    }

    async fn admit_to(
        self: &Arc<Self>,
        handler: &dyn V2Handler,
        caller: Caller,
        request: Request<RequestBody>,
    ) -> Response<Body> {
        let query_bytes = request.uri().query().map_or(0, str::len);
        let path = request.uri().path().as_bytes().into();
        let tab = Arc::new(Tab { api: self.clone(), caller: caller.clone(), path });
        tab.count(Load::of_request(query_bytes, Duration::ZERO));
        let _room = match admission::admit(&caller.party, query_bytes) {
            Ok(room) => room,
            Err(refusal) => {
                self.counters().iter().for_each(|it| it.count_refusal(&caller, &refusal));
                let body = respond::to_json_line(
                    &serde_json::json!({"errorCode": 300, "message": refusal.message}),
                );
                return respond::json(StatusCode::TOO_MANY_REQUESTS, body);
            }
        };
        let is_watch = request.uri().query().is_some_and(|query| query.contains("wait="));
        let began = Instant::now();
        let response = handler.handle(caller, request.map(|body| counted(tab.clone(), body))).await;
        if !is_watch {
            tab.count(Load { requests: 0, ..Load::of_request(0, began.elapsed()) });
        }
        response.map(|body| counted(tab, body))
    }
}

/// Whose request it is. Its path stands for its key.
struct Tab {
    api: Arc<Api>,
    caller: Caller,
    path: Vec<u8>,
}

impl Tab {
    fn count(&self, load: Load) {
        self.api
            .counters()
            .iter()
            .for_each(|it| it.count(&self.caller, Call::V2, &[&self.path], load));
    }
}

fn counted(
    tab: Arc<Tab>,
    body: impl http_body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
) -> Body {
    body.inspect_frame(move |frame| {
        let bytes = frame.data_ref().map_or(0, Bytes::len);
        tab.caller.party.note_bytes(bytes);
        tab.count(Load::of_reply(bytes));
    })
    .boxed_unsync()
}
