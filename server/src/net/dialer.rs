use std::time::Duration;

use super::{ClientTls, Resolver, Stream, Url};

/// What to offer in a TLS handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alpn {
    /// Nothing, which means HTTP/1.1.
    None,
    H2,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot connect to {url}: {cause}")]
pub(crate) struct DialError {
    url: Url,
    cause: String,
}

impl DialError {
    /// The host answered that nothing listens there.
    pub(crate) fn is_refused(&self) -> bool {
        todo!()
    }
}

#[derive(Clone)]
pub(crate) struct Dialer;

impl Dialer {
    pub(crate) fn new(_resolver: Resolver, _tls: ClientTls) -> Self {
        Self
    }

    /// Bounds each of the lookup, the connection and the handshake. The default is 5 s.
    pub(crate) fn with_timeout(self, _timeout: Duration) -> Self {
        self
    }

    /// Calls out from this address, for `--feature-gates=SetMemberLocalAddr=true`.
    pub(crate) fn with_local_ip(self, _ip: Option<std::net::IpAddr>) -> Self {
        self
    }

    pub(crate) async fn dial(&self, _url: &Url, _alpn: Alpn) -> Result<Stream, DialError> {
        todo!()
    }
}
