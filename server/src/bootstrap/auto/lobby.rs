//! What the peer listener answers while this member has no data.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::protocol::{STANDING_ROUTE, Standing, to_json};
use crate::net::{Listener, Workers};

pub(super) struct Lobby {
    was_dialed: Arc<AtomicBool>,
    stop: CancellationToken,
    listeners: JoinSet<()>,
}

impl Lobby {
    pub(super) fn open(listeners: Vec<Listener>, standing: &Standing) -> Self {
        let mut lobby = Self {
            was_dialed: Arc::default(),
            stop: Default::default(),
            listeners: JoinSet::new(),
        };
        for listener in listeners {
            let (standing, was_dialed) = (to_json(standing), lobby.was_dialed.clone());
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(respond(&request, &standing, &was_dialed)))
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

    /// Whether a running member has tried to speak raft here since the last call. It may be one
    /// that `--initial-cluster` does not list.
    pub(super) fn was_dialed(&self) -> bool {
        self.was_dialed.swap(false, Relaxed)
    }

    /// Frees the ports.
    pub(super) async fn close(self) {
        self.stop.cancel();
        self.listeners.join_all().await;
    }
}

fn respond(
    request: &Request<Incoming>,
    standing: &Bytes,
    was_dialed: &AtomicBool,
) -> Response<http_body_util::Full<Bytes>> {
    let path = request.uri().path();
    if path.strip_prefix(crate::peer::EXTENSION_PATH) == Some(STANDING_ROUTE) {
        return Response::new(standing.clone().into());
    }
    was_dialed.fetch_or(path.starts_with("/raft"), Relaxed);
    let mut response = Response::new("this member has no data yet".into());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    // etcd crashes on an answer to a stream request that names no version.
    let version = crate::etcd_version::NEWEST.to_string().parse().expect("digits and dots");
    response.headers_mut().insert("x-server-version", version);
    response
}
