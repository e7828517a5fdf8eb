//! Where spans go, and how many calls have any.

use crate::config::error::{ConfigError, refuse};
use crate::config::values::Values;
use crate::net::Url;
use crate::telemetry::traces::TracingSettings;

const ADDRESS: &str = "distributed-tracing-address";
const RATE: &str = "distributed-tracing-sampling-rate";

/// As in etcd, the other flags are not looked at while tracing is off.
pub(super) fn tracing(values: &Values) -> Result<Option<TracingSettings>, ConfigError> {
    if !values.bool("enable-distributed-tracing") {
        return Ok(None);
    }
    let Ok(samples_per_million @ ..=1_000_000) = u32::try_from(values.number(RATE)) else {
        refuse!("{} is per million calls, and must be from 0 to 1000000", values.origin(RATE));
    };
    let address = values.text(ADDRESS);
    let Some(collector) = collector(&address) else {
        refuse!(
            "{} is {address:?}; give host:port or unix://path, of a collector that takes OTLP \
             over gRPC without TLS",
            values.origin(ADDRESS)
        );
    };
    Ok(Some(TracingSettings {
        collector,
        service_name: values.text("distributed-tracing-service-name"),
        instance_id: values.optional_text("distributed-tracing-instance-id"),
        samples_per_million,
    }))
}

/// etcd takes the address as a gRPC target, which may begin with `dns:///`.
fn collector(address: &str) -> Option<Url> {
    let address = address.strip_prefix("dns:///").unwrap_or(address);
    let has_scheme = address.contains("://") || address.starts_with("unix:/");
    let url = if has_scheme { address.parse() } else { format!("http://{address}").parse() };
    url.ok().filter(|url: &Url| !url.is_tls())
}
