//! Name lookups. Nothing is cached, and the system's files are read anew for each one, so a record
//! or a hosts entry counts from the moment that it exists.

mod conf;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hickory_resolver::lookup::Lookup;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{DnsRequestOptions, Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::{Hosts, NameServerPool, PoolContext, TlsConfig, TokioResolver};

use conf::Conf;

const CONF_VARIABLE: &str = "QUORATE_RESOLV_CONF";

#[derive(Clone)]
pub(crate) struct Resolver {
    /// Replaces the system's resolv.conf.
    conf_file: Option<Arc<Path>>,
    hosts_file: Arc<Path>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot resolve {name}: {answer}")]
pub(crate) struct ResolveError {
    pub name: String,
    pub answer: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SrvTarget {
    /// Without the final dot.
    pub host: String,
    pub port: u16,
}

impl Resolver {
    pub(crate) fn system() -> Self {
        let conf_file = std::env::var_os(CONF_VARIABLE).filter(|path| !path.is_empty());
        Self::with_conf(conf_file.map(PathBuf::from).as_deref())
    }

    /// Asks only the name servers in this file, if there is one.
    pub(crate) fn with_conf(conf_file: Option<&Path>) -> Self {
        Self { conf_file: conf_file.map(Arc::from), hosts_file: Path::new("/etc/hosts").into() }
    }

    /// Never empty, and IPv4 first. An address resolves to itself.
    pub(crate) async fn lookup_ip(&self, host: &str) -> Result<Vec<IpAddr>, ResolveError> {
        if let Ok(ip) = host.parse() {
            return Ok(vec![ip]);
        }
        answered(host, async {
            let name = Name::from_str_relaxed(host).map_err(|error| error.to_string())?;
            let mut ips = self.listed(&name, &[RecordType::A, RecordType::AAAA], ip_in).await;
            if ips.is_empty() {
                let lookup = self.hickory().await?.lookup_ip(name).await.map_err(describe)?;
                ips.extend(lookup.iter());
                ips.sort_by_key(IpAddr::is_ipv6);
            }
            Ok(ips)
        })
        .await
    }

    /// Never empty, and in order of priority.
    pub(crate) async fn lookup_srv(&self, service: &str) -> Result<Vec<SrvTarget>, ResolveError> {
        answered(service, async {
            let name = Name::from_str_relaxed(service).map_err(|error| error.to_string())?;
            let lookup = self.hickory().await?.srv_lookup(name).await.map_err(describe)?;
            let mut found: Vec<_> = (lookup.answers().iter())
                .filter_map(|record| match &record.data {
                    RData::SRV(srv) => Some((srv.priority, text(&srv.target), srv.port)),
                    _ => None,
                })
                .collect();
            found.sort();
            Ok(found.into_iter().map(|(_, host, port)| SrvTarget { host, port }).collect())
        })
        .await
    }

    /// The address's names in the hosts file and in DNS, without the final dot. Never empty.
    pub(crate) async fn reverse(&self, ip: IpAddr) -> Result<Vec<String>, ResolveError> {
        answered(&ip.to_string(), async {
            let name = Name::from(ip);
            let mut names = self.listed(&name, &[RecordType::PTR], name_in).await;
            match self.ask_for_pointers(name).await {
                Ok(records) => names.extend(records.iter().filter_map(name_in)),
                Err(answer) if names.is_empty() => return Err(answer),
                Err(_) => {}
            }
            Ok(names)
        })
        .await
    }

    /// Goes below hickory's resolver, which calls all of 127.0.0.0/8 "localhost" without asking.
    async fn ask_for_pointers(&self, name: Name) -> Result<Vec<Record>, String> {
        let Conf { config, options } = self.conf().await?;
        let context = PoolContext::new(options, TlsConfig::new().map_err(describe)?);
        let provider = TokioRuntimeProvider::default();
        let servers = NameServerPool::from_config(config.name_servers, context.into(), provider);
        let query = Query::query(name, RecordType::PTR);
        let response = servers.lookup(query, DnsRequestOptions::default()).first_answer().await;
        Ok(response.map_err(describe)?.answers.clone())
    }

    /// What the hosts file says. One that cannot be read says nothing.
    async fn listed<T>(
        &self,
        name: &Name,
        kinds: &[RecordType],
        extract: fn(&Record) -> Option<T>,
    ) -> Vec<T> {
        let file = tokio::fs::read(&self.hosts_file).await.unwrap_or_default();
        let mut hosts = Hosts::default();
        let _ = hosts.read_hosts_conf(String::from_utf8_lossy(&file).as_bytes());
        let lookups: Vec<_> = (kinds.iter())
            .filter_map(|kind| hosts.lookup_static_host(&Query::query(name.clone(), *kind)))
            .collect();
        lookups.iter().flat_map(Lookup::answers).filter_map(extract).collect()
    }

    async fn conf(&self) -> Result<Conf, String> {
        match &self.conf_file {
            Some(path) => Conf::named(path).await,
            None => Conf::system().await,
        }
    }

    /// A resolver for one lookup, so that its sockets belong to the calling runtime.
    async fn hickory(&self) -> Result<TokioResolver, String> {
        let Conf { config, options } = self.conf().await?;
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()
            .map_err(describe)
    }
}

async fn answered<T>(
    name: &str,
    lookup: impl Future<Output = Result<Vec<T>, String>>,
) -> Result<Vec<T>, ResolveError> {
    // Boxed, or hickory's large futures would swell that of every call that may dial.
    let answer = match Box::pin(lookup).await {
        Ok(found) if !found.is_empty() => return Ok(found),
        Ok(_) => NO_RECORD.into(),
        Err(answer) => answer,
    };
    Err(ResolveError { name: name.into(), answer })
}

const NO_RECORD: &str = "the name has no such record";

fn describe(error: NetError) -> String {
    match error {
        NetError::Dns(DnsError::NoRecordsFound(miss)) => match miss.response_code {
            ResponseCode::NXDomain => "no such host (NXDOMAIN)".into(),
            _ => NO_RECORD.into(),
        },
        NetError::Timeout => "no name server answered in time".into(),
        NetError::NoConnections => "no name server is configured or can be reached".into(),
        other => other.to_string(),
    }
}

fn ip_in(record: &Record) -> Option<IpAddr> {
    record.data.ip_addr()
}

fn name_in(record: &Record) -> Option<String> {
    match &record.data {
        RData::PTR(pointer) => Some(text(pointer)),
        _ => None,
    }
}

fn text(name: &Name) -> String {
    name.to_ascii().trim_end_matches('.').into()
}
