//! The flags of `grpc-proxy start`.

use std::time::Duration;

use super::{Endpoints, PLACES};
use crate::config::build::{protocol, report_flags_without_effect, sharing};
use crate::config::error::refuse;
use crate::config::table::{LIMITS_FILE, TRUSTED_PROXIES};
use crate::config::{
    Command, ConfigError, Flag, Group, Keepalive, Kind, LogConfig, Notice, ProxyConfig, ProxyMode,
    SharingConfig, Treatment, Values,
};
use crate::net::{AutoTls, TlsSettings, Url};

/// What the Go client sends at most, which etcd's proxy falls back to.
const SEND_BYTES_IF_ZERO: usize = 2 << 20;
const TLS_VERSIONS: Kind = Kind::Choice(&["", "TLS1.2", "TLS1.3"]);
const LEASING: &str = "This proxy caches nothing, and its writes would not reach the caches of \
                       those that do. Remove the flag from every proxy of the cluster.";

const fn tuning(name: &'static str, kind: Kind) -> Flag {
    Flag::new(name, kind, "", "").treated(Treatment::Tuning)
}

const fn without_effect(name: &'static str, why: &'static str) -> Flag {
    Flag::new(name, Kind::Bool, "", why).treated(Treatment::Warned(why))
}

#[rustfmt::skip]
pub(crate) static COMMAND: Command = Command {
    name: "grpc-proxy start",
    operands: "",
    summary: "Serve the gRPC API by forwarding calls to the members. It caches nothing.",
    examples: &[("Keep an application's keys under a prefix", "quorate grpc-proxy start --endpoints 10.0.0.1:2379 --namespace app/")],
    groups: &[PLACES, Group {
        title: "Proxy",
        flags: &[
            Flag::new("endpoints-auto-sync-interval", Kind::Duration, "", "Time between two fetches of the members' client URLs; 0 is never."),
            Flag::new("namespace", Kind::Text, "", "A prefix to put before every key."),
            Flag::new("metrics-addr", Kind::Text, "", "A further URL that serves only metrics and health."),
            Flag::new("advertise-client-url", Kind::Text, "127.0.0.1:23790", "The address that the member list gives for this proxy; empty lists the members."),
            Flag::new("resolver-prefix", Kind::Text, "", "Register under this prefix, and list all the proxies that have."),
            Flag::new("resolver-ttl", Kind::COUNT, "", "Seconds for which the registration outlives this proxy."),
            Flag::new("experimental-serializable-ordering", Kind::Bool, "", "Make every read linearizable, so that none goes back in time."),
            Flag::new("enable-grpc-gateway", Kind::Bool, "", "Also serve the v3 API as JSON."),
            Flag::new("max-send-bytes", Kind::BYTES, "1572864", "The largest request to forward."),
            Flag::new("max-concurrent-streams", Kind::Number(0, u32::MAX as i64), "4294967295", "The most streams on a client's connection."),
            Flag::new("grpc-keepalive-interval", Kind::Duration, "2h", "Idle time before a client is pinged; 0 is never."),
            Flag::new("grpc-keepalive-timeout", Kind::Duration, "20s", "How long it has to answer; 0 turns pings off."),
            LIMITS_FILE,
            TRUSTED_PROXIES,
            Flag::new("enable-pprof", Kind::Bool, "", "Serve a CPU profile at /debug/pprof/profile."),
            Flag::new("debug", Kind::Bool, "", "Log more."),
        ],
    }, Group {
        title: "TLS toward the members",
        flags: &[
            Flag::new("cacert", Kind::Path, "", "The CAs to verify the members with, instead of the system's."),
            Flag::new("cert", Kind::Path, "", "The certificate to present. Clients never act as its user."),
            Flag::new("key", Kind::Path, "", "That certificate's key."),
            Flag::new("insecure-skip-tls-verify", Kind::Bool, "", "Accept any member's certificate."),
        ],
    }, Group {
        title: "TLS for clients",
        flags: &[
            Flag::new("cert-file", Kind::Path, "", "The certificate to serve with."),
            Flag::new("key-file", Kind::Path, "", "That certificate's key."),
            Flag::new("trusted-ca-file", Kind::Path, "", "Demand a certificate from one of these CAs."),
            Flag::new("client-crl-file", Kind::Path, "", "The clients' certificates that are revoked."),
            Flag::new("auto-tls", Kind::Bool, "", "Make a self-signed certificate."),
            Flag::new("self-signed-cert-validity", Kind::Number(1, 1000), "1", "Years that it lasts."),
            Flag::new("data-dir", Kind::Path, "default.proxy", "Where it is kept."),
            Flag::new("tls-min-version", TLS_VERSIONS, "TLS1.2", "The oldest TLS version."),
            Flag::new("tls-max-version", TLS_VERSIONS, "", "The newest TLS version."),
            Flag::new("listen-cipher-suites", Kind::List, "", "The cipher suites for TLS 1.2."),
        ],
    }, Group {
        title: "Without effect",
        flags: &[
            tuning("dial-keepalive-time", Kind::Duration),
            tuning("dial-keepalive-timeout", Kind::Duration),
            tuning("permit-without-stream", Kind::Bool),
            tuning("grpc-keepalive-min-time", Kind::Duration),
            tuning("max-recv-bytes", Kind::BYTES),
            without_effect("experimental-enable-grpc-logging", "Requests hold secrets, and are never logged."),
            Flag::new("experimental-leasing-prefix", Kind::Text, "", LEASING).treated(Treatment::Refused(LEASING)),
        ],
    }],
};

