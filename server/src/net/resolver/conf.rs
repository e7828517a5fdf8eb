//! resolv.conf, extended so that a name server may have a port.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::system_conf::parse_resolv_conf;

use super::CONF_VARIABLE;

const DNS_PORT: u16 = 53;

pub(super) struct Conf {
    pub config: ResolverConfig,
    pub options: ResolverOpts,
}

impl Conf {
    /// Like the C library, this asks the local host if the file is missing or names no server.
    pub(super) async fn system() -> Result<Self, String> {
        let file = tokio::fs::read("/etc/resolv.conf").await.unwrap_or_default();
        Self::parse(&file, Some((Ipv4Addr::LOCALHOST, DNS_PORT).into()))
    }

    pub(super) async fn named(path: &Path) -> Result<Self, String> {
        let unreadable = |error| format!("cannot read {CONF_VARIABLE}={}: {error}", path.display());
        Self::parse(&tokio::fs::read(path).await.map_err(unreadable)?, None)
    }

    pub(super) fn parse(file: &[u8], default_server: Option<SocketAddr>) -> Result<Self, String> {
        let mut servers = Vec::new();
        // hickory reads the other lines, and insists on finding a server among them.
        let mut others = String::from("nameserver 127.0.0.1\n");
        for line in String::from_utf8_lossy(file).lines() {
            let mut words = line.split_whitespace();
            match words.next() {
                Some("nameserver") => servers.extend(words.next().and_then(server_address)),
                Some("search" | "domain") => others.extend([line, "\n"]),
                // It would warn on every lookup of each option that it does not know.
                Some("options") => {
                    let known = ["ndots:", "timeout:", "attempts:", "edns0"];
                    for option in words.filter(|word| known.iter().any(|k| word.starts_with(k))) {
                        others.extend(["options ", option, "\n"]);
                    }
                }
                _ => {}
            }
        }
        if servers.is_empty() {
            servers.extend(default_server);
        }
        let (mut config, mut options) =
            parse_resolv_conf(others).map_err(|error| format!("bad resolv.conf: {error}"))?;
        config.name_servers = servers.into_iter().map(name_server).collect();
        // The host's own domain is searched only for lack of a search list.
        config.domain.take_if(|_| !config.search.is_empty());
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = 0;
        // In the order given: a public server listed second must not outrun the cluster's own.
        options.num_concurrent_reqs = 1;
        options.server_ordering_strategy =
            hickory_resolver::config::ServerOrderingStrategy::UserProvidedOrder;
        Ok(Self { config, options })
    }
}

fn server_address(word: &str) -> Option<SocketAddr> {
    let without_port = || Some((word.split('%').next()?.parse::<IpAddr>().ok()?, DNS_PORT).into());
    word.parse().ok().or_else(without_port)
}

fn name_server(address: SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    for connection in &mut server.connections {
        connection.port = address.port();
    }
    server
}
