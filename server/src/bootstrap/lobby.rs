//! What the peer listener answers while this member has no data.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::auto::protocol::{STANDING_ROUTE, Standing, to_json};
use crate::net::{Listener, Workers};
use crate::peer;

const MAX_DIALERS: usize = 64;

/// The IDs of their clusters, with 0 for one that gave none.
type Dialers = BTreeSet<u64>;

pub(super) struct Lobby {
    dialers: Arc<Mutex<Dialers>>,
    stop: CancellationToken,
    listeners: JoinSet<()>,
}

impl Lobby {
    pub(super) fn open(listeners: Vec<Listener>, standing: Option<&Standing>) -> Self {
        let mut lobby =
            Self { dialers: Arc::default(), stop: Default::default(), listeners: JoinSet::new() };
        for listener in listeners {
            let (standing, dialers) = (standing.map(to_json), lobby.dialers.clone());
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(respond(
                    &request,
                    standing.as_ref(),
                    &dialers,
                )))
            });
            let (stop, hang_up) = (lobby.stop.clone(), lobby.stop.clone());
            let handle = move |stream, _| {
                let mut http = http1::Builder::new();
                // One question to a connection, so that none outlives the lobby in a caller's pool.
                let http = http.timer(TokioTimer::new()).keep_alive(false);
                let serving = http.serve_connection(TokioIo::new(stream), service.clone());
                let serving = hang_up.clone().run_until_cancelled_owned(serving);
                async { drop(serving.await) }
            };
            lobby
                .listeners
                .spawn(async move { listener.serve(&Workers::current(), stop, handle).await });
        }
        lobby
    }

    /// The running members that have tried to speak raft here since the last call. They may be
    /// ones that `--initial-cluster` does not list.
    pub(super) fn take_dialers(&self) -> Dialers {
        std::mem::take(&mut self.dialers.lock())
    }

    /// Frees the ports.
    pub(super) async fn close(self) {
        self.stop.cancel();
        self.listeners.join_all().await;
    }
}

fn respond(
    request: &Request<Incoming>,
    standing: Option<&Bytes>,
    dialers: &Mutex<Dialers>,
) -> Response<http_body_util::Full<Bytes>> {
    let path = request.uri().path();
    if let Some(standing) = standing
        && path.strip_prefix(peer::EXTENSION_PATH) == Some(STANDING_ROUTE)
    {
        return Response::new(standing.clone().into());
    }
    let mut dialers = dialers.lock();
    if path.starts_with("/raft") && dialers.len() < MAX_DIALERS {
        dialers.insert(peer::cluster_id_in(request.headers()).unwrap_or(0));
    }
    let mut response = Response::new("this member has no data yet".into());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    // etcd crashes on an answer to a stream request that names no version.
    let version = crate::etcd_version::NEWEST.to_string().parse().expect("digits and dots");
    response.headers_mut().insert("x-server-version", version);
    response
}
