//! Hands a call of quorate's own service to tonic's generated server.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use quorate_proto::quoratepb::admin_server::{AdminServer, SERVICE_NAME};
use quorate_proto::{Code, RpcError};
use tower_service::Service;

use super::ResponseBody;
use crate::api::meter::DEADLINE_PASSED;
use crate::api::{Api, admission};
use crate::insight::{Call, Load};
use crate::net::{BoxError, grpc_frame};
use crate::service::{Caller, RpcResult};

pub(super) fn has(path: &str) -> bool {
    path.split('/').nth(1) == Some(SERVICE_NAME)
}

/// The message has been read here and not by tonic, so that it came within its client's share.
pub(super) async fn call(
    api: &Api,
    (path, caller, message): (&str, &Caller, Bytes),
    deadline: Option<Duration>,
) -> RpcResult<Response<ResponseBody>> {
    let advice = "a proxy has no admin service: name a member in --endpoints";
    let admin = api.admin.as_ref().ok_or(RpcError::new(Code::Unimplemented, advice))?;
    let (counters, began) = (&admin.insight.counters, Instant::now());
    let room = admission::admit(&caller.party, message.len())
        .inspect_err(|refusal| counters.count_refusal(caller, refusal))?;
    let request = Request::post(path)
        .header(CONTENT_TYPE, grpc_frame::CONTENT_TYPE)
        .extension(caller.clone())
        .body(Full::new(grpc_frame::framed(&message)))
        .map_err(|error| RpcError::new(Code::Internal, error.to_string()))?;
    let mut server = AdminServer::from_arc(admin.clone()).max_decoding_message_size(message.len());
    let answered = tokio::time::timeout(deadline.unwrap_or(Duration::MAX), server.call(request));
    let answered = answered.await;
    counters.count(caller, Call::Admin, &[], Load::of_request(message.len(), began.elapsed()));
    let Ok(response) = answered.map_err(|_| DEADLINE_PASSED)?;
    let holding_room = move |error| {
        let _until_it_is_sent = &room;
        BoxError::from(error)
    };
    Ok(response.map(|body| ResponseBody::Http(body.map_err(holding_room).boxed_unsync())))
}
