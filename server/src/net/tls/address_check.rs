//! etcd's rule that a calling peer must be at an address that its certificate names.

use std::net::IpAddr;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::PeerHosts;
use super::certificate::{Hosts, canonical, quoted};
use crate::net::{Resolver, workers};

pub(super) struct AddressCheck {
    resolver: Resolver,
    pub peer_hosts: PeerHosts,
}

impl AddressCheck {
    pub(super) fn new(resolver: Resolver) -> Self {
        Self { resolver, peer_hosts: PeerHosts::default() }
    }

    /// A certificate that names no host passes. Nothing is cached, so a late record counts at once.
    pub(super) async fn run(&self, ip: IpAddr, hosts: &Hosts) -> Result<(), String> {
        workers::debug_assert_off_raft_thread();
        if hosts.is_empty() || hosts.ips.contains(&ip) {
            return Ok(());
        }
        let is_wildcard = |name: &String| name.starts_with("*.");
        // Beyond etcd, a wildcard stands for the members' hosts that it covers.
        let mut names = self.peer_hosts.names();
        names.retain(|name| hosts.cover(name));
        names.extend(hosts.names.iter().filter(|name| !is_wildcard(name)).cloned());
        let mut lookups: FuturesUnordered<_> =
            names.iter().map(|name| self.forward(ip, name).boxed()).collect();
        if !hosts.names.is_empty() {
            lookups.push(self.reverse(ip, hosts).boxed());
        }
        let mut findings = Vec::new();
        while let Some(outcome) = lookups.next().await {
            let Err(finding) = outcome else { return Ok(()) };
            findings.push(format!("; {finding}"));
        }
        if hosts.names.iter().any(is_wildcard) {
            self.peer_hosts.note_miss();
        }
        // The log holds back a reason that it has just given.
        findings.sort();
        Err(format!(
            "its address {ip} is not among those of its certificate, which covers {hosts}{}; \
             add the address or the DNS record, or set --peer-skip-client-san-verification",
            findings.concat()
        ))
    }

    async fn forward(&self, ip: IpAddr, name: &str) -> Result<(), String> {
        match self.resolver.lookup_ip_like(name, ip).await {
            Ok(ips) if ips.iter().any(|found| found.to_canonical() == ip) => Ok(()),
            Ok(ips) => Err(format!("{name} resolves to {ips:?}")),
            Err(error) => Err(error.to_string()),
        }
    }

    /// Here a wildcard stands for any number of labels, as it does in etcd.
    async fn reverse(&self, ip: IpAddr, hosts: &Hosts) -> Result<(), String> {
        let is_covered = |name: &String| {
            let name = canonical(name);
            hosts.names.iter().any(|pattern| match pattern.strip_prefix("*.") {
                Some(parent) => name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')),
                None => *pattern == name,
            })
        };
        let mut names = self.resolver.listed_names(ip).await;
        if !names.iter().any(is_covered) {
            match self.resolver.reverse(ip).await {
                Ok(more) => names.extend(more),
                Err(error) if names.is_empty() => return Err(error.to_string()),
                Err(_) => {}
            }
        }
        if names.iter().any(is_covered) {
            return Ok(());
        }
        Err(format!("{ip} is named {}", quoted(names.join(", "))))
    }
}
