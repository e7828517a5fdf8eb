//! Calls the service for gRPC and the gateway: with a deadline, counted, and logged when slow.

use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use prometheus::{Histogram, IntCounter};
use quorate_proto::{Code, Method, RpcError, Shape, error};
use tokio::time::{Sleep, sleep, timeout};
use tracing::warn;

use super::counting::StreamTab;
use super::{Api, admission};
use crate::insight::request_keys::RequestKeys;
use crate::metrics::{self, CallClock};
use crate::service::{Caller, Replies, Reply, Requests, Room, RpcResult};
use crate::telemetry::traces::{CallSpan, Trace};

pub(super) const DEADLINE_PASSED: RpcError = RpcError {
    code: Code::DeadlineExceeded,
    message: std::borrow::Cow::Borrowed("context deadline exceeded"),
};

/// grpc-go's names, by number.
#[rustfmt::skip]
const CODE_NAMES: [&str; 17] = [
    "OK", "Canceled", "Unknown", "InvalidArgument", "DeadlineExceeded", "NotFound", "AlreadyExists",
    "PermissionDenied", "ResourceExhausted", "FailedPrecondition", "Aborted", "OutOfRange",
    "Unimplemented", "Internal", "Unavailable", "DataLoss", "Unauthenticated",
];

const LOGGED_KEY_BYTES: usize = 256;

static METERS: LazyLock<Vec<Meter>> =
    LazyLock::new(|| Method::ALL.iter().copied().map(Meter::new).collect());

/// Every series starts at zero, or `rate()` would miss the first error of each kind.
pub(super) fn register() {
    LazyLock::force(&METERS);
}

/// One method's metrics, with their labels resolved.
struct Meter {
    labels: [&'static str; 3],
    started: IntCounter,
    handled: [IntCounter; CODE_NAMES.len()],
    seconds: OnceLock<Histogram>,
}

impl Meter {
    fn new(method: Method) -> Self {
        let kind = match method.shape() {
            Shape::Unary => "unary",
            Shape::ServerStream => "server_stream",
            Shape::TwoWay => "bidi_stream",
        };
        let (service, name) = (method.service(), method.name());
        let labels = [kind, service, name];
        Self {
            labels,
            started: metrics::GRPC_STARTED.with_label_values(&labels),
            handled: CODE_NAMES
                .map(|code| metrics::GRPC_HANDLED.with_label_values(&[kind, service, name, code])),
            seconds: OnceLock::new(),
        }
    }
}

/// A call under way. One that is dropped unfinished was cancelled.
struct Running {
    method: Method,
    meter: &'static Meter,
    since: Instant,
    clock: Option<CallClock>,
    span: Option<Box<CallSpan>>,
    finished: bool,
}

impl Running {
    fn start(method: Method, caller: &Caller) -> Self {
        let meter = &METERS[method as usize];
        meter.started.inc();
        let (clock, span) = (CallClock::of(method), CallSpan::begin(method, caller));
        Self { method, meter, since: Instant::now(), clock, span, finished: false }
    }

    fn trace(&self) -> Option<Trace> {
        self.span.as_ref().map(|span| span.trace())
    }

    /// A deadline on a wait that has no end of its own is the caller's way to leave, not a failure.
    fn is_open_ended(&self) -> bool {
        match self.method {
            Method::Watch | Method::LeaseKeepAlive | Method::Observe => true,
            Method::Lock | Method::Campaign => {
                self.clock.as_ref().is_some_and(CallClock::is_paused)
            }
            _ => false,
        }
    }

    fn finish(&mut self, mut code: Code) -> Duration {
        if code == Code::DeadlineExceeded && self.is_open_ended() {
            code = Code::Cancelled;
        }
        let paused = self.clock.as_ref().map_or(Duration::ZERO, CallClock::time_paused);
        let (meter, took) = (self.meter, self.since.elapsed().saturating_sub(paused));
        if !paused.is_zero() {
            metrics::GRPC_PAUSED_SECONDS
                .with_label_values(&meter.labels)
                .inc_by(paused.as_secs_f64());
        }
        self.finished = true;
        self.span.take().into_iter().for_each(|span| span.end(code));
        meter.handled[code as usize].inc();
        let seconds = || metrics::GRPC_HANDLING_SECONDS.with_label_values(&meter.labels);
        meter.seconds.get_or_init(seconds).observe(took.as_secs_f64());
        took
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.finished {
            self.finish(Code::Cancelled);
        }
    }
}

/// A call with one request, which is counted for its client however it ends.
struct Unary<'a> {
    api: &'a Api,
    running: Running,
    caller: &'a Caller,
    request: &'a [u8],
}

impl Unary<'_> {
    fn finish(&mut self, reply_bytes: Result<usize, &RpcError>) -> Duration {
        let took = self.running.finish(reply_bytes.map_or_else(|error| error.code, |_| Code::Ok));
        self.api.count_unary((self.running.method, self.caller, self.request), reply_bytes, took);
        took
    }
}

impl Drop for Unary<'_> {
    fn drop(&mut self) {
        if !self.running.finished {
            self.finish(Err(&error::CANCELED));
        }
    }
}

