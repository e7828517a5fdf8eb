//! The Watch service. Each stream reads on as fast as its client takes replies, and no faster.

mod hub;
mod session;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use quorate_proto::RpcError;

use super::auditor::Auditor;
use super::auth::Access;
use super::pipeline::Board;
use super::values::Values;
use crate::insight::Insight;
use crate::runtime::Runtime;
use crate::service::{Caller, Replies, Requests};
use hub::Hubs;
use session::Session;

#[derive(Clone, Copy)]
pub(super) struct WatchSettings {
    pub progress_interval: Duration,
    pub max_request_bytes: usize,
}

pub(super) struct Watches {
    runtime: Runtime,
    board: Arc<Board>,
    access: Arc<Access>,
    values: Arc<Values>,
    settings: WatchSettings,
    insight: Arc<Insight>,
    auditor: Option<Auditor>,
    hubs: Hubs,
}

impl Watches {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        access: Arc<Access>,
        values: Arc<Values>,
        settings: WatchSettings,
        (insight, auditor): (Arc<Insight>, Option<Auditor>),
    ) -> Self {
        Self { runtime, board, access, values, settings, insight, auditor, hubs: Hubs::default() }
    }

    /// A watch was asked for, or has lost its permission. Neither ends its stream.
    fn note_verdict(&self, caller: &Caller, range: (&[u8], &[u8]), refusal: Option<&RpcError>) {
        refusal.iter().for_each(|refusal| self.insight.counters.count_refusal(caller, refusal));
        if let Some(auditor) = &self.auditor {
            auditor.end(auditor.log.begin_watch(caller, range.0, range.1), caller, refusal);
        }
    }

    pub(super) fn open(self: Arc<Self>, caller: Caller, requests: Requests) -> Replies {
        let replies = |session| {
            stream::try_unfold(Box::new(session), |mut session: Box<Session>| async {
                Ok(Some((session.next_reply().await?, session)))
            })
        };
        Session::start(self, caller, requests).map(replies).flatten_stream().boxed()
    }
}
