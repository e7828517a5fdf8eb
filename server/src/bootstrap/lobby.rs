//! What the peer listener answers while this member has no data.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::auto::protocol::{STANDING_ROUTE, Standing, to_json};
use crate::net::{Listener, Workers};
use crate::peer::{self, Answer};

const MAX_DIALERS: usize = 64;

/// The IDs of their clusters, with 0 for one that gave none.
type Dialers = BTreeSet<u64>;

pub(crate) struct Lobby {
    standing: Option<Bytes>,
    dialers: Mutex<Dialers>,
}

impl Lobby {
    pub(super) fn new(standing: Option<&Standing>) -> Arc<Self> {
        Arc::new(Self { standing: standing.map(to_json), dialers: Mutex::default() })
    }

    /// The running members that have tried to speak raft here since the last call. They may be
    /// ones that `--initial-cluster` does not list.
    pub(super) fn take_dialers(&self) -> Dialers {
        std::mem::take(&mut self.dialers.lock())
    }

    pub(crate) fn answer(&self, path: &str, headers: &HeaderMap) -> Answer {
        if let Some(standing) = &self.standing
            && path.strip_prefix(peer::EXTENSION_PATH) == Some(STANDING_ROUTE)
        {
            return Answer::new(standing.clone());
        }
        let mut dialers = self.dialers.lock();
        if path.starts_with("/raft") && dialers.len() < MAX_DIALERS {
            dialers.insert(peer::cluster_id_in(headers).unwrap_or(0));
        }
        let mut answer = Answer::new("this member has no data yet".into());
        *answer.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        // etcd crashes on an answer to a stream request that names no version.
        let version = crate::etcd_version::NEWEST.to_string().parse().expect("digits and dots");
        answer.headers_mut().insert("x-server-version", version);
        answer
    }
}

/// The peer ports, bound and not yet served.
pub(crate) trait Doors: Send {
    /// Serves `lobby` from now on. Awaiting the result frees the ports.
    fn open(self: Box<Self>, lobby: Arc<Lobby>) -> BoxFuture<'static, ()>;
}

impl Doors for Vec<Listener> {
    fn open(self: Box<Self>, lobby: Arc<Lobby>) -> BoxFuture<'static, ()> {
        let (mut serving, stop) = (JoinSet::new(), CancellationToken::new());
        for listener in *self {
            let lobby = lobby.clone();
            let service = service_fn(move |request: Request<_>| {
                let answer = lobby.answer(request.uri().path(), request.headers());
                std::future::ready(Ok::<_, Infallible>(answer.map(Full::new)))
            });
            let (stop, hang_up) = (stop.clone(), stop.clone());
            let handle = move |stream, _| {
                let mut http = http1::Builder::new();
                // One question to a connection, so that none outlives the lobby in a caller's pool.
                let http = http.timer(TokioTimer::new()).keep_alive(false);
                let serving = http.serve_connection(TokioIo::new(stream), service.clone());
                let serving = hang_up.clone().run_until_cancelled_owned(serving);
                async { drop(serving.await) }
            };
            serving.spawn(async move { listener.serve(&Workers::current(), stop, handle).await });
        }
        async move {
            stop.cancel();
            serving.join_all().await;
        }
        .boxed()
    }
}
