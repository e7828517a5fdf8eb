//! gRPC on HTTP/2. Refusals have grpc-go's codes and texts, which are what etcd's clients see.

mod admin;
mod health;
mod inbound;
mod outbound;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, Request, Response, StatusCode, Version};
use quorate_proto::{Code, Method, RpcError, Shape};
use tokio::time::Instant;

use self::inbound::Inbound;
use self::outbound::Outbound;
use super::Routes;
use super::connection::RequestBody;
use super::context::ConnectionContext;
use crate::net::grpc_frame;
use crate::service::{Caller, RpcResult};

pub(super) use outbound::{Chunk, ResponseBody, bare_chunk};

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub(super) fn is_call<B>(request: &Request<B>) -> bool {
    let subtype =
        || request.headers().get(CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc");
    request.version() == Version::HTTP_2 && matches!(subtype(), Some([] | [b'+' | b';', ..]))
}

/// The request's head is read before the future is made. It would pin the buffer that it came in,
/// and the future is moved several times, so its size counts.
pub(super) fn serve(
    connection: Arc<ConnectionContext>,
    caller: Caller,
    request: Request<RequestBody>,
) -> impl Future<Output = Response<ResponseBody>> {
    let is_post = request.method() == http::Method::POST;
    let status = if is_post { StatusCode::OK } else { StatusCode::METHOD_NOT_ALLOWED };
    answer(Call::accept(connection, caller, request)).map(move |outcome| {
        let mut response = outcome.unwrap_or_else(|error| {
            let mut refusal = Response::new(ResponseBody::Empty);
            grpc_frame::write_status(refusal.headers_mut(), Err(&error));
            refusal
        });
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, grpc_frame::CONTENT_TYPE);
        response
    })
}

struct Call {
    connection: Arc<ConnectionContext>,
    /// The path, if it is none of etcd's.
    method: Result<Method, String>,
    caller: Caller,
    deadline: Option<Duration>,
    inbound: Inbound,
}

impl Call {
    fn accept(
        connection: Arc<ConnectionContext>,
        caller: Caller,
        request: Request<RequestBody>,
    ) -> RpcResult<Box<Self>> {
        if matches!(connection.routes, Routes::HttpOnly | Routes::MetricsOnly) {
            let advice = "this port serves no gRPC: connect to one of --listen-client-urls";
            return Err(RpcError::new(Code::Unimplemented, advice));
        }
        let (head, body) = request.into_parts();
        if head.method != http::Method::POST {
            let verb = head.method.as_str();
            let text =
                format!("Received a HEADERS frame with :method {verb:?} which should be POST");
            return Err(RpcError::new(Code::Internal, text));
        }
        let path = head.uri.path();
        Ok(Box::new(Self {
            method: Method::at_path(path).ok_or_else(|| path.to_owned()),
            deadline: deadline(&head.headers)?,
            inbound: Inbound::new(
                &head.headers,
                body,
                connection.api.settings.max_message_bytes(),
                &caller.party,
            )?,
            caller,
            connection,
        }))
    }

    async fn open_stream(self: Box<Self>, method: Method) -> RpcResult<Outbound> {
        let Self { connection, caller, deadline, inbound, .. } = *self;
        connection.api.stream(method, caller, inbound.boxed(), deadline).await.map(Outbound::stream)
    }
}

async fn answer(call: RpcResult<Box<Call>>) -> RpcResult<Response<ResponseBody>> {
    let mut call = call?;
    let deadline = call.deadline.map(|limit| Instant::now() + limit);
    let outbound = match call.method {
        Ok(method) if method.shape() == Shape::Unary => {
            let request = call.inbound.only_message().await;
            Outbound::unary(
                call.connection.api.unary(method, &call.caller, request, call.deadline).await?,
            )
        }
        Ok(method) => Box::pin(call.open_stream(method)).await,
        Err(ref path) if admin::has(path) => {
            let request = (&**path, &call.caller, call.inbound.only_message().await?);
            return Box::pin(admin::call(&call.connection.api, request, call.deadline)).await;
        }
        Err(ref path) => call_outside_etcd(&call.connection, path, &mut call.inbound).await,
    };
    outbound.map(|outbound| Response::new(ResponseBody::Grpc(outbound.until(deadline))))
}

async fn call_outside_etcd(
    connection: &ConnectionContext,
    path: &str,
    inbound: &mut Inbound,
) -> RpcResult<Outbound> {
    let known = |service| Method::ALL.iter().any(|method| method.service() == service);
    let text = match path.strip_prefix('/').unwrap_or(path).rsplit_once('/') {
        Some((health::SERVICE, "Check")) => {
            return Outbound::unary(health::check(inbound.only_message().await?)?);
        }
        Some((health::SERVICE, "List")) => {
            return Outbound::unary(health::list(inbound.only_message().await?)?);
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
