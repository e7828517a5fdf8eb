//! Forwards `/v2` requests as they are.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, StreamExt};
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyDataStream;
use quorate_proto::RpcError;

use super::calls::NOT_AS_PROXY;
use super::upstream::Upstream;
use super::{Proxy, policy};
use crate::api::{BODY_TIMEOUT, NO_LOGIN, SKIP_COMMON_NAME, V2Handler, on_behalf_of};
use crate::config::ProxyMode;
use crate::net::{self, Body, BoxError, CallError, HttpError, ReadBodyError};
use crate::service::{Caller, RpcResult, cut_short};

const SINGLE_HOP_HEADERS: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

impl V2Handler for Proxy {
    fn handle(&self, caller: Caller, request: Request<Body>) -> BoxFuture<'_, Response<Body>> {
        let forwarded = self.forward_v2(caller, request);
        forwarded.map(|outcome| outcome.unwrap_or_else(refusal)).boxed()
    }
}

impl Proxy {
    async fn forward_v2(
        &self,
        caller: Caller,
        request: Request<Body>,
    ) -> Result<Response<Body>, (StatusCode, String)> {
        let (mut head, body) = request.into_parts();
        if self.settings.rules.mode == ProxyMode::ReadOnly && !is_read(&head) {
            return Err((StatusCode::NOT_IMPLEMENTED, policy::READ_ONLY.into()));
        }
        // Read whole first: a member must never get part of a body, nor be blamed for one.
        let body = net::read_request(&caller.party, body, self.settings.max_form_bytes);
        let body = match tokio::time::timeout(BODY_TIMEOUT, body).await {
            Ok(Ok(body)) => body,
            Ok(Err(error @ ReadBodyError::TooLarge(_))) => {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, error.to_string()));
            }
            Ok(Err(error @ ReadBodyError::NoRoom(_))) => {
                return Err((StatusCode::TOO_MANY_REQUESTS, error.to_string()));
            }
            Ok(Err(error)) => return Err((StatusCode::BAD_REQUEST, error.to_string())),
            Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, "the body did not arrive".into())),
        };
        self.rewrite(&mut head.headers, &caller);
        let unavailable = |error: RpcError| (StatusCode::SERVICE_UNAVAILABLE, error.to_string());
        self.send_http(&head, body).await.map_err(unavailable)
    }

    fn rewrite(&self, headers: &mut HeaderMap, caller: &Caller) {
        let lends = self.settings.rules.lend_identity && !headers.contains_key(SKIP_COMMON_NAME);
        remove_single_hop(headers);
        for name in [HOST, CONTENT_LENGTH, EXPECT] {
            headers.remove(name);
        }
        if let Some(from) = caller.remote.and_then(|it| it.ip().to_string().parse().ok()) {
            headers.append("x-forwarded-for", from);
        }
        headers.extend(on_behalf_of(caller));
        headers.extend((!lends).then_some(NOT_AS_PROXY));
    }

    /// Returns with the member's headers. The body follows chunk by chunk, as the client takes it.
    pub(super) async fn send_http(&self, head: &Parts, body: Bytes) -> RpcResult<Response<Body>> {
        let attempt = |upstream: Arc<Upstream>| {
            let request = request_for(&upstream, head, body.clone());
            async move { self.in_time(&upstream, self.exchange(&upstream, request)).await }
        };
        self.on_some_member(|| is_read(head), attempt).await
    }

    async fn exchange(
        &self,
        upstream: &Arc<Upstream>,
        request: Request<Body>,
    ) -> Result<Response<Body>, CallError> {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("wait="));
        let silence = upstream.silence().map_err(CallError::NotSent)?;
        let sent = silence.run_until_cancelled(self.http.request(&upstream.url, request)).await;
        let (mut head, body) = match sent {
            Some(Ok(response)) => response.into_parts(),
            Some(Err(HttpError::Dial(error))) => return Err(CallError::NotSent(error.to_string())),
            Some(Err(error)) => return Err(CallError::Broken(error.to_string())),
            None => return Err(CallError::Broken(upstream.silent())),
        };
        remove_single_hop(&mut head.headers);
        let (stopping, silence) = (self.stopping.child_token(), silence.child_token());
        let end = async move {
            tokio::select! {
                () = silence.cancelled() => BoxError::from("the member fell silent"),
                () = stopping.cancelled(), if is_watch => BoxError::from("the proxy is stopping"),
            }
        };
        let chunks = BodyDataStream::new(body).map(|chunk| Ok(chunk?)).boxed();
        // A v2 client polls again after a watch that ends empty, but gives up on a broken one.
        let chunks = cut_short(chunks, end.boxed())
            .take_while(move |chunk| future::ready(chunk.is_ok() || !is_watch));
        let mut response = Response::new(net::from_stream(chunks));
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        Ok(response)
    }
}

fn is_read(head: &Parts) -> bool {
    [Method::GET, Method::HEAD].contains(&head.method)
}

fn request_for(upstream: &Upstream, head: &Parts, body: Bytes) -> Request<Body> {
    let mut request = Request::new(net::full(body));
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    let headers = request.headers_mut();
    headers.clone_from(&head.headers);
    // Only over TLS does the proxy have an identity to keep from the client.
    let has_login =
        headers.get(AUTHORIZATION).is_some_and(|it| !it.as_bytes().trim_ascii().is_empty());
    if upstream.url.is_tls() && headers.contains_key(SKIP_COMMON_NAME) && !has_login {
        headers.insert(AUTHORIZATION, HeaderValue::from_static(NO_LOGIN));
    }
    request
}

fn remove_single_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(SINGLE_HOP_HEADERS) {
        headers.remove(name);
    }
}

fn refusal((status, message): (StatusCode, String)) -> Response<Body> {
    let mut response =
        Response::new(net::full(serde_json::json!({"message": message}).to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
