//! What a member sends to a peer in requests of its own: messages while the peer has no stream
//! open, snapshots, and probes.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use quorate_proto::raftpb::Message;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::exchange::{exchange, request};
use super::local::Local;
use super::post_queue::Post;
use super::refusal::REMOVED_SENDER;
use super::remote::Remote;
use super::{PeerError, PeerEvent, SNAPSHOT_PATIENCE, frames, path};
use crate::metrics;
use crate::net::{self, Body};

const CONCURRENT_POSTS: usize = 4;
const MAX_ANSWER_BYTES: usize = 64 << 10;
const PROBE_INTERVAL: Duration = Duration::from_secs(4);
const MAX_CLOCK_DRIFT: Duration = Duration::from_secs(1);

/// A receiver that is still heard from gets a second more to load each this much of a snapshot.
const SLOWEST_LOAD_BYTES_PER_SECOND: u64 = 2 << 20;

pub(super) async fn deliver(
    local: Arc<Local>,
    peer: Arc<Remote>,
    mut queued: mpsc::Receiver<Post>,
) {
    let (local, peer) = (&*local, &*peer);
    let deliver_one = |Post(message, room)| async move {
        let len = message.len();
        let give_up = sleep(local.read_timeout);
        match post(local, peer, path::MESSAGE, net::full(message), give_up).await {
            Ok(()) => peer.sent_bytes.inc_by(len as u64),
            Err(cause) => {
                peer.report_loss();
                peer.warn("cannot send to a peer", cause);
            }
        }
        drop(room);
    };
    let posts = stream::poll_fn(|context| queued.poll_recv(context));
    posts.for_each_concurrent(CONCURRENT_POSTS, deliver_one).await;
}

pub(super) async fn send_snapshot(
    local: &Local,
    peer: &Remote,
    message: &Message,
    file: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Result<(), PeerError> {
    let mut frame = BytesMut::new();
    frames::encode(message, &mut frame);
    let progress = Arc::new(Mutex::new((0, Instant::now())));
    let body = stream::iter([Ok(frame.freeze())]).chain(file).inspect_ok({
        let (progress, sent_bytes) = (progress.clone(), peer.sent_bytes.clone());
        move |piece| {
            sent_bytes.inc_by(piece.len() as u64);
            let mut progress = progress.lock();
            *progress = (progress.0 + piece.len() as u64, Instant::now());
        }
    });
    let stalled = async {
        loop {
            sleep(Duration::from_secs(1)).await;
            let (bytes, at) = *progress.lock();
            let to_load = peer.active_since().map_or(0, |_| bytes / SLOWEST_LOAD_BYTES_PER_SECOND);
            if at.elapsed() > SNAPSHOT_PATIENCE + Duration::from_secs(to_load) {
                break;
            }
        }
    };
    let sending = post(local, peer, path::SNAPSHOT, net::from_stream(body), stalled);
    let sent = peer.stop.run_until_cancelled(sending).await;
    let sent = sent.unwrap_or_else(|| Err(PeerError::Failed("the member has left".into())));
    let outcomes =
        if sent.is_ok() { &metrics::SNAPSHOTS_SENT } else { &metrics::SNAPSHOT_SEND_FAILURES };
    outcomes.with_label_values(&[&peer.label]).inc();
    sent
}

async fn post(
    local: &Local,
    peer: &Remote,
    path: &str,
    body: Body,
    give_up: impl Future<Output = ()>,
) -> Result<(), PeerError> {
    let url = peer.url().ok_or_else(|| PeerError::Failed("it has no usable peer URL".into()))?;
    let mut request = request(Method::POST, path, body)?;
    *request.headers_mut() = local.handshake.request_headers();
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/protobuf"));
    let answer = tokio::select! {
        answer = exchange(&local.http, &url, request, MAX_ANSWER_BYTES) => answer,
        () = give_up => Err(PeerError::at(&url, "no answer in time")),
    };
    let answer = answer.inspect_err(|_| peer.url_failed(&url))?;
    if answer.status() == StatusCode::NO_CONTENT {
        return Ok(());
    }
    peer.url_failed(&url);
    local.handshake.check_cluster(answer.headers()).map_err(|cause| PeerError::at(&url, cause))?;
    // etcd also answers 403 when another member has taken over the URL, which is no reason to stop.
    if answer.status() == StatusCode::FORBIDDEN
        && answer.body().starts_with(REMOVED_SENDER.as_bytes())
    {
        local.report(PeerEvent::RemovedBy(peer.id)).await;
    }
    Err(PeerError::unexpected(&url, &answer))
}

/// The body of `/raft/probing`.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Probe {
    #[serde(rename = "OK")]
    pub ok: bool,
    /// RFC 3339.
    #[serde(rename = "Now")]
    pub now: String,
}

/// Measures the round trip for the metrics, and warns of clocks that disagree.
pub(super) async fn probe(local: Arc<Local>, peer: Arc<Remote>) {
    let round_trips = metrics::PEER_ROUND_TRIP_SECONDS.with_label_values(&[&peer.label]);
    loop {
        sleep(PROBE_INTERVAL).await;
        let started = Instant::now();
        // The stream reports a peer that does not answer.
        let Some(theirs) = read_clock(&local, &peer).await else { continue };
        let round_trip = started.elapsed();
        round_trips.observe(round_trip.as_secs_f64());
        let drift = jiff::Timestamp::now().duration_since(theirs).unsigned_abs();
        if drift > MAX_CLOCK_DRIFT + round_trip {
            let cause = format!("it is off by {} s; synchronize the clocks", drift.as_secs());
            peer.warn("a peer's clock differs", cause);
        }
    }
}

async fn read_clock(local: &Local, peer: &Remote) -> Option<jiff::Timestamp> {
    let url = peer.active_since().and(peer.url())?;
    let request = request(Method::GET, path::PROBE, net::empty()).ok()?;
    let answer =
        timeout(local.read_timeout, exchange(&local.http, &url, request, MAX_ANSWER_BYTES));
    serde_json::from_slice::<Probe>(answer.await.ok()?.ok()?.body()).ok()?.now.parse().ok()
}
