//! Whom a proxy speaks for, and whether to believe it.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tracing::info;

use crate::log_limiter::LogLimiter;
use crate::net::{ConnectionInfo, ServerTls};
use crate::service::shares::{MAX_NAME_BYTES, OWN_NAME};
use crate::service::{Caller, Party};

/// The number of the client's connection to the proxy, a space, and the client's name.
pub(super) const ON_BEHALF_OF: HeaderName = HeaderName::from_static("quorate-client");
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// Where that client is. See `Relayed`.
pub(crate) const ORIGIN: HeaderName = HeaderName::from_static("quorate-origin");

pub(crate) fn on_behalf_of(caller: &Caller) -> [(HeaderName, HeaderValue); 2] {
    let party = &caller.party;
    let text =
        format!("{} {}", party.place().connection, utf8_percent_encode(party.name(), ESCAPED));
    [(ON_BEHALF_OF, text), (ORIGIN, caller.to_relay())]
        .map(|(name, text)| (name, text.try_into().expect("it is printable ASCII")))
}

/// For what a proxy does for all its clients.
pub(crate) fn on_own_behalf() -> (HeaderName, HeaderValue) {
    (ON_BEHALF_OF, format!("0 {OWN_NAME}").try_into().expect("it is printable ASCII"))
}

pub(super) fn read_behalf(value: &HeaderValue) -> Option<(u64, Arc<str>)> {
    let (connection, name) = value.to_str().ok()?.split_once(' ')?;
    let name =
        percent_decode_str(name).decode_utf8().ok().filter(|it| it.len() <= MAX_NAME_BYTES)?;
    Some((connection.parse().ok()?, name.into()))
}

#[derive(Default)]
pub(crate) struct TrustedProxies {
    addresses: Vec<IpNet>,
    /// Whoever the peer port would let in is trusted too.
    peer_tls: Option<ServerTls>,
    strangers: LogLimiter,
}

impl TrustedProxies {
    pub(crate) fn new(addresses: Vec<IpNet>, peer_tls: Option<ServerTls>) -> Self {
        Self { addresses, peer_tls, strangers: LogLimiter::default() }
    }

    pub(super) async fn include(&self, connection: &ConnectionInfo) -> bool {
        let ip = connection.remote.map(|remote| remote.ip().to_canonical());
        if self.addresses.iter().any(|listed| ip.is_some_and(|ip| listed.contains(&ip))) {
            return true;
        }
        if let Some(peer_tls) = &self.peer_tls
            && peer_tls.would_admit(connection).await
        {
            return true;
        }
        if self.strangers.admit(ip).is_some() {
            info!(
                proxy = Party::name_of_address(connection.remote),
                "a proxy's clients count as one; to tell them apart, list it in --trusted-proxies \
                 or give it a peer certificate"
            );
        }
        false
    }
}
