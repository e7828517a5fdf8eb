//! Accepts connections on one URL and hands each, after any handshake, to a worker.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use socket2::Socket;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::socket::{self, Acceptor, SocketFile};
use super::tls::HANDSHAKE_TIMEOUT;
use super::{ClientCertificate, ServerTls, SocketOptions, Stream, Url, Workers};
use crate::log_limiter::LogLimiter;
use crate::service::{Budget, Party, Shares};

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// The first byte of every TLS connection, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;

/// Clients leave this many descriptors to files and peers, and peers leave half of them to files.
const SPARE_DESCRIPTORS: u64 = 128;

const MOST_CONNECTIONS: usize = 128 << 10;

#[derive(Clone, Debug, Default)]
pub(crate) struct ConnectionInfo {
    /// `None` on a Unix socket.
    pub remote: Option<SocketAddr>,
    pub is_tls: bool,
    /// The one that the client showed, which has passed every check.
    pub certificate: Option<Arc<ClientCertificate>>,
    /// The CN of the client's certificate, if it showed one that passed every check. On the client
    /// port that takes `--client-cert-auth`.
    pub common_name: Option<Arc<str>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {url} ({flag}): {cause}")]
pub(crate) struct BindError {
    url: Url,
    flag: String,
    cause: String,
}

pub(crate) struct Listener {
    url: Url,
    socket: Socket,
    tls: Option<ServerTls>,
    also_plain: bool,
    file: Option<SocketFile>,
    /// No connection gets a descriptor this high.
    descriptor_ceiling: u64,
    /// Without them, connections are neither counted nor given turns.
    shares: Option<Arc<Shares>>,
}

pub(crate) fn most_client_connections() -> usize {
    (descriptor_ceiling(false) as usize).min(MOST_CONNECTIONS)
}

fn descriptor_ceiling(is_for_peers: bool) -> u64 {
    socket::raise_descriptor_limit();
    let limit = socket::descriptor_limit().unwrap_or(u64::MAX);
    limit - SPARE_DESCRIPTORS.min(limit / 4) / if is_for_peers { 2 } else { 1 }
}

pub(crate) const PEER_FLAG: &str = "--listen-peer-urls";

/// One URL for each socket, and whether it takes plain HTTP beside TLS: as in etcd, `http://x` and
/// `https://x` in one list share a port.
pub(crate) fn distinct_sockets(urls: &[Url]) -> impl Iterator<Item = (&Url, bool)> {
    let has_twin = |url: &Url| {
        urls.iter().any(|other| {
            !url.is_unix()
                && !other.is_unix()
                && other.is_tls() != url.is_tls()
                && other.authority() == url.authority()
        })
    };
    urls.iter().map(move |url| (url, has_twin(url))).filter(|(url, twin)| url.is_tls() || !twin)
}

impl Listener {
    /// Needs no runtime. `flag` is the one that holds `url`; `tls` is ignored for a plain URL.
    pub(crate) fn bind(
        url: &Url,
        flag: &str,
        tls: Option<ServerTls>,
        options: SocketOptions,
    ) -> Result<Self, BindError> {
        let refuse = |cause| BindError { url: url.clone(), flag: flag.into(), cause };
        let is_for_peers = flag == PEER_FLAG;
        if url.is_tls() && tls.is_none() {
            let side = if is_for_peers { "peer-" } else { "" };
            return Err(refuse(format!(
                "TLS needs --{side}cert-file and --{side}key-file, or --{side}auto-tls"
            )));
        }
        let descriptor_ceiling = descriptor_ceiling(is_for_peers);
        let (socket, file) = socket::listen(url, options).map_err(|error| {
            refuse(match error.kind() {
                io::ErrorKind::AddrInUse => {
                    "address already in use; stop the program that holds it, or choose another"
                        .into()
                }
                io::ErrorKind::AddrNotAvailable => {
                    "this host has no such address; use one of its own, or 0.0.0.0 for all".into()
                }
                _ => error.to_string(),
            })
        })?;
        let tls = tls.filter(|_| url.is_tls());
        Ok(Self {
            url: url.clone(),
            socket,
            tls,
            also_plain: false,
            file,
            descriptor_ceiling,
            shares: None,
        })
    }

