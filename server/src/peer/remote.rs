//! What this member keeps for one other.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge};
use quorate_proto::raftpb::{Message, MessageType};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::post_queue::PostQueue;
use super::stream_queue::{NotQueued, StreamKind, StreamQueue};
use crate::log_limiter::LogLimiter;
use crate::metrics;
use crate::net::Url;

pub(super) struct Remote {
    pub id: u64,
    /// The ID as logs and metrics show it.
    pub label: String,
    local_label: String,
    /// Ends the tasks that work for this peer.
    pub stop: CancellationToken,
    pub posts: PostQueue,
    /// Signals that messages were dropped, once for any number of them.
    pub losses: Notify,
    pub sent_bytes: IntCounter,
    pub received_bytes: IntCounter,
    send_failures: IntCounter,
    appends_sent: IntCounter,
    active: IntGauge,
    /// Whether its stream is open, and since when that has been so.
    activity: Mutex<(bool, Instant)>,
    /// The first is the one in use.
    urls: Mutex<Vec<Url>>,
    /// By `StreamKind`.
    streams: Mutex<[Option<Arc<StreamQueue>>; 2]>,
    warnings: LogLimiter,
}

impl Remote {
    pub(super) fn new(id: u64, local_id: u64, posts: PostQueue, stop: CancellationToken) -> Self {
        let (label, local_label) = (format!("{id:x}"), format!("{local_id:x}"));
        Self {
            id,
            stop,
            posts,
            losses: Notify::new(),
            sent_bytes: metrics::PEER_SENT_BYTES.with_label_values(&[&label]),
            received_bytes: metrics::PEER_RECEIVED_BYTES.with_label_values(&[&label]),
            send_failures: metrics::PEER_SEND_FAILURES.with_label_values(&[&label]),
            appends_sent: metrics::APPENDS_SENT.with_label_values(&[&label]),
            active: metrics::ACTIVE_PEERS.with_label_values(&[&local_label, &label]),
            activity: Mutex::new((false, Instant::now())),
            urls: Mutex::default(),
            streams: Mutex::default(),
            warnings: LogLimiter::default(),
            label,
            local_label,
        }
    }

    pub(super) fn send(&self, message: &Message) {
        if message.r#type() == MessageType::MsgApp {
            self.appends_sent.inc();
        }
        let queued = match &self.streams.lock()[StreamKind::Message as usize] {
            Some(queue) => queue.push(message),
            None => Err(NotQueued::Closed),
        };
        match queued {
            Ok(()) => {}
            Err(NotQueued::Closed) if self.posts.push(message) => {}
            Err(NotQueued::Closed) => self.report_loss(),
            Err(NotQueued::Full) => {
                self.report_loss();
                self.warn("dropped messages to a peer", "it reads too slowly");
            }
        }
    }

    pub(super) fn report_loss(&self) {
        self.send_failures.inc();
        self.losses.notify_one();
    }

    pub(super) fn attach(&self, kind: StreamKind, queue: Arc<StreamQueue>) {
        if let Some(replaced) = self.streams.lock()[kind as usize].replace(queue) {
            replaced.abort();
        }
    }

    /// Stops all work for this peer, but lets it have what is already queued on its stream.
    pub(super) fn retire(&self) {
        self.stop.cancel();
        self.streams.lock().iter().flatten().for_each(|queue| queue.finish());
        // Otherwise every ID that ever called would stay in the metrics.
        let by_peer = [
            &metrics::PEER_SENT_BYTES,
            &metrics::PEER_RECEIVED_BYTES,
            &metrics::PEER_SEND_FAILURES,
            &metrics::APPENDS_SENT,
        ];
        by_peer.iter().for_each(|counters| _ = counters.remove_label_values(&[&self.label]));
        let _ = metrics::PEER_ROUND_TRIP_SECONDS.remove_label_values(&[&self.label]);
        let _ = metrics::ACTIVE_PEERS.remove_label_values(&[&self.local_label, &self.label]);
    }

    pub(super) fn active_since(&self) -> Option<Instant> {
        let (is_active, since) = *self.activity.lock();
        is_active.then_some(since)
    }

    pub(super) fn absent_since(&self) -> Option<Instant> {
        let (is_active, since) = *self.activity.lock();
        (!is_active).then_some(since)
    }

    pub(super) fn set_active(&self, is_active: bool) {
        let mut activity = self.activity.lock();
        if activity.0 == is_active {
            return;
        }
        *activity = (is_active, Instant::now());
        self.active.set(is_active.into());
        if is_active {
            info!(peer = %self.label, "connected to a peer");
        }
    }

    pub(super) fn set_urls<'a>(&self, texts: impl IntoIterator<Item = &'a str>) {
        let parse = |text: &str| {
            let complain = |cause: &_| self.warn("ignored a peer URL", cause);
            text.parse().inspect_err(complain).ok()
        };
        let mut new: Vec<Url> = texts.into_iter().filter_map(parse).collect();
        let mut urls = self.urls.lock();
        let in_use = new.iter().position(|url| Some(url) == urls.first());
        new.rotate_left(in_use.unwrap_or(0));
        *urls = new;
    }

    pub(super) fn url(&self) -> Option<Url> {
        self.urls.lock().first().cloned()
    }

    pub(super) fn url_count(&self) -> usize {
        self.urls.lock().len()
    }

    /// Moves on to the next URL, unless another failure already has.
    pub(super) fn url_failed(&self, url: &Url) {
        let mut urls = self.urls.lock();
        if urls.first() == Some(url) {
            urls.rotate_left(1);
        }
    }

    pub(super) fn warn(&self, what: &str, cause: impl Display) {
        let cause = cause.to_string();
        if self.warnings.admit((what, &cause)).is_some() {
            warn!(peer = %self.label, error = cause, "{what}");
        }
    }
}
