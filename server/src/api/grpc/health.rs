//! The standard gRPC health service. As in etcd, it says that the process serves, not that the
//! cluster has a leader.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use quorate_proto::healthpb::health_check_response::ServingStatus;
use quorate_proto::healthpb::{
    HealthCheckRequest, HealthCheckResponse, HealthListRequest, HealthListResponse,
};
use quorate_proto::{Code, RpcError};
use tokio_util::sync::CancellationToken;

use crate::service::{Replies, Reply, RpcResult, decode};

pub(super) const SERVICE: &str = "grpc.health.v1.Health";

pub(super) fn check(request: Bytes) -> RpcResult<Reply> {
    match status(request)? {
        ServingStatus::ServiceUnknown => Err(RpcError::new(Code::NotFound, "unknown service")),
        status => Ok(reply(status)),
    }
}

pub(super) fn list(request: Bytes) -> RpcResult<Reply> {
    let HealthListRequest {} = decode(request)?;
    let serving = HealthCheckResponse { status: ServingStatus::Serving.into() };
    Ok(Reply::encode(&HealthListResponse { statuses: [(String::new(), serving)].into() }))
}

pub(super) fn watch(request: Bytes, stop: CancellationToken) -> RpcResult<Replies> {
    let now = stream::iter([status(request)?]);
    let at_the_end = stream::once(async move {
        stop.cancelled().await;
        ServingStatus::NotServing
    });
    Ok(now.chain(at_the_end).map(reply).map(Ok).boxed())
}

/// Only the empty name, which means the whole server, is known.
fn status(request: Bytes) -> RpcResult<ServingStatus> {
    let HealthCheckRequest { service } = decode(request)?;
    Ok(if service.is_empty() { ServingStatus::Serving } else { ServingStatus::ServiceUnknown })
}

fn reply(status: ServingStatus) -> Reply {
    Reply::encode(&HealthCheckResponse { status: status.into() })
}
