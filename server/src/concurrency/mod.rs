//! The Lock and Election services. They are clients of the KV and Watch services, with the
//! caller's own permissions, and use the same keys as the Go client's concurrency package.

mod client;
mod observe;
mod queue;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use quorate_proto::etcdserverpb::compare::TargetUnion;
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{DeleteRangeRequest, DeleteRangeResponse, TxnResponse};
use quorate_proto::v3electionpb::{self as election, LeaderKey};
use quorate_proto::{Code, Method, RpcError, v3lockpb as lock};

use crate::runtime::Runtime;
use crate::service::{Caller, Replies, Reply, Requests, RpcResult, Service, decode};
use client::{Client, delete, put, write_if};
use queue::Queue;

pub(crate) async fn call(
    service: Arc<dyn Service>,
    runtime: Runtime,
    method: Method,
    caller: &Caller,
    request: Bytes,
) -> RpcResult<Reply> {
    let client = Client { service, runtime, caller: caller.clone() };
    let reply = match method {
        Method::Lock => lock(client, decode(request)?).await,
        Method::Unlock => unlock(client, decode(request)?).await,
        Method::Campaign => campaign(client, decode(request)?).await,
        Method::Proclaim => proclaim(client, decode(request)?).await,
        Method::Leader => leader(client, decode(request)?).await,
        Method::Resign => resign(client, decode(request)?).await,
        _ => return Err(RpcError::new(Code::Unimplemented, "not a lock or election method")),
    };
    reply.map_err(as_etcd_reports)
}

pub(crate) fn observe(
    service: Arc<dyn Service>,
    runtime: Runtime,
    caller: Caller,
    requests: Requests,
) -> Replies {
    let client = Client { service, runtime, caller };
    let leaders = requests.take(1).map(move |request| {
        let request: election::LeaderRequest = decode(request?)?;
        let leaders = observe::leaders(Queue::new(client.clone(), &request.name));
        RpcResult::Ok(leaders.map_err(as_etcd_reports))
    });
    leaders.try_flatten().map_ok(|leader| Reply::encode(&leader)).boxed()
}

async fn lock(client: Client, request: lock::LockRequest) -> RpcResult<Reply> {
    let turn = Queue::new(client, &request.name).take_turn(request.lease, Bytes::new()).await?;
    let turn = turn.ok_or_else(|| refusal("mutex: session is expired"))?;
    Ok(Reply::encode(&lock::LockResponse { header: turn.header, key: turn.entry.key }))
}

async fn unlock(client: Client, request: lock::UnlockRequest) -> RpcResult<Reply> {
    let request = DeleteRangeRequest { key: request.key, ..Default::default() };
    let deleted: DeleteRangeResponse = client.call(Method::DeleteRange, &request).await?;
    Ok(Reply::encode(&lock::UnlockResponse { header: deleted.header }))
}

async fn campaign(client: Client, request: election::CampaignRequest) -> RpcResult<Reply> {
    let election::CampaignRequest { name, lease, value } = request;
    let turn = Queue::new(client, &name).take_turn(lease, value).await?.ok_or_else(not_leader)?;
    let entry = turn.entry;
    let leader = LeaderKey { name, key: entry.key, rev: entry.create_revision, lease: entry.lease };
    Ok(Reply::encode(&election::CampaignResponse { header: turn.header, leader: Some(leader) }))
}

async fn proclaim(client: Client, request: election::ProclaimRequest) -> RpcResult<Reply> {
    let leader = request.leader.ok_or_else(missing_leader_key)?;
    let lease = client.lease_or_new(leader.lease).await?;
    let done = if_leading(&client, &leader, put(&leader.key, request.value, lease)).await?;
    if !done.succeeded {
        return Err(not_leader());
    }
    Ok(Reply::encode(&election::ProclaimResponse { header: done.header }))
}

async fn leader(client: Client, request: election::LeaderRequest) -> RpcResult<Reply> {
    let leader = Queue::new(client, &request.name).head().await?;
    if leader.kv.is_none() {
        return Err(refusal("election: no leader"));
    }
    Ok(Reply::encode(&leader))
}

async fn resign(client: Client, request: election::ResignRequest) -> RpcResult<Reply> {
    let leader = request.leader.ok_or_else(missing_leader_key)?;
    let done = if_leading(&client, &leader, delete(&leader.key)).await?;
    Ok(Reply::encode(&election::ResignResponse { header: done.header }))
}

async fn if_leading(client: &Client, leader: &LeaderKey, then: Request) -> RpcResult<TxnResponse> {
    client.txn(&write_if(&leader.key, TargetUnion::CreateRevision(leader.rev), then)).await
}

/// These services of etcd pass on the text of an error, but not its code.
fn as_etcd_reports(error: RpcError) -> RpcError {
    RpcError { code: Code::Unknown, ..error }
}

fn refusal(text: &'static str) -> RpcError {
    RpcError::new(Code::Unknown, text)
}

fn not_leader() -> RpcError {
    refusal("election: not leader")
}

fn missing_leader_key() -> RpcError {
    refusal("\"leader\" field must be provided")
}
