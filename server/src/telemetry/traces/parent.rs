//! W3C trace context: reading the caller's, and passing one on.

use http::{HeaderName, HeaderValue};
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;

use super::Trace;
use crate::service::TraceHeaders;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

struct Carrier<'a>(&'a TraceHeaders);

impl Extractor for Carrier<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        match name {
            PARENT => Some(&self.0.parent),
            STATE => self.0.state.as_deref(),
            _ => None,
        }
    }

    fn keys(&self) -> Vec<&str> {
        vec![PARENT, STATE]
    }
}

/// `None` if the header is malformed.
pub(super) fn read(headers: &TraceHeaders) -> Option<SpanContext> {
    // The propagator takes any field that parses as a number.
    let digits =
        |field: &str| field.bytes().all(|it| it.is_ascii_hexdigit()).then_some(field.len());
    if !headers.parent.split('-').take(4).map(digits).eq([2, 32, 16, 2].map(Some)) {
        return None;
    }
    let context =
        TraceContextPropagator::new().extract_with_context(&Context::new(), &Carrier(headers));
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

/// For a proxy's call to a member. If the proxy has a span, that is the parent of the member's.
pub(crate) fn headers_to_pass_on(
    from_caller: Option<&TraceHeaders>,
) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let (parent, state) = match (Trace::current(), from_caller) {
        (Some(trace), _) => (Some(trace.as_traceparent()), trace.state().map(str::to_owned)),
        (None, Some(headers)) => (Some(headers.parent.clone()), headers.state.clone()),
        (None, None) => (None, None),
    };
    [(PARENT, parent), (STATE, state)]
        .into_iter()
        .filter_map(|(name, text)| Some((text?.try_into().ok()?, name)))
        .map(|(value, name)| (HeaderName::from_static(name), value))
}
