use std::sync::Arc;
use std::time::Duration;

use quorate_proto::raftpb;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::event::PeerEvent;
use super::handshake::Handshake;
use crate::log_limiter::LogLimiter;
use crate::metrics;
use crate::net::{Dialer, HttpClient};

/// This member's end of every link.
pub(super) struct Local {
    pub handshake: Arc<Handshake>,
    pub read_timeout: Duration,
    pub write_timeout: Duration,
    pub raft_runtime: Handle,
    pub dialer: Dialer,
    pub http: HttpClient,
    pub events: mpsc::Sender<PeerEvent>,
    pub stop: CancellationToken,
    /// For requests that no known peer made.
    pub stranger_log: LogLimiter,
}

impl Local {
    pub(super) async fn report(&self, event: PeerEvent) {
        if let PeerEvent::Messages(messages) = &event {
            let appends = messages.iter().filter(|it| it.r#type() == raftpb::MessageType::MsgApp);
            metrics::APPENDS_RECEIVED.inc_by(appends.count() as u64);
        }
        // Without a receiver, every task is about to be stopped.
        let _ = self.events.send(event).await;
    }
}
