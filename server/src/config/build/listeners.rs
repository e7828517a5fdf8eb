//! The client side and the peer side: their URLs and their TLS.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use super::cluster;
use super::gates::Gates;
use crate::config::error::{ConfigError, refuse};
use crate::config::groups::*;
use crate::config::values::{Values, parse_url};
use crate::net::{AutoTls, TlsSettings, TlsSide, TlsVersion, Url};

const MIN_PEER_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn client(
    values: &mut Values,
    data_dir: &Path,
    proxy: ProxyMode,
) -> Result<ClientConfig, ConfigError> {
    let listen = listen_urls(values, "listen-client-urls")?;
    let listen_http = listen_urls(values, "listen-client-http-urls")?;
    let all = [&listen[..], &listen_http].concat();
    let (interval, timeout) = (
        values.optional_duration("grpc-keepalive-interval"),
        values.optional_duration("grpc-keepalive-timeout"),
    );
    let unless_all = |names: Vec<String>| if names.contains(&"*".into()) { vec![] } else { names };
    Ok(ClientConfig {
        advertise: advertised_client_urls(values, proxy)?,
        listen_metrics: listen_urls(values, "listen-metrics-urls")?,
        tls: tls(values, TlsSide::Client, &all, data_dir)?,
        enable_gateway: values.bool("enable-grpc-gateway"),
        enable_v2: values.bool("enable-v2"),
        enable_pprof: values.bool("enable-pprof"),
        cors: unless_all(values.list("cors")),
        host_whitelist: unless_all(values.list("host-whitelist")),
        keepalive: interval.zip(timeout).map(|(interval, timeout)| Keepalive { interval, timeout }),
        listen,
        listen_http,
    })
}

pub(super) fn peer(
    values: &mut Values,
    data_dir: &Path,
    gates: &Gates,
) -> Result<PeerConfig, ConfigError> {
    let listen = listen_urls(values, "listen-peer-urls")?;
    let advertise = advertised_peer_urls(values, &listen)?;
    let mut tls = tls(values, TlsSide::Peer, &listen, data_dir)?;
    tls.skip_client_san_verification = values.bool("peer-skip-client-san-verification");
    // Whoever can forge an SRV record can also get a public certificate for the host it names.
    tls.server_name =
        values.optional_text("discovery-srv").filter(|_| tls.trusted_ca_file.is_none());

    let is_routable = |ip: &IpAddr| !ip.is_loopback() && !ip.is_unspecified();
    let local_address = advertise.iter().filter_map(Url::ip).find(is_routable);
    if gates.set_member_local_addr && local_address.is_none() {
        values
            .warn("SetMemberLocalAddr needs a routable address in the advertised peer URLs".into());
    }
    Ok(PeerConfig {
        read_timeout: values.duration_at_least("raft-read-timeout", MIN_PEER_TIMEOUT),
        write_timeout: values.duration_at_least("raft-write-timeout", MIN_PEER_TIMEOUT),
        local_address: local_address.filter(|_| gates.set_member_local_addr),
        listen,
        advertise,
        tls,
    })
}

fn listen_urls(values: &Values, name: &str) -> Result<Vec<Url>, ConfigError> {
    let urls = values.urls(name);
    let is_named = |url: &&Url| {
        !url.is_unix() && url.ip().is_none() && !["localhost", ""].contains(&url.host())
    };
    if let Some(url) = urls.iter().find(is_named) {
        refuse!(
            "{}: URL {url:?} must have an IP address or localhost to listen on; \
             use 0.0.0.0 for all interfaces, and advertise the name",
            values.origin(name)
        );
    }
    if urls.is_empty() && !values.is_default(name) {
        refuse!("{} must have at least one URL", values.origin(name));
    }
    Ok(urls)
}

fn advertised(values: &Values, name: &str) -> Result<Vec<Url>, ConfigError> {
    let mut urls = values.urls(name);
    if let Some(url) = urls.iter().find(|url| url.host().is_empty() && !url.is_unix()) {
        refuse!("{}: URL {url:?} has no host for others to connect to", values.origin(name));
    }
    if urls.is_empty() {
        refuse!("{} must have at least one URL", values.origin(name));
    }
    urls.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    Ok(urls)
}