impl Api {
    pub(super) async fn unary(
        &self,
        method: Method,
        caller: &Caller,
        request: RpcResult<Bytes>,
        deadline: Option<Duration>,
    ) -> RpcResult<Reply> {
        let bytes = request.as_deref().unwrap_or_default();
        let mut unary =
            Unary { api: self, running: Running::start(method, caller), caller, request: bytes };
        let request =
            request.as_ref().inspect_err(|it| _ = unary.finish(Err(it))).map_err(Clone::clone)?;
        metrics::GRPC_RECEIVED_BYTES.inc_by(request.len() as u64);
        let admitted = admission::admit_unary(&caller.party, method, request);
        let (_room, delay) = admitted.inspect_err(|error| _ = unary.finish(Err(error)))?;
        let mut call = self.service.unary(method, caller, request.clone());
        if !delay.is_zero() {
            call = sleep(delay).then(|()| call).boxed();
        }
        if let Some(clock) = unary.running.clock.clone() {
            call = match self.service.is_member() {
                true => clock.scope(call).boxed(),
                // Only the member can tell the pauses from the rest, and it reports its own time.
                false => clock.pause_during(call).boxed(),
            };
        }
        if let Some(span) = &mut unary.running.span {
            // A proxy does not decode what it passes on.
            if self.service.is_member() {
                span.describe_request(method, request.clone());
            }
            call = span.trace().scope(call).boxed();
        }
        let result = match deadline {
            None => call.await,
            Some(limit) => timeout(limit, call).await.unwrap_or(Err(DEADLINE_PASSED)),
        };
        let result =
            result.and_then(|it| admission::admit_reply(&caller.party, method, request, it));
        if let Ok(reply) = &result {
            metrics::GRPC_SENT_BYTES.inc_by(reply.len() as u64);
        }
        let took = unary.finish(result.as_ref().map(Reply::len));
        if took > self.settings.slow_request && self.slow_calls.admit(method.path()).is_some() {
            warn_slow(method, caller, request, &result, took);
        }
        result
    }

    /// The replies end after the first error.
    pub(super) async fn stream(
        &self,
        method: Method,
        caller: Caller,
        requests: Requests,
        deadline: Option<Duration>,
    ) -> RpcResult<Replies> {
        let mut running = Running::start(method, &caller);
        let (party, tab) = (caller.party.clone(), self.tab_for(method, &caller));
        let trace = running.trace();
        let mut refuse = |error: &RpcError| {
            running.finish(error.code);
            tab.iter().for_each(|tab| tab.count_refusal(error));
        };
        let _room = admission::admit_stream(&party, method).inspect_err(&mut refuse)?;
        let mut requests = admission::paced_requests(&party, method, requests);
        if let Some(tab) = &tab {
            requests = tab.clone().count_requests(requests);
        }
        let count = |request: &Bytes| metrics::GRPC_RECEIVED_BYTES.inc_by(request.len() as u64);
        let mut deadline = deadline.map(|limit| Box::pin(sleep(limit)));
        let mut open =
            self.service.clone().stream(method, caller, requests.inspect_ok(count).boxed());
        if let Some(trace) = trace {
            open = trace.scope(open).boxed();
        }
        let opened = match &mut deadline {
            None => open.await,
            Some(passed) => tokio::select! {
                biased;
                opened = open => opened,
                () = passed => Err(DEADLINE_PASSED),
            },
        };
        let replies = opened.inspect_err(refuse)?;
        let replies = admission::paced_replies(&party, method, replies);
        Ok(Metered { replies, running, tab, deadline, _room }.boxed())
    }
}

struct Metered {
    replies: Replies,
    running: Running,
    tab: Option<Arc<StreamTab>>,
    deadline: Option<Pin<Box<Sleep>>>,
    _room: Room,
}

impl Stream for Metered {
    type Item = RpcResult<Reply>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.running.finished {
            return Poll::Ready(None);
        }
        let late = self.deadline.as_mut().is_some_and(|at| at.as_mut().poll(cx).is_ready());
        let next = if late {
            Some(Err(DEADLINE_PASSED))
        } else if let Some(trace) = self.running.trace() {
            ready!(trace.enter(|| self.replies.poll_next_unpin(cx)))
        } else {
            ready!(self.replies.poll_next_unpin(cx))
        };
        match &next {
            Some(Ok(reply)) => {
                metrics::GRPC_SENT_BYTES.inc_by(reply.len() as u64);
                self.tab.iter().for_each(|tab| tab.count_reply(reply.len()));
            }
            Some(Err(error)) => {
                self.running.finish(error.code);
                self.tab.iter().filter(|_| !late).for_each(|tab| tab.count_refusal(error));
            }
            None => _ = self.running.finish(Code::Ok),
        }
        Poll::Ready(next)
    }
}

fn warn_slow(
    method: Method,
    caller: &Caller,
    request: &[u8],
    result: &RpcResult<Reply>,
    took: Duration,
) {
    let shown = |key: &&[u8]| key[..key.len().min(LOGGED_KEY_BYTES)].escape_ascii().to_string();
    let keys: Vec<_> = RequestKeys::of(method, request).as_slice().iter().map(shown).collect();
    warn!(
        method = method.path(),
        ?took,
        client = caller.party.name(),
        remote = caller.remote.map(tracing::field::display),
        key = keys.first(),
        keys = (method == Method::Txn).then(|| keys.join(" ")),
        request_bytes = request.len(),
        response_bytes = result.as_ref().ok().map(Reply::len),
        error = result.as_ref().err().map(|error| &*error.message),
        "slow request stats"
    );
}
