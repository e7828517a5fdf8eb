//! Opens a connection to a URL, looking its host up each time.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::net::UnixStream;

use super::{ClientTls, Resolver, Stream, Url, socket, workers};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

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
    kind: io::ErrorKind,
}

impl DialError {
    fn new(url: &Url, error: &io::Error) -> Self {
        Self { url: url.clone(), cause: error.to_string(), kind: error.kind() }
    }

    pub(super) fn is_timeout(&self) -> bool {
        self.kind == io::ErrorKind::TimedOut
    }

    /// The host answered that nothing listens there.
    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.kind, io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
    }
}

#[derive(Clone)]
pub(crate) struct Dialer {
    resolver: Resolver,
    tls: ClientTls,
    timeout: Duration,
    write_timeout: Option<Duration>,
    local_ip: Option<IpAddr>,
}

impl Dialer {
    pub(crate) fn new(resolver: Resolver, tls: ClientTls) -> Self {
        Self { resolver, tls, timeout: DEFAULT_TIMEOUT, write_timeout: None, local_ip: None }
    }

    /// Bounds the wait for each address to take the connection. The default is 5 s.
    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Drops a connection whose other end takes no data for this long. It works only on Linux.
    pub(crate) fn with_write_timeout(self, write_timeout: Option<Duration>) -> Self {
        Self { write_timeout, ..self }
    }

    /// Calls out from this address, for `--feature-gates=SetMemberLocalAddr=true`.
    pub(crate) fn with_local_ip(self, local_ip: Option<IpAddr>) -> Self {
        Self { local_ip, ..self }
    }

    pub(crate) async fn dial(&self, url: &Url, alpn: Alpn) -> Result<Stream, DialError> {
        Box::pin(async { self.secure(self.open(url).await?, url, alpn).await }).await
    }

    /// The first half of `dial`.
    pub(super) async fn open(&self, url: &Url) -> Result<Stream, DialError> {
        workers::debug_assert_off_raft_thread();
        let opened = match url.socket_path() {
            Some(path) => UnixStream::connect(path).await.map(Stream::Unix),
            None => self.connect(url).await,
        };
        opened.map_err(|error| DialError::new(url, &error))
    }

    /// The second half of `dial`: the TLS handshake, if the URL asks for one.
    pub(super) async fn secure(
        &self,
        stream: Stream,
        url: &Url,
        alpn: Alpn,
    ) -> Result<Stream, DialError> {
        if !url.is_tls() {
            return Ok(stream);
        }
        self.tls.connect(stream, url, alpn).await.map_err(|error| DialError::new(url, &error))
    }

    /// Call before a dial that has a short limit and no second try. If a name server is silent, it
    /// is this call that waits for it, and the dial asks the next.
    pub(crate) async fn prepare(&self, url: &Url) {
        if url.ip().is_none() && !url.is_unix() {
            let _the_dial_reports_it = self.addresses(url).await;
        }
    }

    /// Says why a connection broke. In TLS 1.3 a server's refusal of our certificate comes only
    /// after the handshake, so this too may have to name a flag.
    pub(crate) fn explain(&self, error: &(dyn std::error::Error + 'static)) -> String {
        self.tls.explain(error)
    }

    async fn addresses(&self, url: &Url) -> io::Result<Vec<IpAddr>> {
        if let Some(ip) = url.ip() {
            return Ok(vec![ip]);
        }
        let host = if url.host().is_empty() { "localhost" } else { url.host() };
        self.resolver.lookup_ip(host).await.map_err(io::Error::other)
    }

    async fn connect(&self, url: &Url) -> io::Result<Stream> {
        let mut first_error = None;
        for ip in self.addresses(url).await? {
            let attempt =
                socket::connect(socket::address(ip, url)?, self.local_ip, self.write_timeout);
            let error = match tokio::time::timeout(self.timeout, attempt).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => error,
                Err(_) => io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("{ip} did not answer in {:?}", self.timeout),
                ),
            };
            first_error.get_or_insert(error);
        }
        Err(first_error.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into()))
    }
}