fn advertised_client_urls(values: &mut Values, proxy: ProxyMode) -> Result<Vec<Url>, ConfigError> {
    const NAME: &str = "advertise-client-urls";
    if proxy != ProxyMode::Off && (!values.is_given(NAME) || values.is_zero(NAME)) {
        return Ok(Vec::new());
    }
    if !values.is_given(NAME) && !values.is_default("listen-client-urls") {
        let listen = values.origin("listen-client-urls");
        // etcd lets a file get away with it, and such files must go on working.
        if !values.is_from_file {
            refuse!("--{NAME} is required when {listen} is set");
        }
        values.warn(format!("{listen} is set without {NAME}, so clients are told localhost:2379"));
    }
    advertised(values, NAME)
}

/// etcd advertises the default route's address if it listens on 0.0.0.0 and is told nothing else.
/// Such a member finds its address in `--initial-cluster`, or else is alone.
fn advertised_peer_urls(values: &mut Values, listen: &[Url]) -> Result<Vec<Url>, ConfigError> {
    const NAME: &str = "initial-advertise-peer-urls";
    let on_all_interfaces =
        listen.iter().find(|url| url.ip() == Some(Ipv4Addr::UNSPECIFIED.into()));
    let Some(url) = on_all_interfaces.filter(|_| !values.is_given(NAME)) else {
        return advertised(values, NAME);
    };
    let listed = cluster::listed(values)?.and_then(|mut all| all.remove(&values.text("name")));
    if let Some(mut urls) = listed {
        urls.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        return Ok(urls);
    }
    let local = format!("{}://localhost:{}", url.scheme().as_str(), url.port());
    values.warn(format!("advertising {local} to peers; set --{NAME} before adding members"));
    parse_url(&local).map(|url| vec![url]).map_err(ConfigError::Invalid)
}

fn tls(
    values: &mut Values,
    side: TlsSide,
    listen: &[Url],
    data_dir: &Path,
) -> Result<TlsSettings, ConfigError> {
    let (word, prefix) = if side == TlsSide::Peer { ("peer", "peer-") } else { ("client", "") };
    let path = |name: &str| values.path(&format!("{prefix}{name}"));
    let auto_tls = values.bool(&format!("{prefix}auto-tls")).then(|| AutoTls {
        dir: data_dir.join("fixtures").join(word),
        hosts: listen.iter().map(|url| url.host().into()).collect(),
        validity_years: values.count("self-signed-cert-validity") as u32,
    });
    let settings = TlsSettings {
        side,
        cert_file: path("cert-file"),
        key_file: path("key-file"),
        client_cert_file: path("client-cert-file").filter(|_| side == TlsSide::Peer),
        client_key_file: path("client-key-file").filter(|_| side == TlsSide::Peer),
        trusted_ca_file: path("trusted-ca-file"),
        crl_file: values.path(&format!("{word}-crl-file")),
        client_cert_auth: values.bool(&format!("{prefix}client-cert-auth")),
        allowed_cns: values.list(&format!("{word}-cert-allowed-cn")),
        allowed_hostnames: values.list(&format!("{word}-cert-allowed-hostname")),
        auto_tls,
        ..protocol(values, "cipher-suites")?
    };
    let is_listening = side == TlsSide::Client || values.text("proxy") == "off";
    if is_listening && (settings.can_serve() || settings.client_cert_auth) {
        for url in listen.iter().filter(|url| !url.is_tls()) {
            values.warn(format!(
                "{url} is served without TLS: no {word} certificate is checked there"
            ));
        }
    }
    Ok(settings)
}

/// What both sides share: versions and cipher suites.
pub(in crate::config) fn protocol(
    values: &Values,
    suites_flag: &str,
) -> Result<TlsSettings, ConfigError> {
    let version = |name| values.text(name).parse::<TlsVersion>().ok();
    let (min_version, max_version) = (version("tls-min-version"), version("tls-max-version"));
    if max_version.is_some() && min_version > max_version {
        refuse!("{} is newer than --tls-max-version", values.origin("tls-min-version"));
    }
    let origin = values.origin(suites_flag);
    let suites = values.list(suites_flag);
    if !suites.is_empty() && min_version == Some(TlsVersion::V1_3) {
        refuse!("{origin} applies to TLS 1.2, which --tls-min-version rules out; remove one");
    }
    match suites.iter().map(|name| name.parse()).collect::<Result<_, String>>() {
        Ok(cipher_suites) => {
            Ok(TlsSettings { min_version, max_version, cipher_suites, ..TlsSettings::default() })
        }
        Err(reason) => refuse!("{origin}: {reason}"),
    }
}