    /// Serves a connection that does not begin with a TLS handshake, instead of rejecting it.
    pub(crate) fn with_plain(self, also_plain: bool) -> Self {
        Self { also_plain, ..self }
    }

    pub(crate) fn with_shares(self, shares: Arc<Shares>) -> Self {
        Self { shares: Some(shares), ..self }
    }

    /// Accepts until `stop`, then closes the socket and waits for the handlers that still run.
    pub(crate) async fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
        workers: &Workers,
        stop: CancellationToken,
        handle: impl Fn(Stream, ConnectionInfo) -> F + Clone + Send + 'static,
    ) {
        let Self { url, socket, tls, also_plain, file, descriptor_ceiling, shares } = self;
        let socket = match Acceptor::register(socket, url.is_unix()) {
            Ok(socket) => socket,
            Err(error) => return error!(%url, %error, "cannot accept connections"),
        };
        let (running, mut all_ended) = mpsc::channel::<()>(1);
        let warnings = LogLimiter::default();
        while let Some((accepted, remote)) =
            stop.run_until_cancelled(accept(&socket, descriptor_ceiling, &url, &warnings)).await
        {
            let (tls, stop, handle) = (tls.clone(), stop.clone(), handle.clone());
            let running = running.clone();
            let serve = async move {
                let establishing = establish(accepted, remote, tls, also_plain);
                if let Some((stream, info)) = stop.run_until_cancelled(establishing).await.flatten()
                {
                    handle(stream, info).await;
                }
                drop(running);
            };
            let Some(shares) = &shares else {
                workers.next().spawn(serve);
                continue;
            };
            let party = shares.party(&Party::name_of_address(remote));
            match party.take(Budget::Connections, 1) {
                Ok(room) => workers.next_turns(shares).spawn(&party, serve.map(|()| drop(room))),
                Err(_) => warn_of_shortage(
                    &url,
                    &io::Error::other("its address has its share of them"),
                    &warnings,
                ),
            }
        }
        drop((socket, file, running));
        all_ended.recv().await;
    }
}

/// Outlasts errors: they are about one connection, or a shortage that passes.
async fn accept(
    socket: &Acceptor,
    descriptor_ceiling: u64,
    url: &Url,
    warnings: &LogLimiter,
) -> (Socket, Option<SocketAddr>) {
    loop {
        let (error, must_wait) = match socket.accept().await {
            // Descriptors are handed out lowest first, so a high one means that few are left.
            Ok((refused, _)) if refused.as_raw_fd() as u64 >= descriptor_ceiling => {
                (io::Error::other("the last descriptors are kept for files and peers"), false)
            }
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => (error, true),
        };
        warn_of_shortage(url, &error, warnings);
        if must_wait {
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    }
}

fn warn_of_shortage(url: &Url, error: &io::Error, warnings: &LogLimiter) {
    if warnings.admit(error.raw_os_error()).is_some() {
        let limit = socket::descriptor_limit();
        warn!(%url, %error, limit, "cannot accept a connection; check the limit on open files");
    }
}

async fn establish(
    accepted: Socket,
    remote: Option<SocketAddr>,
    mut tls: Option<ServerTls>,
    also_plain: bool,
) -> Option<(Stream, ConnectionInfo)> {
    let stream = socket::adopt(accepted, remote.is_some()).ok()?;
    if also_plain && let Stream::Tcp(tcp) = &stream {
        let mut first = [0];
        tokio::time::timeout(HANDSHAKE_TIMEOUT, tcp.peek(&mut first)).await.ok()?.ok()?;
        tls = tls.filter(|_| first == [TLS_HANDSHAKE]);
    }
    match tls {
        Some(tls) => Box::pin(tls.accept(stream, remote)).await,
        None => Some((stream, ConnectionInfo { remote, ..Default::default() })),
    }
}
