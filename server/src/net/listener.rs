use std::net::SocketAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{ServerTls, Stream, Url, Workers};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SocketOptions {
    pub reuse_port: bool,
    pub reuse_address: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ConnectionInfo {
    /// `None` on a Unix socket.
    pub remote: Option<SocketAddr>,
    pub is_tls: bool,
    /// The CN of the client's certificate, if it showed one that passed every check.
    pub common_name: Option<Arc<str>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {url} ({flag}): {cause}")]
pub(crate) struct BindError {
    url: Url,
    flag: String,
    cause: String,
}

pub(crate) struct Listener;

impl Listener {
    /// Needs no runtime. `flag` is like `--listen-peer-urls`; `tls` is ignored for a plain URL.
    pub(crate) fn bind(
        _url: &Url,
        _flag: &str,
        _tls: Option<ServerTls>,
        _options: SocketOptions,
    ) -> Result<Self, BindError> {
        todo!()
    }

    /// `None` for a Unix socket.
    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        todo!()
    }

    /// Accepts until `stop`, then closes the socket and waits for the handlers that still run.
    pub(crate) async fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
        _workers: &Workers,
        _stop: CancellationToken,
        _handle: impl Fn(Stream, ConnectionInfo) -> F + Clone + Send + 'static,
    ) {
        todo!()
    }
}
