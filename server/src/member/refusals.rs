//! Tells a caller, on whichever member, that the leader has dropped its proposal.

use std::sync::Arc;

use quorate_proto::{RpcError, error};
use serde::{Deserialize, Serialize};

use super::peers::Peers;
use super::pipeline::Log;
use crate::bootstrap::auto::protocol::to_json;

pub(super) const REFUSAL_ROUTE: &str = "refused";

#[derive(Serialize, Deserialize)]
struct Refusal {
    request_id: u64,
    error: String,
}

/// A proposal does not say who made it, so all are told. On etcd, the call times out instead.
pub(super) fn announce(log: &Log, peers: &Arc<Peers>, request_id: u64, refusal: RpcError) {
    let body = to_json(&Refusal { request_id, error: refusal.to_string() });
    if !log.refuse(request_id, refusal) {
        peers.tell_others(REFUSAL_ROUTE, body);
    }
}

pub(super) fn take(log: &Log, body: &[u8]) {
    let Ok(Refusal { request_id, error }) = serde_json::from_slice(body) else { return };
    let known = [error::MEMBER_NOT_ENOUGH_STARTED, error::NO_SPACE];
    let refusal = known.into_iter().find(|known| known.message == error);
    log.refuse(request_id, refusal.unwrap_or(error::UNHEALTHY));
}
