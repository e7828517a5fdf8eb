//! The span of a whole call, and the decision whether to have one.

use std::time::Instant;

use bytes::Bytes;
use opentelemetry::trace::{SpanId, SpanKind, TraceId};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status, span};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SamplingDecision, ShouldSample};
use quorate_proto::{Code, Method};

use super::attributes::{number, text};
use super::{RUNNING, Trace, Tracer, operation, parent};
use crate::service::{Caller, TraceHeaders};

/// The canonical names, by number.
#[rustfmt::skip]
const CODE_NAMES: [&str; 17] = [
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
    "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED",
    "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
];

pub(crate) struct CallSpan {
    began: Instant,
    call: Span,
    /// etcd's span for what the request asks, such as `put`.
    operation: Option<Span>,
    /// Under the innermost of the two.
    trace: Trace,
}

impl CallSpan {
    /// `None` if tracing is off, or the call is not sampled.
    pub(crate) fn begin(method: Method, caller: &Caller) -> Option<Box<Self>> {
        let (tracer, _) = RUNNING.get()?;
        let mut span = Self::under(tracer.sample(caller.trace.as_deref())?, method);
        let attributes = &mut span.call.attributes;
        attributes.push(text("quorate.client", caller.client_name().as_bytes()));
        if let Some(remote) = caller.remote {
            attributes.push(text("network.peer.address", remote.ip().to_string()));
            attributes.push(number("network.peer.port", remote.port().into()));
        }
        Some(span)
    }

    fn under(outer: Trace, method: Method) -> Box<Self> {
        let name = method.path().trim_start_matches('/');
        let mut call = outer.span(name);
        call.kind = span::SpanKind::Server.into();
        call.attributes = vec![text("rpc.system.name", "grpc"), text("rpc.method", name)];
        let trace = outer.under(identify(&mut call));
        Box::new(Self { began: Instant::now(), call, operation: None, trace })
    }

    pub(crate) fn describe_request(&mut self, method: Method, request: Bytes) {
        if let Some((name, attributes)) = operation::describe(method, request) {
            let operation = self.operation.insert(Span { attributes, ..self.trace.span(name) });
            self.trace = self.trace.under(identify(operation));
        }
    }

    pub(crate) fn trace(&self) -> Trace {
        self.trace.clone()
    }

    pub(crate) fn end(self, code: Code) {
        let Self { began, mut call, operation, trace } = self;
        let code_name = CODE_NAMES[code as usize];
        call.attributes.push(text("rpc.response.status_code", code_name));
        // An error's text may quote the request, so only its code is told.
        call.status = is_servers_fault(code)
            .then(|| Status { code: StatusCode::Error.into(), message: code_name.into() });
        let ended = Instant::now();
        operation.into_iter().chain([call]).for_each(|span| trace.submit(span, began, ended));
    }
}

impl Tracer {
    pub(super) fn sample(&self, headers: Option<&TraceHeaders>) -> Option<Trace> {
        let (id, state, parent) = match headers.and_then(parent::read) {
            Some(parent) if !parent.is_sampled() => return None,
            Some(parent) => {
                let state = Some(parent.trace_state().header()).filter(|text| !text.is_empty());
                (parent.trace_id(), state, parent.span_id())
            }
            None => (self.draw_sampled_trace()?, None, SpanId::INVALID),
        };
        Some(Trace::new(self.queue.clone(), id, state, parent))
    }

    fn draw_sampled_trace(&self) -> Option<TraceId> {
        let id = RandomIdGenerator::default().new_trace_id();
        let verdict = self.sampler.should_sample(None, id, "", &SpanKind::Server, &[], &[]);
        (verdict.decision == SamplingDecision::RecordAndSample).then_some(id)
    }
}

pub(super) fn identify(span: &mut Span) -> SpanId {
    let id = RandomIdGenerator::default().new_span_id();
    span.span_id = id.to_bytes().into();
    id
}

/// As OpenTelemetry's conventions for gRPC have it.
fn is_servers_fault(code: Code) -> bool {
    use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
    matches!(code, Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss)
}
