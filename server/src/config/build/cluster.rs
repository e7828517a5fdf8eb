//! Where the first members come from: a list, DNS, or a discovery service.

use crate::config::error::{ConfigError, refuse};
use crate::config::groups::*;
use crate::config::values::{Values, items, parse_url};
use crate::net::{TlsSettings, TlsSide, Url};

const SOURCES: [&str; 4] = ["initial-cluster", "discovery-srv", "discovery-endpoints", "discovery"];

pub(super) fn cluster(values: &mut Values, own_urls: &[Url]) -> Result<ClusterConfig, ConfigError> {
    let chosen: Vec<_> = SOURCES.into_iter().filter(|name| !values.is_zero(name)).collect();
    if let [first, second, ..] = chosen[..] {
        let (first, second) = (values.origin(first), values.origin(second));
        refuse!("{first} and {second} are two ways to find the cluster; remove one");
    }
    if values.is_zero("discovery-token") != values.is_zero("discovery-endpoints") {
        refuse!("both --discovery-token and --discovery-endpoints must be set");
    }
    if values.is_zero("discovery-srv") && !values.is_zero("discovery-srv-name") {
        refuse!("{} needs --discovery-srv", values.origin("discovery-srv-name"));
    }
    let (source, token_flag) = match chosen.first().copied() {
        Some("discovery") => (v2_discovery(values)?, "discovery"),
        Some("discovery-endpoints") => (v3_discovery(values)?, "discovery-token"),
        Some("discovery-srv") => {
            let domain = values.text("discovery-srv");
            let service_suffix = values.optional_text("discovery-srv-name");
            (ClusterSource::Srv { domain, service_suffix }, "initial-cluster-token")
        }
        _ => {
            let alone = || [(values.text("name"), own_urls.to_vec())].into();
            (ClusterSource::Static(listed(values)?.unwrap_or_else(alone)), "initial-cluster-token")
        }
    };
    let state = match values.text("initial-cluster-state").as_str() {
        "new" => InitialState::New,
        "existing" => InitialState::Existing,
        _ => InitialState::Auto,
    };
    Ok(ClusterConfig {
        source,
        state,
        token: values.text(token_flag),
        resolve_timeout: values.duration("resolve-timeout"),
        fall_back_to_proxy: values.text("discovery-fallback") == "proxy",
        force_new: values.bool("force-new-cluster"),
        replace_absent_after: values.duration("replace-absent-after"),
        strict_reconfig_check: values.bool("strict-reconfig-check"),
        max_learners: values.count("max-learners") as usize,
    })
}

/// `--initial-cluster`, if it is given.
pub(super) fn listed(values: &Values) -> Result<Option<InitialCluster>, ConfigError> {
    match values.optional_text("initial-cluster").as_deref().map(parse_initial_cluster).transpose()
    {
        Ok(cluster) => Ok(cluster),
        Err(reason) => refuse!("{}: {reason}", values.origin("initial-cluster")),
    }
}

/// Reads `a=http://a:2380,b=http://b:2380`. A member with several URLs is named once for each.
pub(crate) fn parse_initial_cluster(text: &str) -> Result<InitialCluster, String> {
    let mut cluster = InitialCluster::new();
    for item in items(text) {
        let Some((name, url)) = item.split_once('=') else {
            return Err(format!("{item:?} is not of the form name=URL"));
        };
        let url = parse_url(url)?;
        if cluster.values().flatten().any(|earlier| *earlier == url) {
            return Err(format!("the URL {url} is listed twice"));
        }
        cluster.entry(name.trim().into()).or_default().push(url);
    }
    if cluster.is_empty() { Err("no member is listed".into()) } else { Ok(cluster) }
}

fn v2_discovery(values: &Values) -> Result<ClusterSource, ConfigError> {
    let (text, origin) = (values.text("discovery"), values.origin("discovery"));
    let uri = text.parse::<http::Uri>().unwrap_or_default();
    let (Some(scheme), Some(host)) = (uri.scheme_str(), uri.host()) else {
        refuse!("{origin} must be a URL such as https://discovery.example.com/TOKEN")
    };
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    match parse_url(&format!("{scheme}://{host}:{port}")) {
        Ok(service) => {
            Ok(ClusterSource::V2 { service, path: uri.path().trim_end_matches('/').into() })
        }
        Err(reason) => refuse!("{origin}: {reason}"),
    }
}

fn v3_discovery(values: &Values) -> Result<ClusterSource, ConfigError> {
    let tls = TlsSettings {
        side: TlsSide::Discovery,
        cert_file: values.path("discovery-cert"),
        key_file: values.path("discovery-key"),
        trusted_ca_file: values.path("discovery-cacert"),
        insecure_skip_verify: values.bool("discovery-insecure-skip-tls-verify"),
        ..TlsSettings::default()
    };
    let has_files = tls.cert_file.is_some() || tls.trusted_ca_file.is_some();
    let is_plain = values.bool("discovery-insecure-transport") && !has_files;
    let scheme = if is_plain { "http" } else { "https" };
    let endpoint = |text: &String| {
        let has_scheme = text.contains("://") || text.starts_with("unix");
        parse_url(&if has_scheme { text.clone() } else { format!("{scheme}://{text}") })
    };
    let endpoints = match values.list("discovery-endpoints").iter().map(endpoint).collect() {
        Ok(endpoints) => endpoints,
        Err(reason) => refuse!("{}: {reason}", values.origin("discovery-endpoints")),
    };
    Ok(ClusterSource::V3(Box::new(V3Discovery {
        endpoints,
        dial_timeout: values.duration("discovery-dial-timeout"),
        request_timeout: values.duration("discovery-request-timeout"),
        tls,
        login: login(values)?,
    })))
}

fn login(values: &Values) -> Result<Option<(String, Secret)>, ConfigError> {
    let Some(user) = values.optional_text("discovery-user") else { return Ok(None) };
    match (values.optional_text("discovery-password"), user.split_once(':')) {
        (Some(password), _) => Ok(Some((user, Secret(password)))),
        (None, Some((user, password))) => Ok(Some((user.into(), Secret(password.into())))),
        (None, None) => refuse!("{} needs --discovery-password", values.origin("discovery-user")),
    }
}
