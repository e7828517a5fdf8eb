//! The flags of `gateway start`.

use std::time::Duration;

use super::{Endpoints, PLACES};
use crate::config::{Command, ConfigError, Flag, Group, Kind, LogConfig, Values};
use crate::net::{TlsSettings, Url};

#[rustfmt::skip]
pub(crate) static COMMAND: Command = Command {
    name: "gateway start",
    operands: "",
    summary: "Forward TCP connections to the members, without reading them.",
    examples: &[("Give a host one local address for the cluster", "quorate gateway start --endpoints 10.0.0.1:2379,10.0.0.2:2379")],
    groups: &[PLACES, Group {
        title: "Endpoints",
        flags: &[
            Flag::new("trusted-ca-file", Kind::Path, "", "The CAs that must vouch for an endpoint from SRV records."),
            Flag::new("retry-delay", Kind::Duration, "1m", "How long an endpoint that failed is tried last."),
        ],
    }],
};

pub(crate) struct GatewayConfig {
    pub listen: Url,
    pub endpoints: Endpoints,
    /// What the endpoints from SRV records are checked with.
    pub discovery_tls: Option<TlsSettings>,
    pub retry_delay: Duration,
    pub log: LogConfig,
}

pub(crate) fn read(values: &Values) -> Result<GatewayConfig, ConfigError> {
    let authorities = values.path("trusted-ca-file").filter(|_| !values.bool("insecure-discovery"));
    Ok(GatewayConfig {
        listen: super::listen_url(values, false)?,
        endpoints: super::endpoints(values, false)?,
        discovery_tls: authorities
            .map(|file| TlsSettings { trusted_ca_file: Some(file), ..TlsSettings::default() }),
        retry_delay: values.duration("retry-delay"),
        log: super::log(false),
    })
}
