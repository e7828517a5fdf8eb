//! A member's `/v2` routes.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tokio::time::timeout;

use super::error::{self, KeyError, KeyResult};
use super::key_write::{Turns, write};
use super::layout::Action;
use super::listing_room::ListingRoom;
use super::login::{Logins, is_stale_login};
use super::request::KeyRequest;
use super::v3_client::V3Client;
use super::watch::Watch;
use super::{
    CLUSTER_ID, INDEX, RAFT_INDEX, RAFT_TERM, V2Host, expiry, has_content_type, members, read,
    stats,
};
use crate::api::{ApiSettings, BODY_TIMEOUT, V2Handler, respond};
use crate::net::{self, Body, ReadBodyError};
use crate::service::{Caller, Party, Service};

pub(crate) struct V2View {
    service: Arc<dyn Service>,
    host: Arc<dyn V2Host>,
    logins: Logins,
    turns: Turns,
    max_body_bytes: usize,
    started: SystemTime,
}

#[derive(Clone, Copy)]
enum Route<'a> {
    Keys(&'a str),
    Members(&'a str),
    Machines,
    SelfStats,
    LeaderStats,
}

impl<'a> Route<'a> {
    /// With the methods that it takes.
    fn at(path: &'a str) -> Option<(Self, &'static str)> {
        let path = path.strip_prefix("/v2/")?;
        Some(match path.split_once('/').unwrap_or((path, "")) {
            ("keys", key) => (Self::Keys(key), "HEAD,GET,PUT,POST,DELETE"),
            ("members", id) => (Self::Members(id), "GET,POST,DELETE,PUT"),
            ("machines", "") => (Self::Machines, "GET,HEAD"),
            ("stats", "self") => (Self::SelfStats, "GET"),
            ("stats", "leader") => (Self::LeaderStats, "GET"),
            _ => return None,
        })
    }
}

impl V2Handler for V2View {
    fn handle(&self, caller: Caller, request: Request<Body>) -> BoxFuture<'_, Response<Body>> {
        let (head, body) = request.into_parts();
        self.serve(caller, head, body).boxed()
    }

    fn token_for(&self, credentials: &str) -> Option<Arc<str>> {
        self.logins.kept_token(credentials)
    }
}

impl V2View {
    pub(crate) fn new(
        service: Arc<dyn Service>,
        host: Arc<dyn V2Host>,
        settings: &ApiSettings,
    ) -> Self {
        // Escaping can make three bytes of one.
        let max_body_bytes = settings.max_form_bytes();
        let (logins, turns, started) = (Logins::new(), Turns::new(), SystemTime::now());
        Self { service, host, logins, turns, max_body_bytes, started }
    }

    /// Deletes directories as their TTLs run out. A member runs this for as long as it serves.
    pub(crate) async fn expire_directories(&self) {
        expiry::run(V3Client::as_member(self.service.clone()), &*self.host).await;
    }

    async fn serve(&self, caller: Caller, head: Parts, body: Body) -> Response<Body> {
        let Some((route, methods)) = Route::at(head.uri.path()) else {
            if head.uri.path().starts_with("/v2/auth") {
                let advice = "v2 has no users of its own here: manage them through the v3 API";
                return members::refuse(StatusCode::NOT_IMPLEMENTED, advice);
            }
            return respond::not_found();
        };
        if let Some(refusal) = respond::refuse_other_methods(&head.method, methods) {
            return refusal;
        }
        let v3 = V3Client { service: self.service.clone(), caller };
        let mut response = match (self.log_in_and_answer(&v3, route, &head, body).await, route) {
            (Ok(response), _) => response,
            (Err(failure @ KeyError::V2 { .. }), _) | (Err(failure), Route::Keys(_)) => {
                failure.to_response()
            }
            (Err(KeyError::V3(refusal)), _) => members::refusal_to_response(&refusal),
        };
        let status = self.host.status();
        let headers = response.headers_mut();
        let cluster_id = HeaderValue::try_from(format!("{:x}", status.cluster_id));
        headers.extend(cluster_id.map(|id| (CLUSTER_ID, id)));
        headers.insert(RAFT_INDEX, status.raft_index.into());
        headers.insert(RAFT_TERM, status.raft_term.into());
        response
    }

    async fn log_in_and_answer(
        &self,
        v3: &V3Client,
        route: Route<'_>,
        head: &Parts,
        body: Body,
    ) -> KeyResult<Response<Body>> {
        let body = self.read_body(&v3.caller.party, body).await?;
        if !self.host.status().auth_enabled {
            return self.answer(v3, route, head, &body).await;
        }
        match self.answer(&self.logins.resolve(v3, false).await?, route, head, &body).await {
            Err(KeyError::V3(refusal)) if is_stale_login(&v3.caller, &refusal) => {
                self.answer(&self.logins.resolve(v3, true).await?, route, head, &body).await
            }
            answer => answer,
        }
    }

    async fn read_body(&self, party: &Party, body: Body) -> KeyResult<Bytes> {
        match timeout(BODY_TIMEOUT, net::read_request(party, body, self.max_body_bytes)).await {
            Ok(Ok(body)) => Ok(body),
            Ok(Err(failure @ ReadBodyError::TooLarge(_))) => Err(error::TOO_LARGE.because(failure)),
            Ok(Err(ReadBodyError::NoRoom(refusal))) => Err(refusal.into()),
            Ok(Err(failure)) => Err(error::BAD_FORM.because(failure)),
            Err(_) => Err(error::BAD_FORM.because("the request's body stalled")),
        }
    }

    async fn answer(
        &self,
        v3: &V3Client,
        route: Route<'_>,
        head: &Parts,
        body: &[u8],
    ) -> KeyResult<Response<Body>> {
        Ok(match route {
            Route::Keys(key) => {
                let has_form = matches!(head.method, Method::PUT | Method::POST)
                    && has_content_type(head, "application/x-www-form-urlencoded");
                let (query, form) =
                    (head.uri.query().unwrap_or_default(), if has_form { body } else { &[] });
                self.keys(v3, &KeyRequest::parse(head.method.clone(), key, query, form)?).await?
            }
            Route::Members(id) => members::serve(v3, &self.host.status(), id, head, body).await?,
            Route::Machines => members::machines(v3).await?,
            Route::SelfStats => stats::of_self(v3, &self.host.status(), self.started).await?,
            Route::LeaderStats => stats::of_leader(v3, &self.host.status()).await?,
        })
    }

    async fn keys(&self, v3: &V3Client, request: &KeyRequest) -> KeyResult<Response<Body>> {
        self.host.check_keys_allowed().await.map_err(|why| error::MIXED_CLUSTER.because(why))?;
        let (mut response, index) = if request.wait {
            let (watch, index) = Watch::open(v3, request).await?;
            let events = watch.into_events().take(if request.stream { usize::MAX } else { 1 });
            (respond::json_stream(events.map(|event| respond::to_json_line(&event))), index)
        } else {
            let mut room = ListingRoom::of(&v3.caller.party);
            let (mut event, index) = match request.method {
                Method::GET | Method::HEAD => read::get(v3, request, &mut room).await?,
                _ => write(v3, &self.turns, request).await?,
            };
            let status = if event.is_creation() { StatusCode::CREATED } else { StatusCode::OK };
            if request.no_value_on_success
                && event.action != Action::Get
                && request.method != Method::DELETE
            {
                (event.node, event.prev_node) = (None, None);
            }
            (room.respond(status, event).await?, index)
        };
        response.headers_mut().insert(INDEX, index.into());
        Ok(response)
    }
}
