//! A proxy is as healthy as the member that it would forward to, and has its version.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Uri};
use quorate_proto::{Code, RpcError};
use serde::Deserialize;

use super::Proxy;
use super::upstream::Upstream;
use crate::net;
use crate::service::{Probe, RpcResult, Versions};

const MAX_ANSWER_BYTES: usize = 64 << 10;

/// The body of `/health`, the one check that every release has and that needs no credentials.
#[derive(Deserialize)]
struct Health {
    health: String,
    #[serde(default)]
    reason: String,
}

impl Proxy {
    pub(super) async fn check(&self, probe: Probe) -> Result<(), String> {
        let (path, alarm) = match probe {
            Probe::NonLearner | Probe::DiskResponds => return Ok(()),
            Probe::SerializableRead => return self.ping(false).await,
            Probe::HasLeader => return self.ping(true).await,
            Probe::LinearizableRead => ("/health?exclude=NOSPACE&exclude=CORRUPT", None),
            Probe::NoSpaceAlarm => ("/health?serializable=true&exclude=CORRUPT", Some("NOSPACE")),
            Probe::NoCorruptAlarm => ("/health?serializable=true&exclude=NOSPACE", Some("CORRUPT")),
        };
        let answer = self.get(path, MAX_ANSWER_BYTES).await.map_err(|error| error.to_string())?;
        match (serde_json::from_slice::<Health>(&answer), alarm) {
            (Ok(Health { reason, .. }), Some(alarm)) if reason.contains(alarm) => Err(reason),
            (Ok(Health { health, reason }), None) if health != "true" => Err(reason),
            // The member's port serves only gRPC.
            (Err(_), None) => self.ping(true).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn member_versions(&self) -> RpcResult<Versions> {
        serde_json::from_slice(&self.get("/version", MAX_ANSWER_BYTES).await?).map_err(|_| {
            RpcError::new(Code::Unavailable, "proxy: the member does not serve /version")
        })
    }

    async fn ping(&self, require_leader: bool) -> Result<(), String> {
        let attempt = |upstream: Arc<Upstream>| async move { upstream.ping(require_leader).await };
        self.on_some_member(|| true, attempt).await.map_err(|error| error.to_string())
    }

    pub(super) async fn get(&self, path: &'static str, limit: usize) -> RpcResult<Bytes> {
        let (mut head, ()) = Request::new(()).into_parts();
        head.uri = Uri::from_static(path);
        let (head, body) = self.send_http(&head, Bytes::new()).await?.into_parts();
        // A failed health check has its reason in the body.
        if !head.status.is_success() && !path.starts_with("/health") {
            let text = format!("proxy: the member answers {path} with HTTP {}", head.status);
            return Err(RpcError::new(Code::Unavailable, text));
        }
        let broken = |error| RpcError::new(Code::Unavailable, format!("proxy: {error}"));
        net::read_limited(body, limit).await.map_err(broken)
    }
}