pub(crate) struct GrpcProxyConfig {
    pub listen: Url,
    pub listen_metrics: Option<Url>,
    pub listen_tls: TlsSettings,
    pub endpoints: Endpoints,
    pub endpoint_tls: TlsSettings,
    pub sync_interval: Option<Duration>,
    pub namespace: Option<String>,
    pub advertise: Option<String>,
    pub resolver: Option<ResolverConfig>,
    pub orders_reads: bool,
    pub enable_pprof: bool,
    pub proxy: ProxyConfig,
    pub clients: ClientLimits,
    pub sharing: SharingConfig,
    pub log: LogConfig,
}

#[derive(Clone)]
pub(crate) struct ResolverConfig {
    pub prefix: String,
    /// In seconds.
    pub ttl: i64,
}

pub(crate) struct ClientLimits {
    pub max_request_bytes: usize,
    pub max_concurrent_streams: u32,
    pub keepalive: Option<Keepalive>,
    pub gateway: bool,
}

pub(crate) fn read(mut values: Values) -> Result<(GrpcProxyConfig, Vec<Notice>), ConfigError> {
    report_flags_without_effect(&mut values)?;
    let (endpoint_tls, calls_with_tls) = values.endpoint_tls();
    if endpoint_tls.insecure_skip_verify {
        values.warn("--insecure-skip-tls-verify is set: anyone can pose as a member".into());
    }
    let listen_tls = listen_tls(&values)?;
    let metrics_url =
        |text: String| values.place("metrics-addr", &text, false).map_err(ConfigError::Invalid);
    let config = GrpcProxyConfig {
        listen: super::listen_url(&values, listen_tls.can_serve())?,
        listen_metrics: values.optional_text("metrics-addr").map(metrics_url).transpose()?,
        endpoints: super::endpoints(&values, calls_with_tls)?,
        sync_interval: values.optional_duration("endpoints-auto-sync-interval"),
        namespace: values.optional_text("namespace"),
        advertise: values.optional_text("advertise-client-url"),
        resolver: resolver(&values)?,
        orders_reads: values.bool("experimental-serializable-ordering"),
        enable_pprof: values.bool("enable-pprof"),
        proxy: ProxyConfig {
            mode: ProxyMode::On,
            failure_wait: Duration::from_secs(5),
            refresh_interval: Duration::MAX,
            dial_timeout: Some(Duration::from_secs(2)),
            write_timeout: Some(Duration::from_secs(5)),
            read_timeout: None,
            lend_identity: false,
        },
        clients: client_limits(&values),
        sharing: sharing(&values)?,
        log: super::log(values.bool("debug")),
        listen_tls,
        endpoint_tls,
    };
    Ok((config, values.notices))
}

fn listen_tls(values: &Values) -> Result<TlsSettings, ConfigError> {
    let listen = super::listen_url(values, true)?;
    let auto_tls = values.bool("auto-tls").then(|| AutoTls {
        dir: values.path("data-dir").unwrap_or_default().join("fixtures").join("proxy"),
        hosts: vec![listen.host().into()],
        validity_years: values.count("self-signed-cert-validity") as u32,
    });
    let settings = TlsSettings {
        cert_file: values.path("cert-file"),
        key_file: values.path("key-file"),
        trusted_ca_file: values.path("trusted-ca-file"),
        crl_file: values.path("client-crl-file"),
        auto_tls,
        ..protocol(values, "listen-cipher-suites")?
    };
    if settings.verifies_clients() && !settings.can_serve() {
        refuse!("--trusted-ca-file checks clients only over TLS; add --cert-file and --key-file");
    }
    Ok(settings)
}

fn resolver(values: &Values) -> Result<Option<ResolverConfig>, ConfigError> {
    match (values.optional_text("resolver-prefix"), values.number("resolver-ttl")) {
        (None, 0) => Ok(None),
        (None, _) => refuse!("--resolver-ttl needs --resolver-prefix"),
        (Some(_), 0) => refuse!("--resolver-prefix needs --resolver-ttl, in seconds"),
        (Some(_), _) if values.text("advertise-client-url").is_empty() => {
            refuse!("--resolver-prefix needs an --advertise-client-url to register")
        }
        (Some(prefix), ttl) => Ok(Some(ResolverConfig { prefix, ttl })),
    }
}

fn client_limits(values: &Values) -> ClientLimits {
    let interval = values.optional_duration("grpc-keepalive-interval");
    let pings = interval.zip(values.optional_duration("grpc-keepalive-timeout"));
    ClientLimits {
        max_request_bytes: match values.count("max-send-bytes") {
            0 => SEND_BYTES_IF_ZERO,
            bytes => bytes as usize,
        },
        max_concurrent_streams: values.count("max-concurrent-streams") as u32,
        keepalive: pings.map(|(interval, timeout)| Keepalive { interval, timeout }),
        gateway: values.bool("enable-grpc-gateway"),
    }
}
