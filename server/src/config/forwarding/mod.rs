//! The flags of `grpc-proxy start` and `gateway start`, which forward to client URLs.

pub(crate) mod gateway;
pub(crate) mod grpc_proxy;

use tracing::level_filters::LevelFilter;

use super::error::{ConfigError, refuse};
use super::flag::{Flag, Group, Kind};
use super::groups::{LogConfig, LogOutput};
use super::values::Values;
use crate::net::Url;

#[rustfmt::skip]
const PLACES: Group = Group {
    title: "Addresses",
    flags: &[
        Flag::new("listen-addr", Kind::Text, "127.0.0.1:23790", "The host:port to serve clients on."),
        Flag::new("endpoints", Kind::List, "127.0.0.1:2379", "The members' client URLs, or their host:port."),
        Flag::new("discovery-srv", Kind::Text, "", "A domain whose _etcd-client SRV records list the endpoints."),
        Flag::new("discovery-srv-name", Kind::Text, "", "A suffix for the service's name in those records."),
        Flag::new("insecure-discovery", Kind::Bool, "", "Also use the records of endpoints without TLS."),
    ],
};

/// Where to find the members.
#[derive(Clone, Debug)]
pub(crate) struct Endpoints {
    /// Used unless SRV records list any.
    pub given: Vec<Url>,
    pub srv: Option<ClientSrv>,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientSrv {
    pub domain: String,
    pub service_suffix: Option<String>,
    pub takes_plain: bool,
}

fn endpoints(values: &Values, is_tls: bool) -> Result<Endpoints, ConfigError> {
    let given = values.endpoints(is_tls).map_err(ConfigError::Invalid)?;
    let srv = values.optional_text("discovery-srv").map(|domain| ClientSrv {
        domain,
        service_suffix: values.optional_text("discovery-srv-name"),
        takes_plain: values.bool("insecure-discovery"),
    });
    if given.is_empty() && srv.is_none() {
        refuse!("--endpoints is empty; list the members' client URLs, or use --discovery-srv");
    }
    Ok(Endpoints { given, srv })
}

fn listen_url(values: &Values, is_tls: bool) -> Result<Url, ConfigError> {
    let address = values.text("listen-addr");
    if address.contains("://") {
        refuse!("--listen-addr: {address:?} is a URL; give only its host:port");
    }
    values.place("listen-addr", &address, is_tls).map_err(ConfigError::Invalid)
}

fn log(is_debug: bool) -> LogConfig {
    let level = if is_debug { LevelFilter::DEBUG } else { LevelFilter::INFO };
    LogConfig { level, format: None, outputs: vec![LogOutput::Stderr], rotation: None }
}
