//! Calls any RPC with a request written as JSON, over gRPC or the gateway.

use std::future::poll_fn;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use prost_reflect::DynamicMessage;
use quorate_harness::{Node, in_time};
use quorate_proto::{Code, Method, RpcError, SCHEMA, Shape};
use serde_json::Value;
use tonic::Status;
use tower_service::Service;

/// The first reply as JSON, or the refusal.
pub type Answer = Result<Value, RpcError>;

pub async fn grpc(node: &Node, token: Option<&str>, method: Method, request: &Value) -> Answer {
    let service = SCHEMA.get_service_by_name(method.service()).unwrap();
    let schema = service.methods().find(|it| it.name() == method.name()).unwrap();
    let message = DynamicMessage::deserialize(schema.input(), request).unwrap().encode_to_vec();
    let framed = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
    let stay_open = stream::pending().take((method.shape() == Shape::TwoWay).into());
    let frames = stream::iter([Ok::<_, Status>(Frame::data(framed))]).chain(stay_open);
    let request = http::Request::post(method.path())
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(tonic::body::Body::new(StreamBody::new(frames)));

    let client = node.client();
    let mut connection =
        token.map_or(client.clone(), |token| client.with_token(token)).connection();
    poll_fn(|context| connection.poll_ready(context)).await.unwrap();
    let (head, mut body) = connection.call(request.unwrap()).await.unwrap().into_parts();
    let (mut status, mut received) = (Status::from_header_map(&head.headers), Vec::new());
    while status.is_none() {
        let frame = in_time(method.name(), body.frame()).await.expect("a status").unwrap();
        status = frame.trailers_ref().and_then(Status::from_header_map);
        received.extend(frame.data_ref().into_iter().flatten());
        if let Some((&[_, a, b, c, d], rest)) = received.split_first_chunk()
            && let Some(reply) = rest.get(..u32::from_be_bytes([a, b, c, d]) as usize)
        {
            let reply = DynamicMessage::decode(schema.output(), reply).unwrap();
            return Ok(serde_json::to_value(reply).unwrap());
        }
    }
    let status = status.unwrap();
    Err(RpcError::new(status.code(), status.message().to_owned()))
}

pub async fn gateway(node: &Node, token: Option<&str>, route: &str, request: &Value) -> Answer {
    let http = node.http();
    let http = token.map_or(http.clone(), |token| http.with_header("authorization", token));
    let reply = http.open("POST", &format!("/v3/{route}"), request.to_string()).await.unwrap();
    let (mut body, mut received) = (reply.into_body(), Vec::new());
    let reply = loop {
        let ended = RpcError::new(Code::Ok, "the reply ended early");
        let frame = in_time(route, body.frame()).await.ok_or(ended)?.unwrap();
        received.extend(frame.data_ref().into_iter().flatten());
        if let Some(Ok(reply)) =
            serde_json::Deserializer::from_slice(&received).into_iter::<Value>().next()
        {
            break reply;
        }
    };
    let error = reply.get("error").filter(|error| error.is_object()).unwrap_or(&reply);
    match (error["code"].as_i64(), error["message"].as_str()) {
        (Some(code), Some(text)) => Err(RpcError::new(Code::from(code as i32), text.to_owned())),
        _ => Ok(reply.get("result").unwrap_or(&reply).clone()),
    }
}
