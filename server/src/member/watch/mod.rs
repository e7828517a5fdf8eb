//! The Watch service. Each stream reads on as fast as its client takes replies, and no faster.

mod hub;
mod session;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};

use super::auth::Access;
use super::pipeline::Board;
use super::values::Values;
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
    hubs: Hubs,
}

impl Watches {
    pub(super) fn new(
        runtime: Runtime,
        board: Arc<Board>,
        access: Arc<Access>,
        values: Arc<Values>,
        settings: WatchSettings,
    ) -> Self {
        Self { runtime, board, access, values, settings, hubs: Hubs::default() }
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
