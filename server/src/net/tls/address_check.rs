//! etcd's rule that a calling peer must be at an address that its certificate names.

use std::net::IpAddr;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::certificate::{Hosts, canonical, quoted};
use crate::net::Resolver;

/// A certificate that names no host passes. Nothing is cached, so a late record counts at once.
pub(super) async fn check(ip: IpAddr, hosts: &Hosts, resolver: &Resolver) -> Result<(), String> {
    if hosts.is_empty() || hosts.ips.contains(&ip) {
        return Ok(());
    }
    let forward = async |name: &str| match resolver.lookup_ip(name).await {
        Ok(ips) if ips.iter().any(|found| found.to_canonical() == ip) => Ok(()),
        Ok(ips) => Err(format!("{name} resolves to {ips:?}")),
        Err(error) => Err(error.to_string()),
    };
    let exact = hosts.names.iter().filter(|name| !name.starts_with("*."));
    let mut lookups = FuturesUnordered::new();
    for name in exact {
        lookups.push(forward(name).boxed());
    }
    if !hosts.names.is_empty() {
        lookups.push(reverse(ip, hosts, resolver).boxed());
    }
    let mut findings = String::new();
    while let Some(outcome) = lookups.next().await {
        let Err(finding) = outcome else { return Ok(()) };
        findings.extend(["; ", &finding]);
    }
    Err(format!(
        "its address {ip} is not among those of its certificate, which covers {hosts}{findings}; \
         add the address or the DNS record, or set --peer-skip-client-san-verification"
    ))
}

/// Here a wildcard stands for any number of labels, as it does in etcd.
async fn reverse(ip: IpAddr, hosts: &Hosts, resolver: &Resolver) -> Result<(), String> {
    let names = resolver.reverse(ip).await.map_err(|error| error.to_string())?;
    let is_covered = |name: String| {
        hosts.names.iter().any(|pattern| match pattern.strip_prefix("*.") {
            Some(parent) => name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')),
            None => *pattern == name,
        })
    };
    if names.iter().map(|name| canonical(name)).any(is_covered) {
        return Ok(());
    }
    Err(format!("{ip} is named {}", quoted(names.join(", "))))
}
