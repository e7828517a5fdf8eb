//! Decides which API a request is for.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::Either;
use http::{Method, Request, Response, StatusCode};

use super::connection::RequestBody;
use super::context::ConnectionContext;
use super::grpc::{self, ResponseBody};
use super::{Routes, access, gateway, health, pprof, respond};
use crate::metrics;
use crate::net::{self, Body};
use crate::service::Caller;

pub(super) fn route(
    connection: Arc<ConnectionContext>,
    caller: Caller,
    request: Request<RequestBody>,
) -> impl Future<Output = Response<ResponseBody>> {
    if grpc::is_call(&request) {
        return Either::Left(grpc::serve(connection, caller, request));
    }
    // Boxed, so that a gRPC call's future does not carry room for all the other APIs.
    Either::Right(Box::pin(async move {
        serve_http(&connection, caller, request).await.map(ResponseBody::Http)
    }))
}

async fn serve_http(
    connection: &ConnectionContext,
    caller: Caller,
    request: Request<RequestBody>,
) -> Response<Body> {
    let settings = &connection.api.settings;
    match connection.routes {
        Routes::All | Routes::HttpOnly => {}
        Routes::MetricsOnly => return observe(connection, &request.into_parts().0).await,
        Routes::GrpcOnly => {
            let advice = "this port serves only gRPC: send HTTP to --listen-client-http-urls";
            return signed(respond::line(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice));
        }
    }
    if let Some(refusal) = access::refuse_unlisted_host(settings, &connection.info, &request) {
        return signed(refusal);
    }
    let allowed_origin = access::allowed_origin(settings, request.headers());
    let mut response = match request.uri().path().split('/').nth(1) {
        _ if request.method() == Method::OPTIONS => respond::empty(StatusCode::OK),
        Some("v3" | "v3beta" | "v3alpha") => gateway::serve(connection, caller, request).await,
        Some("v2") => connection.api.serve_v2(caller, request).await,
        _ => observe(connection, &request.into_parts().0).await,
    };
    access::add_cors_headers(response.headers_mut(), allowed_origin);
    response
}

/// The body of `/version` is etcd's to the letter, so tools tell the two apart by this header,
/// which every answer to it carries.
fn signed(mut response: Response<Body>) -> Response<Body> {
    let server = http::HeaderValue::from_static(concat!("quorate/", env!("CARGO_PKG_VERSION")));
    response.headers_mut().insert(http::header::SERVER, server);
    response
}

/// The routes that need no credentials and change nothing.
async fn observe(connection: &ConnectionContext, request: &http::request::Parts) -> Response<Body> {
    let service = &*connection.api.service;
    let (path, member_metrics) = match (request.uri.path(), service.member_metrics()) {
        ("/proxy/health", Some(_)) => ("/health", None),
        ("/proxy/metrics", Some(_)) => ("/metrics", None),
        other => other,
    };
    if let Some(check) = health::Check::at(path) {
        return match respond::refuse_other_methods(&request.method, "GET") {
            Some(refusal) => refusal,
            None => check.run(service, request.uri.query().unwrap_or_default()).await,
        };
    }
    if let Some(page) = pprof::page_at(path)
        && connection.api.settings.pprof
        && connection.routes != Routes::MetricsOnly
    {
        return pprof::serve(page, request, &connection.stop).await;
    }
    match path {
        "/metrics" => {
            service.shares().report_budgets();
            let kind = "text/plain; version=0.0.4; charset=utf-8";
            let with_text = |text: Bytes| respond::with_body(StatusCode::OK, kind, net::full(text));
            match member_metrics {
                Some(fetch) => fetch.await.map_or_else(
                    |error| respond::line(respond::status_for(error.code), error),
                    with_text,
                ),
                None => metrics::render().map(Bytes::from).map_or_else(
                    |error| respond::line(StatusCode::INTERNAL_SERVER_ERROR, error),
                    with_text,
                ),
            }
        }
        "/version" if connection.routes != Routes::MetricsOnly => {
            if let Some(refusal) = respond::refuse_other_methods(&request.method, "GET") {
                return refusal;
            }
            signed(match service.versions().await {
                Ok(versions) => respond::json(StatusCode::OK, respond::to_json(&versions)),
                Err(error) => respond::line(respond::status_for(error.code), error),
            })
        }
        // The rest of etcd's page describes the Go runtime, or shows secrets on the command line.
        "/debug/vars" if connection.routes != Routes::MetricsOnly => {
            let variables = serde_json::json!({"file_descriptor_limit": net::descriptor_limit()});
            respond::json(StatusCode::OK, respond::to_json(&variables))
        }
        _ => respond::not_found(),
    }
}
