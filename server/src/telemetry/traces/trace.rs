//! The place in a trace to which the code that serves a sampled call adds its spans.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

use super::Queue;

/// The W3C flag that says that a span is sampled.
const SAMPLED: u32 = 1;

tokio::task_local! {
    static CURRENT: Trace;
}

#[derive(Clone)]
pub(crate) struct Trace(Arc<Place>);

struct Place {
    queue: Arc<Queue>,
    id: TraceId,
    state: Option<String>,
    parent: SpanId,
    /// One moment by both clocks, so that a step of the wall clock cannot disorder a call's spans.
    epoch: (Instant, Duration),
}

impl Trace {
    pub(super) fn new(
        queue: Arc<Queue>,
        id: TraceId,
        state: Option<String>,
        parent: SpanId,
    ) -> Self {
        let epoch = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self(Arc::new(Place { queue, id, state, parent, epoch }))
    }

    /// That of the call that this task serves, if it is sampled.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Makes this the current trace within `call`.
    pub(crate) fn scope<T>(self, call: impl Future<Output = T>) -> impl Future<Output = T> {
        CURRENT.scope(self, call)
    }

    /// The same for one poll of a stream.
    pub(crate) fn enter<T>(self, poll: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, poll)
    }

    /// For a stage whose times are known only afterwards.
    pub(crate) fn record(&self, stage: &'static str, began: Instant, ended: Instant) {
        self.submit(self.span(stage), began, ended);
    }

    /// It has no ID yet. The exporter draws one, unless the span has needed it for its children.
    pub(super) fn span(&self, name: &str) -> Span {
        let Place { id, parent, .. } = &*self.0;
        let is_root = *parent == SpanId::INVALID;
        Span {
            trace_id: id.to_bytes().into(),
            parent_span_id: if is_root { Vec::new() } else { parent.to_bytes().into() },
            trace_state: self.state().unwrap_or_default().into(),
            flags: SAMPLED,
            name: name.into(),
            kind: SpanKind::Internal.into(),
            ..Span::default()
        }
    }

    pub(super) fn submit(&self, mut span: Span, began: Instant, ended: Instant) {
        let (epoch, unix_epoch) = self.0.epoch;
        let unix_nanos = |time: Instant| (unix_epoch + (time - epoch)).as_nanos() as u64;
        span.start_time_unix_nano = unix_nanos(began);
        span.end_time_unix_nano = unix_nanos(ended.max(began));
        self.0.queue.push(span);
    }

    pub(super) fn under(&self, parent: SpanId) -> Self {
        let Place { queue, id, state, epoch, .. } = &*self.0;
        let (queue, state) = (queue.clone(), state.clone());
        Self(Arc::new(Place { queue, id: *id, state, parent, epoch: *epoch }))
    }

    pub(super) fn as_traceparent(&self) -> String {
        format!("00-{}-{}-{SAMPLED:02x}", self.0.id, self.0.parent)
    }

    pub(super) fn state(&self) -> Option<&str> {
        self.0.state.as_deref()
    }
}
