//! OpenTelemetry spans for sampled calls.
//!
//! `api` opens a `CallSpan`, and runs the call within its `Trace`. Code further in marks its stages
//! with a `StageSpan`, which does nothing outside a trace. Finished spans wait in a bounded queue for
//! the exporter's thread.

mod attributes;
mod call;
mod exporter;
mod operation;
mod parent;
mod queue;
mod stage;
#[cfg(test)]
mod tests;
mod trace;

use std::sync::{Arc, OnceLock};

use opentelemetry_sdk::trace::Sampler;
use tracing::info;

pub(crate) use self::call::CallSpan;
use self::exporter::Exporter;
pub(crate) use self::parent::headers_to_pass_on;
use self::queue::Queue;
pub(crate) use self::stage::StageSpan;
pub(crate) use self::trace::Trace;
use crate::net::{BoxError, Url};

static RUNNING: OnceLock<(Tracer, Exporter)> = OnceLock::new();

#[derive(Clone, Debug)]
pub(crate) struct TracingSettings {
    pub collector: Url,
    pub service_name: String,
    pub instance_id: Option<String>,
    /// Of the calls that belong to no trace yet. For the others, the caller has decided.
    pub samples_per_million: u32,
}

struct Tracer {
    sampler: Sampler,
    queue: Arc<Queue>,
}

impl Tracer {
    fn new(samples_per_million: u32) -> Self {
        let sampler = Sampler::TraceIdRatioBased(f64::from(samples_per_million) / 1e6);
        Self { sampler, queue: Arc::default() }
    }
}

pub(crate) fn start(settings: &TracingSettings) -> Result<(), BoxError> {
    let tracer = Tracer::new(settings.samples_per_million);
    let exporter = Exporter::start(settings, tracer.queue.clone())?;
    RUNNING.set((tracer, exporter)).map_err(|_| "tracing has been started twice")?;
    let TracingSettings { collector, samples_per_million, .. } = settings;
    info!(%collector, samples_per_million, "exporting traces");
    Ok(())
}

pub(super) fn flush() {
    RUNNING.get().inspect(|(_, exporter)| exporter.stop());
}
