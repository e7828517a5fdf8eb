//! The members' client URLs, and which of them to try first.

use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::BoxStream;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use quorate_proto::{Code, Method, RpcError, error};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::api::on_own_behalf;
use crate::log_limiter::LogLimiter;
use crate::metrics;
use crate::net::{CallError, Dialer, GrpcClient, Url};
use crate::service::{Party, Room, cut_short};

const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than the directory pauses between looks for a cluster.
const FIRST_SIGHT: Duration = Duration::from_secs(1);
/// A member that ignores a ping for this long has hung, or its host is gone.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) const HAS_LEADER: HeaderName = HeaderName::from_static("hasleader");
pub(super) const TRUE: HeaderValue = HeaderValue::from_static("true");

pub(super) type MemberReplies = BoxStream<'static, Result<Bytes, CallError>>;

pub(super) struct Upstreams {
    dialer: Dialer,
    failure_wait: Duration,
    /// In an order of this proxy's own, so that many proxies spread over the members. While there
    /// are none, the reason.
    known: Mutex<Result<Vec<Arc<Upstream>>, String>>,
    /// The first candidate, as of the last report.
    in_use: Mutex<Weak<Upstream>>,
    /// A member has failed, which may mean that the membership has changed.
    pub trouble: Arc<Notify>,
}

impl Upstreams {
    pub(super) fn new(dialer: Dialer, failure_wait: Duration) -> Self {
        let known = Mutex::new(Err("the cluster has not been found yet".into()));
        let this =
            Self { dialer, failure_wait, known, in_use: Mutex::default(), trouble: Arc::default() };
        this.report();
        this
    }

    /// Takes members' names and client URLs. Those that were known keep their connections.
    pub(super) fn set(self: &Arc<Self>, mut members: Vec<(String, Url)>) {
        let mut known = self.known.lock();
        let mut list = known.clone().unwrap_or_default();
        for gone in list.extract_if(.., |old| members.iter().all(|(_, url)| *url != old.url)) {
            let _never_reported = metrics::PROXY_MEMBER_IN_USE.remove_label_values(&gone.labels());
        }
        members.retain(|(_, url)| list.iter().all(|old| old.url != *url));
        for (name, url) in members {
            let upstream = Arc::new(Upstream {
                name,
                url,
                dialer: self.dialer.clone(),
                trouble: self.trouble.clone(),
                warnings: LogLimiter::default(),
                state: Mutex::default(),
            });
            tokio::spawn(keep_pinging(Arc::downgrade(&upstream), Arc::downgrade(self)));
            list.insert(rand::random_range(0..=list.len()), upstream);
        }
        *known = Ok(list);
    }

    pub(super) fn explain_absence(&self, reason: String) {
        if let Err(told) = &mut *self.known.lock() {
            *told = reason;
        }
    }

    /// All of them, and at least one. Those that failed lately come last, the latest of them last.
    pub(super) fn candidates(&self) -> Result<Vec<Arc<Upstream>>, RpcError> {
        let mut list = self.known.lock().clone().map_err(|reason| unreachable(&[reason]))?;
        list.sort_by_cached_key(|upstream| self.recent_failure(upstream));
        Ok(list)
    }

    /// A cluster that started after this proxy may have come up since it last looked.
    pub(super) async fn candidates_once_known(&self) -> Result<Vec<Arc<Upstream>>, RpcError> {
        let deadline = Instant::now() + FIRST_SIGHT;
        while self.known.lock().is_err() && Instant::now() < deadline {
            tokio::time::sleep(FIRST_SIGHT / 50).await;
        }
        self.candidates()
    }

    pub(super) fn is_any_well(&self) -> bool {
        self.known.lock().iter().flatten().any(|it| self.recent_failure(it).is_none())
    }

    /// Brings the metrics up to date.
    fn report(&self) {
        let known = self.known.lock();
        let list = known.as_deref().unwrap_or_default();
        let up = list.iter().filter(|it| it.state.lock().has_leader).count();
        // A proxy has a leader while a member that it can reach has one.
        metrics::HAS_LEADER.set((up > 0).into());
        for (state, count) in [("up", up), ("down", list.len() - up)] {
            metrics::PROXY_MEMBERS.with_label_values(&[state]).set(count as i64);
        }
        let Some(first) = list.iter().min_by_key(|it| self.recent_failure(it)) else { return };
        for upstream in list {
            let gauge = metrics::PROXY_MEMBER_IN_USE.with_label_values(&upstream.labels());
            gauge.set(Arc::ptr_eq(upstream, first).into());
        }
        self.count_failover_to(first);
    }

    /// Neither the turns among members that all fail, nor the return to one that is well, count.
    fn count_failover_to(&self, first: &Arc<Upstream>) {
        if first.state.lock().is_failing {
            return;
        }
        let former = std::mem::replace(&mut *self.in_use.lock(), Arc::downgrade(first)).upgrade();
        if former.is_some_and(|it| !Arc::ptr_eq(&it, first) && self.recent_failure(&it).is_some()) {
            metrics::PROXY_FAILOVERS.inc();
        }
    }

    fn recent_failure(&self, upstream: &Upstream) -> Option<Instant> {
        let state = upstream.state.lock();
        state.failed_at.filter(|at| state.is_failing || at.elapsed() < self.failure_wait)
    }
}

