use std::time::Duration;

use crate::config::{Config, Keepalive};

/// For the body of an HTTP request to arrive.
pub(crate) const BODY_TIMEOUT: Duration = Duration::from_secs(300);

/// The part of the configuration that the client listeners use.
#[derive(Clone, Debug)]
pub(crate) struct ApiSettings {
    pub max_request_bytes: usize,
    pub max_concurrent_streams: u32,
    pub keepalive: Option<Keepalive>,
    pub slow_request: Duration,
    pub gateway: bool,
    pub pprof: bool,
    /// Empty or `*` allows every origin.
    pub cors: Vec<String>,
    /// Empty or `*` allows every host.
    pub host_whitelist: Vec<String>,
}

impl From<&Config> for ApiSettings {
    fn from(config: &Config) -> Self {
        Self {
            max_request_bytes: config.limits.max_request_bytes,
            max_concurrent_streams: config.limits.max_concurrent_streams,
            keepalive: config.client.keepalive,
            slow_request: config.member.slow_request,
            gateway: config.client.enable_gateway,
            pprof: config.client.enable_pprof,
            cors: config.client.cors.clone(),
            host_whitelist: config.client.host_whitelist.clone(),
        }
    }
}

impl ApiSettings {
    /// For a v2 request, where form encoding can triple a value.
    pub(crate) fn max_form_bytes(&self) -> usize {
        self.max_request_bytes.saturating_mul(3)
    }

    /// The transport takes more than the service does, so that a request just over the limit gets
    /// the service's error.
    pub(super) fn max_message_bytes(&self) -> usize {
        self.max_request_bytes.saturating_add(quorate_proto::MESSAGE_SLACK_BYTES)
    }
}

/// What one listener serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routes {
    All,
    /// `--listen-client-urls`, when there are `--listen-client-http-urls`.
    GrpcOnly,
    /// `--listen-client-http-urls`.
    HttpOnly,
    /// `--listen-metrics-urls`: metrics and health.
    MetricsOnly,
}

impl Routes {
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::GrpcOnly => "grpc",
            Self::HttpOnly => "http",
            Self::MetricsOnly => "metrics",
        }
    }
}
