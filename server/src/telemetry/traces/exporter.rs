//! The thread that sends spans to the collector, as OTLP over gRPC.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, thread};

use http::uri::PathAndQuery;
use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use parking_lot::Mutex;
use quorate_proto::THREAD_STACK_BYTES;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::client::Grpc;
use tonic_prost::ProstCodec;
use tracing::{info, warn};

use super::{Queue, TracingSettings, call};
use crate::metrics;
use crate::net::{self, BoxError, Channel, ClientTls, Dialer, Resolver, TlsSettings, Url};

const EXPORT: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const FLAG: &str = "--distributed-tracing-address";

const INTERVAL: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// All that a collector can add to a stop.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Exporter {
    stopping: CancellationToken,
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Exporter {
    pub(super) fn start(settings: &TracingSettings, queue: Arc<Queue>) -> Result<Self, BoxError> {
        let (stopping, (end, ended)) = (CancellationToken::new(), mpsc::channel());
        let sender = Sender {
            collector: settings.collector.clone(),
            tls: ClientTls::load(&TlsSettings::default())?,
            resource: resource(settings),
            queue,
            stopping: stopping.clone(),
            is_failing: false,
        };
        let thread = thread::Builder::new().name("traces".into()).stack_size(THREAD_STACK_BYTES);
        thread.spawn(move || {
            sender.run();
            drop(end);
        })?;
        Ok(Self { stopping, ended: ended.into() })
    }

    pub(super) fn stop(&self) {
        self.stopping.cancel();
        if self.ended.lock().recv_timeout(FLUSH_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn!("the trace collector did not take the last spans in {FLUSH_TIMEOUT:?}");
        }
    }
}

/// The SDK adds what `OTEL_RESOURCE_ATTRIBUTES` holds.
fn resource(settings: &TracingSettings) -> Resource {
    let instance = settings.instance_id.clone().map(|id| KeyValue::new("service.instance.id", id));
    let resource = opentelemetry_sdk::Resource::builder()
        .with_service_name(settings.service_name.clone())
        .with_attributes(instance)
        .build();
    let attributes = ResourceAttributesWithSchema::from(&resource).attributes.0;
    Resource { attributes, ..Resource::default() }
}

struct Sender {
    collector: Url,
    tls: ClientTls,
    resource: Resource,
    queue: Arc<Queue>,
    stopping: CancellationToken,
    is_failing: bool,
}

impl Sender {
    fn run(mut self) {
        while let Err(error) = self.use_one_connection() {
            if !mem::replace(&mut self.is_failing, true) {
                warn!(%error, "cannot export spans, and dropping them; check the collector at {FLAG}");
            }
            if self.stopping.is_cancelled() {
                return;
            }
        }
    }

    /// Its tasks have a runtime of their own, so that none lingers on a frozen collector.
    fn use_one_connection(&mut self) -> Result<(), BoxError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.inspect_err(|_| thread::sleep(INTERVAL))?;
        let outcome = runtime.block_on(self.send_until_stopped());
        runtime.shutdown_background();
        outcome
    }

    async fn send_until_stopped(&mut self) -> Result<(), BoxError> {
        let dialer = Dialer::new(Resolver::system(), self.tls.clone());
        let channel = Channel::new(&dialer, self.collector.clone(), EXPORT_TIMEOUT, FLAG);
        loop {
            tokio::select! {
                () = self.queue.until_batch_is_full(), if !self.is_failing => {}
                () = tokio::time::sleep(INTERVAL) => {}
                () = self.stopping.cancelled() => {}
            }
            let (is_stopping, spans) = (self.stopping.is_cancelled(), self.queue.take_batch());
            match spans.len() as u64 {
                0 if is_stopping => return Ok(()),
                0 => continue,
                count => {
                    let outcome = self.export(channel.clone(), spans).await;
                    let dropped = outcome.as_ref().map_or(count, |rejected| count.min(*rejected));
                    metrics::SPANS_DROPPED.inc_by(dropped);
                    metrics::SPANS_EXPORTED.inc_by(count - dropped);
                    outcome?;
                }
            }
            if mem::take(&mut self.is_failing) {
                info!("the trace collector takes spans again");
            }
        }
    }

    /// Gives the number of spans that the collector has rejected.
    async fn export(&self, channel: Channel, mut spans: Vec<Span>) -> Result<u64, BoxError> {
        for span in spans.iter_mut().filter(|span| span.span_id.is_empty()) {
            call::identify(span);
        }
        let (name, version) = ("quorate".into(), env!("CARGO_PKG_VERSION").into());
        let scope = Some(InstrumentationScope { name, version, ..Default::default() });
        let request = tonic::Request::new(ExportTraceServiceRequest {
            resource_spans: vec![ResourceSpans {
                resource: Some(self.resource.clone()),
                scope_spans: vec![ScopeSpans { scope, spans, ..Default::default() }],
                ..Default::default()
            }],
        });
        let mut client = Grpc::new(channel);
        let call = client.unary(request, PathAndQuery::from_static(EXPORT), ProstCodec::default());
        let silent = |_| format!("{} did not answer in {EXPORT_TIMEOUT:?}", self.collector);
        let reply: ExportTraceServiceResponse =
            net::reply(timeout(EXPORT_TIMEOUT, call).await.map_err(silent)?)?;
        Ok(reply.partial_success.map_or(0, |partly| partly.rejected_spans.max(0) as u64))
    }
}