pub(super) fn unreachable(reasons: &[String]) -> RpcError {
    RpcError::new(
        Code::Unavailable,
        format!("proxy: no member is reachable: {}", reasons.join("; ")),
    )
}

pub(super) struct Upstream {
    name: String,
    pub url: Url,
    dialer: Dialer,
    trouble: Arc<Notify>,
    warnings: LogLimiter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    failed_at: Option<Instant>,
    /// No ping has succeeded since.
    is_failing: bool,
    /// As of the last ping.
    has_leader: bool,
    /// Cancelled while the member ignores pings.
    silence: CancellationToken,
    /// A connection for each runtime, so that a call never changes threads.
    clients: Vec<(ThreadId, GrpcClient)>,
}

impl Upstream {
    fn labels(&self) -> [&str; 2] {
        [&self.name, self.url.as_str()]
    }

    pub(super) async fn unary(
        &self,
        method: Method,
        metadata: HeaderMap,
        request: Bytes,
        party: Option<&Party>,
    ) -> Result<(Bytes, Option<Room>), CallError> {
        let (client, silence) = self.connection()?;
        let call = silence.run_until_cancelled(client.unary(method, metadata, request, party));
        call.await.unwrap_or_else(|| Err(CallError::Broken(self.silent())))
    }

    pub(super) async fn stream(
        &self,
        method: Method,
        metadata: HeaderMap,
        requests: BoxStream<'static, Bytes>,
    ) -> Result<MemberReplies, CallError> {
        let (client, silence) = self.connection()?;
        let silent = CallError::Broken(self.silent());
        let opened = silence.run_until_cancelled(client.stream(method, metadata, requests)).await;
        let replies = opened.ok_or_else(|| silent.clone())??;
        let end = silence.child_token().cancelled_owned().map(|()| silent);
        Ok(cut_short(replies, end.boxed()))
    }

    /// The token that is cancelled if the member falls silent, unless it already has.
    pub(super) fn silence(&self) -> Result<CancellationToken, String> {
        let silence = self.state.lock().silence.clone();
        if silence.is_cancelled() { Err(self.silent()) } else { Ok(silence) }
    }

    pub(super) fn silent(&self) -> String {
        format!("{} has not answered for {SILENCE:?}", self.url)
    }

    fn connection(&self) -> Result<(GrpcClient, CancellationToken), CallError> {
        let silence = self.silence().map_err(CallError::NotSent)?;
        Ok((self.client(), silence))
    }

    fn client(&self) -> GrpcClient {
        let (clients, thread) = (&mut self.state.lock().clients, thread::current().id());
        let index = clients.iter().position(|(owner, _)| *owner == thread).unwrap_or_else(|| {
            clients.push((thread, GrpcClient::new(self.dialer.clone(), self.url.clone())));
            clients.len() - 1
        });
        clients[index].1.clone()
    }

    /// Only what the member did leads here. A client that hangs up just drops its call.
    pub(super) fn fail(&self, reason: &dyn Display) {
        let mut state = self.state.lock();
        state.failed_at = Some(Instant::now());
        if !std::mem::replace(&mut state.is_failing, true) {
            self.trouble.notify_one();
        }
        drop(state);
        let error = reason.to_string();
        if self.warnings.admit(&error).is_some() {
            warn!(member = self.name, url = %self.url, error, "a member has failed");
        }
    }

    /// Counts an error against the member, unless it is an answer about the request.
    pub(super) fn note(&self, error: &CallError) {
        let about_member = [error::NO_LEADER, error::STOPPED, error::TIMEOUT];
        if !matches!(error, CallError::Status(status) if !about_member.contains(status)) {
            self.fail(error);
        }
    }

    /// A read without a key. Every release refuses it at no cost and before it asks for credentials,
    /// but after it has checked for a leader.
    pub(super) async fn ping(&self, require_leader: bool) -> Result<(), CallError> {
        let mut metadata = HeaderMap::from_iter([on_own_behalf()]);
        metadata.extend(require_leader.then_some((HAS_LEADER, TRUE)));
        let client = self.client();
        let ping = client.unary(Method::Range, metadata, Bytes::new(), None);
        let Ok(outcome) = tokio::time::timeout(SILENCE, ping).await else {
            let mut state = self.state.lock();
            state.silence.cancel();
            state.clients.clear();
            return Err(CallError::Broken(self.silent()));
        };
        let mut state = self.state.lock();
        if state.silence.is_cancelled() {
            state.silence = CancellationToken::new();
        }
        match outcome {
            Err(CallError::Status(status)) if status.code != Code::Unavailable => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

/// Finds the failures that no call reports: a member that hangs, or is cut off from the others.
async fn keep_pinging(upstream: Weak<Upstream>, all: Weak<Upstreams>) {
    while let Some(upstream) = upstream.upgrade() {
        let outcome = upstream.ping(true).await;
        upstream.state.lock().has_leader = outcome.is_ok();
        match outcome {
            Err(error) => upstream.fail(&error),
            Ok(()) if std::mem::take(&mut upstream.state.lock().is_failing) => {
                info!(member = upstream.name, url = %upstream.url, "a member answers again");
            }
            Ok(()) => {}
        }
        all.upgrade().inspect(|all| all.report());
        drop(upstream);
        tokio::time::sleep(PING_INTERVAL).await;
    }
}
