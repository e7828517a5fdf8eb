//! resolv.conf with the C library's defaults and limits, extended so that a server may have a port.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_resolver::proto::rr::Name;

use crate::net::socket;

const DNS_PORT: u16 = 53;
const MAX_SERVERS: usize = 3;
const MAX_NDOTS: u32 = 15;
const MAX_TIMEOUT_SECONDS: u32 = 30;
const MAX_ATTEMPTS: u32 = 5;

pub(super) struct Conf {
    pub servers: Vec<ServerAddress>,
    pub search: Vec<Name>,
    /// Its own `nameservers` are not used.
    pub options: resolv_conf::Config,
}

impl Conf {
    /// A line or an option that makes no sense is passed over, as every resolver does.
    pub(super) fn parse(text: &str) -> Self {
        let servers = text.lines().filter_map(|line| {
            let mut words = line.split(['#', ';']).next()?.split_whitespace();
            words.next().filter(|keyword| *keyword == "nameserver")?;
            ServerAddress::parse(words.next()?)
        });
        let (mut options, _) = resolv_conf::Config::parse_with_errors(text.as_bytes());
        options.ndots = options.ndots.min(MAX_NDOTS);
        options.timeout = options.timeout.clamp(1, MAX_TIMEOUT_SECONDS);
        options.attempts = options.attempts.clamp(1, MAX_ATTEMPTS);
        let mut domains: Vec<_> = options.get_last_search_or_domain().cloned().collect();
        if domains.is_empty() {
            domains.extend(options.get_system_domain());
        }
        let search = domains.iter().flat_map(Name::from_str_relaxed).collect();
        Self { servers: servers.take(MAX_SERVERS).collect(), search, options }
    }

    /// For the system's file, which means the local host if it names no server.
    pub(super) fn or_local_host(mut self) -> Self {
        if self.servers.is_empty() {
            let local = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            self.servers = local.map(|ip| ServerAddress { ip, port: DNS_PORT, zone: None }).into();
        }
        self
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.options.timeout.into())
    }

    /// The full names that `name` may stand for, in the order to try them.
    pub(super) fn candidates(&self, name: &Name) -> Vec<Name> {
        if name.is_fqdn() {
            return vec![name.clone()];
        }
        let (root, dots) = (Name::root(), name.iter().count().saturating_sub(1));
        let mut domains: Vec<_> = self.search.iter().collect();
        if dots >= self.options.ndots as usize || name.is_localhost() {
            domains.insert(0, &root);
        } else if dots > 0 || !self.options.no_tld_query {
            domains.push(&root);
        }
        let mut candidates = Vec::new();
        // Only a name that would be too long fails.
        for candidate in domains.into_iter().flat_map(|it| name.clone().append_domain(it)) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        candidates
    }
}

#[derive(Clone)]
pub(super) struct ServerAddress {
    ip: IpAddr,
    port: u16,
    zone: Option<String>,
}

impl ServerAddress {
    /// `10.0.0.1`, `fe80::1%eth0`, `10.0.0.1:53` or `[fe80::1%eth0]:53`.
    fn parse(word: &str) -> Option<Self> {
        let with_port = |host: &str, port| {
            let (ip, zone) = host.split_once('%').map_or((host, None), |(ip, it)| (ip, Some(it)));
            Some(Self { ip: ip.parse().ok()?, port, zone: zone.map(String::from) })
        };
        match word.strip_prefix('[').map(|rest| rest.split_once("]:")) {
            Some(parts) => with_port(parts?.0, parts?.1.parse().ok()?),
            None => with_port(word, DNS_PORT).or_else(|| {
                let address: SocketAddr = word.parse().ok()?;
                Some(Self { ip: address.ip(), port: address.port(), zone: None })
            }),
        }
    }

    /// Found anew each time, since an interface may come later or be made again.
    pub(super) fn socket_address(&self) -> io::Result<SocketAddr> {
        socket::scoped(self.ip, self.port, self.zone.as_deref())
    }
}

impl fmt::Display for ServerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.zone {
            Some(zone) => write!(f, "[{}%{}]:{}", self.ip, zone.escape_debug(), self.port),
            None => SocketAddr::new(self.ip, self.port).fmt(f),
        }
    }
}
