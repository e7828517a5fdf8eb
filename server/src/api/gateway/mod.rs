//! The v3 API as JSON over HTTP.

mod input;
mod long_json;
mod numbers;
mod routes;
mod split;
mod transcode;
mod websocket;

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{Request, Response, StatusCode};
use quorate_proto::{Code, Method, RpcError, Shape};
use serde_json::json;

use self::input::Input;
use self::transcode::Json;
use super::connection::RequestBody;
use super::context::ConnectionContext;
use super::{Api, grpc, respond};
use crate::net::Body;
use crate::service::{Caller, Party, Replies, RpcResult};

pub(super) async fn serve(
    connection: &ConnectionContext,
    caller: Caller,
    request: Request<RequestBody>,
) -> Response<Body> {
    let api = &connection.api;
    if !api.settings.gateway {
        let advice = "the JSON gateway is off: start with --enable-grpc-gateway=true";
        return respond::line(StatusCode::NOT_FOUND, advice);
    }
    let Some(method) = request.uri().path().splitn(3, '/').nth(2).and_then(routes::method_at)
    else {
        return refuse(&RpcError::new(Code::NotFound, "Not Found"));
    };
    let is_websocket = websocket::is_requested(request.headers());
    if request.method() != http::Method::POST && !is_websocket {
        return refuse(&RpcError::new(Code::Unimplemented, "Method Not Allowed"));
    }
    let deadline = match grpc::deadline(request.headers()) {
        Ok(deadline) => deadline,
        Err(error) => return refuse(&RpcError { code: Code::InvalidArgument, ..error }),
    };
    if is_websocket {
        return websocket::accept(connection, caller, request, method, deadline);
    }
    let (party, body) = (caller.party.clone(), request.into_body());
    let mut input = Input::of_body(&party, method, body, api.settings.max_message_bytes());
    let first = match input.first().await {
        Ok(first) => first,
        Err(error)
            if error.code == Code::ResourceExhausted
                && error != quorate_proto::error::TOO_MANY_REQUESTS =>
        {
            return refuse_with(StatusCode::PAYLOAD_TOO_LARGE, &error);
        }
        Err(error) => return refuse(&error),
    };
    if method.shape() == Shape::Unary {
        let answer = unary(api, method, &caller, first.unwrap_or_default(), deadline).await;
        return answer.unwrap_or_else(|error| refuse(&error));
    }
    match api.stream(method, caller, input.into_requests(first), deadline).await {
        Ok(replies) => streaming(party, method, replies).await,
        Err(error) => refuse_stream(&error),
    }
}

async fn unary(
    api: &Api,
    method: Method,
    caller: &Caller,
    request: Bytes,
    deadline: Option<Duration>,
) -> RpcResult<Response<Body>> {
    let reply = api.unary(method, caller, Ok(request), deadline).await?;
    Ok(transcode::reply(method, reply, (b"", b"")).await?.into_response())
}

async fn streaming(party: Party, method: Method, mut replies: Replies) -> Response<Body> {
    // A watch may be silent for hours, so its headers go out now. Any other stream answers at once,
    // and its clients read a refusal from the HTTP status.
    let may_be_silent = matches!(method, Method::Watch | Method::Observe);
    let first = if may_be_silent { None } else { replies.next().await };
    if let Some(Err(error)) = &first {
        return refuse_stream(error);
    }
    let lines = stream::iter(first)
        .chain(replies)
        .and_then(move |reply| transcode::line(party.clone(), method, reply));
    transcode::response(through_first_error(lines.boxed()))
}

/// Going on after a reply that could not be converted would leave a gap.
fn through_first_error(lines: BoxStream<'static, RpcResult<Json>>) -> impl Stream<Item = Json> {
    stream::unfold(Some(lines), |lines| async {
        let mut lines = lines?;
        Some(match lines.next().await? {
            Ok(line) => (line, Some(lines)),
            Err(error) => (stream_error(&error).into(), None),
        })
    })
}

fn refuse(error: &RpcError) -> Response<Body> {
    refuse_with(respond::status_for(error.code), error)
}

fn refuse_with(status: StatusCode, error: &RpcError) -> Response<Body> {
    respond::json(status, error_body(error))
}

/// etcd 3.5's clients read `error`, and 3.6's `message`.
fn error_body(RpcError { code, message }: &RpcError) -> Bytes {
    json!({"error": message, "code": *code as i32, "message": message}).to_string().into()
}

fn refuse_stream(error: &RpcError) -> Response<Body> {
    respond::json(respond::status_for(error.code), stream_error(error))
}

/// With the fields of both etcd 3.5 and 3.6.
fn stream_error(RpcError { code, message }: &RpcError) -> Bytes {
    let status = respond::status_for(*code);
    respond::to_json_line(&json!({"error": {
        "code": *code as i32,
        "grpc_code": *code as i32,
        "http_code": status.as_u16(),
        "http_status": status.canonical_reason().unwrap_or_default(),
        "message": message,
    }}))
}

#[cfg(test)]
mod tests {
    use quorate_proto::error::TOO_MANY_REQUESTS;

    use super::*;

    #[tokio::test]
    async fn nothing_follows_a_lost_reply() {
        let lines = stream::iter([Ok("first".into()), Err(TOO_MANY_REQUESTS), Ok("third".into())]);
        let lines = through_first_error(lines.map_ok(|line: Bytes| line.into()).boxed());
        let sent: Vec<_> = transcode::chunks(lines).try_collect().await.unwrap();
        assert_eq!(sent, ["first".into(), stream_error(&TOO_MANY_REQUESTS)]);
    }
}
