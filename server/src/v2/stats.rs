//! `/v2/stats/self` and `/v2/stats/leader`, from the same counts as `/metrics`.

use std::time::SystemTime;

use http::{Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Map, json};

use super::v3_client::V3Client;
use super::{V2Status, members};
use crate::api::respond;
use crate::metrics;
use crate::net::Body;
use crate::service::RpcResult;

pub(super) async fn of_self(
    v3: &V3Client,
    status: &V2Status,
    started: SystemTime,
) -> RpcResult<Response<Body>> {
    let (own, others): (Vec<_>, Vec<_>) =
        members::list(v3).await?.into_iter().partition(|member| member.id == status.member_id);
    let sent_to = |id: u64| metrics::APPENDS_SENT.with_label_values(&[format!("{id:x}")]).get();
    let time = |time| Timestamp::try_from(time).unwrap_or_default().to_string();
    let stats = json!({
        "name": own.first().map_or("", |member| &member.name),
        "id": format!("{:x}", status.member_id),
        "state": if status.leader == status.member_id { "StateLeader" } else { "StateFollower" },
        "startTime": time(started),
        "leaderInfo": {
            "leader": if status.leader == 0 { String::new() } else { format!("{:x}", status.leader) },
            "uptime": format!("{:.3}s", status.leader_since.elapsed().unwrap_or_default().as_secs_f64()),
            "startTime": time(status.leader_since),
        },
        "recvAppendRequestCnt": metrics::APPENDS_RECEIVED.get(),
        "sendAppendRequestCnt": others.iter().map(|member| sent_to(member.id)).sum::<u64>(),
    });
    Ok(respond::json(StatusCode::OK, stats.to_string()))
}

pub(super) async fn of_leader(v3: &V3Client, status: &V2Status) -> RpcResult<Response<Body>> {
    if status.leader != status.member_id {
        return Ok(members::refuse(StatusCode::FORBIDDEN, "not current leader"));
    }
    let mut followers = Map::new();
    for member in members::list(v3).await?.iter().filter(|member| member.id != status.leader) {
        let id = format!("{:x}", member.id);
        let probes = metrics::PEER_ROUND_TRIP_SECONDS.with_label_values(&[&id]);
        let average_ms = 1000.0 * probes.get_sample_sum() / probes.get_sample_count().max(1) as f64;
        let counts = json!({
            "fail": metrics::PEER_SEND_FAILURES.with_label_values(&[&id]).get(),
            "success": metrics::APPENDS_SENT.with_label_values(&[&id]).get(),
        });
        followers.insert(id, json!({"latency": {"average": average_ms}, "counts": counts}));
    }
    let stats = json!({"leader": format!("{:x}", status.leader), "followers": followers});
    Ok(respond::json(StatusCode::OK, stats.to_string()))
}
