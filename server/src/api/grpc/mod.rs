//! gRPC on HTTP/2. Refusals have grpc-go's codes and texts, which are what etcd's clients see.

mod health;
mod inbound;
mod outbound;

use std::time::Duration;

use futures_util::StreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use quorate_proto::{Code, Method, RpcError, Shape};

use self::inbound::Inbound;
use self::outbound::Outbound;
use super::connection::Connection;
use super::{Routes, caller};
use crate::net::grpc_frame;
use crate::service::RpcResult;

pub(super) use outbound::ResponseBody;

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub(super) fn is_call<B>(request: &Request<B>) -> bool {
    let subtype =
        || request.headers().get(CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc");
    request.version() == Version::HTTP_2 && matches!(subtype(), Some([] | [b'+' | b';', ..]))
}

pub(super) async fn serve(
    connection: &Connection,
    request: Request<Incoming>,
) -> Response<ResponseBody> {
    let is_post = request.method() == http::Method::POST;
    let mut response = match call(connection, request).await {
        Ok(outbound) => Response::new(ResponseBody::Grpc(outbound)),
        Err(error) => {
            let mut trailers_only = Response::new(ResponseBody::Empty);
            grpc_frame::write_status(trailers_only.headers_mut(), Err(&error));
            trailers_only
        }
    };
    if !is_post {
        *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
    }
    response.headers_mut().insert(CONTENT_TYPE, grpc_frame::CONTENT_TYPE);
    response
}

async fn call(connection: &Connection, request: Request<Incoming>) -> RpcResult<Outbound> {
    let api = &connection.api;
    if matches!(connection.routes, Routes::HttpOnly | Routes::MetricsOnly) {
        let advice = "this port serves no gRPC: connect to one of --listen-client-urls";
        return Err(RpcError::new(Code::Unimplemented, advice));
    }
    // The request's head is dropped here: it would pin the buffer that it was read into.
    let (method, caller, deadline, inbound) = {
        let (head, body) = request.into_parts();
        if head.method != http::Method::POST {
            let verb = head.method.as_str();
            let text =
                format!("Received a HEADERS frame with :method {verb:?} which should be POST");
            return Err(RpcError::new(Code::Internal, text));
        }
        let inbound = Inbound::new(&head.headers, body, api.settings.max_message_bytes())?;
        let path = head.uri.path();
        let Some(method) = Method::at_path(path) else {
            return Box::pin(call_outside_etcd(connection, path.to_owned(), inbound)).await;
        };
        let caller = caller::identify(&head.headers, &connection.info);
        (method, caller, deadline(&head.headers)?, inbound)
    };
    if method.shape() == Shape::Unary {
        let request = inbound.only_message().await;
        Outbound::unary(api.unary(method, &caller, request, deadline).await?)
    } else {
        Box::pin(api.stream(method, caller, inbound.boxed(), deadline)).await.map(Outbound::stream)
    }
}

async fn call_outside_etcd(
    connection: &Connection,
    path: String,
    inbound: Inbound,
) -> RpcResult<Outbound> {
    let known = |service| Method::ALL.iter().any(|method| method.service() == service);
    let text = match path.strip_prefix('/').unwrap_or(&path).rsplit_once('/') {
        Some((health::SERVICE, "Check")) => {
            return Outbound::unary(health::check(inbound.only_message().await?)?);
        }
        Some((health::SERVICE, "Watch")) => {
            let request = inbound.only_message().await?;
            return health::watch(request, connection.stop.clone()).map(Outbound::stream);
        }
        Some((service, method)) if service == health::SERVICE || known(service) => {
            format!("unknown method {method} for service {service}")
        }
        Some((service, _)) => format!("unknown service {service}"),
        None => format!("malformed method name: {path:?}"),
    };
    Err(RpcError::new(Code::Unimplemented, text))
}

/// The time that `grpc-timeout` allows: up to eight digits and a unit.
pub(super) fn deadline(headers: &HeaderMap) -> RpcResult<Option<Duration>> {
    let Some(value) = headers.get(TIMEOUT) else { return Ok(None) };
    parse_timeout(value.as_bytes()).map(Some).ok_or_else(|| {
        let text = format!("malformed grpc-timeout: {value:?} is not 1 to 8 digits and a unit");
        RpcError::new(Code::Internal, text)
    })
}

fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    if !(1..=8).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count = digits.iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
    Some(match unit {
        b'H' => Duration::from_secs(count * 3600),
        b'M' => Duration::from_secs(count * 60),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}
