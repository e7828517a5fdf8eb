//! Name lookups. No answer is cached, and the system's files are read again when they change, so a
//! record or a hosts entry counts from the moment that it exists.

mod cached_file;
mod conf;
mod dns;
mod exchange;
mod servers;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hickory_resolver::Hosts;
use hickory_resolver::lookup::Lookup;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};

use super::workers;
use cached_file::CachedFile;
use conf::Conf;
use dns::{Dns, Miss};

const CONF_VARIABLE: &str = "QUORATE_RESOLV_CONF";

/// Clones share the parsed files, and what they have learned of the name servers.
#[derive(Clone)]
pub(crate) struct Resolver {
    conf: Arc<CachedFile<Dns>>,
    /// Stands in for the system's resolv.conf while that cannot be read.
    default_conf: Option<Arc<Dns>>,
    hosts: Arc<CachedFile<Hosts>>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot resolve {name}: {answer}")]
pub(crate) struct ResolveError {
    pub name: String,
    pub answer: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SrvTarget {
    pub priority: u16,
    /// Without the final dot.
    pub host: String,
    pub port: u16,
    pub weight: u16,
}

impl Resolver {
    pub(crate) fn system() -> Self {
        let conf_file = std::env::var_os(CONF_VARIABLE).filter(|path| !path.is_empty());
        Self::with_files(conf_file.map(PathBuf::from).as_deref(), Path::new("/etc/hosts"))
    }

    /// Asks only the name servers in `conf_file`, if there is one.
    fn with_files(conf_file: Option<&Path>, hosts_file: &Path) -> Self {
        let system = |text: &str| Dns::new(Conf::parse(text).or_local_host());
        let (conf, default_conf) = match conf_file {
            Some(path) => (CachedFile::new(path, |text| Dns::new(Conf::parse(text))), None),
            None => (CachedFile::new("/etc/resolv.conf".as_ref(), system), Some(system("").into())),
        };
        Self { conf, default_conf, hosts: CachedFile::new(hosts_file, parse_hosts) }
    }

    /// Never empty, and IPv4 first. An address resolves to itself.
    pub(crate) async fn lookup_ip(&self, host: &str) -> Result<Vec<IpAddr>, ResolveError> {
        self.addresses(host, false).await
    }

    /// Like `lookup_ip`, but it has the addresses of `ip`'s family however late they come.
    pub(crate) async fn lookup_ip_like(
        &self,
        host: &str,
        ip: IpAddr,
    ) -> Result<Vec<IpAddr>, ResolveError> {
        self.addresses(host, ip.is_ipv6()).await
    }

    async fn addresses(&self, host: &str, needs_ipv6: bool) -> Result<Vec<IpAddr>, ResolveError> {
        if let Ok(ip) = host.parse() {
            return Ok(vec![ip]);
        }
        answered(host, async {
            let name = parse_name(host)?;
            let mut records = self.listed(&name, &[RecordType::A, RecordType::AAAA]).await;
            if records.is_empty() {
                records = self.dns().await?.addresses(&name, needs_ipv6).await?;
            }
            Ok(records.iter().filter_map(|record| record.data.ip_addr()).collect())
        })
        .await
    }

    /// Never empty, and in order of priority.
    pub(crate) async fn lookup_srv(&self, service: &str) -> Result<Vec<SrvTarget>, ResolveError> {
        answered(service, async {
            let records = self.dns().await?.services(&parse_name(service)?).await?;
            let mut found: Vec<_> = (records.iter())
                .filter_map(|record| match &record.data {
                    RData::SRV(srv) => Some(SrvTarget {
                        priority: srv.priority,
                        host: text(&srv.target),
                        port: srv.port,
                        weight: srv.weight,
                    }),
                    _ => None,
                })
                .collect();
            found.sort();
            Ok(found)
        })
        .await
    }

    /// The address's names in the hosts file, without the final dot.
    pub(crate) async fn listed_names(&self, ip: IpAddr) -> Vec<String> {
        names_in(&self.listed(&ip.into(), &[RecordType::PTR]).await)
    }

    /// The address's names in DNS, without the final dot. Never empty.
    pub(crate) async fn reverse(&self, ip: IpAddr) -> Result<Vec<String>, ResolveError> {
        let lookup = async { Ok(names_in(&self.dns().await?.pointers(ip).await?)) };
        answered(&ip.to_string(), lookup).await
    }

    /// Long enough for the last name server to be asked, though all before it are silent.
    pub(crate) async fn time_for_a_round(&self) -> Duration {
        const FOR_THE_LAST: Duration = Duration::from_secs(2);
        let before = |conf: &Conf| conf.timeout() * conf.servers.len().saturating_sub(1) as u32;
        self.dns().await.map_or(Duration::ZERO, |dns| before(dns.conf())) + FOR_THE_LAST
    }

    /// What the hosts file says. One that cannot be read says nothing.
    async fn listed(&self, name: &Name, kinds: &[RecordType]) -> Vec<Record> {
        let hosts = self.hosts.current().await.unwrap_or_default();
        let lookups: Vec<_> = (kinds.iter())
            .filter_map(|kind| hosts.lookup_static_host(&Query::query(name.clone(), *kind)))
            .collect();
        lookups.iter().flat_map(Lookup::answers).cloned().collect()
    }

    async fn dns(&self) -> Result<Arc<Dns>, Miss> {
        self.conf.current().await.or_else(|error| {
            let path = self.conf.path().display();
            let unreadable = Miss::Failed(format!("cannot read {CONF_VARIABLE}={path}: {error}"));
            self.default_conf.clone().ok_or(unreadable)
        })
    }
}

/// Boxed, or hickory's large futures would swell that of every call that may dial.
fn answered<'a, T>(
    name: &'a str,
    lookup: impl Future<Output = Result<T, Miss>> + Send + 'a,
) -> BoxFuture<'a, Result<T, ResolveError>> {
    workers::debug_assert_off_raft_thread();
    let error = |miss: Miss| ResolveError { name: name.into(), answer: miss.to_string() };
    lookup.map(move |found| found.map_err(error)).boxed()
}

fn parse_hosts(text: &str) -> Hosts {
    let mut hosts = Hosts::default();
    hosts.read_hosts_conf(text.as_bytes()).expect("text in memory can be read");
    hosts
}

fn parse_name(text: &str) -> Result<Name, Miss> {
    Name::from_str_relaxed(text).map_err(|error| Miss::Failed(error.to_string()))
}

fn names_in(records: &[Record]) -> Vec<String> {
    let name = |record: &Record| match &record.data {
        RData::PTR(pointer) => Some(text(pointer)),
        _ => None,
    };
    records.iter().filter_map(name).collect()
}

fn text(name: &Name) -> String {
    name.to_ascii().trim_end_matches('.').into()
}
