//! Lookups in DNS under one resolv.conf: the search list, and the two families of addresses.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, maybe_done};
use hickory_resolver::Resolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::op::{DnsRequestOptions, Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, Record, RecordType};

use super::conf::Conf;
use super::servers::NameServers;

/// Some servers and firewalls drop AAAA questions. So once the A question has found addresses, or
/// that there is no such name, the other gets only this much longer.
const AAAA_AFTER_ADDRESSES: Duration = Duration::from_millis(200);
const AAAA_AFTER_NO_NAME: Duration = Duration::from_millis(50);

/// From what says least about a name to what says most.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum Miss {
    #[error("no such host (NXDOMAIN)")]
    NoName,
    #[error("the name has no such record")]
    NoRecord,
    #[error("{0}")]
    Failed(String),
}

impl From<NetError> for Miss {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Dns(DnsError::NoRecordsFound(miss)) => match miss.response_code {
                ResponseCode::NXDomain => Self::NoName,
                _ => Self::NoRecord,
            },
            other => Self::Failed(other.to_string()),
        }
    }
}

/// Never empty.
pub(super) type Found = Result<Vec<Record>, Miss>;

/// A server that drops the questions about one domain looks silent, yet may be the only one that
/// knows another. So before the next server's "no such name" stands, it has this long to answer.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub(super) struct Dns {
    quick: Client,
    strict: Client,
}

impl Dns {
    pub(super) fn new(conf: Conf) -> Self {
        let servers = NameServers::new(conf);
        Self { strict: Client::new(servers.in_strict_order()), quick: Client::new(servers) }
    }

    pub(super) fn conf(&self) -> &Conf {
        self.quick.conf()
    }

    /// With `needs_ipv6`, a late answer about IPv6 is waited for.
    pub(super) async fn addresses(&self, name: &Name, needs_ipv6: bool) -> Found {
        let candidates = self.conf().candidates(name);
        self.search(candidates, |client, name| client.both_families(name, needs_ipv6)).await
    }

    pub(super) async fn services(&self, name: &Name) -> Found {
        let candidates = self.conf().candidates(name);
        self.search(candidates, |client, name| client.records(name, RecordType::SRV)).await
    }

    pub(super) async fn pointers(&self, ip: IpAddr) -> Found {
        self.search(vec![ip.into()], Client::pointers).await
    }

    /// As in Go, no failure under one domain keeps the next from being tried.
    async fn search<'a, Lookup: Future<Output = Found>>(
        &'a self,
        candidates: Vec<Name>,
        lookup: impl Fn(&'a Client, Name) -> Lookup,
    ) -> Found {
        let (mut miss, shortcuts) = (Miss::NoName, self.quick.servers.shortcuts());
        for candidate in &candidates {
            match lookup(&self.quick, candidate.clone()).await {
                Ok(records) => return Ok(records),
                Err(another) => miss = miss.max(another),
            }
        }
        if self.quick.servers.shortcuts() == shortcuts {
            return Err(miss);
        }
        let look_again = |name| tokio::time::timeout(SECOND_LOOK, lookup(&self.strict, name));
        let answers = join_all(candidates.into_iter().map(look_again)).await;
        answers.into_iter().flatten().flatten().next().ok_or(miss)
    }
}

/// Asks about one whole name.
struct Client {
    servers: NameServers,
    hickory: Result<Resolver<NameServers>, NetError>,
}

impl Client {
    fn new(servers: NameServers) -> Self {
        let mut options = ResolverOpts::default();
        options.use_hosts_file = ResolveHosts::Never;
        options.cache_size = 0;
        options.edns0 = servers.conf().options.edns0;
        // `NameServers` makes the attempts, and has the addresses.
        options.attempts = 0;
        let stand_in = NameServerConfig::udp(Ipv4Addr::UNSPECIFIED.into());
        let config = ResolverConfig::from_parts(None, Vec::new(), vec![stand_in]);
        let builder = Resolver::builder_with_config(config, servers.clone());
        Self { servers, hickory: builder.with_options(options).build() }
    }

    fn conf(&self) -> &Conf {
        self.servers.conf()
    }

    /// Goes below hickory's resolver, which calls all of 127.0.0.0/8 "localhost" without asking.
    async fn pointers(&self, name: Name) -> Found {
        let mut options = DnsRequestOptions::default();
        options.use_edns = self.conf().options.edns0;
        let query = Query::query(name, RecordType::PTR);
        let response = self.servers.lookup(query, options).first_answer().await?;
        let response = DnsError::from_response(response).map_err(NetError::from)?;
        of_kind(&response.answers, RecordType::PTR)
    }

    async fn both_families(&self, name: Name, needs_ipv6: bool) -> Found {
        let options = &self.conf().options;
        let mut v4 = pin!(self.records(name.clone(), RecordType::A));
        if options.no_aaaa {
            return v4.await;
        }
        let mut v6 = pin!(maybe_done(self.records(name, RecordType::AAAA)));
        let v4 = tokio::select! {
            biased;
            found = &mut v4 => found,
            () = &mut v6, if !options.single_request => v4.await,
        };
        let patience = match &v4 {
            Ok(_) if !needs_ipv6 => AAAA_AFTER_ADDRESSES,
            Err(Miss::NoName) => AAAA_AFTER_NO_NAME,
            _ => Duration::MAX,
        };
        let _late = tokio::time::timeout(patience, &mut v6).await;
        match (v4, v6.take_output().unwrap_or(Err(Miss::NoName))) {
            (Ok(v4), Ok(v6)) => Ok([v4, v6].concat()),
            (Ok(found), Err(_)) | (Err(_), Ok(found)) => Ok(found),
            (Err(v4), Err(v6)) => Err(v4.max(v6)),
        }
    }

    /// hickory follows aliases, and answers for `localhost` itself.
    async fn records(&self, name: Name, kind: RecordType) -> Found {
        let hickory = self.hickory.as_ref().map_err(Clone::clone)?;
        of_kind(hickory.lookup(name, kind).await?.answers(), kind)
    }
}

fn of_kind(records: &[Record], kind: RecordType) -> Found {
    let found: Vec<_> = records.iter().filter(|it| it.record_type() == kind).cloned().collect();
    if found.is_empty() { Err(Miss::NoRecord) } else { Ok(found) }
}
